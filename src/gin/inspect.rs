//! The shape of an index, in figures.

use serde::Serialize;

use super::list::pending_pages;
use super::walk;
use crate::pg::gin::page::{CAPACITY, Kind};
use crate::pg::relation::index::Index;
use crate::pg::storage::snapshot::Snapshot;

/// `docs/reference.md` says what each figure means.
#[derive(Default, Serialize)]
pub struct Report {
    method: String,
    depth: usize,
    pages: u32,
    inner_pages: u64,
    leaf_pages: u64,
    posting_pages: u64,
    entries: u64,
    fill: f64,
    overlap: Option<f64>,
    pending_pages: u32,
}

pub fn inspect(index: &Index) -> Report {
    let (_snapshot, mut report, mut free) = (Snapshot::take(), Report::default(), 0);
    let depth = walk::walk(index, |_, page| match page.kind() {
        Kind::Keys { is_leaf: true } => {
            report.leaf_pages += 1;
            report.entries += page.tuples().len() as u64;
            free += page.0.free();
        }
        Kind::Keys { is_leaf: false } => report.inner_pages += 1,
        _ => report.posting_pages += 1,
    });
    let fill = 1.0 - free as f64 / (report.leaf_pages as f64 * CAPACITY as f64);
    Report {
        method: index.method_name(),
        depth,
        pages: index.blocks(),
        fill: (fill * 1e4).round() / 1e4,
        pending_pages: pending_pages(index),
        ..report
    }
}
