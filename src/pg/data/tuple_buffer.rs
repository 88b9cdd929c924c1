//! Copies of index tuples, aligned as the server needs them.

use super::tuple::Tuple;
use crate::pg::ffi::sys;

/// Whole index tuples, back to back.
#[derive(Clone, Copy)]
pub struct Tuples<'a>(&'a [u64]);

impl<'a> Tuples<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn bytes(self) -> usize {
        size_of_val(self.0)
    }

    pub fn take_first(&mut self) -> Option<Tuple<'a>> {
        // SAFETY: a whole tuple starts there.
        let first = (!self.is_empty()).then(|| unsafe { Tuple::from_raw(self.bounds().0) })?;
        self.0 = &self.0[first.0.len() / size_of::<u64>()..];
        Some(first)
    }

    pub fn iter(mut self) -> impl Iterator<Item = Tuple<'a>> {
        std::iter::from_fn(move || self.take_first())
    }

    /// Those that come before `rest`, which is an end of these.
    pub fn before(self, rest: Self) -> Self {
        Self(&self.0[..self.0.len() - rest.0.len()])
    }

    #[inline]
    pub(in crate::pg) fn bounds(self) -> (sys::IndexTuple, sys::IndexTuple) {
        let range = self.0.as_ptr_range();
        (range.start.cast_mut().cast(), range.end.cast_mut().cast())
    }

    #[inline]
    pub(in crate::pg) fn skip_to(&mut self, next: sys::IndexTuple) {
        self.0 = &self.0[(next.addr() - self.0.as_ptr().addr()) / size_of::<u64>()..];
    }
}

/// Owns [`Tuples`].
#[derive(Default)]
pub struct TupleBuffer(smallvec::SmallVec<[u64; 8]>);

impl TupleBuffer {
    #[inline]
    pub fn push(&mut self, tuple: Tuple) {
        let (words, rest) = tuple.0.as_chunks();
        assert!(tuple.is_whole() && rest.is_empty());
        if self.0.capacity() - self.0.len() < words.len() {
            brisk_memory::grow(2 * self.tuples().bytes(), || self.0.try_reserve(words.len()));
        }
        self.0.extend(words.iter().map(|&word| u64::from_ne_bytes(word)));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn tuples(&self) -> Tuples<'_> {
        Tuples(&self.0)
    }
}
