//! pgaudit, pg_repack and pg_partman, which `NEIGHBOURS=1` installs.

use brisk_cluster::run;

use super::{LOAD, Server, TOTAL, beside, check_total, verify};

#[test]
fn audits_repacks_and_partitions_go_on() {
    let settings = ["pgaudit.log = 'read, write, ddl'", "pgaudit.log_relation = on"];
    beside(", pgaudit, pg_repack, pg_partman_bgw", &settings, |server| {
        audit(server);
        repack(server);
        partition(server);
    });
}

fn audit(server: &mut Server) {
    let log = server.cluster.log();
    for (what, sql) in
        [("WRITE,INSERT", LOAD), ("READ,SELECT", TOTAL), ("WRITE,INSERT", "COPY sales FROM")]
    {
        let is_it = |line: &str| {
            line.contains(&format!("{what},TABLE,public.sales,")) && line.contains(sql)
        };
        assert!(log.lines().any(is_it), "{sql}");
    }
}

/// It swaps the files of the table and its indexes behind the cache's back, and replays what a writer has done meanwhile.
fn repack(server: &mut Server) {
    server.run(
        "CREATE EXTENSION pg_repack; DELETE FROM sales WHERE id % 3 = 0; SELECT brisk.stat_reset()",
    );
    let file = server.value("pg_relation_filenode('sales')");
    let (mut writer, mut command) = (server.connect(), server.cluster.program("pg_repack"));
    let written = std::thread::scope(|scope| {
        let repacking =
            scope.spawn(|| run(command.args(["--table=sales", "--order-by=cents"])).unwrap());
        let mut last = 20_000;
        while !repacking.is_finished() {
            writer.run(&format!(
                "INSERT INTO sales SELECT * FROM more({}, {})",
                last + 1,
                last + 50
            ));
            last += 50;
        }
        last - 20_000
    });
    assert_ne!(server.value("pg_relation_filenode('sales')"), file);
    assert_eq!(server.value("SELECT count(*) FROM sales WHERE id > 20000"), written.to_string());
    assert_eq!(
        server.value(
            "SELECT sum(count) FROM brisk.tallies() WHERE path = 'build' AND reason IS NULL"
        ),
        "4"
    );
    let from_heap = format!("BEGIN; SET LOCAL brisk.enable_cache_scan = off; {TOTAL}; COMMIT");
    assert_eq!(
        server.run(&format!("SET brisk.eager = on; {TOTAL}; RESET brisk.eager")),
        server.run(&from_heap)
    );
    verify(server, "sales");
    check_total(server);
}

fn partition(server: &mut Server) {
    server.run(
        "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         CREATE TABLE parts (LIKE sales, FOREIGN KEY (shop) REFERENCES shops) PARTITION BY RANGE (id);
         CREATE INDEX ON parts (cents); CREATE INDEX ON parts USING gin (tags)",
    );
    let is_old =
        server.holds("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'");
    let kind = if is_old { "native" } else { "range" };
    server.run(&format!("SELECT partman.create_parent('public.parts', 'id', p_type => '{kind}', p_interval => '2000')"));
    assert!(
        server.counts("rows_batched", "INSERT INTO parts SELECT * FROM more(1, 14000)") > 10_000
    );
    // The rows beyond the first partitions move out of the default one.
    server.run("SELECT partman.partition_data_id('public.parts', p_batch_count => 5); SELECT partman.run_maintenance()");
    assert_eq!(server.run("SELECT count(*), count(*) FILTER (WHERE tableoid = 'parts_default'::regclass) FROM parts"), ["14000|0"]);
    verify(server, "parts");
}
