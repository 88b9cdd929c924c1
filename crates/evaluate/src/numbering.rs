//! Numbers the distinct rows of some lanes, in the order in which they first occur.
//!
//! Rows are the same only if their bytes are. To merge `1.0` with `1.00` is left to the server.

use std::hash::BuildHasher;

use brisk_columns::Dictionary;
use brisk_columns::numeric::{self, Decimal};
use brisk_memory::BigVec;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::{Form, Item, Lane, kernels};

/// A row is kept as a word for each key, and a last one with a *tag* of one byte for each.
pub const MOST_KEYS: usize = 8;

const WORD: i64 = 0;
const NULL: i64 = 1;
/// The word is twice the number of a string, plus one if that is a varlena's payload.
const STRING: i64 = 2;
/// Plus its scale.
const DECIMAL: i64 = 3;

/// Rows are first told apart by arithmetic, if their keys can take no more values than this for each row.
const SLOTS_PER_ROW: usize = 2;

/// So many rows are not worth a look among the recent ones.
const FEW_ROWS: usize = 32;
/// In places for each number, and in all.
const RECENT: (usize, usize) = (4, 1 << 15);

#[derive(Default)]
pub(crate) struct Numbering {
    /// A bit for each key whose images are varlenas. Their headers then do not count.
    pub varlenas: u8,
    /// Whether every row gets a number of its own.
    pub is_one_by_one: bool,
    strings: Dictionary,
    rows: BigVec<i64>,
    count: usize,
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// In front of that, for a single key: by a cheap hash, a word with its tag and its number.
    recent: BigVec<(i64, u32, u32)>,
}

impl Numbering {
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn footprint(&self) -> usize {
        self.strings.footprint()
            + self.rows.footprint()
            + self.recent.footprint()
            + self.numbers.allocation_size()
    }

    /// One of so many `keys` of a row.
    pub fn item(&self, number: usize, (key, keys): (usize, usize)) -> Item<'_> {
        let row = &self.rows[number * (keys + 1)..];
        let string = || self.strings.strings.get(row[key] as usize / 2);
        match row[keys] >> (8 * key) & 0xFF {
            WORD => Item::Word(row[key]),
            NULL => Item::Null,
            STRING if row[key] % 2 == 1 => Item::Payload(string()),
            STRING => Item::Image(string()),
            tag => Item::Decimal(Decimal { units: row[key], scale: (tag - DECIMAL) as u8 }),
        }
    }

    pub fn assign(&mut self, keys: &[Lane], rows: usize) -> Vec<u32> {
        let Some((slots, count)) = slots(keys, rows).filter(|_| !self.is_one_by_one) else {
            return self.look_up(keys, rows);
        };
        // Only the first row in each slot is looked up.
        let (mut numbers, mut firsts) = (vec![u32::MAX; count], Vec::new());
        for (row, &slot) in slots.iter().enumerate() {
            if std::mem::replace(&mut numbers[slot as usize], 0) != 0 {
                firsts.push(row as u16);
                if firsts.len() == count {
                    break;
                }
            }
        }
        let keys = Vec::from_iter(keys.iter().map(|key| key.gather(&firsts)));
        for (&row, number) in firsts.iter().zip(self.look_up(&keys, firsts.len())) {
            numbers[slots[usize::from(row)] as usize] = number;
        }
        slots.iter().map(|&slot| numbers[slot as usize]).collect()
    }

    /// Each key's words, and then the tags.
    fn columns(&mut self, keys: &[Lane], rows: usize) -> Vec<Vec<i64>> {
        let (mut columns, mut tags) = (Vec::new(), vec![0; rows]);
        for (key, lane) in keys.iter().enumerate() {
            let (mut words, tag) = match &lane.form {
                Form::Words => (lane.words.clone(), WORD),
                Form::Decimals { scale, .. } => (lane.words.clone(), DECIMAL + i64::from(*scale)),
                Form::Images(_) => {
                    let is_varlena = self.varlenas >> key & 1 == 1;
                    let words = lane.map_images(|image| {
                        let payload = is_varlena.then(|| numeric::payload(image)).flatten();
                        let number = self.strings.number(payload.unwrap_or(image));
                        2 * i64::from(number) + i64::from(payload.is_some())
                    });
                    (words, STRING)
                }
            };
            let is_mixed = matches!(&lane.form, Form::Decimals { shown, .. } if !shown.is_empty());
            if is_mixed || !lane.present.is_empty() {
                for (row, (word, tags)) in words.iter_mut().zip(&mut tags).enumerate() {
                    let own;
                    (*word, own) = match lane.item(row) {
                        Item::Null => (0, NULL),
                        Item::Decimal(it) => (it.units, DECIMAL + i64::from(it.scale)),
                        _ => (*word, tag),
                    };
                    *tags |= own << (8 * key);
                }
            } else if tag != WORD {
                kernels::map(&mut tags, |tags| tags | tag << (8 * key));
            }
            columns.push(words);
        }
        columns.push(tags);
        columns
    }

    fn look_up(&mut self, keys: &[Lane], rows: usize) -> Vec<u32> {
        let columns = self.columns(keys, rows);
        match columns.len() {
            2 if !self.is_one_by_one && rows > FEW_ROWS => {
                self.look_up_one(&columns[0], &columns[1])
            }
            2 => self.look_up_as::<2>(&columns, rows),
            3 => self.look_up_as::<3>(&columns, rows),
            _ => self.look_up_as::<0>(&columns, rows),
        }
    }

    fn look_up_one(&mut self, words: &[i64], tags: &[i64]) -> Vec<u32> {
        let places = (RECENT.0 * self.count).next_power_of_two().clamp(256, RECENT.1);
        if self.recent.len() < places {
            self.recent = BigVec::filled((0, u32::MAX, 0), places);
        }
        let shift = 64 - self.recent.len().ilog2();
        let place =
            |word: i64| ((word as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> shift) as usize;
        let (mut found, mut missed, mut count) =
            (vec![0; words.len()], vec![0_u16; words.len()], 0);
        for (row, ((found, &word), &tag)) in found.iter_mut().zip(words).zip(tags).enumerate() {
            let known = self.recent[place(word)];
            (*found, missed[count]) = (known.2, row as u16);
            count += usize::from((known.0 != word) | (known.1 != tag as u32));
        }
        let rows = || missed[..count].iter().map(|&row| usize::from(row));
        let columns = [words, tags].map(|all| Vec::from_iter(rows().map(|row| all[row])));
        for (row, number) in rows().zip(self.look_up_as::<2>(&columns, count)) {
            (found[row], self.recent[place(words[row])]) =
                (number, (words[row], tags[row] as u32, number));
        }
        found
    }

    /// `WIDTH` is the number of columns, or zero for any.
    #[inline]
    fn look_up_as<const WIDTH: usize>(&mut self, columns: &[Vec<i64>], count: usize) -> Vec<u32> {
        let width = if WIDTH == 0 { columns.len() } else { WIDTH };
        let Self { rows, numbers, hasher, count: next, is_one_by_one, .. } = self;
        // A random factor, so that nobody can choose keys that collide.
        let factor = u128::from(hasher.hash_one(0) | 1);
        let hash = |row: &[i64]| {
            row.iter().fold(factor as u64 >> 1, |hash, &word| {
                let product = u128::from(hash ^ word as u64) * factor;
                product as u64 ^ (product >> 64) as u64
            })
        };
        let (mut room, mut found) = ([0; MOST_KEYS + 1], vec![0; count]);
        for (at, found) in found.iter_mut().enumerate() {
            let row = &mut room[..width];
            row.iter_mut().zip(columns).for_each(|(word, column)| *word = column[at]);
            let is_row = |&it: &u32| rows[it as usize * width..][..width].iter().eq(&*row);
            if let Some(&number) = numbers.find(hash(row), is_row) {
                *found = number;
                continue;
            }
            rows.extend_from_slice(row);
            (*found, *next) = (*next as u32, *next + 1);
            if !*is_one_by_one {
                let rehash = |&it: &u32| hash(&rows[it as usize * width..][..width]);
                if numbers.len() == numbers.capacity() {
                    brisk_memory::grow(16 * numbers.len(), || numbers.try_reserve(1, rehash));
                }
                numbers.insert_unique(hash(row), *found, rehash);
            }
        }
        found
    }
}

/// A number for each row that tells it from all different ones, and how many such numbers there are.
fn slots(keys: &[Lane], rows: usize) -> Option<(Vec<i64>, usize)> {
    let values = |key: &Lane| {
        let is_mixed = matches!(&key.form, Form::Decimals { shown, .. } if !shown.is_empty());
        let span =
            usize::try_from(key.bounds[1].abs_diff(key.bounds[0])).ok().filter(|_| !is_mixed)?;
        span.checked_add(1 + usize::from(!key.present.is_empty()))
    };
    let count = keys.iter().try_fold(1_usize, |count, key| count.checked_mul(values(key)?))?;
    (count <= SLOTS_PER_ROW * rows).then_some(())?;
    let mut slots = vec![0; rows];
    for key in keys {
        let (values, lowest) = (values(key)? as i64, key.bounds[0]);
        let add = |slot: i64, word: i64| {
            slot.wrapping_mul(values).wrapping_add(word.wrapping_sub(lowest))
        };
        if key.present.is_empty() {
            kernels::combine(&mut slots, &key.words, add);
        } else {
            let mut words = key.words.clone();
            kernels::fill_others(&mut words, key.bounds[1].wrapping_add(1), &key.present);
            kernels::combine(&mut slots, &words, add);
        }
    }
    Some((slots, count))
}
