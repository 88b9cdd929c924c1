//! Exclusion constraints and SERIALIZABLE, side by side with stock GiST.

use std::fmt::Debug;
use std::thread;

use postgres::error::SqlState;

use super::{Plan, Server, Session};

/// Runs `scenario` on `t(room, during)` under each method, and returns what all of them gave.
fn as_on_stock<T: PartialEq + Debug>(options: &str, scenario: impl Fn(&mut Server) -> T) -> T {
    let mut server = Server::with(&["shared_preload_libraries = pg_brisk"]);
    server.run("CREATE EXTENSION btree_gist");
    let ways = [("gist", "off"), ("gist", "on"), ("brisk_gist", "on"), ("brisk_gist", "off")];
    let [stock, in_place, ours, switched_off] = ways.map(|(method, switch)| {
        for setting in ["brisk.enable_gist_scan", "brisk.enable_gist_insert"] {
            server.run(&format!("SET {setting} = {switch}; ALTER DATABASE postgres SET {setting} = {switch}"));
        }
        server.run(&format!(
            "DROP TABLE IF EXISTS t;
             CREATE TABLE t (room int, during int4range,
                             CONSTRAINT ix EXCLUDE USING {method} (room WITH =, during WITH &&) {options})"
        ));
        let outcome = scenario(&mut server);
        server.run("SELECT brisk.verify('ix')");
        outcome
    });
    assert_eq!(in_place, stock);
    assert_eq!(ours, stock);
    assert_eq!(switched_off, stock);
    stock
}

/// The rows, or else the error's code.
fn outcome(session: &mut Session, sql: &str) -> String {
    session.attempt(sql).map_or_else(|error| error.code().code().into(), |rows| rows.join(","))
}

#[test]
fn the_same_rows_are_rejected() {
    let kept = as_on_stock("", |server| {
        server.run(
            "SELECT setseed(0.5);
             INSERT INTO t SELECT nullif(floor(random() * 30)::int, 0), int4range(lo, lo + floor(random() * 20)::int)
             FROM (SELECT floor(random() * 5000)::int FROM generate_series(1, 20000)) s(lo) ON CONFLICT DO NOTHING",
        );
        (
            server.number("SELECT count(*) FROM t"),
            server.value("SELECT md5(string_agg(t::text, '' ORDER BY ctid)) FROM t"),
        )
    });
    assert!((5000.0..15_000.0).contains(&kept.0), "{kept:?}");
}

#[test]
fn a_violation_reads_the_same() {
    let error = as_on_stock("", |server| {
        server.run("INSERT INTO t VALUES (1, '[1,5)'), (1, '[5,9)'), (1, 'empty'), (1, 'empty'), (NULL, '(,)'), (NULL, '(,)')");
        server.run("UPDATE t SET during = '[0,5)' WHERE during @> 1");
        server
            .fails(
                "UPDATE t SET during = '[0,6)' WHERE room = 1 AND during @> 1",
                SqlState::EXCLUSION_VIOLATION,
            )
            .to_string()
    });
    assert!(error.contains("(1, [5,9))"), "{error}");
}

#[test]
fn adding_a_constraint_checks_the_rows() {
    let mut server = Server::new();
    server.run("CREATE TABLE t AS SELECT i % 100 AS cage, (i % 100)::text AS animal FROM generate_series(1, 2000) i");
    let add = "ALTER TABLE t ADD EXCLUDE USING brisk_gist (cage WITH =, animal WITH <>)";
    server
        .fails(&format!("INSERT INTO t VALUES (7, 'lion'); {add}"), SqlState::EXCLUSION_VIOLATION);
    server.run(&format!("{add}; INSERT INTO t VALUES (7, '7')"));
    server.fails("INSERT INTO t VALUES (7, 'lion')", SqlState::EXCLUSION_VIOLATION);
}

#[test]
fn the_second_of_two_conflicting_inserts_waits() {
    let outcomes = as_on_stock("", |server| {
        let mut outcomes = Vec::new();
        for clause in ["", "ON CONFLICT DO NOTHING"] {
            for ending in ["COMMIT", "ROLLBACK"] {
                let mut first = server.connect();
                first.run("TRUNCATE t");
                first.run("BEGIN; INSERT INTO t VALUES (1, '[1,5)')");
                let second = server
                    .connect()
                    .block_on(&format!("INSERT INTO t VALUES (1, '[4,9)') {clause}"), server);
                first.run(ending);
                outcomes.push(format!(
                    "{} {}",
                    second.finish().0.is_ok(),
                    outcome(server, "SELECT during FROM t")
                ));
            }
        }
        outcomes
    });
    assert_eq!(outcomes, ["false [1,5)", "true [4,9)", "true [1,5)", "true [4,9)"]);
}

#[test]
fn of_racing_inserts_exactly_one_commits() {
    let rows = as_on_stock("", |server| {
        thread::scope(|scope| {
            for (number, mut racer) in [(); 4].map(|()| server.connect()).into_iter().enumerate() {
                scope.spawn(move || {
                    racer.run("SET deadlock_timeout = '20ms'");
                    let clause = if number < 2 { "" } else { "ON CONFLICT DO NOTHING" };
                    for slot in 0..1500 {
                        let insert = format!("INSERT INTO t VALUES ({slot} % 7, int4range({slot}0 + {number}, {slot}9)) {clause}");
                        let result = outcome(&mut racer, &insert);
                        assert!(["", "23P01", "40P01"].contains(&&*result), "{result}");
                    }
                });
            }
        });
        server.run("SELECT count(*), count(DISTINCT upper(during)) FROM t")
    });
    assert_eq!(rows, ["1500|1500"]);
}

#[test]
fn deferred_constraints() {
    let outcomes = as_on_stock("DEFERRABLE INITIALLY DEFERRED", |server| {
        [
            "INSERT INTO t SELECT 1, int4range(i, i + 1) FROM generate_series(1, 2000) i",
            "UPDATE t SET during = int4range(lower(during) + 1, upper(during) + 1)",
            "BEGIN; INSERT INTO t VALUES (1, '[5,7)'); SELECT 'waits'",
            "COMMIT",
            "BEGIN; INSERT INTO t VALUES (1, '[5,7)'); DELETE FROM t WHERE during IN ('[5,6)', '[6,7)'); COMMIT",
            "BEGIN; INSERT INTO t VALUES (1, '[9,10)'); SET CONSTRAINTS ALL IMMEDIATE",
            "ROLLBACK; SELECT count(*) FROM t",
        ]
        .map(|sql| outcome(server, sql))
    });
    assert_eq!(outcomes, ["", "", "waits", "23P01", "", "23P01", "1999"]);
}

#[test]
fn serializable_reports_the_same_conflicts() {
    let outcomes = as_on_stock("", |server| {
        server.run("INSERT INTO t SELECT i / 1000, int4range(i * 10, i * 10 + 1) FROM generate_series(0, 19999) i");
        server.run("VACUUM ANALYZE t");
        let mut outcomes = Vec::new();
        for (round, plan) in Plan::ALL.into_iter().enumerate() {
            // Each reads a gap, and writes into the other's, into its own, or enough to split pages.
            for (step, (is_crossed, rows)) in
                [(true, 1), (false, 1), (true, 400)].into_iter().enumerate()
            {
                let gap = |room: usize| room * 10_000 + 2002 + round;
                let rooms = [3 + step, 15 + step];
                let mut sessions = rooms.map(|room| {
                    let mut session = server.connect();
                    session.prefer(plan);
                    let query =
                        format!("SELECT * FROM t WHERE room = {room} AND during @> {}", gap(room));
                    assert!(
                        session
                            .run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {query}"))
                            .is_empty()
                    );
                    session
                });
                let written = [0, 1].map(|own| {
                    let room = rooms[own ^ usize::from(is_crossed)];
                    let insert = format!(
                        "INSERT INTO t SELECT {room}, int4range(i, i + 1) FROM generate_series({0} + 10 * ({rows} - 1), {0}, -10) i", gap(room)
                    );
                    outcome(&mut sessions[own], &insert)
                });
                let committed = sessions.each_mut().map(|session| outcome(session, "COMMIT"));
                outcomes.push(written.concat() + &committed.concat());
            }
        }
        outcomes
    });
    assert_eq!(outcomes, ["40001", "", "40001"].repeat(3));
}
