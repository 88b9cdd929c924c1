//! What an aggregate keeps for each group.
//!
//! Integers and numerics are summed in any order. Floats and money are taken row by row, in the order of a
//! sequential scan, since rounding, overflow and the choice between two equal values depend on it.

use std::cmp::Ordering;

use brisk_columns::float;
use brisk_columns::numeric::{Numeric, payload};
use brisk_memory::BigVec;
use serde::{Deserialize, Serialize};

use crate::{Form, Item, Lane, Total, kernels};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fold {
    Count,
    IntegerSum,
    NumericSum,
    MoneySum,
    FloatSum {
        is_single: bool,
    },
    FloatMean {
        is_single: bool,
    },
    /// The least or the greatest, of words that are in their values' order.
    Extreme {
        is_greatest: bool,
    },
    FloatExtreme {
        is_greatest: bool,
        is_single: bool,
    },
    NumericExtreme {
        is_greatest: bool,
    },
}

/// What PostgreSQL would report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Money,
    Float,
}

/// One aggregate's state for a group with at least one value.
pub enum Partial<'a> {
    Item(Item<'a>),
    Integer(i128),
    Numeric(Total),
    /// The sum, and the squared deviations.
    Mean([f64; 2]),
}

/// The rows of a lane, by group.
#[derive(Clone, Copy)]
pub(crate) struct Members<'a> {
    /// Each row's group.
    pub numbers: &'a [u32],
    pub groups: usize,
    /// How many values a group had before these rows.
    pub count_before: &'a dyn Fn(usize) -> u64,
}

/// Each fold uses some of these, which have a place for each group.
#[derive(Default)]
pub(crate) struct States {
    /// For each scale that a lane has had.
    sums: Vec<(u8, BigVec<i128>)>,
    /// The largest scale of a group's terms. It is empty while all have had that of the one sum.
    shown: BigVec<u8>,
    /// The terms that are no decimals.
    totals: BigVec<Total>,
    words: BigVec<Option<i64>>,
    /// The count, the sum, and the squared deviations.
    means: BigVec<[f64; 3]>,
    payloads: BigVec<BigVec<u8>>,
    /// What totals and payloads hold.
    held_bytes: usize,
}

/// The group and the place of each row that is not NULL.
#[inline(always)]
fn values<'a>(lane: &'a Lane, members: Members<'a>) -> impl Iterator<Item = (usize, usize)> {
    let rows = members.numbers.iter().zip(lane.presence()).enumerate();
    rows.filter(|(_, (_, mask))| **mask != 0).map(|(row, (&group, _))| (group as usize, row))
}

#[inline(always)]
fn float_of(word: i64, is_single: bool) -> f64 {
    if is_single { float::single(word).into() } else { float::double(word) }
}

/// An infinity that no term brought is an overflow.
#[inline(always)]
fn check_finite(is_infinite: bool, terms: [f64; 2]) -> Result<(), Overflow> {
    if is_infinite && !terms.iter().any(|term| term.is_infinite()) {
        Err(Overflow::Float)
    } else {
        Ok(())
    }
}

impl Fold {
    /// Whether its result may depend on the order of its values.
    pub fn needs_order(self) -> bool {
        !matches!(self, Self::Count | Self::IntegerSum | Self::NumericSum | Self::Extreme { .. })
    }

    /// Whether it may also depend on where they are cut into parts whose results are combined.
    pub fn needs_each_value(self) -> bool {
        matches!(self, Self::MoneySum | Self::FloatSum { .. } | Self::FloatMean { .. })
    }
}

impl States {
    pub fn footprint(&self) -> usize {
        let sums: usize = self.sums.iter().map(|(_, sums)| sums.footprint()).sum();
        sums + self.shown.footprint()
            + self.totals.footprint()
            + self.words.footprint()
            + self.means.footprint()
            + self.payloads.footprint()
            + self.held_bytes
    }

    /// No numeric is toasted. The lane keeps its values, but perhaps not its form.
    pub fn add(&mut self, fold: Fold, lane: &mut Lane, members: Members) -> Result<(), Overflow> {
        // Of two that are equal, PostgreSQL keeps the later.
        let side = |is_greatest| if is_greatest { Ordering::Greater } else { Ordering::Less };
        match fold {
            Fold::Count => {}
            Fold::IntegerSum => self.add_units(lane, 0, members),
            Fold::NumericSum => self.add_numerics(lane, members),
            Fold::MoneySum => {
                return self
                    .add_words(lane, members, |a, b| a.checked_add(b).ok_or(Overflow::Money));
            }
            Fold::FloatSum { is_single } => {
                return self.add_words(lane, members, |a, b| {
                    let [a, b] = [a, b].map(|it| float_of(it, is_single));
                    let (single, double) = (a as f32 + b as f32, a + b);
                    check_finite(
                        if is_single { single.is_infinite() } else { double.is_infinite() },
                        [a, b],
                    )?;
                    Ok(if is_single {
                        float::single_word(single)
                    } else {
                        float::double_word(double)
                    })
                });
            }
            Fold::FloatMean { is_single } => return self.add_to_means(lane, members, is_single),
            Fold::Extreme { is_greatest } if members.groups == 1 && lane.present.is_empty() => {
                let best = kernels::bounds(&lane.words)[usize::from(is_greatest)];
                let (lane, numbers) = (&mut Lane::repeat(Item::Word(best), 1), &[0][..]);
                lane.keep(&[u8::MAX]);
                return self.add(fold, lane, Members { numbers, ..members });
            }
            Fold::Extreme { is_greatest } => {
                return self.add_words(lane, members, |a, b| {
                    Ok(if is_greatest { a.max(b) } else { a.min(b) })
                });
            }
            Fold::FloatExtreme { is_greatest, is_single } => {
                return self.add_words(lane, members, |a, b| {
                    let order = float::compare(float_of(a, is_single), float_of(b, is_single));
                    Ok(if order == side(is_greatest) { a } else { b })
                });
            }
            Fold::NumericExtreme { is_greatest } => {
                self.add_extremes(lane, members, side(is_greatest))
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn add_words(
        &mut self,
        lane: &Lane,
        members: Members,
        step: impl Fn(i64, i64) -> Result<i64, Overflow>,
    ) -> Result<(), Overflow> {
        self.words.resize(members.groups, None);
        for (group, row) in values(lane, members) {
            let (state, word) = (&mut self.words[group], lane.words[row]);
            *state = Some(state.map_or(Ok(word), |old| step(old, word))?);
        }
        Ok(())
    }

    fn add_units(&mut self, lane: &Lane, scale: u8, members: Members) {
        let at = self.sums.iter().position(|(own, _)| *own == scale).unwrap_or_else(|| {
            self.sums.push((scale, BigVec::new()));
            self.sums.len() - 1
        });
        let (sums, mut copy) = (&mut self.sums[at].1, Vec::new());
        sums.resize(members.groups, 0);
        if !lane.present.is_empty() {
            copy.clone_from(&lane.words);
            kernels::fill_others(&mut copy, 0, &lane.present);
        }
        let words = if copy.is_empty() { &lane.words } else { &copy };
        match &mut sums[..] {
            [only] => *only += kernels::sum(words, lane.bounds),
            sums => {
                for (&group, &word) in members.numbers.iter().zip(words) {
                    sums[group as usize] += i128::from(word);
                }
            }
        }
    }

    fn add_numerics(&mut self, lane: &mut Lane, members: Members) {
        if values(lane, members).next().is_none() {
            return;
        }
        let scale = lane.make_decimals().ok();
        let common = self.sums.first().map(|(scale, _)| *scale);
        let is_same = matches!(&lane.form, Form::Decimals { shown, .. } if shown.is_empty())
            && common.is_none_or(|_| common == scale);
        if self.shown.is_empty() && !is_same {
            let shown = |group| common.filter(|_| (members.count_before)(group) > 0).unwrap_or(0);
            self.shown.extend((0..members.groups).map(shown));
        }
        let Some(scale) = scale else {
            self.totals.resize(members.groups, Total::default());
            for (group, row) in values(lane, members) {
                let (total, Item::Image(image)) = (&mut self.totals[group], lane.item(row)) else {
                    continue;
                };
                self.held_bytes -= total.footprint();
                total.add(Numeric::read(payload(image).expect("it is not toasted")));
                self.held_bytes += total.footprint();
            }
            return;
        };
        if !self.shown.is_empty() {
            self.shown.resize(members.groups, 0);
            let own = lane.shown();
            values(lane, members)
                .for_each(|(group, row)| self.shown[group] = self.shown[group].max(own[row]));
        }
        self.add_units(lane, scale, members);
    }

    /// PostgreSQL keeps the squared deviations for `avg` too, and fails when those overflow.
    fn add_to_means(
        &mut self,
        lane: &Lane,
        members: Members,
        is_single: bool,
    ) -> Result<(), Overflow> {
        self.means.resize(members.groups, [0.0; 3]);
        for (group, row) in values(lane, members) {
            let ([count, sum, squares], value) =
                (&mut self.means[group], float_of(lane.words[row], is_single));
            let (before, total) = (std::mem::replace(count, *count + 1.0), *sum + value);
            let deviation = value * *count - total;
            if before > 0.0 {
                *squares += deviation * deviation / (*count * before);
            }
            if total.is_infinite() || squares.is_infinite() {
                check_finite(true, [*sum, value])?;
                *squares = f64::NAN;
            }
            *sum = total;
        }
        Ok(())
    }

    fn add_extremes(&mut self, lane: &mut Lane, members: Members, side: Ordering) {
        self.payloads.resize(members.groups, BigVec::new());
        self.words.resize(members.groups, None);
        let is_decimal = lane.make_decimals().is_ok();
        // Words choose among a group's decimals here, so that only the best of them is stored.
        for (group, row) in values(lane, members).filter(|_| is_decimal) {
            let keeps = |&best: &i64| lane.words[best as usize].cmp(&lane.words[row]) == side;
            self.words[group] = self.words[group].filter(keeps).or(Some(row as i64));
        }
        for (group, row) in values(lane, members) {
            let best = if is_decimal { self.words[group].take() } else { Some(row as i64) };
            let room = &mut [0; _];
            let image = match best.map(|best| lane.item(best as usize)) {
                Some(Item::Decimal(decimal)) => decimal.image(room),
                Some(Item::Image(image)) => image,
                _ => continue,
            };
            let (old, new) =
                (&mut self.payloads[group], payload(image).expect("it is not toasted"));
            if old.is_empty() || Numeric::read(old).cmp(&Numeric::read(new)) != side {
                self.held_bytes -= old.footprint();
                old.clear();
                old.extend_from_slice(new);
                self.held_bytes += old.footprint();
            }
        }
    }

    pub fn partial(&self, fold: Fold, group: usize) -> Partial<'_> {
        match fold {
            Fold::Count => Partial::Item(Item::Null),
            Fold::IntegerSum => Partial::Integer(self.sums[0].1[group]),
            Fold::NumericSum => {
                let mut total = self.totals.get(group).cloned().unwrap_or_default();
                for (scale, sums) in &self.sums {
                    sums.get(group).into_iter().for_each(|&sum| total.add_units(sum, *scale));
                }
                let shown = match &self.shown[..] {
                    [] => self.sums[0].0,
                    all => all.get(group).copied().unwrap_or(0),
                };
                total.scale = total.scale.max(shown.into());
                Partial::Numeric(total)
            }
            Fold::FloatMean { .. } => Partial::Mean([1, 2].map(|at| self.means[group][at])),
            Fold::NumericExtreme { .. } => Partial::Item(Item::Payload(&self.payloads[group])),
            _ => Partial::Item(self.words[group].map_or(Item::Null, Item::Word)),
        }
    }
}

impl From<i128> for Total {
    fn from(integer: i128) -> Self {
        let mut total = Self::default();
        total.add_units(integer, 0);
        total
    }
}
