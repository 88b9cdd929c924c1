//! Entries of every type and column option are what stock would have stored.

use super::{Session, amcheck, server, work};

/// A type, and its value for the integer `h`.
pub const TYPES: &[(&str, &str)] = &[
    ("bool", "h % 2 = 0"),
    ("int2", "h % 30000"),
    ("int4", "h"),
    ("int8", "h::int8 * h * sign(h)::int"),
    ("oid", "h"),
    ("money", "h"),
    ("float4", "(ARRAY['NaN', '-0', '0', '-inf', h::text])[abs(h) % 5 + 1]"),
    ("float8", "(ARRAY['NaN', '-0', '0', 'inf', (h / 7.0)::text])[abs(h) % 5 + 1]"),
    ("numeric", "round(h / 1000.0, abs(h) % 6 - 2)"),
    ("date", "date '2000-01-01' + h % 5000"),
    ("timetz", "timetz '12:00+00' AT TIME ZONE (h % 12 * interval '1 hour') + h * interval '1 ms'"),
    ("timestamptz", "to_timestamp(h)"),
    ("interval", "make_interval(months => h % 3, days => h % 70)"),
    ("uuid", "md5(h::text)"),
    ("macaddr", "left(md5(h::text), 12)"),
    ("inet", "set_masklen(inet '128.0.0.0' + h, abs(h) % 33)"),
    ("varbit", "substring(h::bit(32) FOR abs(h) % 33)"),
    ("bytea", "substring(int8send(h % 70000) FROM abs(h) % 9)"),
    ("char(12)", "left(h::text, abs(h) % 11)"),
    ("text", "repeat(left(md5(h::text), abs(h) % 33), abs(h) % 31)"),
    ("text COLLATE english", "translate(h::text, '1234', 'aAé ')"),
    ("text COLLATE libc_english", "translate(h::text, '1234', 'aAé ')"),
    ("text COLLATE folding", "translate((h % 9999)::text, '1234', 'aAbB')"),
    ("mood", "(enum_range(NULL::mood))[abs(h) % 4 + 1]"),
    ("int[]", "ARRAY[h % 5, h]"),
    ("int4range", "int4range(h / 2, h / 2 + 5)"),
    ("jsonb", "jsonb_build_object('a', h)"),
    ("\"char\"", "h % 128"),
    (
        "numeric",
        "(ARRAY['NaN', 'inf', '-inf', '0.00', h % 99 || 'e' || h % 300, '-' || repeat('9', abs(h) % 400) || '1'])[abs(h / 7) % 6 + 1]",
    ),
    ("name", "translate(h::text, '12', 'aé')"),
    ("name COLLATE libc_english", "translate(h::text, '1234', 'aAé ')"),
    ("char(9) COLLATE english", "translate((h % 9999)::text, '1234', 'aAé ')"),
    ("citext", "translate((h % 9999)::text, '1234', 'aAbB')"),
    ("pg_lsn", "to_hex(h) || '/' || to_hex(h % 7)"),
    ("xid8", "(h::numeric * h * 3)::text"),
    (
        "numrange",
        "CASE WHEN h % 9 = 0 THEN 'empty' ELSE numrange(nullif(h % 4, 0), nullif(4.0 + abs(h / 9 % 3), 5), (ARRAY['[]', '[)', '(]', '()'])[abs(h / 99) % 4 + 1]) END",
    ),
    (
        "tstzrange",
        "tstzrange(to_timestamp(nullif(h % 4, 0)), to_timestamp(nullif(4 + abs(h / 9 % 3), 5)), (ARRAY['[]', '[)', '(]', '()'])[abs(h / 99) % 4 + 1])",
    ),
    (
        "int4multirange",
        "int4multirange(int4range(nullif(h % 3, 0), 2), int4range(5, 5 + abs(h / 9 % 4)))",
    ),
    (
        "text[] COLLATE english",
        "string_to_array(translate((h % 9999)::text, '1234', 'aAé,'), ',', '5')",
    ),
    ("mood[]", "(enum_range(NULL::mood))[abs(h) % 4 + 1 : abs(h / 9) % 5]"),
    (
        "int[]",
        "(ARRAY['{}', '{1,2}', '{{1,2}}', '{{1},{2}}', '[0:1]={1,2}', '{1,NULL}', '{1}'])[abs(h) % 7 + 1]",
    ),
    ("pair", "row(nullif(h % 5, 0), h / 9 % 70 / 2.0)"),
    ("ltree", "translate(abs(h)::text, '0', 'a') || '.x'"),
];

/// Makes those that PostgreSQL lacks.
pub fn define_types(server: &mut Session) {
    server.run("CREATE TYPE mood AS ENUM ('a', 'c', 'd'); CREATE TYPE pair AS (a int, b numeric)");
    server.run("CREATE EXTENSION citext; CREATE EXTENSION ltree");
    server.define_collations();
    server.run("ALTER TYPE mood ADD VALUE 'b' BEFORE 'c'");
}

#[test]
fn every_type_and_option() {
    let mut server = server(&["shared_buffers = 16MB", "brisk.eager = on"]);
    server.run("CREATE EXTENSION pageinspect");
    define_types(&mut server);
    for (name, value) in TYPES {
        server.run(&format!(
            "CREATE TABLE source AS
             SELECT i::int2 % 3 AS s, CASE WHEN i % 17 > 0 THEN ({value})::{name} END AS v, nullif(i, 5)::int8 AS i
             FROM generate_series(1, 3000) i, hashint4(i) h"
        ));
        let mut entries = |switch: &str| {
            server.run(&format!(
                "SET brisk.enable_batching = {switch}; CREATE TABLE t (LIKE source);
                 CREATE INDEX ON t (v); CREATE INDEX ON t (v DESC, i); CREATE INDEX ON t (s DESC NULLS LAST, v NULLS FIRST);
                 CREATE INDEX ix ON t (s, v) INCLUDE (i)"
            ));
            for half in 0..2 {
                let sql =
                    format!("INSERT INTO t SELECT * FROM source WHERE coalesce(i, 1) % 2 = {half}");
                assert_eq!(work(&mut server, &sql).0 >= 1000, switch == "on", "{name}");
            }
            amcheck(&mut server);
            server.run(
                "SELECT htid, itemlen, nulls, vars, data
                 FROM generate_series(1, pg_relation_size('ix') / 8192 - 1) block,
                      bt_page_stats('ix', block) page, bt_page_items('ix', block)
                 WHERE page.type = 'l' AND (itemoffset > 1 OR btpo_next = 0) ORDER BY htid;
                 DROP TABLE t",
            )
        };
        let (ours, stock) = (entries("on"), entries("off"));
        assert!(ours.len() == 3000 && ours == stock, "{name}");
        server.run("DROP TABLE source");
    }
}

#[test]
fn values_that_are_compressed_or_stored_elsewhere_go_in_at_once() {
    let mut server = server(&["brisk.eager = on"]);
    server.run(
        "CREATE TABLE t (v text); CREATE INDEX ON t (v);
         CREATE TABLE source AS SELECT repeat(md5(i::text), i) AS v FROM generate_series(1, 1000) i",
    );
    assert!((10..20).contains(&work(&mut server, "INSERT INTO t TABLE source").0));
    amcheck(&mut server);
}

#[test]
fn a_comparator_that_runs_queries() {
    let mut server = server(&["brisk.eager = on"]);
    server.run(
        "CREATE TABLE sign AS SELECT -1 AS sign;
         CREATE FUNCTION backwards(int, int) RETURNS int VOLATILE LANGUAGE plpgsql
             AS 'BEGIN RETURN (SELECT sign * btint4cmp($1, $2) FROM public.sign); END';
         CREATE OPERATOR CLASS backwards FOR TYPE int USING btree AS OPERATOR 1 >, OPERATOR 2 >=,
             OPERATOR 3 =, OPERATOR 4 <=, OPERATOR 5 <, FUNCTION 1 backwards(int, int);
         CREATE TABLE t (id int); CREATE INDEX ON t (id backwards); CREATE INDEX ON t (id)",
    );
    assert!(
        work(&mut server, "INSERT INTO t SELECT hashint4(i) FROM generate_series(1, 1000) i").0
            > 900
    );
    amcheck(&mut server);
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn guesses_at_rare_characters_do_not_add_up_over_partitions() {
    let mut server = server(&["brisk.eager = on", "shared_buffers = 32MB"]);
    server.define_collations();
    server.run("CREATE TABLE p (k int, t text COLLATE libc_english) PARTITION BY LIST (k)");
    (0..100).for_each(|k| {
        drop(server.run(&format!("CREATE TABLE p{k} PARTITION OF p FOR VALUES IN ({k})")))
    });
    server.run("CREATE INDEX ON p (t)");
    let peak = |text: &str| {
        let mut session = server.connect();
        let insert =
            format!("INSERT INTO p SELECT i % 100, {text} || i FROM generate_series(1, 20000) i");
        assert!(work(&mut session, &insert).0 > 19_000);
        session.peak_megabytes()
    };
    let (plain, rare) = (peak("'abc'"), peak("'😀' || chr(20000 + i % 19997)"));
    assert!(rare < plain + 8.0, "{rare} MB, against {plain}");
}

#[test]
fn temporary_tables() {
    let mut server = server(&["brisk.eager = on", "temp_buffers = 100"]);
    server.run("CREATE TEMP TABLE t (id int PRIMARY KEY, k int, t text); CREATE INDEX ON t (t)");
    let (rows, leaves) = work(&mut server, &format!("INSERT INTO t {}", super::rows(1, 50_000)));
    assert!(rows > 49_000 && leaves > 100);
    amcheck(&mut server);
}
