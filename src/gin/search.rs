//! Searches: first the pending list, then the tree.
//!
//! A row that the snapshot sees has all its keys in the list as we read it, or else all in the tree
//! as we read that afterwards. So one of the two finds it. The other may know only some of its keys,
//! during a merge or after one that was cut short, and may then take it for a match when it is not.
//! So whatever either finds on a table block that has a pending row is checked against the row.

use brisk_postings::Item;

use super::cursor::{Cursor, END};
use super::keys::Keys;
use super::summary::Summary;
use crate::pg::buffer::Locked;
use crate::pg::gin_page::META;
use crate::pg::gin_scan::{Condition, Query, Reach, Term, Truth};
use crate::pg::memory::in_temporary_context;
use crate::pg::scan::{Bitmap, ScanDesc};
use crate::pg::session::check_for_interrupts;
use crate::pg::tuple::Tid;
use crate::{batch, stats};

/// With no more terms than this, the opclass is asked only once about each combination.
const MOST_REMEMBERED_TERMS: usize = 10;
const MATCHES_AT_ONCE: usize = 64;

pub fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap) {
    stats::GIN_SCANS.add(1);
    batch::flush_for(scan.reader());
    in_temporary_context(|| {
        let note_read = |block| scan.note_read(block);
        note_read(META);
        let summary = search_list(query, bitmap);
        let open = |term: Term| Cursor::of_term(&query.gin, term, &note_read);
        find(query, open, |items, recheck| {
            let Some(summary) = summary.as_ref().filter(|_| !recheck) else {
                return bitmap.add(tids(items), recheck);
            };
            let block = |item: Item| Tid::of_item(item).block();
            for on_block in items.chunk_by(|&a, &b| block(a) == block(b)) {
                bitmap.add(tids(on_block), summary.has_block(block(on_block[0])));
            }
        });
        summary.into_iter().for_each(Summary::put_back);
    });
}

fn tids(items: &[Item]) -> impl Iterator<Item = Tid> {
    items.iter().map(|&item| Tid::of_item(item))
}

fn search_list(query: &Query, bitmap: &mut Bitmap) -> Option<Summary> {
    let index = &query.gin.index;
    if super::pending_pages(index) == 0 {
        Summary::forget(index.identity());
        return None;
    }
    // This looks in the catalogs, which no page lock may be held for.
    let keys = Keys::new(query.gin.clone());
    let meta =
        Some(Locked::read_gin(index, META)).filter(|meta| meta.gin().list().head.is_some())?;
    let mut summary = Summary::take(&keys, meta, |tid| bitmap.add([tid].into_iter(), true));
    let open = |term: Term| {
        Cursor::over(match term.reach() {
            Reach::OneKey => summary.items_of(&keys, term.key()),
            _ => summary.items_from(&keys, term.key(), |key| term.takes(&keys.gin, key)),
        })
    };
    find(query, open, |items, _| bitmap.add(tids(items), true));
    Some(summary)
}

/// Hands `emit` the items that meet every condition, with whether their rows must be checked.
fn find<'a>(
    query: &Query,
    mut open: impl FnMut(Term) -> Cursor<'a>,
    mut emit: impl FnMut(&[Item], bool),
) {
    let mut tests: Vec<_> =
        query.conditions.iter().map(|condition| Test::new(query, condition, &mut open)).collect();
    if let [test] = &mut tests[..]
        && let [cursor] = &mut test.cursors[..]
    {
        let verdict = query.judge(test.condition, [Truth::True].into_iter());
        if verdict != Truth::False {
            cursor
                .for_each_part(|items, is_exact| emit(items, verdict == Truth::Maybe || !is_exact));
        }
        return;
    }

    let (mut item, mut matches) = (0, [Vec::new(), Vec::new()]);
    while item != END {
        check_for_interrupts();
        let next = tests.iter_mut().fold(item, |from, test| test.first_candidate(from));
        if next != item && (tests.len() > 1 || next == END) {
            item = next;
            continue;
        }
        let judge = |recheck: bool, test: &mut Test| match test.judge(query, next) {
            Truth::False => None,
            verdict => Some(recheck || verdict == Truth::Maybe),
        };
        if let Some(recheck) = tests.iter_mut().try_fold(false, judge) {
            let matches = &mut matches[usize::from(recheck)];
            matches.push(next);
            if matches.len() == MATCHES_AT_ONCE {
                emit(matches, recheck);
                matches.clear();
            }
        }
        item = next + 1;
    }
    emit(&matches[0], false);
    emit(&matches[1], true);
}

/// One condition, with a cursor for each of its terms.
struct Test<'a, 'c> {
    condition: &'c Condition,
    cursors: Vec<Cursor<'a>>,
    /// A matching row has one of these terms, so the others are read only where these lead.
    required: Vec<usize>,
    /// By which terms a row has, one bit each.
    verdicts: Vec<Option<Truth>>,
}

impl<'a, 'c> Test<'a, 'c> {
    fn new(query: &Query, condition: &'c Condition, open: impl FnMut(Term) -> Cursor<'a>) -> Self {
        let cursors: Vec<_> = condition.terms().map(open).collect();
        let mut required: Vec<_> = (0..cursors.len()).collect();
        required.sort_by_key(|&term| cursors[term].size);
        let may_do_without = |count: &usize| {
            let mut terms = vec![Truth::Maybe; cursors.len()];
            required[..*count].iter().for_each(|&term| terms[term] = Truth::False);
            query.judge(condition, terms.into_iter()) != Truth::False
        };
        let count = 1 + Vec::from_iter(1..cursors.len()).partition_point(may_do_without);
        required.truncate(count);
        let combinations =
            if cursors.len() <= MOST_REMEMBERED_TERMS { 1 << cursors.len() } else { 0 };
        Self { condition, cursors, required, verdicts: vec![None; combinations] }
    }

    #[inline]
    fn first_candidate(&mut self, from: Item) -> Item {
        if self.condition.only_excludes() || from == END {
            return from;
        }
        self.required.iter().map(|&term| self.cursors[term].seek(from)).min().unwrap_or(END)
    }

    #[inline]
    fn judge(&mut self, query: &Query, item: Item) -> Truth {
        let truth = |cursor: &mut Cursor| match (cursor.seek(item) == item, cursor.is_exact) {
            (false, _) => Truth::False,
            (true, true) => Truth::True,
            (true, false) => Truth::Maybe,
        };
        let (mut bits, mut is_exact) = (0_usize, true);
        for truth in self.cursors.iter_mut().map(truth) {
            bits = bits << 1 | usize::from(truth == Truth::True);
            is_exact &= truth != Truth::Maybe;
        }
        let mut ask = || query.judge(self.condition, self.cursors.iter_mut().map(truth));
        match self.verdicts.get_mut(bits) {
            Some(known) if is_exact => *known.get_or_insert_with(ask),
            // An item that is not exact may be no row at all.
            _ => match ask() {
                Truth::True if !is_exact => Truth::Maybe,
                verdict => verdict,
            },
        }
    }
}
