//! Ordinary B-trees.

mod builds;
mod concurrency;
mod descents;
mod differential;
mod errors;
mod keys;
mod paths;
mod scenes;
mod upserts;
mod waiting;

use super::harness::{Server, Session};

/// A server with so few buffers that most leaves have to be read.
fn server(settings: &[&str]) -> Server {
    let usual =
        ["shared_preload_libraries = pg_brisk", "shared_buffers = 1MB", "enable_seqscan = off"];
    let mut server = Server::with(&[&usual, settings].concat());
    server.run("CREATE EXTENSION amcheck");
    server
}

/// Rows `(id, k, t)`, in no order. No two have the same `id`.
fn rows(first: usize, last: usize) -> String {
    format!(
        "SELECT (i * 7919::int8 % 1000003)::int AS id, hashint4(i) & 1023 AS k, md5(i::text) AS t
         FROM generate_series({first}, {last}) i"
    )
}

/// A file that holds the result of `query`, as a literal.
fn export(server: &mut Server, query: &str) -> String {
    let file = format!("'{}'", server.cluster.data().join("rows").display());
    server.run(&format!("COPY ({query}) TO {file}"));
    file
}

/// Checks that every user's B-tree is sound, and has an entry for each row.
#[track_caller]
fn amcheck(session: &mut Session) {
    let checked = session.run(
        "SELECT bt_index_parent_check(c.oid, heapallindexed => true, rootdescend => true)
         FROM pg_class c JOIN pg_am ON pg_am.oid = relam
         WHERE amname = 'btree' AND relkind = 'i' AND c.oid >= 16384",
    );
    assert!(!checked.is_empty());
}

/// By how much `sql` raises `rows_batched` and `leaves_prefetched`.
#[track_caller]
fn work(session: &mut Session, sql: &str) -> (u64, u64) {
    let before = session.counter("leaves_prefetched");
    (session.counts("rows_batched", sql), session.counter("leaves_prefetched") - before)
}
