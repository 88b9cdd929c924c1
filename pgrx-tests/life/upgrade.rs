//! pg_upgrade, from the server that `UPGRADE_FROM` names.

use brisk_cluster::{Cluster, run, variable};
use once_cell::sync::Lazy;

use super::super::harness::INSTALLED;
use super::{PRELOAD, SCHEMA, Server, Session, check, fill};

#[test]
fn indexes_and_definitions_survive_pg_upgrade() {
    Lazy::force(&INSTALLED);
    let [old, new] = ["BRISK_OLD_PG_CONFIG", "PGRX_PG_CONFIG_PATH"].map(|name| {
        let settings = [PRELOAD, "fsync = off", "autovacuum = off"];
        Cluster::create(variable(name).unwrap(), &["--data-checksums"], &settings).unwrap()
    });
    old.start().unwrap();
    let mut before = Session::open(&old, "postgres");
    before.run(SCHEMA);
    fill(&mut before);
    let (answers, old_major) = (check(&mut before), before.major());
    before.run("UPDATE t SET tags = tags || 5000 WHERE id <= 20");
    // An old server's latest minor release may keep a column option that the new server's lacks.
    before.run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ 'pg_attver'");
    old.stop().unwrap();

    let mut upgrade = new.program("pg_upgrade");
    upgrade.arg("-b").arg(&old.programs).arg("-d").arg(old.data()).arg("-D").arg(new.data());
    if let Err(error) = run(upgrade.arg("--no-sync").env_remove("PGHOST")) {
        let logs = "tail -n 15 data/pg_upgrade_output.d/*/log/*dump*";
        panic!("{error}\n{}", run(new.command("sh").args(["-c", logs])).unwrap());
    }

    new.start().unwrap();
    let mut after = Server::on(new);
    assert!(after.major() > old_major);
    assert!(after.inspect(r#""A;b"."T''1_tags_meta_idx""#, "pending_pages") > 0.0);
    assert_eq!(check(&mut after), answers);
    after.run(r#"INSERT INTO t SELECT * FROM generate(6001, 9000)"#);
    let answers = check(&mut after);
    after.run(r#"REINDEX TABLE "A;b"."T'1""#);
    assert_eq!(check(&mut after), answers);
    assert!(after.holds("SELECT bool_and(amvalidate(oid)) FROM pg_opclass WHERE oid >= 16384"));
}
