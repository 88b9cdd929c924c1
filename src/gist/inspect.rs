//! The shape of an index, in figures.

use serde::Serialize;

use super::layout::{Layout, Own, Stock};
use super::walk;
use crate::opclass::Column;
use crate::pg::gist::page::CAPACITY;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::Page;
use crate::pg::storage::snapshot::Snapshot;

/// `docs/reference.md` says what each figure means.
#[derive(Serialize)]
pub struct Report {
    method: String,
    depth: usize,
    pages: u32,
    inner_pages: u64,
    leaf_pages: u64,
    entries: u64,
    fill: f64,
    overlap: Option<f64>,
    pending_pages: u64,
}

pub fn inspect(index: &Index) -> Report {
    // Keeps deleted pages from being reused while a copied downlink may still lead to them.
    let _snapshot = Snapshot::take();
    let (own, stock) = (Own::of_index(index), Stock::of_index(index));
    let count_overlapping = |page: Page| match (&own, &stock) {
        (Some(own), _) => count_overlapping(page, own),
        (_, Some(stock)) => count_overlapping(page, stock),
        _ => 0,
    };
    let (mut inner_pages, mut leaf_pages, mut entries) = (0, 0, 0);
    let (mut leaf_bytes, mut downlinks, mut overlapping) = (0, 0, 0);
    let depth = walk::walk(index, |visit| {
        if visit.page.is_leaf() {
            leaf_pages += 1;
            entries += visit.page.len() as u64;
            leaf_bytes += visit.page.used();
        } else {
            inner_pages += 1;
            downlinks += visit.page.len();
            overlapping += count_overlapping(visit.page);
        }
    });
    let share = |part: usize, whole: usize| (part as f64 / whole.max(1) as f64 * 1e4).round() / 1e4;
    Report {
        method: index.method_name(),
        depth,
        pages: index.blocks(),
        inner_pages,
        leaf_pages,
        entries,
        fill: share(leaf_bytes, leaf_pages as usize * CAPACITY),
        overlap: (own.is_some() || stock.is_some()).then(|| share(overlapping, downlinks)),
        pending_pages: 0,
    }
}

/// How many downlinks overlap a sibling in every column. One that only ends where the other starts
/// does not count: that is how sorted pages meet.
fn count_overlapping(page: Page, layout: &impl Layout) -> usize {
    let columns = layout.columns();
    let keys: Vec<Vec<_>> = page
        .tuples()
        .map(|tuple| (0..columns.len()).map(|at| layout.key(tuple, at)).collect())
        .collect();
    let overlap = |a: usize, b: usize| {
        columns.iter().enumerate().all(|(at, Column { domain, .. })| {
            match [a, b]
                .map(|tuple| keys[tuple][at].as_ref().and_then(|key| domain.key(key).extent().span))
            {
                [Some(a), Some(b)] => {
                    domain.order_spans(a, b).is_eq()
                        || domain.order(a.lo, b.hi).is_lt() && domain.order(b.lo, a.hi).is_lt()
                }
                [a, b] => a.is_none() && b.is_none(),
            }
        })
    };
    (0..keys.len()).filter(|&a| (0..keys.len()).any(|b| a != b && overlap(a, b))).count()
}
