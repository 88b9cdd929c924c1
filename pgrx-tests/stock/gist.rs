//! `gist` with btree_gist's classes and core's for ranges.

use postgres::error::SqlState;

use super::{Plan, Session, as_core, both_agree, server};

/// Fills `t` with the rows of `source` in four parts: by our build, then by our inserts, PostgreSQL's, and
/// ours again.
fn fill(session: &mut Session, columns: &str) {
    let part =
        |number| format!("INSERT INTO t SELECT * FROM source WHERE hashint4(id) & 3 = {number}");
    session.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (LIKE source); {}", part(0)));
    let create = format!("CREATE INDEX ix ON t USING gist {columns} WITH (fillfactor = 10)");
    assert_eq!(session.counts("gist_builds", &create), 1, "{columns}");
    session.run("SET brisk.eager = on");
    assert!(session.counts("gist_inserts", &part(1)) > 0);
    as_core(session, |session| session.run(&part(2)));
    session.run(&part(3));
    session.run("VACUUM t");
    session.run("SELECT brisk.verify('ix')");
}

/// Whether btree_gist orders NaN, as it does in its latest minor releases.
fn knows_nan(session: &mut Session) -> bool {
    session
        .run("CREATE TABLE nan AS SELECT 'NaN'::float8 AS x; CREATE INDEX ON nan USING gist (x)");
    as_core(session, |session| {
        session.answer(Plan::Plain, "TABLE nan INTERSECT SELECT x FROM nan WHERE x = 'NaN'")
    })
    .len()
        == 1
}

#[test]
fn every_scalar_type_is_built_filled_and_searched() {
    let mut server = server(&[]);
    server.define_collations();
    server.run("CREATE TYPE mood AS ENUM ('b', 'd', 'a'); CREATE DOMAIN label AS varchar(300)");
    server.run("ALTER TYPE mood ADD VALUE 'c' BEFORE 'd'");
    let has_floats = knows_nan(&mut server);
    server.prefer_nothing();
    let floats = "-Infinity,-1e30,-0,0,1e-40,Infinity,NaN";
    let moments = "-infinity,1999-12-31,2000-01-01,infinity";
    let text = "repeat(left(md5(n::text), 1 + abs(n) % 9), 1 + (n % 50 = 0)::int * 30)";
    for (kind, usual, edges) in [
        ("bool", "n > 0", "f,t"),
        ("int2", "n", "-32768,-1,0,32767"),
        ("int4", "n * 70001", "-2147483648,-1,0,2147483647"),
        ("int8", "n * 7000000001", "-9223372036854775808,-1,0,9223372036854775807"),
        ("oid", "2147483648 + n * 70001", "0,2147483648,4294967295"),
        ("float4", "n / 7.0", floats),
        ("float8", "n / 7.0", floats),
        ("money", "n / 7.0", "-92233720368547758.08,0,92233720368547758.07"),
        // The class's own inserts fail on an infinite date.
        ("date", "date '2000-01-01' + n", "4000-01-01 BC,1999-12-31,2000-01-01,9999-01-01"),
        ("time", "time '12:00' + n * interval '1 s'", "00:00,12:00,24:00"),
        ("timestamp", "date '2000-01-01' + n", moments),
        ("timestamptz", "date '2000-01-01' + n", moments),
        (
            "uuid",
            "'00000000' || repeat((n & 1)::text, 8) || left(md5(n::text), 16)",
            "ffffffffffffffff0000000000000001",
        ),
        ("mood", "chr(97 + (n & 3))", "a,b,c,d"),
        (r#"text COLLATE "C""#, text, "\"\",a,B,é"),
        ("label COLLATE libc_english", text, "\"\",a,B,é"),
    ] {
        if kind == "bool" && server.major() < 16 || kind.starts_with("float") && !has_floats {
            continue;
        }
        let (name, collation) = kind.split_once(' ').unwrap_or((kind, ""));
        server.run(&format!(
            "DROP TABLE IF EXISTS source;
             CREATE TABLE source AS
             SELECT id, CASE WHEN id % 97 > 0 THEN coalesce(('{{{edges}}}'::{name}[])[id % 211], ({usual})::{name}) END {collation} AS a,
                    nullif(id % 5, 0)::int2 AS b
             FROM generate_series(1, 4000) id, LATERAL (SELECT hashint4(id) % 900) s(n)"
        ));
        let mut operands = server.run(&format!("SELECT unnest('{{{edges}}}'::{name}[])"));
        operands.extend(server.run("SELECT a FROM source WHERE id IN (50, 51)"));
        for (columns, other) in [("(a) INCLUDE (b)", ""), ("(b, a)", "AND b >= 2::int2")] {
            fill(&mut server, columns);
            for (operand, operator) in
                operands.iter().flat_map(|it| ["<", "<=", "=", ">=", ">", "<>"].map(|op| (it, op)))
            {
                let query = format!(
                    "SELECT count(*), sum(hashtext(concat(a, b))) FROM t WHERE a {operator} '{operand}' {other} HAVING count(*) > 0"
                );
                let plans =
                    if other.is_empty() { &[Plan::IndexOnly] } else { &Plan::WITH_HEAP[..] };
                // The planner has its own ways with a comparison of booleans.
                if kind != "bool" || !["=", "<>"].contains(&operator) {
                    both_agree(&mut server, &query, plans, "gist_scans");
                }
            }
            both_agree(
                &mut server,
                "SELECT id FROM t WHERE a IS NULL",
                &Plan::WITH_HEAP,
                "gist_scans",
            );
        }
    }
}

#[test]
fn ranges_and_multiranges_take_every_operator() {
    let mut server = server(&[]);
    for (name, bound) in [
        ("int4", "({})::int4"),
        ("int8", "({})::int8"),
        ("date", "date '2000-01-01' + ({})"),
        ("ts", "timestamp '2000-01-01' + ({}) * interval '1 hour'"),
        ("tstz", "timestamptz '2000-01-01' + ({}) * interval '1 hour'"),
    ] {
        let at = |number: &str| bound.replace("{}", number);
        let range =
            |lo: &str, hi: &str, ends: &str| format!("{name}range({}, {}, {ends})", at(lo), at(hi));
        let first = range(
            "CASE WHEN id % 41 > 0 THEN n END",
            "CASE WHEN id % 43 > 0 THEN n + id % 9 END",
            "('{[),(],[],()}'::text[])[1 + id % 4]",
        );
        server.run(&format!(
            "DROP TABLE IF EXISTS source;
             CREATE TABLE source AS
             SELECT id, (id % 3)::int2 AS k, r, CASE WHEN id % 2 = 0 THEN multirange(r) ELSE {name}multirange(r, {}) END AS m
             FROM generate_series(1, 4000) id, LATERAL (SELECT hashint4(id) % 300) s(n), LATERAL (SELECT {first}) own(r);
             INSERT INTO source (id) SELECT generate_series(4001, 4040)",
            range("n + 20", "n + 25", "'[)'")
        ));
        let mut operands =
            vec![format!("'empty'::{name}range"), format!("'{{}}'::{name}multirange")];
        operands.extend(
            [("-40", "3"), ("NULL::int", "-250"), ("7", "NULL::int")]
                .map(|(lo, hi)| range(lo, hi, "'[)'")),
        );
        let kinds = format!(
            "quote_literal(r) || '::{name}range', quote_literal(m) || '::{name}multirange'"
        );
        operands.extend(
            server.run(&format!("SELECT unnest(ARRAY[{kinds}]) FROM source WHERE id = 13")),
        );
        for (column, columns) in [("r", "(r)"), ("m", "(k, m)")] {
            fill(&mut server, columns);
            let operators = ["&&", "@>", "<@", "<<", ">>", "&<", "&>", "-|-", "="];
            let pairs =
                operands.iter().flat_map(|it| operators.map(|operator| (operator, it.clone())));
            for (operator, operand) in pairs.chain([("@>", at("5"))]) {
                if operator == "=" && operand.contains("multirange") != (column == "m") {
                    continue;
                }
                let query = format!(
                    "SELECT count(*), sum(hashtext({column}::text)) FROM t WHERE {column} {operator} ({operand}) HAVING count(*) > 0"
                );
                match column {
                    "r" => both_agree(
                        &mut server,
                        &query,
                        &[Plan::Bitmap, Plan::IndexOnly],
                        "gist_scans",
                    ),
                    // PostgreSQL's own search misses multiranges that lie within an operand with gaps.
                    _ if operator == "<@" => server.agrees(&query, &Plan::WITH_HEAP),
                    _ => both_agree(&mut server, &query, &Plan::WITH_HEAP, "gist_scans"),
                };
            }
        }
        both_agree(
            &mut server,
            "SELECT count(k) FROM t WHERE k = 1::int2",
            &[Plan::IndexOnly],
            "gist_scans",
        );
    }
}

#[test]
fn other_classes_and_distances_are_left_to_core() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE t AS SELECT i, i::numeric AS n, numrange(i, i + 5) AS r, i::text::char(9) AS c, (time '1:00' + i * interval '1 s')::timetz AS z
         FROM generate_series(1, 3000) i",
    );
    let total = "SELECT sum(value) FROM brisk.stats WHERE name ~ '^gist'";
    for (columns, condition) in
        [("i, n", "i = 5"), ("r", "r @> 9.5"), ("c", "c = '77'"), ("z", "z < '1:01'")]
    {
        server.run(&format!(
            "CREATE INDEX ix ON t USING gist ({columns}); INSERT INTO t TABLE t LIMIT 50"
        ));
        assert!(
            !server
                .agrees(&format!("SELECT i FROM t WHERE {condition}"), &Plan::WITH_HEAP)
                .is_empty()
        );
        server.run("SELECT brisk.verify('ix')");
        assert_eq!(server.run(total), ["0"], "{columns}");
        assert_eq!(server.number("SELECT count(*) FROM brisk.advise()"), 1.0, "{columns}");
        server.run("DROP INDEX ix");
    }
    assert_eq!(server.counts("gist_builds", "CREATE INDEX ix ON t USING gist (i)"), 1);
    assert_eq!(server.counts("gist_inserts", "INSERT INTO t TABLE t LIMIT 1"), 0);
    server.agrees("SELECT i <-> 77 FROM t ORDER BY 1 LIMIT 20", &[Plan::Plain]);
    assert_eq!(server.counter("gist_scans"), 0);
    assert_eq!(
        server.counts("gist_builds", "CREATE INDEX ON t USING gist (i) WITH (buffering = on)"),
        0
    );
}

#[test]
fn texts_too_long_to_pack_go_in_as_core_would_put_them_in() {
    let mut server = server(&["min_parallel_table_scan_size = 0", "maintenance_work_mem = 100MB"]);
    server.run(
        "CREATE TABLE t AS
         SELECT i, CASE WHEN i % 500 = 0 THEN (SELECT string_agg(md5((i + j)::text), '') FROM generate_series(1, 60) j)
                        WHEN i % 500 = 1 THEN repeat(i::text, 3000) ELSE md5(i::text) END AS word
         FROM generate_series(1, 20000) i",
    );
    assert!(server.counts("build_workers", "CREATE INDEX ix ON t USING gist (word)") > 0);
    // From 18 on, btree_gist has a sorted build of its own.
    assert_eq!(server.counter("gist_builds"), u64::from(server.major() < 18));
    server.run("SELECT brisk.verify('ix')");
    server.run("SET brisk.eager = on");
    for i in [1, 500, 777] {
        let query = format!(
            "SELECT i FROM t WHERE word = (SELECT word FROM t WHERE ctid = '{}')",
            server.value(&format!("SELECT ctid FROM t WHERE i = {i}"))
        );
        assert_eq!(
            both_agree(&mut server, &query, &Plan::WITH_HEAP, "gist_scans"),
            [i.to_string()]
        );
    }
}

#[test]
fn long_texts_in_different_columns_of_different_rows_still_make_a_tree() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE t AS
         SELECT CASE i % 3 WHEN 0 THEN long END AS a, CASE i % 3 WHEN 1 THEN long END AS b, CASE i % 3 WHEN 2 THEN long END AS c
         FROM generate_series(1, 12) i, LATERAL (SELECT string_agg(md5(i || '.' || j), '') FROM generate_series(1, 36) j) s(long)",
    );
    let builds = server.counts("gist_builds", "CREATE INDEX ix ON t USING gist (a, b, c)");
    assert_eq!(builds, u64::from(server.major() < 18));
    server.run("SELECT brisk.verify('ix')");
}

/// What a search by PostgreSQL reads in an index that we have built or filled, against one of its own.
#[test]
fn core_reads_no_more_pages_of_our_tree_than_of_its_own() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE source AS SELECT hashint4(i) & 255 AS room, int4range(lo, lo + 50) AS during
         FROM generate_series(1, 60000) i, LATERAL (SELECT hashint4(-i) & 1048575) s(lo)",
    );
    let (rows, index) =
        ("INSERT INTO t TABLE source", "CREATE INDEX ix ON t USING gist (room, during)");
    for steps in [[rows, index], [index, rows]] {
        let make =
            format!("DROP TABLE IF EXISTS t; CREATE TABLE t (LIKE source); {}", steps.join("; "));
        let read = |session: &mut Session| {
            session.prefer(Plan::Plain);
            session.buffers(
                "SELECT (SELECT count(*) FROM t WHERE room = i % 256 AND during @> i * 1000) FROM generate_series(1, 1000) i",
            ) as f64
        };
        let theirs = as_core(&mut server, |session| (session.run(&make), read(session)).1);
        server.run(&make);
        let ours = as_core(&mut server, read);
        assert!(ours <= 1.1 * theirs, "{ours} against {theirs} after {steps:?}");
    }
}

#[test]
fn temporal_keys_are_checked_by_our_scan() {
    let mut server = server(&[]);
    if server.major() < 18 {
        return;
    }
    server.run(
        "CREATE TABLE parent (id int, valid daterange, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
         CREATE TABLE child (id int, valid daterange, FOREIGN KEY (id, PERIOD valid) REFERENCES parent)",
    );
    let rows = |days| {
        format!(
            "SELECT i % 100, daterange(d, d + {days}) FROM generate_series(0, 4999) i, LATERAL (SELECT date '2020-01-01' + i / 100 * 10) s(d)"
        )
    };
    assert_eq!(server.counts("gist_inserts", &format!("INSERT INTO parent {}", rows(10))), 5000);
    assert!(
        server.counts("gist_scans", &format!("INSERT INTO child {} LIMIT 900", rows(25))) >= 900
    );
    server.fails(
        "INSERT INTO parent VALUES (7, '[2020-02-01,2020-02-02)')",
        SqlState::EXCLUSION_VIOLATION,
    );
    server.fails(
        "INSERT INTO child VALUES (7, '[2019-12-31,2020-02-02)')",
        SqlState::FOREIGN_KEY_VIOLATION,
    );
    server.run("SELECT brisk.verify('parent_pkey')");
}

#[test]
fn a_long_operand_hands_its_scan_to_core() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE t AS SELECT int4range(10 * i, 10 * i + 5) AS r FROM generate_series(1, 5000) i;
         CREATE INDEX ON t USING gist (r);
         CREATE VIEW parts AS SELECT n, (SELECT range_agg(int4range(7 * i, 7 * i + 6)) FROM generate_series(1, n) i) AS m
         FROM unnest('{3, 5, 9000, 4}'::int[]) n OFFSET 0",
    );
    server.run("VACUUM t");
    let query = "SELECT n, (SELECT count(*) FROM t WHERE r && m) FROM parts";
    for (plan, searches) in [(Plan::Plain, 2), (Plan::IndexOnly, 2), (Plan::Bitmap, 3)] {
        server.agrees(query, &[plan]);
        server.prefer(plan);
        assert_eq!(server.counts("gist_scans", query), searches, "{plan:?}");
    }
    server.run("CREATE INDEX ON t USING gist ((lower(r)::text))");
    for (length, searches) in [(9, 1), (9000, 0)] {
        let query =
            format!("SELECT count(*) FROM t WHERE lower(r)::text < '3' || repeat('0', {length})");
        server.agrees(&query, &Plan::WITH_HEAP);
        server.prefer(Plan::Plain);
        assert_eq!(server.counts("gist_scans", &query), searches);
    }
}

#[test]
fn errors_and_statistics_are_those_of_core() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE t AS SELECT i, int4range(i, i + 1) AS r, '' AS note FROM generate_series(1, 3000) i;
         ALTER TABLE t ALTER note SET STORAGE EXTERNAL; CREATE INDEX ix ON t USING gist (i, r) INCLUDE (note)",
    );
    for length in [8130, 9000] {
        let insert = format!("INSERT INTO t VALUES (1, '[1,2)', repeat('x', {length}))");
        let message = |session: &mut Session| {
            session.fails(&insert, SqlState::PROGRAM_LIMIT_EXCEEDED).message().to_owned()
        };
        assert_eq!(message(&mut server), as_core(&mut server, message));
    }
    server.prefer(Plan::Plain);
    let searches = |session: &mut Session| {
        let count = "SELECT pg_stat_get_xact_numscans('ix'::regclass)";
        let counts = session.run(&format!("{count}; SELECT FROM t WHERE r && 'empty'; {count}"));
        counts[1].parse::<u32>().unwrap() - counts[0].parse::<u32>().unwrap()
    };
    assert_eq!((searches(&mut server), as_core(&mut server, searches)), (1, 1));
}
