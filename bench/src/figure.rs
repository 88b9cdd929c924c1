//! A measured figure, with its spread.

use std::ops::{Add, Mul};

/// The median of some rounds. The bounds leave out the lowest and the highest quarter of them, so with three rounds none.
#[derive(Clone, Copy, Default)]
pub struct Figure {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Figure {
    pub fn of(rounds: impl IntoIterator<Item = f64>) -> Self {
        let mut all = Vec::from_iter(rounds);
        all.sort_by(f64::total_cmp);
        let (last, quarter) = (all.len() - 1, all.len() / 4);
        let median = all[last / 2].midpoint(all[all.len() / 2]);
        Self { median, low: all[quarter], high: all[last - quarter] }
    }

    /// `change` must keep the order of its arguments.
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { median: change(self.median), low: change(self.low), high: change(self.high) }
    }

    /// The bounds set each side's best against the other's worst.
    pub fn over(self, other: Self) -> Self {
        let median = self.median / other.median;
        Self { median, low: self.low / other.high, high: self.high / other.low }
    }
}

impl From<f64> for Figure {
    fn from(exact: f64) -> Self {
        Self::of([exact])
    }
}

impl Add for Figure {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let median = self.median + other.median;
        Self { median, low: self.low + other.low, high: self.high + other.high }
    }
}

impl Mul<Figure> for f64 {
    type Output = Figure;

    fn mul(self, figure: Figure) -> Figure {
        figure.map(|it| self * it)
    }
}
