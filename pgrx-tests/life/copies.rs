//! Dumps, logical replication and foreign tables.

use brisk_cluster::run;

use super::{CONDITIONS, Session, check, fill, with_schema};

#[test]
fn a_dump_restores_in_each_format() {
    let mut server = with_schema(&[]);
    fill(&mut server);
    let answers = check(&mut server);
    let ways: [(&str, &[&str], &str, &[&str]); 3] = [
        ("plain", &["-Fp"], "psql", &["-X", "-vON_ERROR_STOP=1", "-f"]),
        ("parallel", &["-Fd", "-j2"], "pg_restore", &["--exit-on-error", "-j3"]),
        ("inserts", &["-Fc", "--rows-per-insert=500"], "pg_restore", &["--single-transaction"]),
    ];
    for (name, dump, restorer, restore) in ways {
        server.run(&format!("CREATE DATABASE {name}"));
        run(server.cluster.program("pg_dump").args(dump).args(["-f", name])).unwrap();
        run(server.cluster.program(restorer).args(["-d", name]).args(restore).arg(name)).unwrap();
        assert_eq!(check(&mut Session::open(&server.cluster, name)), answers, "{name}");
    }
}

/// `docs/install.md` lists these errors.
#[test]
fn a_databases_owner_restores_it_and_loses_nothing() {
    const HARMLESS: [&str; 4] = [
        "CREATE SCHEMA brisk",
        "COMMENT ON EXTENSION",
        "CREATE OPERATOR FAMILY",
        "CREATE OPERATOR CLASS",
    ];
    let mut server = with_schema(&["log_min_messages = error"]);
    fill(&mut server);
    let answers = check(&mut server);
    server.run("CREATE ROLE app LOGIN");
    run(server.cluster.program("pg_dump").args(["-Fc", "-f", "dump"])).unwrap();
    for (name, jobs) in [("serial", "-j1"), ("parallel", "-j3")] {
        server.run(&format!("CREATE DATABASE {name} OWNER app"));
        let mut copy = Session::open(&server.cluster, name);
        copy.run("CREATE EXTENSION pg_brisk; CREATE EXTENSION pg_trgm; CREATE EXTENSION amcheck; SELECT brisk.mirror()");
        let options = ["-Uapp", "--no-owner", jobs, "-d", name, "dump"];
        let output = server.cluster.program("pg_restore").args(options).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        for failed in errors.split("pg_restore: error: ").skip(1) {
            let is_harmless = |it: &&str| failed.contains(&format!("Command was: {it}"));
            assert!(HARMLESS.iter().any(is_harmless), "{failed}");
        }
        assert_eq!(copy.run("SELECT columns FROM brisk.caches"), ["{id,Room}"]);
        assert_eq!(check(&mut copy), answers, "{name}");
    }
}

#[test]
fn a_subscriber_keeps_our_indexes() {
    let (mut publisher, mut subscriber) =
        (with_schema(&["wal_level = logical"]), with_schema(&["brisk.eager = on"]));
    fill(&mut publisher);
    // This takes in the cache's definitions too.
    publisher.run("CREATE PUBLICATION everything FOR ALL TABLES");
    subscriber.run(r#"SELECT brisk.uncache('"A;b"."T''1"')"#);
    subscriber.run(&format!(
        "CREATE SUBSCRIPTION everything CONNECTION 'host={} user=postgres' PUBLICATION everything",
        publisher.cluster.home().display()
    ));
    subscriber.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    publisher.run(
        r#"SELECT brisk.cache('"A;b"."T''1"', '{id, Room, word}');
           INSERT INTO t SELECT * FROM generate(6001, 9000); DELETE FROM t WHERE id % 13 = 0;
           UPDATE t SET tags = tags || 3, word = word || 'abc' WHERE id % 5 = 0"#,
    );
    subscriber.wait_until("SELECT max(id) = 9000 FROM t");
    assert_eq!(check(&mut subscriber), check(&mut publisher));
    assert_eq!(subscriber.run("SELECT columns FROM brisk.caches"), ["{id,Room,word}"]);
}

#[test]
fn a_table_is_sharded_over_two_servers() {
    let (mut whole, mut shards) =
        (with_schema(&[]), [(); 2].map(|()| with_schema(&["enable_seqscan = off"])));
    fill(&mut whole);
    whole
        .run("CREATE EXTENSION postgres_fdw; CREATE TABLE sharded (LIKE t) PARTITION BY HASH (id)");
    for (number, shard) in shards.iter().enumerate() {
        whole.run(&format!(
            r#"CREATE SERVER s{number} FOREIGN DATA WRAPPER postgres_fdw
                   OPTIONS (host '{}', dbname 'postgres', batch_size '1000', extensions 'pg_trgm');
               CREATE USER MAPPING FOR postgres SERVER s{number};
               CREATE FOREIGN TABLE shard{number} PARTITION OF sharded FOR VALUES WITH (MODULUS 2, REMAINDER {number})
                   SERVER s{number} OPTIONS (schema_name 'A;b', table_name 'T''1')"#,
            shard.cluster.home().display()
        ));
    }
    whole.run("INSERT INTO sharded TABLE t");
    for table in ["t", "sharded"] {
        whole.run(&format!("UPDATE {table} SET word = word || 'abc' WHERE id % 5 = 0"));
    }
    for condition in CONDITIONS {
        let [local, remote] = ["t", "sharded"].map(|table| {
            whole.run(&format!("SELECT id, word FROM {table} WHERE {condition} ORDER BY id"))
        });
        assert_eq!(remote, local, "{condition}");
    }
    // A backend reports its statistics at the latest when it ends.
    whole.run("SELECT postgres_fdw_disconnect_all()");
    for shard in &mut shards {
        shard.wait_until(
            "SELECT count(DISTINCT amname) = 2 FROM pg_stat_user_indexes JOIN pg_class c ON c.oid = indexrelid
             JOIN pg_am ON pg_am.oid = relam WHERE idx_scan > 0 AND amname ~ '^brisk'",
        );
        shard.run("INSERT INTO t SELECT * FROM generate(1, 5000) ON CONFLICT DO NOTHING");
        check(shard);
    }
}
