//! Whether a short cut that may fail is worth trying.
//!
//! A failure costs about twice what a success saves. After too many, the short cut rests for a while, and
//! each rest is longer than the last until it pays again.

use std::cell::Cell;

use crate::settings;

const MOST_CREDIT: i8 = 32;
/// Enough for three failures.
const FRESH_CREDIT: i8 = 5;
const FAILURE_COST: i8 = 2;
/// In occasions: the first rest, and the longest.
const RESTS: (u16, u16) = (16, 1024);

pub struct Luck {
    credit: Cell<i8>,
    /// What is left of this rest, and the length of the next.
    rest: Cell<(u16, u16)>,
}

impl Luck {
    pub const fn new() -> Self {
        Self { credit: Cell::new(FRESH_CREDIT), rest: Cell::new((0, RESTS.0)) }
    }

    /// Counts an occasion.
    #[inline]
    pub fn is_worth_trying(&self) -> bool {
        let (left, next) = self.rest.get();
        self.rest.set((left.saturating_sub(1), next));
        left == 0 || settings::EAGER.get()
    }

    #[inline]
    pub fn note(&self, has_paid: bool) {
        let credit = self.credit.get() + if has_paid { 1 } else { -FAILURE_COST };
        self.credit.set(if credit < 0 { FRESH_CREDIT } else { credit.min(MOST_CREDIT) });
        let (_, next) = self.rest.get();
        match credit {
            ..0 => self.rest.set((next, RESTS.1.min(2 * next))),
            MOST_CREDIT.. => self.rest.set((0, RESTS.0)),
            _ => {}
        }
    }
}
