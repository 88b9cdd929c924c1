//! A database's life: moving in, being copied, replicated and upgraded, and moving out.

mod advice;
mod copies;
mod manual;
mod neighbours;
mod privileges;
#[cfg(feature = "released")]
mod released;
#[cfg(feature = "upgrade")]
mod upgrade;
mod versions;

use super::harness::{Server, Session};
use super::oracle::Plan;

const SCHEMA: &str = include_str!("schema.sql");
const PRELOAD: &str = "shared_preload_libraries = pg_brisk";

/// One for each index of the schema.
const CONDITIONS: [&str; 7] = [
    "id BETWEEN 100 AND 200",
    "\"Room\" = 7 AND span && '[1000, 3000)'",
    "word % 'c4ca4238a0b9'",
    "at <@ box '(3, 3), (9, 9)'",
    "-id > -500",
    "tags @> '{3}' AND meta @> '{\"k\": 10}'",
    "word LIKE '%abc%'",
];

/// Leaves some rows in the pending lists.
fn fill(session: &mut Session) {
    session.run("INSERT INTO t SELECT * FROM generate(1, 5000); DELETE FROM t WHERE id % 11 = 0");
    session.run(r#"VACUUM "A;b"."T'1""#);
    session.run("INSERT INTO t SELECT * FROM generate(5001, 5020)");
}

/// Checks every index and the cache against the table, and returns the answers.
#[track_caller]
fn check(session: &mut Session) -> Vec<Vec<String>> {
    let verified = session.run(
        r#"SELECT CASE WHEN indisprimary THEN bt_index_check(indexrelid, true) ELSE brisk.verify(indexrelid) END
           FROM pg_index WHERE indrelid = '"A;b"."T''1"'::regclass"#,
    );
    assert_eq!(verified.len(), CONDITIONS.len());
    session.run("SET brisk.enable_cache_scan = off");
    let mut answers = Vec::from_iter(CONDITIONS.map(|condition| {
        session.agrees(&format!("SELECT id, word FROM t WHERE {condition}"), &[Plan::Bitmap])
    }));
    assert!(answers.iter().all(|rows| !rows.is_empty()));

    let total = "SELECT sum(id) FROM t WHERE \"Room\" <> 5";
    session.run(r#"VACUUM ANALYZE "A;b"."T'1""#);
    let from_heap = session.run(total);
    session.run("RESET brisk.enable_cache_scan");
    let filling = format!("BEGIN; SET LOCAL brisk.eager = on; {total}; COMMIT; {total}");
    assert!(session.counts("cache_blocks_served", &filling) > 0);
    answers.push(session.run(total));
    assert_eq!(answers.last(), Some(&from_heap));
    answers
}

fn with_schema(settings: &[&str]) -> Server {
    let mut server = Server::with(&[&[PRELOAD], settings].concat());
    server.run(SCHEMA);
    server
}
