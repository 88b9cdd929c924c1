//! The results of one call, by its keys.

use std::rc::Rc;

use brisk_columns::{Dictionary, SELECTED};
use brisk_memory::{BigVec, is_available};

use crate::numbering::Numbering;
use crate::{Doubt, Form, Images, Item, Lane};

/// After so many calls, keys are given up unless they have spared a quarter as many.
const TRIAL: u64 = 1 << 14;
/// About so many keys, in random order, still pass that.
pub const MOST_DISTINCT_KEYS: u64 = 5 * TRIAL / 2;

/// Beyond so many bytes, the system is asked whether it has room for more.
const FIRST_GRANT: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Memo {
    numbering: Numbering,
    /// By the keys' number.
    words: BigVec<i64>,
    present: BigVec<u8>,
    images: Rc<Dictionary>,
    has_nulls: bool,
    rows: u64,
    calls: u64,
    /// The footprint for which the system has been seen to have room, and whether it has refused.
    granted: usize,
    is_refused: bool,
}

impl Memo {
    pub fn has_run(&self) -> bool {
        self.calls > 0
    }

    pub fn pays(&self) -> bool {
        !self.is_refused && (self.calls < TRIAL || self.rows > self.calls + self.calls / 4)
    }

    /// Keys only save time, so they are given up once the system is short of memory.
    fn may_grow(&mut self, memory: usize) -> bool {
        let bytes = self.footprint();
        if bytes > self.granted.max(FIRST_GRANT) {
            // A vector that doubles briefly takes three times its size.
            (self.granted, self.is_refused) = (2 * bytes, !is_available(6 * bytes));
        }
        bytes <= memory && !self.is_refused
    }

    fn footprint(&self) -> usize {
        self.numbering.footprint() + self.words.footprint() + self.images.footprint()
    }

    fn forget(&mut self) {
        let Self { rows, calls, granted, is_refused, .. } = *self;
        *self = Self { rows, calls, granted, is_refused, ..Self::default() };
    }

    /// `compute` is called for the first row with each new key, or for every row if there are no keys.
    pub fn results<'a>(
        &mut self,
        keys: &[Lane],
        rows: usize,
        memory: usize,
        mut compute: impl FnMut(usize, &mut dyn FnMut(Item)),
    ) -> Result<Lane<'a>, Doubt> {
        let is_whole = self.numbering.count() == self.words.len();
        if keys.is_empty()
            || !is_whole
            || !self.may_grow(memory)
            || Rc::strong_count(&self.images) > 1
        {
            self.forget();
        }
        let numbers = match keys {
            [] => Vec::from_iter(0..rows as u32),
            _ => self.numbering.assign(keys, rows),
        };
        let Self { words, present, images, has_nulls, calls, numbering, .. } = self;
        let (own, known) = (Rc::get_mut(images).expect("no lane has them"), words.len());
        let limit = own.footprint() + memory;
        let new_rows = if keys.is_empty() || numbering.count() > known { rows } else { 0 };
        for (row, &number) in numbers[..new_rows].iter().enumerate() {
            if number as usize == words.len() {
                if words.len() > known && own.footprint() > limit {
                    return Err(Doubt);
                }
                compute(row, &mut |item| {
                    *has_nulls |= item == Item::Null;
                    present.push(if item == Item::Null { 0 } else { SELECTED });
                    words.push(match item {
                        Item::Word(word) => word,
                        Item::Image(image) => own.number(image).into(),
                        _ => 0,
                    });
                });
                *calls += 1;
            }
        }
        self.rows += rows as u64;
        let form = match images.strings.count() {
            0 => Form::Words,
            _ => Form::Images(Images::Own(Rc::clone(images))),
        };
        let nullable = if *has_nulls { &numbers[..] } else { &[] };
        let present = nullable.iter().map(|&number| present[number as usize]).collect();
        Ok(Lane::new(numbers.iter().map(|&number| words[number as usize]).collect(), present, form))
    }
}
