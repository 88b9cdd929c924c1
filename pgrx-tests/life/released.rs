//! A data directory that the library of release 0.1.1 has written.

use std::fs;

use brisk_cluster::variable;

use super::super::oracle::Plan;
use super::versions::install_script;
use super::{PRELOAD, SCHEMA, Server, Session, check, fill};

/// Keys that are cut or approximated on inner pages. One index is built, and one is filled by inserts.
const KEYS: [(&str, &str, &str); 6] = [
    ("text", "repeat('p', 300) || md5(i::text)", "k > repeat('p', 300) || 'f'"),
    ("numeric", "i * 1.5 ^ (i % 60)", "k BETWEEN 1000 AND 90000"),
    ("inet", "set_masklen('10.0.0.0'::inet + i * 37, 20 + i % 13)", "k <<= '10.0.64.0/18'"),
    ("numrange", "numrange(i, CASE WHEN i % 5 > 0 THEN i + 9.5 END)", "k @> 300.0"),
    (
        "int4multirange",
        "int4multirange(int4range(i, i + 2), int4range(2 * i + 9, 2 * i + 12))",
        "k @> 1010",
    ),
    (
        "uuid",
        "CASE WHEN i % 9 > 0 THEN md5(i::text)::uuid END",
        "k < '10000000000000000000000000000000'",
    ),
];

fn add_keys(session: &mut Session, first: u32) {
    for (kind, value, _) in KEYS {
        session.run(&format!("INSERT INTO of_{kind} SELECT i, {value} FROM generate_series({first}, {first} + 4999) i"));
    }
}

fn check_keys(session: &mut Session) {
    for (kind, _, condition) in KEYS {
        for (index, other) in [("built", "filled"), ("filled", "built")] {
            session.run(&format!(
                "BEGIN; DROP INDEX {other}_{kind}; SELECT brisk.verify('{index}_{kind}')"
            ));
            let sql = format!("SELECT i FROM of_{kind} WHERE {condition}");
            assert!(!session.agrees(&sql, &[Plan::Bitmap]).is_empty(), "{sql}");
            session.run("ROLLBACK");
        }
    }
}

#[test]
fn its_data_directory_opens_answers_and_takes_changes() {
    let old = variable("BRISK_RELEASED_LIBRARY").unwrap().into_string().unwrap();
    let mut server = Server::with(&[PRELOAD]);
    install_script(&mut server, "0.1.1");
    server.run("DROP EXTENSION pg_brisk");
    let settings = server.cluster.data().join("postgresql.auto.conf");
    server.crash(|_| {
        fs::write(&settings, format!("dynamic_library_path = '{old}:$libdir'")).unwrap()
    });

    server.run("CREATE EXTENSION pg_brisk VERSION '0.1.1'");
    let is_old = "NOT EXISTS (SELECT FROM brisk.stats WHERE name = 'btree_inserts')";
    assert!(server.holds(is_old));
    server.run(SCHEMA);
    fill(&mut server);
    let index = |name: &str, kind: &str| {
        format!("CREATE INDEX {name}_{kind} ON of_{kind} USING brisk_gist (k)")
    };
    for (kind, ..) in KEYS {
        server.run(&format!("CREATE TABLE of_{kind} (i int, k {kind}); {}", index("filled", kind)));
    }
    add_keys(&mut server, 1);
    KEYS.iter().for_each(|(kind, ..)| drop(server.run(&index("built", kind))));
    let answers = check(&mut server);
    server.run("UPDATE t SET tags = tags || 5000 WHERE id <= 20");

    // The new library comes with recovery, and with rows in the pending lists.
    server.crash(|_| fs::write(&settings, "").unwrap());
    assert!(!server.holds(is_old));
    assert!(server.inspect(r#""A;b"."T''1_tags_meta_idx""#, "pending_pages") > 0.0);
    assert_eq!(check(&mut server), answers);
    check_keys(&mut server);

    server.run("ALTER EXTENSION pg_brisk UPDATE");
    assert_eq!(check(&mut server), answers);
    server
        .run("INSERT INTO t SELECT * FROM generate(6001, 12000); DELETE FROM t WHERE id % 13 = 0");
    add_keys(&mut server, 2500);
    check(&mut server);
    check_keys(&mut server);
}
