//! The planner takes the index where it is best, and not otherwise.

use super::super::oracle::nodes;
use super::Server;

fn index_used(server: &mut Server, query: &str) -> String {
    let plan = server.explain("", query);
    nodes(&plan).iter().find_map(|node| node["Index Name"].as_str()).unwrap_or("none").into()
}

#[test]
fn the_cheapest_way_wins() {
    let mut server = Server::new();
    server.run(
        "CREATE EXTENSION btree_gist;
         CREATE TABLE t AS SELECT i AS serial, (hashint4(i) & 1048575) AS id, i % 200 AS room, int4range(i, i + 100) AS span,
                                  repeat('x', 80) AS filler FROM generate_series(1, 200000) i;
         CREATE INDEX by_serial ON t USING brisk_gist (serial);
         CREATE INDEX by_id ON t USING brisk_gist (id, serial);
         CREATE INDEX by_room ON t USING brisk_gist (room, span);
         CREATE INDEX stock ON t USING gist (room, span)",
    );
    server.run("VACUUM ANALYZE t");
    for (condition, index) in [
        ("id = 5", "by_id"),
        ("id IN (5, 500, 5000)", "by_id"),
        ("id > 1000", "none"),
        ("serial = 5", "by_serial"),
        // The table is in this order, so a fifth of it is still cheaper through the index.
        ("serial < 40000", "by_serial"),
        ("room = 5 AND span @> 7000", "by_room"),
        ("room <> 5", "none"),
    ] {
        assert_eq!(
            index_used(&mut server, &format!("SELECT * FROM t WHERE {condition}")),
            index,
            "{condition}"
        );
    }

    server.run("DROP INDEX by_serial; CREATE INDEX btree ON t (serial); CREATE INDEX btree_room ON t (room)");
    // by_id has the column too, but would read all its leaves for it.
    assert_eq!(index_used(&mut server, "SELECT * FROM t WHERE serial = 5"), "btree");
    assert_eq!(
        index_used(&mut server, "SELECT * FROM t WHERE room = 5 AND span @> 7000"),
        "by_room"
    );
}

#[test]
fn empty_and_unanalyzed_tables_are_costed() {
    let mut server = Server::new();
    server.run("CREATE TABLE t (id int, span int4range); CREATE INDEX ix ON t USING brisk_gist (span, id); SET enable_seqscan = off");
    for step in ["", "VACUUM ANALYZE t", "INSERT INTO t VALUES (NULL, NULL); ANALYZE t"] {
        server.run(step);
        let plan = server.explain("", "SELECT * FROM t WHERE id = ANY ('{1,2}') AND span @> 3");
        assert!(plan["Total Cost"].as_f64().is_some_and(|cost| cost < 100.0), "{plan}");
    }
}
