//! ON CONFLICT.

use super::{amcheck, server};
use crate::server_tests::oracle::Plan;

#[test]
fn the_search_for_a_conflict_is_ours_and_the_insert_starts_at_its_leaf() {
    let mut server = server(&["shared_buffers = 32MB"]);
    server.define_collations();
    server.run(
        "CREATE TABLE t (a text COLLATE libc_english, b int, n int DEFAULT 0);
         CREATE UNIQUE INDEX ON t (a, b DESC)",
    );
    // That function leaves the high half of its result's word empty, even for a negative number.
    let upsert = |last: usize| {
        format!(
            "INSERT INTO t SELECT md5((i % 40)::text), hashint4(i) FROM generate_series({last}, 1, -1) i
             WHERE i > 6000 OR {last} = 6000 OR i % 3 = 0 ORDER BY hashint4(-i) ON CONFLICT (a, b) DO UPDATE SET n = t.n + 1"
        )
    };
    assert!(server.counts("btree_prechecks", &upsert(6000)) > 5000);
    let spared = server.counter("btree_descents_spared");
    assert!(server.counts("btree_prechecks", &upsert(14_000)) > 7000);
    assert!(server.counter("btree_descents_spared") - spared > 7000);
    assert_eq!(server.run("SELECT count(*), sum(n) FROM t"), ["14000|2000"]);
    amcheck(&mut server);
}

#[test]
fn the_searches_for_conflicts_do_not_end_the_batches() {
    let mut server = server(&["shared_buffers = 32MB"]);
    server.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, a int[]); CREATE INDEX ON t (k); CREATE INDEX ON t USING gin (a);
         INSERT INTO t SELECT i, 0, '{}' FROM generate_series(4, 4000, 4) i",
    );
    let upsert =
        "INSERT INTO t SELECT i, hashint4(i) & 63, ARRAY[i % 7] FROM generate_series(1, 4000) i
                  ON CONFLICT (id) DO UPDATE SET k = excluded.k, a = excluded.a";
    assert!(server.counts("rows_batched", upsert) > 3600);
    for condition in ["k < 9", "a && '{3}'"] {
        server.agrees(&format!("SELECT id FROM t WHERE {condition}"), &[Plan::Bitmap]);
    }
    amcheck(&mut server);
}

#[test]
fn no_entry_waits_for_a_row_that_loses_its_race() {
    let mut server = server(&["brisk.eager = on", "shared_buffers = 32MB"]);
    server.run(
        "CREATE FUNCTION held(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             IF id IN (50, 51) AND current_setting('test.is_held', true) = 'on' THEN
                 IF pg_advisory_xact_lock_shared(id) IS NULL THEN END IF;
             END IF;
             RETURN id;
         END $$",
    );
    let others = "CREATE INDEX ON t (k); CREATE INDEX ON t USING gin (a); CREATE INDEX ON t USING brisk_gin (b)";
    let arbiter = "CREATE INDEX ON t USING hash (held(id)); CREATE UNIQUE INDEX ON t (id)";
    for indexes in [[others, arbiter], [arbiter, others]] {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, k int, a int[], b int[]); {};
             SELECT pg_advisory_lock(50), pg_advisory_lock(51)",
            indexes.join(";")
        ));
        let mut loser = server.connect();
        loser.run("SET test.is_held = on");
        let upsert = "INSERT INTO t SELECT i, i, ARRAY[i], ARRAY[i] FROM generate_series(1, 60) i ON CONFLICT DO NOTHING";
        let blocked = loser.block_on(upsert, &mut server);
        server.run("INSERT INTO t VALUES (50, 0, '{0}', '{0}')");
        server.run("SELECT pg_advisory_unlock(50)");
        server.wait_until("EXISTS (SELECT FROM pg_locks WHERE objid = 51 AND NOT granted)");

        // Another row takes the place of the dead one, while the statement is still at work.
        server.run("VACUUM (INDEX_CLEANUP on) t");
        assert_eq!(
            server.run("INSERT INTO t VALUES (0, 0, '{0}', '{0}') RETURNING ctid"),
            ["(0,50)"]
        );
        server.run("SELECT pg_advisory_unlock(51)");
        let (rows, mut loser) = blocked.finish();
        assert!(rows.is_ok() && loser.counter("rows_batched") > 50);
        for condition in ["k > 0", "a && '{49, 50}'", "b && '{49, 50}'"] {
            server.agrees(&format!("SELECT id FROM t WHERE {condition}"), &[Plan::Bitmap]);
        }
        amcheck(&mut server);
    }
}
