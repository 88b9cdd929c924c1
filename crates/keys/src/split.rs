//! How the keys of a full page are divided, as far as one column can tell.
//!
//! Bounds are replaced by their ranks first, so the rest needs no notion of distance and works
//! alike for every type.

use brisk_memory::BigVec;

use crate::{Domain, Extent, Family, Span};

pub struct Split {
    /// The keys' positions in the input. The first `left` of them go to the left page.
    pub order: BigVec<usize>,
    pub left: usize,
    /// Whether this column separates the two pages. If not, a later column may do better.
    pub separates: bool,
}

/// Keys that arrive in ascending order leave this share behind on the left page, which will get
/// no more of them.
const ASCENDING_FILL: f64 = 0.9;
/// The least share that a page gets of keys that overlap.
const MIN_SHARE: f64 = 0.3;
/// Two pages count as separate if at most this share of their joint extent lies in both.
const TOLERATED_OVERLAP: f64 = 0.35;
/// Nor do they if more than this share of the keys touches both, as nested ranges do.
const TOLERATED_STRADDLERS: f64 = 0.9;

#[derive(Clone, Copy)]
struct Ranks {
    lo: u32,
    hi: u32,
}

impl Ranks {
    fn join(self, other: Self) -> Self {
        Self { lo: self.lo.min(other.lo), hi: self.hi.max(other.hi) }
    }
}

/// One way to divide the keys: an order, and the hulls on both sides of every cut in it.
struct Axis {
    order: BigVec<usize>,
    before: BigVec<Ranks>,
    after: BigVec<Ranks>,
}

impl Axis {
    fn new(ranks: &[Ranks], key: impl Fn(Ranks) -> (u32, u32)) -> Self {
        let mut order: BigVec<usize> = (0..ranks.len()).collect();
        order.sort_unstable_by_key(|&at| (key(ranks[at]), at));
        let running = |hull: &mut Option<Ranks>, &at: &usize| {
            Some(*hull.insert(hull.map_or(ranks[at], |hull| hull.join(ranks[at]))))
        };
        let before = order.iter().scan(None, running).collect();
        let mut after: BigVec<_> = order.iter().rev().scan(None, running).collect();
        after.reverse();
        Self { order, before, after }
    }

    /// The ranks that both pages cover, if the left one gets `left` keys.
    fn overlap(&self, left: usize) -> u32 {
        let (a, b) = (self.before[left - 1], self.after[left]);
        (a.hi.min(b.hi) + 1).saturating_sub(a.lo.max(b.lo))
    }
}

/// Divides two or more keys, given in the order of their arrival. `growing` says that more will
/// arrive.
pub fn split(domain: &Domain, keys: &[Extent], growing: bool) -> Split {
    let count = keys.len();
    let nearest = |target: usize| move |left: &usize| left.abs_diff(target);

    let classes: BigVec<u8> = keys.iter().map(|&key| domain.class(key)).collect();
    let mut order: BigVec<usize> = (0..count).collect();
    order.sort_unstable_by_key(|&at| (classes[at], at));
    let between_classes = (1..count).filter(|&at| classes[order[at - 1]] != classes[order[at]]);
    if let Some(left) = between_classes.min_by_key(nearest(count / 2)) {
        return Split { order, left, separates: true };
    }

    let ranks = rank(domain, keys);
    let ascending =
        growing && ranks.is_sorted_by_key(|r| r.lo) && ranks[0].lo < ranks[count - 1].lo;
    let share = |share: f64| ((count as f64 * share) as usize).clamp(1, count - 1);
    let target = share(if ascending { ASCENDING_FILL } else { 0.5 });
    // A page that gives up only one key is still full, and splits again at its next insert.
    let least = share(MIN_SHARE).max(2.min(count / 2));
    let cuts = least..=target.max(share(1.0 - MIN_SHARE));

    // Scalars take a clean cut however uneven: a value then lies on one page, or has its pages to
    // itself, and those are divided by the next column.
    let by_lo = Axis::new(&ranks, |r| (r.lo, r.hi));
    let is_scalar = domain.family == Family::Scalar;
    let clean = (1..count).filter(|at| by_lo.overlap(*at) == 0 && (is_scalar || cuts.contains(at)));
    if let Some(left) = clean.min_by_key(nearest(target)) {
        return Split { order: by_lo.order, left, separates: true };
    }

    let extent = by_lo.after[0].hi - by_lo.after[0].lo + 1;
    let tolerated = (f64::from(extent) * TOLERATED_OVERLAP) as u32;
    if ascending && by_lo.overlap(target) <= tolerated / 4 {
        return Split { order: by_lo.order, left: target, separates: true };
    }
    // Balance counts a little, or the noise in the overlap would pick the cut.
    let middle = count / 2;
    let cost = |axis: &Axis, left: usize| {
        let (a, b) = (axis.before[left - 1], axis.after[left]);
        2 * (a.hi - a.lo + b.hi - b.lo) as usize + left.abs_diff(middle)
    };
    let axes =
        [by_lo, Axis::new(&ranks, |r| (r.hi, r.lo)), Axis::new(&ranks, |r| (r.hi - r.lo, r.lo))];
    let (axis, left) = axes
        .into_iter()
        .map(|axis| {
            let left = cuts.clone().min_by_key(|&left| cost(&axis, left)).expect("a cut");
            (axis, left)
        })
        .min_by_key(|(axis, left)| cost(axis, *left))
        .expect("an axis");
    let (a, b) = (axis.before[left - 1], axis.after[left]);
    let straddlers = ranks.iter().filter(|r| r.lo <= a.hi.min(b.hi) && r.hi >= a.lo.max(b.lo));
    let separates =
        axis.overlap(left) <= tolerated && straddlers.count() <= share(TOLERATED_STRADDLERS);
    Split { separates, order: axis.order, left }
}

/// Gives each bound its position among all bounds. Of equal ones, lower bounds all get the first
/// position and upper bounds the last, so a point weighs as much as the keys that meet in it. Ranges
/// that share an infinite end thus overlap widely, however far apart their other ends are.
fn rank(domain: &Domain, keys: &[Extent]) -> BigVec<Ranks> {
    let spans = keys.iter().map(|key| key.span.unwrap_or(Span::ALL));
    let mut bounds: BigVec<_> = spans.flat_map(|span| [span.lo, span.hi]).enumerate().collect();
    bounds.sort_unstable_by(|a, b| domain.order(a.1, b.1));
    let mut ranks = BigVec::filled(Ranks { lo: 0, hi: 0 }, keys.len());
    let mut first = 0;
    for equal in bounds.chunk_by(|a, b| domain.order(a.1, b.1).is_eq()) {
        let last = first + equal.len() as u32 - 1;
        for &(at, _) in equal {
            match at % 2 {
                0 => ranks[at / 2].lo = first,
                _ => ranks[at / 2].hi = last,
            }
        }
        first = last + 1;
    }
    ranks
}
