//! The commands that reach our code, and what happens when it comes or goes meanwhile.

use super::{Plan, Server, Session, both_agree, server};

const INDEXES: &str =
    "CREATE INDEX spans ON t USING gist (id, span); CREATE INDEX tags ON t USING gin (tags)";
const COLUMNS: &str = "(id int, span int4range, tags int[])";
const SEARCHES: [(&str, &str); 2] = [("span @> 500", "gist_scans"), ("tags @> '{5}'", "gin_scans")];

fn rows(first: usize, last: usize) -> String {
    format!("SELECT i, int4range(i, i + 40), ARRAY[i % 99] FROM generate_series({first}, {last}) i")
}

fn filled() -> Server {
    let mut server = server(&[]);
    server.run(&format!("CREATE TABLE t {COLUMNS}; INSERT INTO t {}; {INDEXES}", rows(1, 3000)));
    server
}

/// By how much `sql` raises each counter.
fn rise<const N: usize>(session: &mut Session, counters: [&str; N], sql: &str) -> [u64; N] {
    let before = counters.map(|name| session.counter(name));
    session.run(sql);
    std::array::from_fn(|at| session.counter(counters[at]) - before[at])
}

fn inserts(session: &mut Session, sql: &str) -> [u64; 2] {
    rise(session, ["gist_inserts", "gin_rows_listed"], sql)
}

fn check(session: &mut Session) {
    for (condition, counter) in SEARCHES {
        both_agree(
            session,
            &format!("SELECT id FROM t WHERE {condition}"),
            &[Plan::Bitmap],
            counter,
        );
    }
    session.run("SELECT brisk.verify(indexrelid) FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE relkind = 'i' AND c.oid >= 16384 AND relname !~ '^pg_toast'");
}

#[test]
fn every_command_that_builds() {
    let mut server = filled();
    for (command, expected) in [
        ("REINDEX TABLE t", [1, 1]),
        ("REINDEX TABLE CONCURRENTLY t", [1, 1]),
        ("VACUUM FULL t", [1, 1]),
        ("CREATE INDEX CONCURRENTLY ON t USING gin (tags)", [0, 1]),
        ("CREATE INDEX CONCURRENTLY ON t USING gist (span)", [1, 0]),
    ] {
        assert_eq!(
            rise(&mut server, ["gist_builds", "gin_builds"], command),
            expected,
            "{command}"
        );
    }
    let constraint = "ALTER TABLE t ADD EXCLUDE USING gist (id WITH =, span WITH &&)";
    assert_eq!(rise(&mut server, ["gist_builds", "gist_scans"], constraint), [1, 3000]);
    check(&mut server);
}

#[test]
fn every_statement_that_inserts_from_its_first_row() {
    let mut server = filled();
    for sql in [
        "INSERT INTO t VALUES (1, '[1,2)', '{1}')",
        "INSERT INTO t VALUES (1, '[1,2)', '{1}') ON CONFLICT DO NOTHING",
        "WITH made AS (INSERT INTO t VALUES (1, '[1,2)', '{1}') RETURNING id) TABLE made",
        "UPDATE t SET span = '[9,10)' WHERE ctid = '(0,5)'",
        "MERGE INTO t USING (SELECT) s ON false WHEN NOT MATCHED THEN INSERT VALUES (1, '[1,2)', '{1}')",
        "COPY t (id) FROM PROGRAM 'echo 1'",
    ] {
        assert_eq!(inserts(&mut server.connect(), sql), [1, 1], "{sql}");
    }
    check(&mut server);
}

#[test]
fn a_cached_plan_finds_its_indexes_again() {
    let mut server = filled();
    server.prefer(Plan::Bitmap);
    server.run(
        "PREPARE add AS INSERT INTO t VALUES (1, '[1,2)', '{1}');
         PREPARE find AS SELECT count(*) FROM t WHERE span @> 500 UNION ALL SELECT count(*) FROM t WHERE tags @> '{5}'",
    );
    let mut other = server.connect();
    for change in
        ["", "ALTER INDEX spans RENAME TO s; ALTER INDEX tags RENAME TO g", "REINDEX TABLE t"]
    {
        other.run(change);
        assert_eq!(
            rise(&mut server, ["gist_scans", "gin_scans"], "EXECUTE find"),
            [1, 1],
            "{change}"
        );
        assert_eq!(inserts(&mut server, "EXECUTE add"), [1, 1], "{change}");
    }
}

#[test]
fn partitions_are_reached_from_their_second_statement() {
    let mut server = server(&[]);
    server.run(&format!(
        "CREATE TABLE t {COLUMNS} PARTITION BY LIST ((id % 2));
         CREATE TABLE even PARTITION OF t FOR VALUES IN (0); CREATE TABLE odd PARTITION OF t DEFAULT; {INDEXES}"
    ));
    let add = "INSERT INTO t VALUES (1, '[1,2)', '{1}')";
    let mut session = server.connect();
    assert_eq!([(); 2].map(|()| inserts(&mut session, add)), [[0, 0], [1, 1]]);
    let load = format!("INSERT INTO t {}", rows(1, 3000));
    assert!(
        rise(&mut server.connect(), ["gist_inserts", "rows_batched"], &load)
            .iter()
            .all(|&rows| rows > 2000)
    );
    check(&mut server);
}

#[test]
fn a_scan_stays_with_whoever_began_it() {
    let mut server = filled();
    let mut session = server.connect();
    session.prefer(Plan::Plain);
    let open = |name| {
        format!(
            "DECLARE {name} CURSOR FOR SELECT id FROM t WHERE span && '[100,2000)'; FETCH 5 {name}"
        )
    };
    session.run(&format!("BEGIN; SET brisk.enable_stock_gist = off; {}", open("theirs")));
    assert_eq!(
        session.counts("gist_scans", &format!("RESET brisk.enable_stock_gist; {}", open("ours"))),
        1
    );
    // The index's entry in the relation cache is loaded anew.
    server.run("ALTER INDEX spans RENAME TO renamed");
    session.run("SET brisk.enable_stock_gist = off; CREATE TEMP TABLE news ()");
    assert_eq!(
        ["theirs", "ours"].map(|name| session.run(&format!("FETCH ALL {name}")).len()),
        [1934; 2]
    );
    session.run("COMMIT");
}

#[test]
fn core_and_we_take_turns_within_a_statement() {
    let mut server = filled();
    let turns = "set_config('brisk.enable_stock_gin', (i % 2)::text, true) || set_config('brisk.enable_stock_gist', (i % 2)::text, true)";
    for first in [3001, 5002] {
        let sql = format!("INSERT INTO t {} WHERE {turns} <> ''", rows(first, first + 1999));
        assert_eq!(inserts(&mut server, &sql), [1000, 1000]);
    }
    check(&mut server);
}

#[test]
fn parallel_workers_search_with_our_code() {
    let mut server = filled();
    let setting = if server.major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    server.run(&format!(
        "SET max_parallel_workers_per_gather = 1; SET {setting} = on; SET brisk.log_counters = on"
    ));
    for (condition, counter) in SEARCHES {
        server.agrees(&format!("SELECT id FROM t WHERE {condition}"), &[Plan::Bitmap]);
        assert!(server.cluster.log().contains(&format!("{counter}=1")), "{counter}");
    }
}
