//! The container for whatever grows with a user's input.

use std::ops::{Deref, DerefMut, RangeBounds};
use std::{io, slice, vec};

use crate::{OutOfMemory, attempt, grow, is_available};

/// A `Vec` that unwinds, and does not abort, when it cannot grow.
///
/// Sort it with `sort_unstable` and its kin: a stable sort allocates behind its back.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BigVec<T>(Vec<T>);

impl<T> BigVec<T> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn with_capacity(capacity: usize) -> Self {
        let mut items = Self::new();
        items.reserve_exact(capacity);
        items
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// The memory that it has taken, which is what counts against a budget.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.capacity() * size_of::<T>()
    }

    #[inline]
    fn has_room(&self, more: usize) -> bool {
        self.capacity() - self.len() >= more
    }

    fn bytes_with(&self, more: usize) -> usize {
        self.len().saturating_add(more).saturating_mul(size_of::<T>())
    }

    #[cold]
    #[inline(never)]
    fn enlarge(&mut self, more: usize) -> Result<(), OutOfMemory> {
        attempt(self.bytes_with(more), || self.0.try_reserve(more))
    }

    #[inline]
    pub fn reserve(&mut self, more: usize) {
        if !self.has_room(more) {
            self.enlarge(more).unwrap_or_else(|refusal| refusal.raise());
        }
    }

    pub fn reserve_exact(&mut self, more: usize) {
        grow(self.bytes_with(more), || self.0.try_reserve_exact(more));
    }

    /// For work that can step aside. It also fails if growing would leave the server short.
    #[inline]
    pub fn try_reserve(&mut self, more: usize) -> Result<(), OutOfMemory> {
        if self.has_room(more) {
            return Ok(());
        }
        let bytes = self.bytes_with(more).max(2 * self.footprint());
        if bytes > crate::SMALL && !is_available(bytes) {
            return Err(OutOfMemory(bytes));
        }
        self.enlarge(more)
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.reserve(1);
        self.0.push(item);
    }

    pub fn insert(&mut self, at: usize, item: T) {
        self.reserve(1);
        self.0.insert(at, item);
    }

    pub fn append(&mut self, other: &mut Self) {
        self.reserve(other.len());
        self.0.append(&mut other.0);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    pub fn pop_if(&mut self, test: impl FnOnce(&mut T) -> bool) -> Option<T> {
        self.0.pop_if(test)
    }

    pub fn remove(&mut self, at: usize) -> T {
        self.0.remove(at)
    }

    pub fn swap_remove(&mut self, at: usize) -> T {
        self.0.swap_remove(at)
    }

    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Gives back the room beyond `capacity` items. If the system cannot move them, they stay.
    pub fn shrink_to(&mut self, capacity: usize) {
        let (capacity, mut smaller) = (capacity.max(self.len()), Vec::new());
        if capacity < self.capacity() && attempt(0, || smaller.try_reserve_exact(capacity)).is_ok()
        {
            smaller.append(&mut self.0);
            self.0 = smaller;
        }
    }

    pub fn drain(&mut self, range: impl RangeBounds<usize>) -> vec::Drain<'_, T> {
        self.0.drain(range)
    }

    pub fn retain(&mut self, keeps: impl FnMut(&T) -> bool) {
        self.0.retain(keeps);
    }

    pub fn retain_mut(&mut self, keeps: impl FnMut(&mut T) -> bool) {
        self.0.retain_mut(keeps);
    }

    pub fn dedup_by(&mut self, is_same: impl FnMut(&mut T, &mut T) -> bool) {
        self.0.dedup_by(is_same);
    }

    pub fn dedup(&mut self)
    where
        T: PartialEq,
    {
        self.0.dedup();
    }

    pub fn resize_with(&mut self, length: usize, make: impl FnMut() -> T) {
        self.reserve(length.saturating_sub(self.len()));
        self.0.resize_with(length, make);
    }

    /// Lends out the vector, with room for `more` items. `work` adds no more than those.
    #[inline]
    pub fn with_room<R>(&mut self, more: usize, work: impl FnOnce(&mut Vec<T>) -> R) -> R {
        self.reserve(more);
        work(&mut self.0)
    }
}

impl<T: Clone> BigVec<T> {
    pub fn filled(item: T, length: usize) -> Self {
        let mut items = Self::with_capacity(length);
        items.0.resize(length, item);
        items
    }

    #[inline]
    pub fn resize(&mut self, length: usize, item: T) {
        self.reserve(length.saturating_sub(self.len()));
        self.0.resize(length, item);
    }

    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) {
        self.reserve(items.len());
        self.0.extend_from_slice(items);
    }
}

impl<T> Default for BigVec<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> From<&[T]> for BigVec<T> {
    fn from(items: &[T]) -> Self {
        let mut copy = Self::with_capacity(items.len());
        copy.0.extend_from_slice(items);
        copy
    }
}

/// For an interface that takes no other. It must not grow there.
impl<T> From<BigVec<T>> for Vec<T> {
    fn from(items: BigVec<T>) -> Self {
        items.0
    }
}

impl<T: Clone> Clone for BigVec<T> {
    fn clone(&self) -> Self {
        Self::from(&self[..])
    }
}

impl<T> Deref for BigVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for BigVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> AsRef<[T]> for BigVec<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl io::Write for BigVec<u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T> Extend<T> for BigVec<T> {
    #[inline]
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        let items = items.into_iter();
        let (least, most) = items.size_hint();
        self.reserve(least);
        match most.is_some_and(|most| self.has_room(most)) {
            true => self.0.extend(items),
            false => items.for_each(|item| self.push(item)),
        }
    }
}

impl<T> FromIterator<T> for BigVec<T> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut all = Self::new();
        all.extend(items);
        all
    }
}

impl<T> IntoIterator for BigVec<T> {
    type Item = T;
    type IntoIter = vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a BigVec<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut BigVec<T> {
    type Item = &'a mut T;
    type IntoIter = slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_unwinds_and_leaves_the_items() {
        let mut items = BigVec::from_iter((0..100u64).filter(|item| item % 2 == 0));
        assert_eq!(items.try_reserve(1 << 56), Err(OutOfMemory(8 * ((1 << 56) + 50))));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            items.resize(1 << 56, 0);
        }));
        assert!(outcome.is_err() && items.iter().copied().eq((0..100).step_by(2)));
    }
}
