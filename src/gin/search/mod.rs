//! Searches: first the pending list, then the tree.
//!
//! A row that the snapshot sees has all its keys in the list as we read it, or else all in the tree
//! as we read that afterwards. The other may have only some of them, during a merge or after one that
//! was cut short. So a row has a term if either says so, and is judged once, on both together.

mod filter;
mod pending;
mod rows;
mod shape;
mod spans;
mod terms;

use brisk_memory::BigVec;
use brisk_postings::Item;

use self::filter::{Filter, best_verdict};
use self::rows::Rows;
use self::shape::{Shape, shape};
use self::spans::{Collector, Span};
use self::terms::Terms;
use super::cursor::{Cursor, END, Reading};
use crate::pg::data::memory::in_temporary_context;
use crate::pg::data::tid::Tid;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::page::META;
use crate::pg::gin::query::{Query, Reach, Term, Truth};
use crate::pg::process::session::work_mem;
use crate::{batch, stats};

const MATCHES_AT_ONCE: usize = 64;
/// How many items may be collected to spare one row its recheck. That may have to fetch a value from
/// TOAST, and for an expression to compute it, which for `to_tsvector` means parsing a document.
const RECHECK_COST: usize = 1 << 10;
const EXPRESSION_RECHECK_COST: usize = 1 << 15;

pub fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap) {
    stats::GIN_SCANS.add(1);
    stats::Path::Search.count(scan.index);
    batch::flush_for(scan.reader());
    in_temporary_context(|| {
        let (gin, note_read) = (&query.gin, &|block| scan.note_read(block));
        note_read(META);
        let terms = Terms::new(query);
        let listed = pending::search(gin, &terms, bitmap);
        let listed = listed.into_iter().chain(std::iter::repeat_with(BigVec::new));
        let each_term = terms.all.iter().copied().zip(listed);

        if let [condition] = query.conditions
            && (terms.all.len() == 1 || shape(gin, condition) == Shape::Any)
        {
            let counts = |(term, _): &(Term, _)| terms.all.len() == 1 || !term.key().is_null();
            let (reading, verdict) = (Reading::new(gin, note_read), best_verdict(query, condition));
            return add_each_term(reading, each_term.filter(counts), verdict, bitmap);
        }

        let reading = Reading::new(gin, note_read).within(work_mem() / terms.all.len().max(1));
        let open = |(term, listed): (Term, _)| {
            check_for_interrupts();
            let is_single = term.reach() == Reach::OneKey;
            Rows::new(listed, is_single.then(|| Cursor::of_key(reading, term.key())))
        };
        let mut rows: BigVec<_> = each_term.map(open).collect();
        let mut filters = plan(query, &terms, reading, &mut rows);
        add_matches(&mut filters, &mut rows, bitmap);
    });
}

/// For a search that any one term satisfies. Its terms are read one after another.
fn add_each_term<'a>(
    reading: Reading<'a>,
    terms: impl Iterator<Item = (Term<'a>, BigVec<Item>)>,
    verdict: Truth,
    bitmap: &mut Bitmap,
) {
    let mut add = |items: &[Item]| bitmap.add_items(items, verdict == Truth::Maybe);
    for (term, listed) in terms.filter(|_| verdict != Truth::False) {
        check_for_interrupts();
        Cursor::over(listed).for_each_part(&mut add);
        match term.reach() {
            Reach::OneKey => Cursor::of_key(reading, term.key()).for_each_part(&mut add),
            _ => Span::new(reading, term).for_each_part(&mut add),
        }
    }
}

/// Collects the terms that have many keys, by turns, and returns the filters, most selective first.
///
/// The terms that are known may leave few candidates. A term that costs more than rechecking those
/// stays unknown. Without such a bound all are collected, so some filter always proposes rows.
fn plan<'a>(
    query: &'a Query<'a>,
    terms: &'a Terms<'a>,
    reading: Reading<'a>,
    rows: &mut [Rows<'a>],
) -> BigVec<Filter<'a>> {
    let make_filters = |rows: &[Rows]| {
        let filter = |(condition, given)| {
            check_for_interrupts();
            Filter::new(query, terms, (condition, given, shape(&query.gin, condition)), rows)
        };
        let mut filters: BigVec<_> = terms.conditions().map(filter).collect();
        filters.sort_unstable_by_key(|filter| filter.candidates(rows));
        filters
    };
    let mut filters = make_filters(rows);
    let unknown = terms.all.iter().enumerate().filter(|&(number, _)| rows[number].tree.is_none());
    let mut collectors: BigVec<_> =
        unknown.map(|(number, &term)| (number, Collector::new(Span::new(reading, term)))).collect();
    if collectors.is_empty() {
        return filters;
    }

    let recheck = if query.gin.has_expression() { EXPRESSION_RECHECK_COST } else { RECHECK_COST };
    let mut turn = RECHECK_COST;
    loop {
        let allowance = filters[0].candidates(rows).saturating_mul(recheck);
        if collectors.iter().all(|(_, collector)| collector.cost >= allowance) {
            stats::GIN_TERMS_SKIPPED.add(collectors.len() as u64);
            return filters;
        }
        let count = collectors.len();
        for at in (0..count).rev() {
            if collectors[at].1.advance(turn.min(allowance)) {
                let (number, collector) = collectors.swap_remove(at);
                rows[number].tree = Some(collector.finish());
            }
        }
        if collectors.len() < count {
            filters = make_filters(rows);
        }
        turn = turn.saturating_mul(2);
    }
}

/// Adds the rows that pass every filter.
fn add_matches(filters: &mut [Filter], rows: &mut [Rows], bitmap: &mut Bitmap) {
    let (mut item, mut matches) = (1, [Vec::new(), Vec::new()]);
    while item != END {
        check_for_interrupts();
        let next = filters.iter_mut().fold(item, |from, filter| filter.first_candidate(rows, from));
        if next != item && (filters.len() > 1 || next == END) {
            item = next;
            continue;
        }
        let judge = |recheck: bool, filter: &mut Filter| match filter.judge(rows, next) {
            Truth::False => None,
            verdict => Some(recheck || verdict == Truth::Maybe),
        };
        item = next + 1;
        if let Some(recheck) = filters.iter_mut().try_fold(false, judge) {
            // Only terms that know no more than the page propose this, so any row there may match.
            if Tid::of_item(next).offset() == 0 {
                item = bitmap.add_page_of(next);
                continue;
            }
            let matches = &mut matches[usize::from(recheck)];
            matches.push(next);
            if matches.len() == MATCHES_AT_ONCE {
                bitmap.add_items(matches, recheck);
                matches.clear();
            }
        }
    }
    bitmap.add_items(&matches[0], false);
    bitmap.add_items(&matches[1], true);
}
