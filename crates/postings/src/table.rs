//! Lists that grow by one item at a time, found by the bytes of their keys.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use smallvec::SmallVec;

use crate::{Item, read_numbers, write_number};

/// What the allocator adds to each allocation.
const OVERHEAD: usize = 16;
const LONGEST_NUMBER: usize = 10;

/// The system refused about this many bytes.
#[derive(Debug)]
pub struct OutOfMemory(pub usize);

/// Most keys are short, and many have a single item, so that this is all that they take.
struct List {
    key: SmallVec<[u8; 16]>,
    /// Signed, since a table reuses space and is not always scanned from its start.
    differences: SmallVec<[u8; 16]>,
    last: Item,
}

#[derive(Default)]
pub struct Postings {
    /// Seeded at random, so that nobody can choose keys that collide.
    hasher: DefaultHashBuilder,
    numbers: HashTable<u32>,
    lists: Vec<List>,
    outside: usize,
}

fn bytes_outside(vector: &SmallVec<[u8; 16]>) -> usize {
    if vector.spilled() { vector.capacity() + OVERHEAD } else { 0 }
}

impl Postings {
    /// The number of keys. They are numbered from zero, as they first came.
    pub fn len(&self) -> usize {
        self.lists.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// The memory in use.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.lists.len() * size_of::<List>() + self.numbers.capacity() * 6 + self.outside
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let is_key = |&number: &u32| *self.lists[number as usize].key == *key;
        self.numbers.find(self.hasher.hash_one(key), is_key).map(|&number| number as usize)
    }

    /// Adds an item, which is not zero, to a key's list.
    #[inline]
    pub fn add(&mut self, key: &[u8], item: Item) -> Result<(), OutOfMemory> {
        let number = self.find(key).map_or_else(|| self.add_key(key), Ok)?;
        let List { differences, last, .. } = &mut self.lists[number];
        let difference = item.wrapping_sub(std::mem::replace(last, item)) as i64;
        if difference == 0 {
            return Ok(());
        }
        if differences.len() + LONGEST_NUMBER > differences.capacity() {
            self.outside -= bytes_outside(differences);
            let length = differences.len() * 3 / 2 + 2 * LONGEST_NUMBER;
            differences.try_grow(length).map_err(|_| OutOfMemory(length))?;
            self.outside += bytes_outside(differences);
        }
        write_number((difference << 1 ^ difference >> 63) as u64, |byte| differences.push(byte));
        Ok(())
    }

    fn add_key(&mut self, key: &[u8]) -> Result<usize, OutOfMemory> {
        let refused = || OutOfMemory(key.len());
        let (Self { hasher, numbers, lists, .. }, mut copy) = (&mut *self, SmallVec::new());
        let number = u32::try_from(lists.len()).map_err(|_| refused())?;
        copy.try_reserve_exact(key.len()).map_err(|_| refused())?;
        copy.extend_from_slice(key);
        let outside = bytes_outside(&copy);
        lists.try_reserve(1).map_err(|_| refused())?;
        lists.push(List { key: copy, differences: SmallVec::new(), last: 0 });
        let hash = |&number: &u32| hasher.hash_one(&*lists[number as usize].key);
        numbers.try_reserve(1, hash).map_err(|_| refused())?;
        numbers.insert_unique(hash(&number), number, hash);
        self.outside += outside;
        Ok(number as usize)
    }

    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        &self.lists[number].key
    }

    /// Visits a key's items as they came. One may come again, though not twice in a row.
    #[inline]
    pub fn for_each_item(&self, number: usize, mut visit: impl FnMut(Item)) {
        let mut item: Item = 0;
        read_numbers(&self.lists[number].differences, |number| {
            item = item.wrapping_add(number >> 1 ^ (number & 1).wrapping_neg());
            visit(item);
        });
    }
}
