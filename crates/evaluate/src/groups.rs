//! Groups of rows, and their aggregates so far.

use std::borrow::Cow;

use brisk_memory::BigVec;

use crate::folds::{Members, States};
use crate::numbering::Numbering;
use crate::{Fold, Item, Lane, MOST_ROWS, Overflow, Partial, kernels};

/// The values that one or more aggregates take. A row that they skip is NULL.
pub struct Input {
    folds: Vec<(Fold, States)>,
    /// How many of each group's rows were NULL. It may end early.
    nulls: BigVec<u64>,
}

impl Input {
    pub fn new(folds: &[Fold]) -> Self {
        let folds = folds.iter().map(|&fold| (fold, States::default())).collect();
        Self { folds, nulls: BigVec::new() }
    }
}

pub struct Groups {
    numbering: Numbering,
    keys: usize,
    rows: BigVec<u64>,
    inputs: Vec<Input>,
}

impl Groups {
    /// `varlenas` says for each key whether it is one. With `is_one_by_one`, each row is a group of its own.
    pub fn new(varlenas: &[bool], inputs: Vec<Input>, is_one_by_one: bool) -> Self {
        let mut numbering = Numbering::default();
        numbering.varlenas = varlenas.iter().rfold(0, |bits, &it| bits << 1 | u8::from(it));
        numbering.is_one_by_one = is_one_by_one;
        Self { numbering, keys: varlenas.len(), rows: BigVec::new(), inputs }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn footprint(&self) -> usize {
        let of_input = |input: &Input| {
            input.nulls.footprint() + input.folds.iter().map(|it| it.1.footprint()).sum::<usize>()
        };
        self.numbering.footprint()
            + self.rows.footprint()
            + self.inputs.iter().map(of_input).sum::<usize>()
    }

    /// Takes so many rows, with a lane for each key and for each input.
    pub fn add(&mut self, rows: usize, keys: &[Lane], inputs: &mut [Lane]) -> Result<(), Overflow> {
        static ONE_GROUP: [u32; MOST_ROWS] = [0; MOST_ROWS];
        let (numbers, groups) = match keys {
            [] => (Cow::from(&ONE_GROUP[..rows]), 1),
            _ => (self.numbering.assign(keys, rows).into(), self.numbering.count()),
        };
        self.rows.resize(groups, 0);
        for (Input { folds, nulls }, lane) in self.inputs.iter_mut().zip(inputs) {
            let count_before = &|group| self.rows[group] - nulls.get(group).unwrap_or(&0);
            for (fold, states) in folds {
                states.add(*fold, lane, Members { numbers: &numbers, groups, count_before })?;
            }
            if lane.present.contains(&0) {
                nulls.resize(groups, 0);
                for (&group, &mask) in numbers.iter().zip(&lane.present) {
                    nulls[group as usize] += u64::from(mask == 0);
                }
            }
        }
        match &mut self.rows[..] {
            [only] => *only += rows as u64,
            all => kernels::count(&numbers, all),
        }
        Ok(())
    }

    pub fn key(&self, group: usize, key: usize) -> Item<'_> {
        self.numbering.item(group, (key, self.keys))
    }

    /// Of a group's rows, or of those with a value in one input.
    pub fn count_in(&self, group: usize, input: Option<usize>) -> u64 {
        self.rows[group] - input.and_then(|at| self.inputs[at].nulls.get(group)).unwrap_or(&0)
    }

    /// `None` if the group has no value.
    pub fn partial(&self, group: usize, input: usize, fold: Fold) -> Option<Partial<'_>> {
        let (_, states) = self.inputs[input].folds.iter().find(|(own, _)| *own == fold)?;
        (self.count_in(group, Some(input)) > 0).then(|| states.partial(fold, group))
    }
}
