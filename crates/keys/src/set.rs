//! Lists of spans that own their values.

use std::cell::Cell;
use std::ops::Range;

use smallvec::{Array, SmallVec};

use crate::{Bytes, Domain, Place, Point, Span};

/// A list with more spans than this remembers where its last search ended.
const SHORT_LIST: usize = 4;
/// A value up to this long is quicker to store again than to compare.
const SHORT_VALUE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct StoredPoint {
    start: u32,
    length: u32,
    place: Place,
}

/// Searching needs the spans ascending and disjoint.
#[derive(Default)]
pub struct SpanSet {
    values: Bytes,
    spans: SmallVec<[[StoredPoint; 2]; 2]>,
    /// The keys of a page lie close together, so most searches end where the last one did.
    finger: Cell<usize>,
}

/// Some neighbouring spans of a set, ascending and disjoint.
#[derive(Clone, Copy)]
pub(crate) struct Spans<'a> {
    values: &'a [u8],
    spans: &'a [[StoredPoint; 2]],
}

/// `list.push(item)`, which unwinds if the list cannot grow.
#[inline]
pub(crate) fn append<A: Array>(list: &mut SmallVec<A>, item: A::Item) {
    if list.len() == list.capacity() {
        brisk_memory::grow(2 * size_of_val(&list[..]), || list.try_reserve(1));
    }
    list.push(item);
}

/// A count of bytes or spans. A datum has at most a gigabyte, so those made from one fit.
#[inline]
pub(crate) fn narrow(count: usize) -> u32 {
    u32::try_from(count).expect("a list of spans takes less than four gigabytes")
}

impl SpanSet {
    #[inline]
    pub fn push(&mut self, span: Span) {
        // The two spans of `<>` lie on both sides of one value, which may be long.
        let previous = self.spans.last().map(|last| last[1]).filter(|&previous| {
            span.lo.value.len() > SHORT_VALUE && self.all().load(previous).value == span.lo.value
        });
        let lo = self.store(span.lo, previous);
        let hi = self.store(span.hi, std::ptr::eq(span.lo.value, span.hi.value).then_some(lo));
        append(&mut self.spans, [lo, hi]);
    }

    /// `same` is a point that has this value already.
    #[inline(always)]
    fn store(&mut self, Point { value, place }: Point, same: Option<StoredPoint>) -> StoredPoint {
        if let Some(same) = same {
            return StoredPoint { place, ..same };
        }
        let start = narrow(self.values.len());
        self.values.extend_from_slice(value);
        StoredPoint { start, length: narrow(value.len()), place }
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.spans.clear();
    }

    #[inline]
    pub(crate) fn all(&self) -> Spans<'_> {
        Spans { values: &self.values, spans: &self.spans }
    }

    #[inline]
    pub(crate) fn slice(&self, range: Range<usize>) -> Spans<'_> {
        Spans { values: &self.values, spans: &self.spans[range] }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub(crate) fn get(&self, at: usize) -> Span<'_> {
        self.all().get(at)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Span<'_>> + Clone {
        self.all().iter()
    }

    #[inline]
    pub fn hull(&self) -> Option<Span<'_>> {
        self.all().hull()
    }

    pub(crate) fn longest_value(&self) -> usize {
        self.spans.iter().flatten().map(|point| point.length).max().unwrap_or(0) as usize
    }

    /// Sorts the spans, and joins those that overlap.
    #[inline]
    pub(crate) fn normalize(&mut self, domain: &Domain, poll: fn()) {
        if self.spans.len() < 2 {
            return;
        }
        let values = Spans { values: &self.values, spans: &[] };
        let order = |a, b| {
            poll();
            domain.order(values.load(a), values.load(b))
        };
        self.spans.sort_unstable_by(|a, b| order(a[0], b[0]));
        self.spans.dedup_by(|next, kept| {
            let joins = order(next[0], kept[1]).is_le();
            if joins && order(next[1], kept[1]).is_gt() {
                kept[1] = next[1];
            }
            joins
        });
    }

    /// The first span that does not end before `point`.
    #[inline]
    pub(crate) fn reaching(&self, domain: &Domain, point: Point) -> Option<Span<'_>> {
        let all = self.all();
        let at = match all.len() {
            ..=SHORT_LIST => all.count_before(domain, point),
            _ => self.search_from_finger(domain, point),
        };
        (at < all.len()).then(|| all.get(at))
    }

    fn search_from_finger(&self, domain: &Domain, point: Point) -> usize {
        let (all, finger) = (self.all(), self.finger.get().min(self.len()));
        let is_before = |at| domain.order(all.get(at).hi, point).is_lt();
        let at = if finger < all.len() && is_before(finger) {
            finger + 1 + all.skip(finger + 1).count_before(domain, point)
        } else if finger > 0 && !is_before(finger - 1) {
            self.slice(0..finger - 1).count_before(domain, point)
        } else {
            finger
        };
        self.finger.set(at);
        at
    }

    #[inline]
    pub(crate) fn overlaps(&self, domain: &Domain, span: Span) -> bool {
        self.reaching(domain, span.lo).is_some_and(|own| domain.order(own.lo, span.hi).is_le())
    }
}

impl<'a> Spans<'a> {
    #[inline]
    fn load(self, point: StoredPoint) -> Point<'a> {
        let value = &self.values[point.start as usize..][..point.length as usize];
        Point { value, place: point.place }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn get(self, at: usize) -> Span<'a> {
        let [lo, hi] = self.spans[at];
        Span { lo: self.load(lo), hi: self.load(hi) }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Span<'a>> + Clone {
        (0..self.len()).map(move |at| self.get(at))
    }

    #[inline]
    pub fn hull(self) -> Option<Span<'a>> {
        Some(Span { lo: self.load(self.spans.first()?[0]), hi: self.load(self.spans.last()?[1]) })
    }

    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self { spans: &self.spans[count..], ..self }
    }

    /// How many spans end before `point`.
    #[inline]
    pub fn count_before(self, domain: &Domain, point: Point) -> usize {
        self.spans.partition_point(|span| domain.order(self.load(span[1]), point).is_lt())
    }

    /// How many spans end at `point` or before it.
    pub fn count_until(self, domain: &Domain, point: Point) -> usize {
        self.spans.partition_point(|span| domain.order(self.load(span[1]), point).is_le())
    }

    /// Whether a span starts at or before `lo`, and ends at or after `hi`.
    pub fn stretches(self, domain: &Domain, lo: Point, hi: Point) -> bool {
        let at = self.count_before(domain, hi);
        at < self.len() && domain.order(self.get(at).lo, lo).is_le()
    }
}
