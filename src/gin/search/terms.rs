//! The distinct terms of a search. Each is looked up once, however often the operands name it.

use std::cmp::Ordering;
use std::ops::Range;

use brisk_memory::BigVec;

use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::key::Key;
use crate::pg::gin::query::{Condition, Query, Reach, Term};

pub struct Terms<'a> {
    query: &'a Query<'a>,
    pub all: BigVec<Term<'a>>,
    /// So many stand for one key each. They come first, in the order of their keys.
    single: usize,
    /// For the terms of each condition in turn, their numbers among these.
    numbers: BigVec<usize>,
}

impl<'a> Terms<'a> {
    pub fn new(query: &'a Query<'a>) -> Self {
        let gin = &query.gin;
        let mut given: BigVec<_> =
            query.conditions.iter().flat_map(|it| it.terms(gin)).zip(0..).collect();
        let compare = |a: Term, b: Term| {
            check_for_interrupts();
            a.manner().cmp(&b.manner()).then_with(|| gin.compare(a.key(), b.key()))
        };
        given.sort_unstable_by(|a, b| compare(a.0, b.0));
        let (mut all, mut numbers) = (BigVec::new(), BigVec::filled(0, given.len()));
        for (term, place) in given {
            if all.last().is_none_or(|&last| compare(last, term).is_ne()) {
                all.push(term);
            }
            numbers[place] = all.len() - 1;
        }
        let single = all.partition_point(|term: &Term| term.reach() == Reach::OneKey);
        Self { query, all, single, numbers }
    }

    /// Each condition, with the numbers of its terms in the order that the opclass gave them.
    pub fn conditions(&self) -> impl Iterator<Item = (&'a Condition, &[usize])> {
        self.query.conditions.iter().scan(&self.numbers[..], |rest, condition| {
            Some((condition, rest.split_off(..condition.len())?))
        })
    }

    /// Visits the number of each term that takes any of some ascending keys, perhaps more than once.
    /// It looks for the fewer among the more.
    #[inline]
    pub fn taking<'k>(
        &self,
        places: Range<usize>,
        key: impl Fn(usize) -> Key<'k>,
        mut visit: impl FnMut(usize),
    ) {
        let gin: &Gin = &self.query.gin;
        let own = |number: usize| self.all[number].key();
        if self.single <= places.len() {
            let mut rest = places.clone();
            for number in 0..self.single {
                let own = own(number);
                if skip_to(&mut rest, |at| gin.compare(key(at), own)) {
                    visit(number);
                }
            }
        } else {
            let mut rest = 0..self.single;
            for key in places.clone().map(&key) {
                if skip_to(&mut rest, |number| gin.compare(own(number), key)) {
                    visit(rest.start);
                }
            }
        }
        for (number, term) in self.all.iter().enumerate().skip(self.single) {
            check_for_interrupts();
            let (mut rest, own) = (places.clone(), term.key());
            skip_to(&mut rest, |at| gin.compare(key(at), own));
            if rest.map_while(|at| gin.takes(*term, key(at))).any(|is_taken| is_taken) {
                visit(number);
            }
        }
    }
}

/// Drops the places whose keys are too low, and says whether the first that is left has the one
/// sought. The keys ascend strictly.
#[inline(always)]
fn skip_to(places: &mut Range<usize>, compare: impl Fn(usize) -> Ordering) -> bool {
    let mut end = places.end;
    while places.start < end {
        let middle = places.start.midpoint(end);
        match compare(middle) {
            Ordering::Less => places.start = middle + 1,
            Ordering::Greater => end = middle,
            Ordering::Equal => {
                places.start = middle;
                return true;
            }
        }
    }
    false
}
