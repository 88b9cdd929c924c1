//! The stored form of keys. Indexes in the field hold these bytes, so they never change.

use super::Server;

/// A value, and its key in hexadecimal: the tag, then the rest.
const KEYS: [(&str, &str); 39] = [
    ("true", "04 01"),
    ("(-2)::int2", "08 7ffe"),
    ("258", "0c 80000102"),
    ("258::int8", "10 8000000000000102"),
    ("1::float4", "14 bf800000"),
    ("'-0'::float8", "18 8000000000000000 8000000000000000"),
    ("'-1'::float8", "18 400fffffffffffff"),
    ("12.50", "1c 03 8000 000c 1388 0002"),
    ("-12.5", "1c 01 7fff 2703 1387 ff 0001"),
    ("'NaN'::numeric", "1c 05 0000"),
    ("2.56::money", "20 8000000000000100"),
    ("7::oid", "24 00000007"),
    ("date '2000-01-02'", "28 80000001"),
    ("time '0:00:00.000255'", "2c 80000000000000ff"),
    ("timetz '1:00+01'", "30 8000000000000000 7ffff1f0"),
    ("timestamp 'infinity'", "34 ffffffffffffffff"),
    ("timestamptz '2000-01-01 0:00+00'", "38 8000000000000000"),
    ("interval '1 day'", "3c 8000000000141dd76000 80000000 80000001"),
    ("'ab'::char(5)", "40 6162 03"),
    ("'é'::text", "44 c3a9"),
    ("'\\x00ff'::bytea", "48 00ff"),
    ("B'1'", "4c 80"),
    ("B'00000001'::varbit", "50 07 80"),
    ("'000102030405060708090a0b0c0d0e0f'::uuid", "54 000102030405060708090a0b0c0d0e0f"),
    ("inet '10.1.2.3/8'", "5c 04 0a000000 08 0a010203"),
    ("cidr '10.0.0.0/8'", "5c 04 0a000000 08"),
    ("macaddr '010203040506'", "60 010203040506"),
    ("macaddr8 '0102030405060708'", "64 0102030405060708"),
    ("int4range(1, 3)", "81 80000001 80000003"),
    ("int4range(1, NULL)", "82 04 80000001 ffffffff"),
    ("'empty'::int4range", "82 35 00000000 ffffffff"),
    ("int8range(1, 3)", "85 8000000000000001 8000000000000003"),
    ("numrange(0, 1, '(]')", "8a 02 03 020000 07 03800000010000"),
    ("daterange('2000-01-01', '2000-01-02')", "8d 80000000 80000001"),
    ("tsrange(NULL, '2000-01-01')", "92 09 0000000000000000 8000000000000000"),
    ("tstzrange('-infinity', 'infinity')", "95 0000000000000000 ffffffffffffffff"),
    ("'{[1,3)}'::int4multirange", "c1 80000001 80000003"),
    (
        "'{[1,2),[5,6)}'::int4multirange",
        "c2 48 80000001 80000006 08 80000001 80000002 08 80000005 80000006",
    ),
    ("'{}'::datemultirange", "ce 35 00000000 ffffffff"),
];

/// The key of the root's first tuple.
fn first_key(server: &mut Server, rows: &str) -> String {
    server.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t AS {rows}; CREATE INDEX ix ON t USING brisk_gist (x)"));
    server.value(
        "SELECT encode(substr(key_data, 10, get_byte(key_data, 8) / 2 - 1), 'hex')
         FROM gist_page_items_bytea(get_raw_page('ix', 0)) WHERE itemoffset = 1",
    )
}

#[test]
fn keys_keep_their_layout() {
    let mut server = Server::new();
    server.run("CREATE EXTENSION pageinspect; CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE r AS RANGE (subtype = pg_lsn)");
    let [label, range] =
        ["SELECT oid FROM pg_enum", "'r'::regtype::oid"].map(|oid| server.number(oid) as u32);
    let own = [
        ("'ok'::mood", format!("58 {label:08x}")),
        ("r('0/1', NULL)", format!("be 04 08 0100000000000000 00 {range:08x}")),
    ];
    for (value, key) in KEYS.into_iter().chain(own.iter().map(|(value, key)| (*value, &**key))) {
        assert_eq!(
            first_key(&mut server, &format!("SELECT {value} AS x")),
            key.replace(' ', ""),
            "{value}"
        );
    }
    for (value, hull) in [("7", "0f 00 80000007 80000007"), ("'a'::text", "47 00 0161 0161")] {
        assert_eq!(
            first_key(&mut server, &format!("SELECT {value} AS x FROM generate_series(1, 1000)")),
            hull.replace(' ', "")
        );
    }
}
