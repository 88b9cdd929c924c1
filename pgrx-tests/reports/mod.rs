//! What a DBA is told: the server's statistics, and the reasons for leaving work to PostgreSQL.

mod reasons;
mod statistics;

use super::harness::{Server, Session};

const PRELOAD: &str = "shared_preload_libraries = pg_brisk";

/// The paths, reasons and counts of `brisk.stat_reasons` for an index.
fn left(session: &mut Session, index: &str) -> Vec<String> {
    session.run(&format!(
        "SELECT path, reason, count FROM brisk.stat_reasons WHERE indexrelname = '{index}' ORDER BY 1, 2"
    ))
}
