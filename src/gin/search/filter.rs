//! One condition of a search, which proposes rows and judges them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use brisk_memory::BigVec;
use brisk_postings::Item;

use super::rows::Rows;
use super::shape::Shape;
use super::terms::Terms;
use crate::gin::cursor::END;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::query::{Condition, Query, Truth};
use crate::stats;

/// Verdicts are remembered by what a row has of each term, which takes two bits.
const MOST_REMEMBERED_TERMS: usize = 31;
const REMEMBERED_BITS: u32 = 8;

pub struct Filter<'a> {
    query: &'a Query<'a>,
    condition: &'a Condition,
    /// The number of each term that the opclass gave.
    given: &'a [usize],
    /// The distinct ones, rarest first. Those whose rows are not known come after the first `known`.
    terms: BigVec<usize>,
    known: usize,
    /// A matching row has one of the first so many, and the others are read only where these lead.
    /// `None` if a row may match with none of the known terms.
    required: Option<usize>,
    rule: Rule,
}

enum Rule {
    /// With the verdict, and a row of each known term before which it has no more.
    Any(Truth, BinaryHeap<Reverse<(Item, usize)>>),
    All(Truth),
    /// With some earlier verdicts.
    Ask(Vec<(u64, Truth)>),
}

/// Asks the opclass.
pub fn ask(query: &Query, condition: &Condition, terms: impl Iterator<Item = Truth>) -> Truth {
    stats::GIN_VERDICTS.add(1);
    query.judge(condition, terms)
}

/// The verdict on a row that has every term.
pub fn best_verdict(query: &Query, condition: &Condition) -> Truth {
    ask(query, condition, std::iter::repeat(Truth::True))
}

impl<'a> Filter<'a> {
    pub fn new(
        query: &'a Query<'a>,
        all: &Terms,
        (condition, given, shape): (&'a Condition, &'a [usize], Shape),
        rows: &[Rows],
    ) -> Self {
        let rank = |term: usize| (rows[term].size().is_none(), rows[term].size(), term);
        let counts = |&term: &usize| shape != Shape::Any || !all.all[term].key().is_null();
        let mut terms: BigVec<_> = given.iter().copied().filter(counts).collect();
        terms.sort_unstable_by_key(|&term| rank(term));
        terms.dedup();
        let known = terms.partition_point(|&term| rows[term].size().is_some());

        let (required, rule) = match shape {
            Shape::Any => {
                let mut heap: BigVec<_> =
                    terms[..known].iter().map(|&it| Reverse((0, it))).collect();
                let heap = heap.with_room(0, std::mem::take).into();
                (terms.len(), Rule::Any(best_verdict(query, condition), heap))
            }
            Shape::All => (1, Rule::All(best_verdict(query, condition))),
            Shape::Other => {
                // Core, too, looks only at rows that have some term.
                let may_do_without_those_before = |&first: &usize| {
                    let has =
                        |&term| if rank(term) < rank(first) { Truth::False } else { Truth::Maybe };
                    ask(query, condition, given.iter().map(has)) != Truth::False
                };
                let later = terms.get(1..).unwrap_or_default();
                let slots = usize::from(terms.len() <= MOST_REMEMBERED_TERMS) << REMEMBERED_BITS;
                let remembered = vec![(u64::MAX, Truth::Maybe); slots];
                (1 + later.partition_point(may_do_without_those_before), Rule::Ask(remembered))
            }
        };
        let required = Some(required).filter(|&it| it <= known && !condition.only_excludes());
        Self { query, condition, given, terms, known, required, rule }
    }

    /// Roughly how many rows it proposes. `usize::MAX` if it leaves that to other conditions.
    pub fn candidates(&self, rows: &[Rows]) -> usize {
        self.required.map_or(usize::MAX, |count| {
            let sizes = self.terms[..count].iter().filter_map(|&term| rows[term].size());
            sizes.fold(0, usize::saturating_add).min(usize::MAX - 1)
        })
    }

    /// The first row from `from` on that may match. `from` never decreases, over all filters.
    #[inline]
    pub fn first_candidate(&mut self, rows: &mut [Rows], mut from: Item) -> Item {
        let Some(required) = self.required.filter(|_| from != END) else { return from };
        match &mut self.rule {
            Rule::Any(_, heap) => advance(heap, rows, from).map_or(END, |(item, _)| item),
            Rule::All(_) => loop {
                let mut seeks = self.terms[..self.known].iter().map(|&term| rows[term].seek(from));
                match seeks.find(|&item| item != from) {
                    None => return from,
                    Some(END) => return END,
                    Some(later) => from = later,
                }
                check_for_interrupts();
            },
            Rule::Ask(_) => self.terms[..required]
                .iter()
                .map(|&term| rows[term].seek(from))
                .min()
                .unwrap_or(END),
        }
    }

    /// An item that a term merely may have might be no row at all, so it is never sure to match.
    #[inline]
    pub fn judge(&mut self, rows: &mut [Rows], item: Item) -> Truth {
        let Self { query, condition, given, terms, known, rule, .. } = self;
        let doubt = |verdict, is_sure: bool| match verdict {
            Truth::True if !is_sure => Truth::Maybe,
            verdict => verdict,
        };
        match rule {
            Rule::Any(verdict, heap) => match advance(heap, rows, item) {
                Some((first, term)) if first == item => {
                    doubt(*verdict, rows[term].has(item) == Truth::True)
                }
                _ if *known < terms.len() => doubt(*verdict, false),
                _ => Truth::False,
            },
            Rule::All(verdict) => {
                let is_sure =
                    terms.iter().try_fold(true, |is_sure, &term| match rows[term].has(item) {
                        Truth::False => None,
                        truth => Some(is_sure && truth == Truth::True),
                    });
                is_sure.map_or(Truth::False, |is_sure| doubt(*verdict, is_sure))
            }
            Rule::Ask(remembered) => {
                let ask_about = |rows: &mut [Rows]| {
                    let mut is_sure = true;
                    let has = given.iter().map(|&term| rows[term].has(item));
                    let verdict =
                        ask(query, condition, has.inspect(|&has| is_sure &= has != Truth::Maybe));
                    doubt(verdict, is_sure)
                };
                if remembered.is_empty() {
                    return ask_about(rows);
                }
                let bits =
                    terms.iter().fold(0, |bits, &term| bits << 2 | rows[term].has(item) as u64);
                let hash =
                    bits.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - REMEMBERED_BITS);
                let slot = &mut remembered[hash as usize];
                if slot.0 != bits {
                    *slot = (bits, ask_about(rows));
                }
                slot.1
            }
        }
    }
}

/// The first row of any term in the heap from `from` on, which is not zero, and that term.
#[inline]
fn advance(
    heap: &mut BinaryHeap<Reverse<(Item, usize)>>,
    rows: &mut [Rows],
    from: Item,
) -> Option<(Item, usize)> {
    loop {
        let Reverse((item, term)) = *heap.peek()?;
        if item >= from {
            return Some((item, term));
        }
        check_for_interrupts();
        heap.peek_mut()?.0.0 = rows[term].seek(from);
    }
}
