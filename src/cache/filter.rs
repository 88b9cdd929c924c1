//! A scan's conditions. Those that are quiet run first, on many rows at once. The others run in their order, on the
//! rows that are left, so each sees no row that it would not see in a sequential scan.

use std::ops::Range;

use brisk_columns::{SELECTED, Shape, kernels};
use brisk_evaluate::{Expr as Vector, License};
use brisk_memory::BigVec;

use super::compile::Term;
use super::machine::Machine;
use super::source::{Place, Source};

pub struct Filter {
    pub terms: BigVec<Term>,
    /// The terms that the run at hand has yet to pass, and those of them that its part at hand has.
    open: BigVec<usize>,
    left: BigVec<usize>,
}

/// Keeps the rows that the mask selects.
#[inline]
pub fn retain(rows: &mut Vec<u16>, mask: &[u8]) {
    let mut kept = 0;
    for (at, &mask) in mask.iter().enumerate() {
        rows[kept] = rows[at];
        kept += usize::from(mask & 1);
    }
    rows.truncate(kept);
}

impl Filter {
    pub fn new(terms: BigVec<Term>) -> Self {
        Self { terms, open: BigVec::new(), left: BigVec::new() }
    }

    /// Whether no row of a chunk can pass.
    pub fn excludes(&self, machine: &Machine, shape_of: &dyn Fn(usize) -> Shape) -> bool {
        self.terms.iter().any(|Term { vector, .. }| match vector {
            Vector::IsNull(value) => {
                matches!(**value, Vector::Column(it) if !shape_of(it).has_nulls())
            }
            _ => (machine.evaluator.words_for(vector, shape_of))
                .is_some_and(|(column, words)| !shape_of(column).may_have(words)),
        })
    }

    /// Lists the rows of a run that pass the conditions which can be tested on the packed codes.
    pub fn select(
        &mut self,
        machine: &Machine,
        (source, run): (Source, Range<usize>),
        rows: &mut Vec<u16>,
    ) {
        let mut mask = Vec::new();
        self.open.clear();
        for (number, term) in self.terms.iter().enumerate() {
            if let Place::Chunk(vectors) = source.place
                && let Some((column, words)) =
                    machine.evaluator.words_for(&term.vector, |it| vectors[it].shape)
            {
                mask.resize(run.len(), SELECTED);
                vectors[column].keep(words, run.start, &mut mask);
            } else {
                self.open.push(number);
            }
        }
        if mask.is_empty() {
            rows.clear();
            rows.extend(run.start as u16..run.end as u16);
        } else {
            kernels::selected_rows(&mask, run.start, rows);
        }
    }

    /// Tests a part of those against the other quiet conditions.
    pub fn narrow(&mut self, machine: &mut Machine, source: Source, rows: &mut Vec<u16>) {
        self.left.clear();
        for &number in &self.open {
            if rows.is_empty() {
                return;
            }
            let (term, license) = (
                &self.terms[number],
                if self.left.is_empty() { License::FirstRow } else { License::None },
            );
            match term.is_quiet.then(|| machine.truth(term, (source, rows), license)) {
                Some(Ok(truth)) => retain(rows, &truth.yes),
                _ => self.left.push(number),
            }
        }
    }

    /// Leaves them all for later instead, since few of the part's rows will be asked for.
    pub fn put_off(&mut self) {
        self.left.clear();
        self.left.extend_from_slice(&self.open);
    }

    /// Tests the part against the rest, for a parent that is sure to take all rows.
    pub fn finish(&self, machine: &mut Machine, source: Source, rows: &mut Vec<u16>) {
        for &number in &self.left {
            if !rows.is_empty() {
                let truth = machine.truth(&self.terms[number], (source, rows), License::All);
                retain(rows, &truth.expect("the executor has no doubt").yes);
            }
        }
    }

    /// The same for one row, since a parent may never ask for the next.
    #[inline(always)]
    pub fn passes(&self, machine: &mut Machine, source: Source, row: u16) -> bool {
        self.left.iter().all(|&number| machine.holds(&self.terms[number], source, row))
    }
}
