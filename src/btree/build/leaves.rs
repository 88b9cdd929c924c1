//! Turns sorted records into leaf tuples: checks uniqueness, and gathers posting lists.

use brisk_keys::Bytes;
use brisk_sort::Record;

use super::records::{Entry, Records};
use super::tree::Tree;
use crate::build::Sink;
use crate::pg::btree_build::{Rules, Uniqueness};
use crate::pg::btree_page;
use crate::pg::heap::Source;
use crate::pg::page::{PAGE_BYTES, POINTER_BYTES};
use crate::pg::tuple::{TID_BYTES, Tid, Tuple};

/// A tenth of a page, so that the usual fillfactor leaves room for one more such tuple.
const LONGEST_POSTING: usize = ((PAGE_BYTES / 10) & !7) - POINTER_BYTES;

pub struct Leaves<'a> {
    records: &'a Records<'a>,
    rules: Rules<'a>,
    tree: Tree<'a>,
    /// The tuple that is next for the tree, and its posting list if it has more than one row.
    tuple: Bytes,
    posting: Vec<u8>,
    /// The key of the last live row, and its body if the key is cut. Dead rows may lie between two.
    live_key: Bytes,
    live_body: Option<Vec<u8>>,
}

impl<'a> Leaves<'a> {
    pub fn new(source: &'a Source, records: &'a Records) -> Self {
        let rules = Rules::new(source);
        Self {
            records,
            tree: Tree::new(source.index, rules),
            rules,
            tuple: Bytes::new(),
            posting: Vec::new(),
            live_key: Bytes::new(),
            live_body: None,
        }
    }

    #[inline(always)]
    fn check_unique(&mut self, entry: Entry) {
        if same(entry.key, &self.live_key) {
            self.refuse_if_duplicate(entry);
        }
        self.live_key.clear();
        self.live_key.extend_from_slice(entry.key);
        if entry.is_cut || self.live_body.is_some() {
            self.live_body = entry.is_cut.then(|| entry.body.to_vec());
        }
    }

    #[inline(never)]
    fn refuse_if_duplicate(&self, entry: Entry) {
        if self.live_body.as_ref().is_none_or(|body| self.records.compare(body, entry.body).is_eq())
        {
            self.rules.refuse_unless_distinct(entry.body);
        }
    }

    /// Adds a row to the waiting tuple, if that has the same bytes and room.
    #[inline(always)]
    fn share_tuple(&mut self, entry: Entry) -> bool {
        let Self { tuple, posting, .. } = self;
        let length = tuple.len() + posting.len().max(TID_BYTES) + TID_BYTES;
        let shares = tuple.get(TID_BYTES..).is_some_and(|body| same(body, entry.body))
            && length.next_multiple_of(8) <= LONGEST_POSTING;
        if shares {
            if posting.is_empty() {
                posting.extend_from_slice(&tuple[..TID_BYTES]);
            }
            posting.extend_from_slice(&entry.tid.bytes());
        }
        shares
    }

    #[inline(always)]
    fn release_tuple(&mut self) {
        if !self.posting.is_empty() {
            btree_page::add_posting_list(&mut self.tuple, &self.posting);
            self.posting.clear();
        }
        if !self.tuple.is_empty() {
            self.tree.push(Tuple(&self.tuple));
        }
    }

    #[inline(always)]
    fn hold_tuple(&mut self, tid: Tid, body: &[u8]) {
        self.tuple.clear();
        self.tuple.extend_from_slice(&tid.bytes());
        self.tuple.extend_from_slice(body);
    }
}

/// `a == b`. Neighbours that differ nearly always do so near their ends, which needs no call.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.last_chunk::<8>() == b.last_chunk() && a.last() == b.last() && a == b
}

impl Sink for Leaves<'_> {
    #[inline(always)]
    fn push(&mut self, record: Record) {
        let entry = Entry::read(record);
        if self.rules.uniqueness != Uniqueness::None && entry.is_alive {
            self.check_unique(entry);
        }
        if !(self.rules.deduplicates && self.share_tuple(entry)) {
            self.release_tuple();
            self.hold_tuple(entry.tid, entry.body);
        }
    }

    fn finish(mut self, records: u64) -> u64 {
        self.release_tuple();
        self.tree.finish();
        records
    }
}
