//! Which subtree a new key goes to.
//!
//! [`narrow`] runs over the columns twice. The first round keeps the subtrees that the key
//! touches, or else the nearest; as it makes no finer distinction, a first column with few values
//! or with long ranges leaves the choice to the next. The second round prefers the tightest fit.

use std::cmp::Ordering;

use crate::domain::shared_prefix;
use crate::key::{HALF_OPEN, ONLY_EMPTY, SHAPE, VALUE};
use crate::{Domain, Extent, Family, Point, Span, Window, Words};

#[derive(Clone, Copy)]
pub enum Round {
    Locate,
    Tighten,
}

/// How well a subtree suits a key. Lower tiers are better; within one, the point decides.
struct Fit<'a> {
    tier: u8,
    point: Point<'a>,
    /// How a better point compares to a worse one.
    better: Ordering,
}

impl<'a> Fit<'a> {
    const MISMATCH: u8 = 8;

    fn tier(tier: u8) -> Self {
        Self { tier, point: Point::FIRST, better: Ordering::Equal }
    }

    #[inline]
    fn new(
        domain: &Domain,
        round: Round,
        key: Option<Extent>,
        subtree: Option<Extent<'a>>,
    ) -> Self {
        let (key, subtree) = match (key, subtree) {
            (Some(key), Some(subtree)) => (key, subtree),
            (None, None) => return Self::tier(0),
            _ => return Self::tier(Self::MISMATCH + 1),
        };
        let (own, span) = match (key.span, subtree.span) {
            (Some(own), Some(span)) => (own, span),
            (None, None) => return Self::tier(0),
            (None, Some(_)) if subtree.has_empty => return Self::tier(1),
            _ => return Self::tier(Self::MISMATCH),
        };
        let (tier, point, better) = match round {
            Round::Locate if domain.order(span.hi, own.lo).is_lt() => {
                (1, span.hi, Ordering::Greater)
            }
            Round::Locate if domain.order(span.lo, own.hi).is_gt() => (2, span.lo, Ordering::Less),
            Round::Locate => (0, Point::FIRST, Ordering::Equal),
            Round::Tighten if domain.order(span.lo, own.lo).is_gt() => (2, span.lo, Ordering::Less),
            Round::Tighten => {
                (u8::from(domain.order(span.hi, own.hi).is_lt()), span.lo, Ordering::Greater)
            }
        };
        let opens_an_end = domain.class(key) & !domain.class(subtree) != 0;
        Self { tier: tier + 4 * u8::from(opens_an_end), point, better }
    }

    /// `Less` if `self` is the better fit.
    #[inline]
    fn compare(&self, other: &Self, domain: &Domain) -> Ordering {
        self.tier.cmp(&other.tier).then_with(|| match self.better {
            Ordering::Equal => Ordering::Equal,
            Ordering::Less => domain.order(self.point, other.point),
            Ordering::Greater => domain.order(other.point, self.point),
        })
    }
}

/// Leaves in `best` the subtrees that suit `key` best in one column. `None` stands for NULL.
#[inline]
pub fn narrow<'a, T>(
    domain: &'a Domain,
    round: Round,
    key: Option<&[u8]>,
    subtrees: impl Iterator<Item = (T, Option<&'a [u8]>)>,
    best: &mut Vec<T>,
) {
    let key = key.map(|key| domain.key(key).extent());
    let mut leader = Fit::tier(u8::MAX);
    for (name, subtree) in subtrees {
        let fit = Fit::new(domain, round, key, subtree.map(|bytes| domain.key(bytes).extent()));
        match fit.compare(&leader, domain) {
            Ordering::Greater => continue,
            Ordering::Equal => {}
            Ordering::Less => {
                best.clear();
                leader = fit;
            }
        }
        best.push(name);
    }
}

/// Rates subtrees much as [`narrow`] does, but by the first word of bounds that have a fixed width.
/// That is quick enough for every downlink of a page, and leaves few to be compared in full.
#[derive(Clone, Copy)]
pub struct Gauge {
    width: usize,
    /// The bits of a word that belong to a bound.
    mask: u64,
    own: [u64; 2],
    is_open: [bool; 2],
}

impl Gauge {
    /// `None` if words say nothing about `key`.
    pub fn new(domain: &Domain, key: &[u8]) -> Option<Self> {
        let width =
            Some(domain.packed).filter(|&width| width > 0 && domain.comparator.is_none())?;
        let (mut padded, length) = ([0; Window::REACH], key.len().min(Window::REACH));
        padded[..length].copy_from_slice(&key[..length]);
        let mask = u64::MAX << (64 - 8 * width.min(8));
        let gauge = Self { width, mask, own: [0; 2], is_open: [false; 2] };
        let (own, is_range) = (gauge.words(&padded)?, domain.family != Family::Scalar);
        Some(Self { own, is_open: [is_range && own[0] == 0, is_range && own[1] == mask], ..gauge })
    }

    #[inline(always)]
    fn words(&self, key: &[u8; Window::REACH]) -> Option<[u64; 2]> {
        let width = self.width.min(16);
        let starts = match key[0] & SHAPE {
            VALUE => [1, 1],
            HALF_OPEN => [1, 1 + width],
            _ if key[1] & ONLY_EMPTY != 0 => return None,
            _ => [2, 2 + width],
        };
        let word = |at: usize| u64::from_be_bytes(*key[at..].first_chunk().expect("in reach"));
        Some([word(starts[0]) & self.mask, word(starts[1]) & self.mask])
    }

    /// Those of the key at the start of `subtree`, unless it has no bounds.
    #[inline(always)]
    pub fn read(&self, subtree: &[u8; Window::REACH]) -> Option<Words> {
        self.words(subtree).map(|[lo, hi]| Words { lo, hi, has_empty: false })
    }

    /// Whether a word holds all of a bound.
    pub fn is_exact(&self) -> bool {
        self.width <= 8
    }

    /// What [`likeness`] would say, if it is exact and each bound is on the same side of its value. But a key also
    /// counts as flush with a subtree of which it takes up more than half.
    #[inline(always)]
    pub fn likeness(&self, Words { lo, hi, .. }: Words) -> Likeness {
        match (lo.cmp(&self.own[0]), self.own[1].cmp(&hi)) {
            (Ordering::Equal, Ordering::Equal) => Likeness::Same,
            (Ordering::Equal, Ordering::Less) | (Ordering::Less, Ordering::Equal) => {
                Likeness::Flush
            }
            (Ordering::Less, Ordering::Less)
                if self.own[1].saturating_sub(self.own[0]) > hi.saturating_sub(lo) / 2 =>
            {
                Likeness::Flush
            }
            _ => Likeness::Other,
        }
    }

    /// Rates a subtree, unless it has no bounds. Less is better. The first round is for subtrees that the
    /// key does not touch.
    #[inline(always)]
    pub fn rate(&self, round: Round, Words { lo, hi, .. }: Words) -> Option<u128> {
        let [own_lo, own_hi] = Some(self.own).filter(|_| lo <= hi)?;
        let (tier, distance) = match round {
            Round::Locate if hi <= own_lo => (1, !hi),
            Round::Tighten if lo <= own_lo => (u8::from(hi < own_hi), !lo),
            _ => (2, lo),
        };
        let opens_an_end = (self.is_open[0] & (lo != 0)) | (self.is_open[1] & (hi != self.mask));
        Some(u128::from(tier + 4 * u8::from(opens_an_end)) << 64 | u128::from(distance))
    }
}

/// How closely a subtree covers a key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Other,
    /// It covers the key and has an end in common with it, as happens to open ranges.
    Flush,
    /// It covers the key and nothing else, as happens to duplicates.
    Same,
}

/// `None` stands for NULL.
#[inline]
pub fn likeness(domain: &Domain, key: Option<Extent>, subtree: Option<Extent>) -> Likeness {
    let same_if = |holds| if holds { Likeness::Same } else { Likeness::Other };
    let (Some(Extent { span: key, .. }), Some(Extent { span: subtree, .. })) = (key, subtree)
    else {
        return same_if(key.is_none() && subtree.is_none());
    };
    let (Some(own), Some(span)) = (key, subtree) else { return same_if(key == subtree) };
    let hi = domain.order(own.hi, span.hi);
    if hi.is_gt() {
        return Likeness::Other;
    }
    match (domain.order(span.lo, own.lo), hi) {
        (Ordering::Equal, Ordering::Equal) => Likeness::Same,
        (Ordering::Equal, _) | (Ordering::Less, Ordering::Equal) => Likeness::Flush,
        _ => Likeness::Other,
    }
}

/// For PostgreSQL's own descent, which rates each subtree alone: zero if the subtree need not
/// grow, and otherwise more the further it must.
pub fn penalty(domain: &Domain, subtree: Extent, key: Extent) -> f32 {
    if domain.covers(subtree, key) {
        return 0.0;
    }
    let growth = match (subtree.span, key.span) {
        (Some(Span { lo, hi }), Some(new)) => {
            log_gap(domain, new.lo, lo).max(log_gap(domain, hi, new.hi))
        }
        _ => 2.0 * ENDLESS,
    };
    // This is positive, and rises with the logarithm however far below zero that is.
    (if growth < 0.0 { 1.0 / (1.0 - growth) } else { 1.0 + growth }).max(f32::MIN_POSITIVE)
}

/// The logarithm of the gap to an infinite point.
const ENDLESS: f32 = 200.0;

/// The logarithm of how far `to` lies above `from`, reading their bytes as fractions.
fn log_gap(domain: &Domain, from: Point, to: Point) -> f32 {
    if domain.order(from, to).is_ge() {
        return f32::NEG_INFINITY;
    }
    if !from.is_finite() || !to.is_finite() {
        return ENDLESS;
    }
    if let Some(rank) = domain.comparator.and_then(|comparator| comparator.rank) {
        return (rank(to.value) - rank(from.value)).max(0.0).log2();
    }
    let shared = shared_prefix(from.value, to.value);
    let word = |value: &[u8]| {
        (shared..shared + 8)
            .fold(0, |word, at| word << 8 | value.get(at).map_or(0, |&b| u64::from(b)))
    };
    (word(to.value).abs_diff(word(from.value)) as f32).log2() - 8.0 * shared as f32
}
