//! `gin`, with any operator class.

use postgres::error::SqlState;

use super::{Plan, Server, Session, as_core, both_agree, server};

const BITMAP: [Plan; 1] = [Plan::Bitmap];

fn rows(first: usize, last: usize) -> String {
    format!(
        "SELECT i AS id, ARRAY[i % 7, 100 + (hashint4(i) & 4095)] AS a, jsonb_build_object('k', i % 300) AS j,
                left(md5(i::text), 9) AS word, to_tsvector('simple', 'w' || i % 70 || ' x' || i % 13) AS v
         FROM generate_series({first}, {last}) i"
    )
}

fn insert(first: usize, last: usize) -> String {
    format!("INSERT INTO t {}", rows(first, last))
}

/// One statement and transaction for each row.
fn insert_singly(session: &mut Session, first: usize, last: usize) {
    session.run(&format!(
        "DO $$ DECLARE r t; BEGIN FOR r IN {} LOOP INSERT INTO t VALUES (r.*); COMMIT; END LOOP; END $$",
        rows(first, last)
    ));
}

fn with_table(kind: &str) -> Server {
    let mut server = server(&["gin_pending_list_limit = 256kB"]);
    server.run("CREATE EXTENSION pg_trgm; CREATE EXTENSION btree_gin; CREATE EXTENSION amcheck");
    server.run(&format!("CREATE {kind} TABLE t AS {}", rows(1, 5000)));
    server
}

#[test]
fn each_class_is_built_filled_and_searched_by_both() {
    let mut server = with_table("");
    for (columns, condition) in [
        ("a", "a @> '{3}' AND a && '{200, 300, 400}'"),
        ("j jsonb_path_ops", r#"j @> '{"k": 7}'"#),
        ("word gin_trgm_ops", "word LIKE '%abc%'"),
        ("v", "v @@ 'w5:* & !x3'"),
        ("id, j", "id < 9000 AND j ? 'k'"),
    ] {
        for options in ["", "WITH (fastupdate = off)"] {
            server.run("DROP INDEX IF EXISTS ix; DELETE FROM t WHERE id > 5000");
            let create = format!("CREATE INDEX ix ON t USING gin ({columns}) {options}");
            assert_eq!(server.counts("gin_builds", &create), 1);
            assert_eq!(server.counts("gin_batches_merged", &insert(5001, 12000)), 1);
            as_core(&mut server, |session| session.run(&insert(12001, 14000)));
            assert_eq!(
                server.counts("gin_rows_listed", &insert(14001, 14001)),
                u64::from(options.is_empty())
            );
            server.run(&insert(14002, 14100));
            let query = format!("SELECT id FROM t WHERE {condition}");
            assert!(!both_agree(&mut server, &query, &BITMAP, "gin_scans").is_empty());
            server.run("SELECT brisk.verify('ix'), brisk.flush('ix')");
            assert_eq!(server.inspect("ix", "pending_pages"), 0.0);
            both_agree(&mut server, &query, &BITMAP, "gin_scans");
            if server.major() >= 18 {
                server.run("SELECT gin_index_check('ix')");
            }
        }
    }
}

#[test]
fn only_classes_without_negation_are_merged_in_the_background() {
    let mut server = with_table("");
    server.run("SET gin_pending_list_limit = '1MB'");
    for (columns, has_worker) in
        [("a, j, word gin_trgm_ops", true), ("v, a, j", false), ("a, id, j", false)]
    {
        server.run(&format!("DROP INDEX IF EXISTS ix; CREATE INDEX ix ON t USING gin ({columns})"));
        let (workers, mut longest) = (server.counter("gin_workers_started"), 0.0_f64);
        for part in 0..20 {
            insert_singly(&mut server, 500 * part + 1, 500 * part + 500);
            longest = longest.max(server.inspect("ix", "pending_pages"));
        }
        assert_eq!(server.counter("gin_workers_started") > workers, has_worker, "{columns}");
        assert!(has_worker || longest <= 128.0 && longest > 64.0, "{longest} pages");
        assert_eq!(server.holds("EXISTS (SELECT FROM brisk.advise())"), !has_worker);
        if has_worker {
            server.wait_until("(brisk.inspect('ix') -> 'pending_pages')::int <= 128");
        }
        server.run("SELECT brisk.verify('ix')");
    }
}

#[test]
fn no_worker_is_started_for_a_short_list_or_for_keys_that_take_locks() {
    let mut server = server(&[]);
    server.run("CREATE TYPE pair AS (x int, y int); SET brisk.enable_batching = off");
    for (kind, element, limit, workers) in
        [("int", "i", 1024, true), ("int", "i", 256, false), ("pair", "(i, i)::pair", 1024, false)]
    {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (a {kind}[]);
             CREATE INDEX ON t USING gin (a) WITH (gin_pending_list_limit = {limit})"
        ));
        let insert =
            format!("INSERT INTO t SELECT ARRAY[{element}] FROM generate_series(1, 40000) i");
        assert_eq!(server.counts("gin_workers_started", &insert) > 0, workers, "{kind}, {limit}");
    }
}

#[test]
fn a_worker_gives_way_to_a_command_that_waits_for_it() {
    let mut server = server(&["gin_pending_list_limit = 64MB"]);
    server.run("CREATE TABLE t (a int[]); CREATE INDEX ix ON t USING gin (a); SET brisk.enable_batching = off");
    server.run("INSERT INTO t SELECT ARRAY(SELECT hashint4(i * 400 + j) FROM generate_series(1, 400) j) FROM generate_series(1, 4200) i");
    server.wait_until(
        "EXISTS (SELECT FROM pg_locks WHERE relation = 'ix'::regclass AND locktype = 'page')",
    );
    server.run("BEGIN; LOCK t");
    // A merge that had run to its end would have taken 4,096 pages out of the list.
    assert!(server.inspect("ix", "pending_pages") >= 4200.0);
    server.run("COMMIT");
    server.agrees("SELECT ctid FROM t WHERE a @> ARRAY[hashint4(999)]", &BITMAP);
}

#[test]
fn a_key_that_a_row_repeats_is_logged_once() {
    let mut server = server(&[]);
    server.run("CREATE TABLE t (a int[]); CREATE INDEX ON t USING gin (a) WITH (fastupdate = off)");
    let records = |session: &mut Session| {
        let insert = "INSERT INTO t VALUES (array_fill(7, '{100}') || NULL::int || NULL::int)";
        session.run(insert);
        session.explain("ANALYZE, WAL,", insert)["WAL Records"].as_u64().unwrap()
    };
    assert_eq!(records(&mut server), as_core(&mut server, records));
}

#[test]
fn a_summary_notices_what_core_does_to_the_list() {
    let mut server = with_table("");
    server.run("CREATE INDEX ix ON t USING gin (a); SET brisk.eager = on");
    let mut other = server.connect();
    for part in 0..30 {
        as_core(&mut other, |session| {
            session.run(&insert(700 * part + 1, 700 * part + 700));
            if part % 7 == 3 {
                session.run("SELECT gin_clean_pending_list('ix')");
            }
        });
        server.agrees("SELECT count(*), sum(id) FROM t WHERE a @> '{3}'", &BITMAP);
    }
    assert!(server.counter("gin_pages_summarized") > 30);
}

#[test]
fn core_searches_where_ours_could_differ() {
    let query = "SELECT id FROM t WHERE a @> '{3}'";
    for (kind, setting) in
        [("UNLOGGED", ""), ("TEMP", ""), ("", "SET gin_fuzzy_search_limit = 1000000")]
    {
        let mut server = with_table(kind);
        server.run(&format!("CREATE INDEX ix ON t USING gin (a); {setting}"));
        assert_eq!(server.counts("gin_batches_merged", &insert(5001, 12000)), 1);
        insert_singly(&mut server, 12001, 12100);
        assert_eq!(server.agrees(query, &BITMAP).len(), 1729);
        assert_eq!(server.counter("gin_scans"), 0);
        server.run("SELECT brisk.verify('ix')");
    }
}

#[test]
fn entries_wait_only_in_a_statement_that_is_known_not_to_look() {
    let mut server = with_table("");
    server.run(
        "CREATE INDEX ix ON t USING gin (a);
         CREATE FUNCTION peek(id int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN id; END'",
    );
    let insert = format!("INSERT INTO t (id, a) SELECT peek(id), a FROM ({}) s", rows(1, 9000));
    assert_eq!(server.counts("rows_batched", &insert), 0);
    assert_eq!(server.counter("gin_rows_listed"), 9000);
    server.run("SELECT brisk.verify('ix')");
}

/// Core would take the rest of such a row for a row that lacks its first keys.
#[test]
fn the_list_never_starts_inside_a_row() {
    let mut server = server(&["gin_pending_list_limit = 64MB"]);
    server.run(
        "CREATE EXTENSION pageinspect; CREATE TABLE t (a int[]); CREATE INDEX ix ON t USING gin (a);
         INSERT INTO t SELECT ARRAY(SELECT generate_series(1, 40 * 408)) FROM generate_series(1, 30)",
    );
    let list = "SELECT n_pending_pages FROM gin_metapage_info(get_raw_page('ix', 0))";
    let per_row = server.number(list) / 30.0;
    assert!(per_row > 16.0 && per_row % 16.0 != 0.0);
    let mut merger = server.connect();
    let merge = std::thread::spawn(move || merger.run("SELECT brisk.flush('ix')"));
    let watch = format!(
        "DO $$ DECLARE pages int; BEGIN LOOP pages := ({list}); ASSERT pages % {per_row} = 0; EXIT WHEN pages = 0; END LOOP; END $$"
    );
    server.run(&watch);
    merge.join().unwrap();
}

#[test]
fn a_search_reads_the_end_of_a_list_whose_start_is_freed_meanwhile() {
    let mut server = server(&["enable_seqscan = off", "brisk.enable_batching = off"]);
    // Before 17, a merge cannot be given so little memory that it stops this early.
    if server.major() < 17 {
        return;
    }
    // The comparator ends a merge at one key, and holds a search at another.
    server.run(
        "CREATE FUNCTION compare(a int, b int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             IF 777 IN (a, b) AND current_setting('test.role', true) = 'merger' THEN RAISE division_by_zero; END IF;
             IF 888 IN (a, b) AND current_setting('test.role', true) = 'reader' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
             RETURN btint4cmp(a, b);
         END $$;
         CREATE OPERATOR CLASS held_ops FOR TYPE int[] USING gin AS
             OPERATOR 2 @> (anyarray, anyarray), FUNCTION 1 compare(int, int),
             FUNCTION 2 ginarrayextract(anyarray, internal, internal),
             FUNCTION 3 ginqueryarrayextract(anyarray, internal, int2, internal, internal, internal, internal),
             FUNCTION 6 ginarraytriconsistent(internal, int2, anyarray, int, internal, internal, internal), STORAGE int;
         CREATE TABLE t (a int[]); CREATE INDEX ix ON t USING gin (a held_ops);
         INSERT INTO t SELECT ARRAY[CASE i WHEN 1000 THEN 777 ELSE 1 END] FROM generate_series(1, 4000) i",
    );
    let (mut reader, query) = (server.connect(), "SELECT count(*) FROM t WHERE a @> '{2}'");
    (0..10).for_each(|_| drop(reader.run(query)));
    assert!(reader.counter("gin_pages_summarized") > 0);
    server.run("INSERT INTO t SELECT ARRAY[CASE i WHEN 20000 THEN 888 ELSE 2 END] FROM generate_series(1, 40000) i");
    server.run("SELECT pg_advisory_lock(1); SET maintenance_work_mem = 64");

    reader.run("SET test.role = reader");
    let (blocked, pages) =
        (reader.block_on(query, &mut server), server.inspect("ix", "pending_pages"));
    server.fails(
        "SET test.role = merger; SELECT gin_clean_pending_list('ix')",
        SqlState::DIVISION_BY_ZERO,
    );
    assert!((pages - 9.0..pages).contains(&server.inspect("ix", "pending_pages")));
    server.run("SELECT pg_advisory_unlock(1)");
    assert_eq!(blocked.finish().0.unwrap(), ["39999"]);
}

#[test]
fn trigrams_are_those_of_the_class_in_every_locale_and_encoding() {
    let mut server = server(&[]);
    let has_icu = server.holds("EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i')");
    let locales = [
        Some("LOCALE 'C'"),
        Some("LOCALE 'en_US.UTF-8'"),
        Some("LOCALE 'C' ENCODING 'LATIN5'"),
        has_icu.then_some("LOCALE 'en_US.UTF-8' LOCALE_PROVIDER icu ICU_LOCALE 'tr'"),
    ];
    for (number, locale) in locales.into_iter().flatten().enumerate() {
        server.run(&format!("CREATE DATABASE d{number} TEMPLATE template0 {locale}"));
        let mut session = Session::open(&server.cluster, &format!("d{number}"));
        session.run(
            "CREATE EXTENSION pg_brisk; CREATE EXTENSION pg_trgm;
             CREATE TABLE t AS
             SELECT (SELECT string_agg(CASE WHEN n % 9 = 0 THEN substr('éİıßÖ§', 1 + n / 9 % 6, 1) ELSE chr(1 + n % 127) END, '')
                     FROM generate_series(1, i % 40) j, abs(hashint4(i * 50 + j) / 2) n) AS a,
                    repeat('It''s A_b ', i % 3 * 600)::varchar AS b
             FROM generate_series(1, 3000) i",
        );
        let create = "CREATE INDEX ix ON t USING gin (a gin_trgm_ops, b gin_trgm_ops) WITH (fastupdate = off)";
        assert_eq!(session.counts("gin_builds", create), 1);
        assert_eq!(session.counts("gin_batches_merged", "INSERT INTO t TABLE t"), 1);
        // The check takes each row's keys from the class, and equal counts show that there are no others.
        session.run("SELECT brisk.verify('ix')");
        as_core(&mut session, |session| session.run(&create.replace("ix", "theirs")));
        assert_eq!(
            session.inspect("ix", "entries"),
            session.inspect("theirs", "entries"),
            "{locale}"
        );
    }
}
