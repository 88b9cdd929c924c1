//! Indexes of the methods `gin` and `gist`, in connections that have the library.

mod gin;
mod gist;
mod reach;
mod shapes;

use super::harness::{Server, Session};
use super::oracle::Plan;

fn server(settings: &[&str]) -> Server {
    let mut server = Server::with(&[&["shared_preload_libraries = pg_brisk"], settings].concat());
    server.run("CREATE EXTENSION btree_gist");
    server
}

/// Runs `work` with only PostgreSQL's own code for the two methods, and asserts that ours did not run.
fn as_core<T>(session: &mut Session, work: impl FnOnce(&mut Session) -> T) -> T {
    const TOTAL: &str = "SELECT sum(value) FROM brisk.stats WHERE name ~ '^gi(n|st)_'";
    session.run("SET brisk.enable_stock_gin = off; SET brisk.enable_stock_gist = off");
    let (before, result) = (session.run(TOTAL), work(session));
    assert_eq!(session.run(TOTAL), before);
    session.run("RESET brisk.enable_stock_gin; RESET brisk.enable_stock_gist");
    result
}

/// Asserts that our search and PostgreSQL's both give what a sequential scan does, and returns that.
#[track_caller]
fn both_agree(session: &mut Session, query: &str, plans: &[Plan], counter: &str) -> Vec<String> {
    let before = session.counter(counter);
    let rows = session.agrees(query, plans);
    assert!(rows.is_empty() || session.counter(counter) > before, "{counter} for {query}");
    as_core(session, |session| session.gives(query, plans, &rows));
    rows
}
