//! What it takes to read and compare the keys of one column.

use std::cmp::Ordering;

/// An encoding of single values. Types that share a representation share an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    Int16,
    Int32,
    Int64,
    /// An `Int32` whose extremes stand for infinity.
    Date,
    /// An `Int64` whose extremes stand for infinity.
    Timestamp,
    Oid,
    Float32,
    Float64,
    /// This many bytes that already compare as the value does.
    Raw(u8),
    TimeTz,
    Interval,
    /// An OID that only the comparator can order.
    Enum,
    Numeric,
    Text,
    /// Text whose trailing blanks do not count.
    PaddedText,
    Bytes,
    Bits,
    Inet,
    /// The server's own form of a value that only the comparator can order.
    Opaque,
}

impl Element {
    /// The length of the ordered bytes, if it is fixed.
    pub const fn width(self) -> Option<usize> {
        Some(match self {
            Self::Bool => 1,
            Self::Int16 => 2,
            Self::Int32 | Self::Date | Self::Oid | Self::Float32 | Self::Enum => 4,
            Self::Int64 | Self::Timestamp | Self::Float64 => 8,
            Self::Interval => 10,
            Self::TimeTz => 12,
            Self::Raw(width) => width as usize,
            _ => return None,
        })
    }

    pub const fn has_trailer(self) -> bool {
        matches!(
            self,
            Self::Float32 | Self::Float64 | Self::Interval | Self::Numeric | Self::PaddedText
        )
    }

    /// An element without its trailer.
    #[inline]
    pub fn ordered(self, element: &[u8]) -> &[u8] {
        let length = match self {
            Self::Float32 => 4,
            Self::Float64 => 8,
            Self::Interval => 10,
            Self::Numeric => element.len() - 2,
            Self::PaddedText => crate::encode::read_padded(element).0.len(),
            _ => return element,
        };
        &element[..length]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Scalar,
    Range,
    Multirange,
}

/// Returns a value of about the given length that is likely to lie on the given side of another.
pub type Shorten = fn(value: &[u8], length: usize, side: Ordering) -> Vec<Vec<u8>>;

/// The order of elements whose bytes do not give it.
#[derive(Clone, Copy)]
pub struct Comparator {
    /// Passed to `compare`: a collation, say.
    pub context: u32,
    pub compare: fn(context: u32, &[u8], &[u8]) -> Ordering,
    /// Whether equal values have equal bytes.
    pub deterministic: bool,
    /// A number that orders the elements, for now. It may guide the layout, never an answer.
    pub rank: Option<fn(&[u8]) -> f32>,
    pub shorten: Option<Shorten>,
}

#[derive(Clone, Copy)]
pub struct Domain {
    /// Stored in every key, so that a key can be read without knowing its column.
    pub code: u8,
    pub element: Element,
    pub family: Family,
    pub comparator: Option<Comparator>,
    /// Ends every key, where the code does not say enough: the OID of a user's range type.
    pub suffix: Option<u32>,
    /// Ranges may be adjacent although their bounds differ, by a rule that only the server knows.
    pub unknown_steps: bool,
    /// The width of each bound if bounds are stored without a length, else zero.
    pub(crate) packed: usize,
}

impl Domain {
    pub const fn new(code: u8, element: Element, family: Family) -> Self {
        assert!(code < 64);
        let packed = match element.width() {
            Some(width) if matches!(family, Family::Scalar) || !element.has_trailer() => width,
            _ => 0,
        };
        Self { code, element, family, comparator: None, suffix: None, unknown_steps: false, packed }
    }

    /// Orders the ordered bytes of two elements.
    #[inline]
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        match &self.comparator {
            None => compare_bytes(a, b),
            Some(_) if a == b => Ordering::Equal,
            Some(comparator) => (comparator.compare)(comparator.context, a, b),
        }
    }
}

/// `a.cmp(b)`, without a call to `memcmp` when the first word decides.
#[inline]
fn compare_bytes(a: &[u8], b: &[u8]) -> Ordering {
    if let (Some(x), Some(y)) = (a.first_chunk(), b.first_chunk()) {
        let first = u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y));
        if first.is_ne() || (a.len() == 8 && b.len() == 8) {
            return first;
        }
    } else if let (Ok(x), Ok(y)) = (a.try_into(), b.try_into()) {
        return u32::from_be_bytes(x).cmp(&u32::from_be_bytes(y));
    }
    a.cmp(b)
}

/// How many bytes two values have in common at their start.
pub fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}
