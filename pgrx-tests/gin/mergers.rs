//! The background merger is in nobody's way, and nobody waits for one that cannot come.

use super::{BITMAP, SLOW_INDEX, Server, Session, check, indexed, insert, listed};

const LIMIT: &str = "WITH (gin_pending_list_limit = 64)";
const MERGING: &str = "EXISTS (SELECT FROM pg_stat_activity
                               WHERE backend_type = 'pg_brisk merger' AND wait_event = 'PgSleep')";

#[test]
fn a_merger_gives_way_to_commands_on_its_database() {
    let mut server = Server::with(&["allow_in_place_tablespaces = on"]);
    server.run("CREATE ROLE owner CREATEDB");
    server.run("CREATE TABLESPACE other OWNER owner LOCATION ''");
    server.run("CREATE DATABASE model");
    Session::open(&server.cluster, "model")
        .run(&format!("CREATE EXTENSION pg_brisk; {SLOW_INDEX}"));
    for (database, command) in [
        ("a", "DROP DATABASE a"),
        ("b", "DROP DATABASE b WITH (FORCE)"),
        ("c", "ALTER DATABASE c RENAME TO renamed"),
        ("d", "ALTER DATABASE d SET TABLESPACE other"),
        ("e", "CREATE DATABASE copy TEMPLATE e"),
    ] {
        server.run(&format!("CREATE DATABASE {database} TEMPLATE model OWNER owner"));
        server.run(&format!("ALTER DATABASE {database} SET test.delay = 0.05"));
        Session::open(&server.cluster, database).run(&listed(&format!(
            "SET test.delay = 0; SET gin_pending_list_limit = 64; {}",
            insert(1, 900)
        )));
        server.wait_until(MERGING);
        server.wait_until(&format!(
            "NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = '{database}' AND backend_type = 'client backend')"
        ));
        server.run("SET ROLE owner");
        server.run(command);
        server.run("RESET ROLE");
    }
    let mut copy = Session::open(&server.cluster, "copy");
    assert_eq!(copy.agrees("SELECT id FROM t WHERE a @> '{0}'", &BITMAP).len(), 900);
}

#[test]
fn a_merger_works_in_a_database_that_takes_no_new_connections() {
    let mut server = Server::new();
    server.run("CREATE DATABASE closed");
    let mut session = Session::open(&server.cluster, "closed");
    session.run(&format!(
        "CREATE EXTENSION pg_brisk; CREATE TABLE t (id int, a int[]); CREATE INDEX ix ON t USING brisk_gin (a) {LIMIT}"
    ));
    server.run("ALTER DATABASE closed ALLOW_CONNECTIONS false");
    session.run(&listed("INSERT INTO t SELECT i, ARRAY[i] FROM generate_series(1, 5000) i"));
    assert_eq!(session.counter("gin_pages_merged"), 0);
    session.wait_until("SELECT (brisk.inspect('ix') ->> 'pending_pages')::int <= 8");
}

#[test]
fn a_merger_finds_a_library_that_was_loaded_by_its_path() {
    let mut server = indexed(&[], LIMIT);
    let library =
        server.value("SELECT setting || '/pg_brisk' FROM pg_config WHERE name = 'PKGLIBDIR'");
    server.run(&format!("UPDATE pg_proc SET probin = '{library}' WHERE probin ~ 'pg_brisk'"));
    server.run("ALTER SYSTEM SET dynamic_library_path = '/nowhere'");
    server.crash(|_| {});
    assert_eq!(server.counts("gin_workers_started", &listed(&insert(1, 1000))), 1);
    server.wait_until("(brisk.inspect('ix') -> 'pending_pages')::int < 8");
}

#[test]
fn a_lock_on_the_table_starts_no_merger_in_vain() {
    let mut server = indexed(&[], LIMIT);
    server.run("ALTER TABLE t ADD UNIQUE (id)");
    let upsert = |first, last| listed(&format!("{} ON CONFLICT DO NOTHING", insert(first, last)));

    server.run("BEGIN; LOCK TABLE t IN SHARE ROW EXCLUSIVE MODE");
    assert_eq!(server.counts("gin_workers_started", &upsert(1, 1000)), 1);
    server.wait_until("(brisk.inspect('ix') -> 'pending_pages')::int < 8");
    server.run("COMMIT");

    for lock in ["LOCK TABLE t", "ALTER INDEX ix SET (fastupdate = on)"] {
        server.run(&format!("BEGIN; {lock}"));
        assert_eq!(server.counts("gin_workers_started", &upsert(1001, 9000)), 0);
        assert!(server.inspect("ix", "pending_pages") <= 8.0);
        server.run("ROLLBACK");
    }
    check(&mut server);
}

#[test]
fn with_mergers_locked_out_by_another_few_are_asked_for() {
    let mut server = indexed(&[], "WITH (gin_pending_list_limit = 256)");
    server.run("BEGIN; LOCK TABLE t IN ROW EXCLUSIVE MODE; INSERT INTO t VALUES (0, '{}')");
    let mut watcher = server.connect();
    let waiter = server.connect().block_on("BEGIN; LOCK TABLE t; COMMIT", &mut watcher);
    assert!(server.counts("gin_workers_started", &listed(&insert(1, 20_000))) <= 10);
    assert!(
        server.counter("gin_pages_merged") > 128 && server.inspect("ix", "pending_pages") <= 128.0
    );
    server.run("COMMIT");
    waiter.finish().0.unwrap();
    check(&mut server);
}
