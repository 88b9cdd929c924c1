//! The types that have an opclass. Their codes are stored in keys, so they never change.

use brisk_keys::Element;
use pgrx::pg_sys as sys;

use crate::pg::Oid;

pub struct Scalar {
    pub code: u8,
    pub oid: Oid,
    /// The B-tree comparator whose order the element has.
    pub comparator: u32,
    pub element: Element,
}

/// Gives the table of scalar types to another macro: each with its code, its OID, its comparator, the symbol
/// of its compress function, and its element.
macro_rules! with_scalars {
    ($consumer:ident) => {
        $consumer! {
             1 BOOLOID        F_BTBOOLCMP       brisk_bool_compress        Bool;
             2 INT2OID        F_BTINT2CMP       brisk_int2_compress        Int16;
             3 INT4OID        F_BTINT4CMP       brisk_int4_compress        Int32;
             4 INT8OID        F_BTINT8CMP       brisk_int8_compress        Int64;
             5 FLOAT4OID      F_BTFLOAT4CMP     brisk_float4_compress      Float32;
             6 FLOAT8OID      F_BTFLOAT8CMP     brisk_float8_compress      Float64;
             7 NUMERICOID     F_NUMERIC_CMP     brisk_numeric_compress     Numeric;
             8 MONEYOID       F_CASH_CMP        brisk_money_compress       Int64;
             9 OIDOID         F_BTOIDCMP        brisk_oid_compress         Oid;
            10 DATEOID        F_DATE_CMP        brisk_date_compress        Date;
            11 TIMEOID        F_TIME_CMP        brisk_time_compress        Int64;
            12 TIMETZOID      F_TIMETZ_CMP      brisk_timetz_compress      TimeTz;
            13 TIMESTAMPOID   F_TIMESTAMP_CMP   brisk_timestamp_compress   Timestamp;
            14 TIMESTAMPTZOID F_TIMESTAMPTZ_CMP brisk_timestamptz_compress Timestamp;
            15 INTERVALOID    F_INTERVAL_CMP    brisk_interval_compress    Interval;
            16 BPCHAROID      F_BPCHARCMP       brisk_bpchar_compress      PaddedText;
            17 TEXTOID        F_BTTEXTCMP       brisk_text_compress        Text;
            18 BYTEAOID       F_BYTEACMP        brisk_bytea_compress       Bytes;
            19 BITOID         F_BITCMP          brisk_bit_compress         Bits;
            20 VARBITOID      F_VARBITCMP       brisk_varbit_compress      Bits;
            21 UUIDOID        F_UUID_CMP        brisk_uuid_compress        Raw(16);
            22 ANYENUMOID     F_ENUM_CMP        brisk_enum_compress        Enum;
            23 INETOID        F_NETWORK_CMP     brisk_inet_compress        Inet;
            24 MACADDROID     F_MACADDR_CMP     brisk_macaddr_compress     Raw(6);
            25 MACADDR8OID    F_MACADDR8_CMP    brisk_macaddr8_compress    Raw(8);
        }
    };
}
pub(super) use with_scalars;

macro_rules! list {
    ($($code:literal $oid:ident $comparator:ident $compress:ident $element:expr;)+) => {{
        use Element::*;
        &[$(Scalar { code: $code, oid: sys::$oid, comparator: sys::$comparator, element: $element }),+]
    }};
}

pub const SCALARS: &[Scalar] = with_scalars!(list);

/// The built-in range types, their multiranges, and their bounds.
pub const RANGES: [(Oid, Oid, Element); 6] = [
    (sys::INT4RANGEOID, sys::INT4MULTIRANGEOID, Element::Int32),
    (sys::INT8RANGEOID, sys::INT8MULTIRANGEOID, Element::Int64),
    (sys::NUMRANGEOID, sys::NUMMULTIRANGEOID, Element::Numeric),
    (sys::DATERANGEOID, sys::DATEMULTIRANGEOID, Element::Date),
    (sys::TSRANGEOID, sys::TSMULTIRANGEOID, Element::Timestamp),
    (sys::TSTZRANGEOID, sys::TSTZMULTIRANGEOID, Element::Timestamp),
];

/// A range's code is one of these plus its position in [`RANGES`], or plus [`USER_DEFINED`].
pub const FIRST_RANGE: u8 = 32;
pub const FIRST_MULTIRANGE: u8 = 48;
/// Such a key ends with its type's OID.
pub const USER_DEFINED: u8 = 15;
