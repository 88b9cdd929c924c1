//! Finds, among spans that may overlap, those that lie around two points or between them.
//!
//! The spans are sorted by their starts, and read as a balanced tree whose root is the middle one.
//! Each knows the span that ends last in its subtree, or first. A search takes logarithmic time for
//! each span that it finds, and once if it finds none.

use std::cmp::Ordering;

use brisk_memory::BigVec;

use crate::{Domain, Point, SpanSet};

/// A span from the start of one part of an operand to the end of another.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub first: u32,
    pub last: u32,
    pub operand: u32,
}

/// Where the spans that a search wants lie, in relation to its points.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Wanted {
    #[default]
    Around,
    Between,
}

#[derive(Default)]
pub(super) struct Nest {
    wanted: Wanted,
    members: BigVec<Member>,
    /// For each member, the `last` of the member in its subtree whose end suits a search best.
    best_ends: BigVec<u32>,
}

impl Wanted {
    /// Turns the order of two starts or ends into the one that `Around` would see.
    fn view(self, order: Ordering) -> Ordering {
        if self == Self::Around { order } else { order.reverse() }
    }
}

impl Nest {
    pub fn new(
        domain: &Domain,
        parts: &SpanSet,
        wanted: Wanted,
        mut members: BigVec<Member>,
        poll: fn(),
    ) -> Self {
        let order = |a, b| {
            poll();
            wanted.view(domain.order(a, b))
        };
        let part = |at: u32| parts.get(at as usize);
        members.sort_unstable_by(|a, b| order(part(a.first).lo, part(b.first).lo));
        let mut best_ends: BigVec<_> = members.iter().map(|member| member.last).collect();
        raise_best(&mut best_ends, &|&a, &b| order(part(a).hi, part(b).hi));
        Self { wanted, members, best_ends }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether `accepts` the operand of any span that lies around `lo` and `hi`, or between them.
    pub fn any(
        &self,
        domain: &Domain,
        parts: &SpanSet,
        (lo, hi): (Point, Point),
        accepts: &impl Fn(usize) -> bool,
    ) -> bool {
        let (part, view) = (|at: u32| parts.get(at as usize), |order| self.wanted.view(order));
        let starts_well = |member: &Member| view(domain.order(part(member.first).lo, lo)).is_le();
        let ends_well = |last| view(domain.order(part(last).hi, hi)).is_ge();
        let eligible = self.members.partition_point(starts_well);
        self.descend(0, self.members.len(), eligible, &ends_well, accepts)
    }

    /// Searches the subtree of the members `from..to`, of which only the first `eligible` count.
    fn descend(
        &self,
        from: usize,
        to: usize,
        eligible: usize,
        ends_well: &impl Fn(u32) -> bool,
        accepts: &impl Fn(usize) -> bool,
    ) -> bool {
        let root = from + (to - from) / 2;
        if from >= to.min(eligible) || !ends_well(self.best_ends[root]) {
            return false;
        }
        let Member { last, operand, .. } = self.members[root];
        (root < eligible && ends_well(last) && accepts(operand as usize))
            || self.descend(root + 1, to, eligible, ends_well, accepts)
            || self.descend(from, root, eligible, ends_well, accepts)
    }
}

/// Puts the greatest end of each subtree at its root, and returns that of the whole tree.
fn raise_best(ends: &mut [u32], order: &impl Fn(&u32, &u32) -> Ordering) -> Option<u32> {
    let (left, rest) = ends.split_at_mut(ends.len() / 2);
    let (root, right) = rest.split_first_mut()?;
    let ends = [Some(*root), raise_best(left, order), raise_best(right, order)];
    *root = ends.into_iter().flatten().max_by(order)?;
    Some(*root)
}
