//! The durable pending list: who merges it, and how searches keep up with it.

use super::{BITMAP, Server, check, indexed, insert, listed, merge_partly};

const LIMIT: &str = "WITH (gin_pending_list_limit = 64)";
const NO_MERGER: &str =
    "NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'pg_brisk merger')";

#[test]
fn a_worker_merges_without_preloading_and_then_exits() {
    let mut server = indexed(&[], LIMIT);
    let mut writer = server.connect();
    writer.run(&listed(&insert(1, 1000)));
    assert_eq!((writer.counter("gin_workers_started"), writer.counter("gin_pages_merged")), (1, 0));
    server.wait_until("(brisk.inspect('ix') -> 'pending_pages')::int < 8");
    server.wait_until(NO_MERGER);
    check(&mut server);
}

#[test]
fn the_worker_runs_opclass_code_as_the_tables_owner() {
    let mut server = Server::new();
    server.run(&format!(
        "CREATE ROLE owner; CREATE TABLE t (id int, a int[]); ALTER TABLE t OWNER TO owner;
         CREATE FUNCTION compare(int, int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             IF current_user <> 'owner' THEN RAISE WARNING 'run by %', current_user; END IF;
             RETURN btint4cmp($1, $2);
         END $$;
         CREATE OPERATOR CLASS own_ops FOR TYPE anyarray USING brisk_gin AS
             OPERATOR 2 @> (anyarray, anyarray), FUNCTION 1 compare(int, int),
             FUNCTION 2 ginarrayextract(anyarray, internal, internal),
             FUNCTION 3 ginqueryarrayextract(anyarray, internal, int2, internal, internal, internal, internal),
             FUNCTION 4 ginarrayconsistent(internal, int2, anyarray, int4, internal, internal, internal, internal),
             STORAGE anyelement;
         CREATE INDEX ix ON t USING brisk_gin (a own_ops) {LIMIT}"
    ));
    server.run(&listed(&format!("SET ROLE owner; {}", insert(1, 1000))));
    server.wait_until("(brisk.inspect('ix') -> 'pending_pages')::int < 8");
    assert!(!server.agrees("SELECT id FROM t WHERE a @> '{0, 3}'", &BITMAP).is_empty());
    server.run("RESET ROLE; SELECT brisk.flush('ix'), brisk.verify('ix')");
}

#[test]
fn with_no_worker_the_list_stays_bounded_and_its_pages_are_reused() {
    let mut server = indexed(&["max_worker_processes = 0"], LIMIT);
    for first in (0..30_000).step_by(1000) {
        server.run(&listed(&insert(first, first + 999)));
        assert!(server.inspect("ix", "pending_pages") <= 8.0);
    }
    assert!(server.counter("gin_workers_started") == 0 && server.counter("gin_pages_merged") > 250);
    let used: f64 = ["inner_pages", "leaf_pages", "posting_pages"]
        .map(|name| server.inspect("ix", name))
        .iter()
        .sum();
    assert!(server.inspect("ix", "pages") < used + 20.0);
    check(&mut server);
}

#[test]
fn temporary_and_uncommitted_indexes_merge_in_their_own_backend() {
    let mut server = Server::new();
    for start in
        ["CREATE TEMP TABLE t (id int, a int[]); COMMIT", "CREATE TABLE t (id int, a int[])"]
    {
        server.run(&format!("BEGIN; {start}; CREATE INDEX ix ON t USING brisk_gin (a) {LIMIT}"));
        assert!(server.counts("gin_pages_merged", &listed(&insert(1, 3000))) > 20);
        assert!(server.inspect("ix", "pending_pages") <= 8.0);
        check(&mut server);
        server.run("DROP TABLE t");
    }
    assert_eq!(server.counter("gin_workers_started"), 0);
}

#[test]
fn flush_and_vacuum_empty_the_list() {
    let mut server = indexed(&[], "");
    server.run(&listed(&insert(1, 2000)));
    let pages = server.inspect("ix", "pending_pages");
    assert!(pages > 15.0);
    assert_eq!([(); 2].map(|()| server.number("brisk.flush('ix')")), [pages, 0.0]);

    // The places of these rows go to others, with other keys.
    server.run(&listed("INSERT INTO t SELECT i, '{-1}' FROM generate_series(1, 500) i"));
    server.run("DELETE FROM t WHERE a = '{-1}'");
    server.run("VACUUM (TRUNCATE off) t");
    assert_eq!(server.inspect("ix", "pending_pages"), 0.0);
    server.run(&format!("{}; SELECT brisk.flush('ix')", insert(1, 500)));
    assert!(server.agrees("SELECT id FROM t WHERE a @> '{-1}'", &BITMAP).is_empty());
    check(&mut server);
}

#[test]
fn without_fastupdate_there_is_no_list() {
    let mut server = indexed(&[], "WITH (fastupdate = off)");
    assert_eq!(server.counts("gin_batches_merged", &insert(1, 100)), 1);
    assert_eq!(
        (server.counter("gin_rows_listed"), server.inspect("ix", "pending_pages")),
        (0, 0.0)
    );
    check(&mut server);
}

#[test]
fn a_row_may_span_pages() {
    let mut server = indexed(&["max_worker_processes = 0"], LIMIT);
    for row in 0..30 {
        server.run(&format!(
            "INSERT INTO t SELECT {row}, ARRAY(SELECT generate_series({row} % 2, {row} * 70))"
        ));
        server.run(&insert(row, row));
        server.agrees("SELECT id FROM t WHERE a @> '{0, 1000}'", &BITMAP);
    }
    assert!(server.counter("gin_pages_merged") > 20);
    check(&mut server);
}

#[test]
fn a_merge_that_was_cut_short_adds_no_row_to_an_answer() {
    let mut server = Server::with(&["gin_pending_list_limit = 100MB"]);
    server.run("CREATE TABLE t (v tsvector); CREATE INDEX ix ON t USING brisk_gin (v)");
    server.run(&listed(
        "INSERT INTO t SELECT ('a z m' || i)::tsvector FROM generate_series(1, 3000) i",
    ));
    merge_partly(&mut server, 3002);
    let count = |query: &str| format!("SELECT count(*) FROM t WHERE v @@ '{query}'");
    for _ in 0..2 {
        server.gives(&count("a & !z"), &BITMAP, &["0".into()]);
        server.gives(&count("a & z"), &BITMAP, &["3000".into()]);
        server.run("SELECT brisk.flush('ix')");
    }
}

#[test]
fn a_search_reads_only_what_is_new_in_the_list() {
    for persistence in ["", "UNLOGGED", "TEMP"] {
        let mut server = Server::with(&["brisk.eager = on"]);
        server.run(&format!("CREATE {persistence} TABLE t (id int, a int[]); CREATE INDEX ix ON t USING brisk_gin (a)"));
        let query = "SELECT id FROM t WHERE a @> '{-1}'";
        for round in 0..3 {
            server.run(&listed(&insert(1, 5000)));
            server.prefer(BITMAP[0]);
            assert!(server.counts("gin_pages_summarized", query) > 40);
            assert!(server.buffers(query) < 10);
            server.run(&listed("INSERT INTO t VALUES (7, '{-1}')"));
            assert!((1..=2).contains(&server.counts("gin_pages_summarized", query)));
            assert_eq!(server.agrees(query, &BITMAP), ["7"]);
            // The next list has the same blocks, with other rows.
            server.run(if round == 0 {
                "TRUNCATE t"
            } else {
                "DELETE FROM t; SELECT brisk.flush('ix')"
            });
        }
    }
}

#[test]
fn a_list_that_outgrows_its_summary_and_a_set_that_outgrows_work_mem() {
    let mut server = Server::with(&["gin_pending_list_limit = 100MB", "work_mem = 64kB"]);
    server.run(
        "CREATE TABLE t (id int, v tsvector) WITH (fillfactor = 10); CREATE INDEX ix ON t USING brisk_gin (v);
         CREATE VIEW rows AS SELECT i, format('a%s b%s c%s', i % 100, i % 13, i)::tsvector FROM generate_series(1, 30000) i;
         INSERT INTO t TABLE rows",
    );
    server.run(&listed("INSERT INTO t SELECT * FROM rows LIMIT 5000"));
    server.run("SET brisk.eager = on; SET brisk.batch_mem = '64kB'; SELECT brisk.verify('ix')");
    for query in ["c1:*", "c:* & !a1:*", "!c2:* & b3", "a7 | c:* & b1", "c4999"] {
        assert!(
            !server.agrees(&format!("SELECT id FROM t WHERE v @@ '{query}'"), &BITMAP).is_empty()
        );
    }
    assert!(server.counter("gin_pages_summarized") < 20);
}

#[test]
fn a_long_list_does_not_put_the_planner_off() {
    let mut server = indexed(&["gin_pending_list_limit = 100MB"], "");
    server.run(&listed(&insert(1, 20_000)));
    server.run("ANALYZE t");
    assert!(server.inspect("ix", "pending_pages") > 190.0);
    assert_eq!(
        server.explain("", "SELECT * FROM t WHERE a @> '{777}'")["Node Type"],
        "Bitmap Heap Scan"
    );
    assert_eq!(server.explain("", "SELECT * FROM t WHERE a @> '{0}'")["Node Type"], "Seq Scan");
}

#[test]
fn an_inserter_at_the_cap_does_not_queue_behind_a_slow_vacuum() {
    let mut server = indexed(&["max_worker_processes = 0"], LIMIT);
    server.run(&listed(&insert(1, 700)));
    let mut slow = server.connect();
    let pid = slow.value("pg_backend_pid()");
    slow.run("SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1");
    let vacuum = std::thread::spawn(move || slow.attempt("VACUUM t").is_err());
    server.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'page')");
    server.run(&listed(&format!("SET LOCAL lock_timeout = '1s'; {}", insert(701, 6000))));
    assert!(server.inspect("ix", "pending_pages") > 40.0);
    server.run(&format!("SELECT pg_cancel_backend({pid})"));
    assert!(vacuum.join().unwrap());
    check(&mut server);
}
