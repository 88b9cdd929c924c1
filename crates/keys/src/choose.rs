//! Which subtree a new key goes to.
//!
//! [`narrow`] runs over the columns twice. The first round keeps the subtrees that the key
//! touches, or else the nearest; as it makes no finer distinction, a first column with few values
//! or with long ranges leaves the choice to the next. The second round prefers the tightest fit.

use std::cmp::Ordering;

use crate::{Domain, Extent, Point, Span};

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

/// For PostgreSQL's own descent, which rates each subtree alone: zero if the subtree need not
/// grow, and otherwise more the further it must.
pub fn penalty(domain: &Domain, subtree: Extent, key: Extent) -> f32 {
    /// Keeps the logarithm of the smallest gap positive.
    const FLOOR: f64 = 1100.0;
    if domain.covers(subtree, key) {
        return 0.0;
    }
    let growth = match (subtree.span, key.span) {
        (Some(Span { lo, hi }), Some(new)) => gap(domain, new.lo, lo) + gap(domain, hi, new.hi),
        _ => f64::MAX,
    };
    (FLOOR + growth.clamp(f64::MIN_POSITIVE, f64::MAX).log2()) as f32
}

/// Roughly how far `to` lies above `from`, reading their bytes as fractions.
fn gap(domain: &Domain, from: Point, to: Point) -> f64 {
    if domain.order(from, to).is_ge() {
        return 0.0;
    }
    if !from.is_finite() || !to.is_finite() {
        return f64::from(f32::MAX);
    }
    if let Some(rank) = domain.comparator.and_then(|comparator| comparator.rank) {
        return f64::from(rank(to.value) - rank(from.value));
    }
    let shared = from.value.iter().zip(to.value).take_while(|(a, b)| a == b).count();
    let word = |value: &[u8]| {
        (shared..shared + 8)
            .fold(0, |word, at| word << 8 | value.get(at).map_or(0, |&b| u64::from(b)))
    };
    word(to.value).abs_diff(word(from.value)) as f64 * 256_f64.powi(-(shared.min(120) as i32))
}
