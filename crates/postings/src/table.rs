//! Lists that grow by one item at a time, found by the bytes of their keys.
//!
//! Adding an item would miss the processor's cache twice, for the list and for its end. So items
//! wait in a short queue, and the memory for all of them is fetched at once.

use std::hash::BuildHasher;

use brisk_memory::{OutOfMemory, attempt};
use hashbrown::{DefaultHashBuilder, HashTable};
use prefetch_index::prefetch_index;

use crate::Item;
use crate::numbers::Numbers;

const QUEUE: usize = 48;

/// A short key's bytes, zeros, and its length in the last byte. For a longer one, its start and its
/// length among the long keys, and [`LONG`].
type Name = [u8; 16];
const LONG: u8 = 16;

/// Reads the key in at most two loads: a copy of varying length would be a call.
#[inline(always)]
fn short_name(key: &[u8]) -> Option<Name> {
    #[inline(always)]
    fn ends<const N: usize>(key: &[u8]) -> u128 {
        let word = |part: &[u8]| {
            let mut bytes = [0; 16];
            bytes[..N].copy_from_slice(&part[..N]);
            u128::from_le_bytes(bytes)
        };
        word(key) | word(&key[key.len() - N..]) << (8 * (key.len() - N))
    }
    let bytes = match key.len() {
        0 => 0,
        1 => ends::<1>(key),
        2..4 => ends::<2>(key),
        4..8 => ends::<4>(key),
        8..16 => ends::<8>(key),
        _ => return None,
    };
    Some(name_of(bytes, key.len()))
}

#[inline(always)]
fn name_of(bytes: u128, length: usize) -> Name {
    (bytes | (length as u128) << 120).to_le_bytes()
}

/// One line of the cache. Many keys have so few items that this is all that they take.
#[repr(align(64))]
struct List {
    name: Name,
    /// Signed, since a table reuses space and is not always scanned from its start.
    differences: Numbers,
    last: Item,
}

const _: () = assert!(size_of::<List>() == 64);

impl List {
    #[inline]
    fn key<'a>(&'a self, long_keys: &'a [u8]) -> &'a [u8] {
        let name = u128::from_le_bytes(self.name);
        match self.name[15] {
            LONG => &long_keys[name as u64 as usize..][..(name >> 64) as u32 as usize],
            length => &self.name[..length.into()],
        }
    }
}

/// After a refusal of memory, it is only fit to be dropped.
#[derive(Default)]
pub struct Postings {
    /// Seeded at random, so that nobody can choose keys that collide.
    hasher: DefaultHashBuilder,
    numbers: HashTable<u32>,
    lists: Vec<List>,
    long_keys: Vec<u8>,
    queue: Vec<(Name, Item)>,
    outside: usize,
    /// How many keys to make room for when the first comes.
    expected: usize,
}

#[inline(always)]
fn hash_name(hasher: &DefaultHashBuilder, name: Name) -> u64 {
    hasher.hash_one(u128::from_le_bytes(name))
}

fn hash_key(hasher: &DefaultHashBuilder, key: &[u8]) -> u64 {
    short_name(key).map_or_else(|| hasher.hash_one(key), |name| hash_name(hasher, name))
}

impl Postings {
    /// The number of keys. They are numbered from zero.
    pub fn len(&self) -> usize {
        assert!(self.queue.is_empty(), "lists are settled before they are read");
        self.lists.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory in use.
    #[inline]
    pub fn footprint(&self) -> usize {
        (self.lists.len() + self.queue.len()) * size_of::<List>()
            + self.numbers.capacity() * 6
            + self.long_keys.len()
            + self.outside
    }

    /// Takes the lists and their memory. About as many keys are likely to come again, and a table that is
    /// sized for them from the start is never copied or hashed anew.
    pub fn take(&mut self) -> Self {
        let expected = self.len() + self.len() / 8;
        std::mem::replace(self, Self { expected, ..Self::default() })
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        assert!(self.queue.is_empty(), "lists are settled before they are read");
        self.look_up(key)
    }

    fn look_up(&self, key: &[u8]) -> Option<usize> {
        let is_key = |&number: &u32| self.key(number as usize) == key;
        self.numbers.find(hash_key(&self.hasher, key), is_key).map(|&number| number as usize)
    }

    /// Adds an item, which is not zero, to a key's list.
    #[inline(always)]
    pub fn add(&mut self, key: &[u8], item: Item) -> Result<(), OutOfMemory> {
        let Some(name) = short_name(key) else { return self.add_by_key(key, item) };
        self.enqueue(name, item)
    }

    /// The same for a key that is the first `length` bytes of a little-endian number, at most 15.
    /// Reading back bytes that were stored piecemeal would stall the processor.
    #[inline(always)]
    pub fn add_packed(&mut self, key: u128, length: usize, item: Item) -> Result<(), OutOfMemory> {
        assert!(length < LONG.into());
        self.enqueue(name_of(key & ((1 << (8 * length)) - 1), length), item)
    }

    #[inline(always)]
    fn enqueue(&mut self, name: Name, item: Item) -> Result<(), OutOfMemory> {
        self.queue.push((name, item));
        if self.queue.len() == QUEUE { self.settle() } else { Ok(()) }
    }

    /// Puts the waiting items into their lists. This comes before any reading.
    pub fn settle(&mut self) -> Result<(), OutOfMemory> {
        // The first number under a key's hash is nearly always its own.
        let mut guesses = [usize::MAX; QUEUE];
        for (guess, &(name, _)) in guesses.iter_mut().zip(&self.queue) {
            let found = self.numbers.find(hash_name(&self.hasher, name), |_| true);
            *guess = found.map_or(usize::MAX, |&number| number as usize);
            prefetch_index(&self.lists, *guess);
        }
        for list in guesses.iter().filter_map(|&guess| self.lists.get(guess)) {
            list.differences.prefetch_end();
        }
        for (at, guess) in guesses.into_iter().enumerate().take(self.queue.len()) {
            let (name, item) = self.queue[at];
            match self.lists.get(guess) {
                Some(list) if list.name == name => self.append(guess, item)?,
                _ => self.add_by_key(&name[..name[15].into()], item)?,
            }
        }
        self.queue.clear();
        Ok(())
    }

    #[inline(never)]
    fn add_by_key(&mut self, key: &[u8], item: Item) -> Result<(), OutOfMemory> {
        let number = self.look_up(key).map_or_else(|| self.add_key(key), Ok)?;
        self.append(number, item)
    }

    #[inline(always)]
    fn append(&mut self, number: usize, item: Item) -> Result<(), OutOfMemory> {
        let list = &mut self.lists[number];
        let difference = item.wrapping_sub(std::mem::replace(&mut list.last, item)) as i64;
        if difference != 0 {
            self.outside += list.differences.push((difference << 1 ^ difference >> 63) as u64)?;
        }
        Ok(())
    }

    fn add_key(&mut self, key: &[u8]) -> Result<usize, OutOfMemory> {
        let Self { hasher, numbers, lists, long_keys, expected, .. } = self;
        let room = std::mem::take(expected).max(1);
        let bytes = (lists.len() + room) * size_of::<List>();
        let number = u32::try_from(lists.len()).map_err(|_| OutOfMemory(bytes))?;
        let name = short_name(key).unwrap_or_else(|| {
            (long_keys.len() as u128 | (key.len() as u128) << 64 | u128::from(LONG) << 120)
                .to_le_bytes()
        });
        if name[15] == LONG {
            attempt(long_keys.len() + key.len(), || long_keys.try_reserve(key.len()))?;
            long_keys.extend_from_slice(key);
        }
        attempt(bytes, || lists.try_reserve(room))?;
        lists.push(List { name, differences: Numbers::default(), last: 0 });
        let hash = |&number: &u32| hash_key(hasher, lists[number as usize].key(long_keys));
        attempt(bytes / 8, || numbers.try_reserve(room, hash))?;
        numbers.insert_unique(hash(&number), number, hash);
        Ok(number as usize)
    }

    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        self.lists[number].key(&self.long_keys)
    }

    /// Visits a key's items as they came. One may come again, though not twice in a row.
    #[inline]
    pub fn for_each_item(&self, number: usize, mut visit: impl FnMut(Item)) {
        let mut item: Item = 0;
        self.lists[number].differences.for_each(|number| {
            item = item.wrapping_add(number >> 1 ^ (number & 1).wrapping_neg());
            visit(item);
        });
    }
}
