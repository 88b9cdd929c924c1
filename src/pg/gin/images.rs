//! GIN keys as plain bytes.

use brisk_keys::Bytes;

use super::calls::Gin;
use super::key::Key;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{Aligned, Memory};
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::error::{Code, Error};
use crate::pg::relation::index::Index;

/// The server never compresses a value this short.
const SHORT_KEY: usize = 500;
/// Marks the category in the image of a longer one.
const STORED: u8 = 0x40;

/// Turns keys into plain bytes and back. Short keys with the same value, byte for byte, have the
/// same image; a long one is kept as the index would store it.
#[derive(Clone)]
pub struct Images(smallvec::SmallVec<[(Storage, usize); 2]>);

impl Images {
    /// Whether the index's keys have images. C strings have none.
    pub fn exist_for(index: &Index) -> bool {
        // SAFETY: the index is open.
        let storage = |column| unsafe { descriptor::storage(index.descriptor(), column) };
        (0..index.columns()).all(|column| storage(column) != Storage::CString)
    }

    pub fn new(gin: &Gin) -> Self {
        if !Self::exist_for(gin.index) {
            let message = format!("index {} has keys that are C strings", gin.index);
            Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).hint("Use gin.").raise();
        }
        Self(gin.columns.clone())
    }

    /// Returns whether the key is short. One that is too long for the index is an error.
    #[inline(always)]
    pub fn write(&self, gin: &Gin, key: Key, out: &mut Bytes) -> bool {
        out.clear();
        out.extend_from_slice(&key.class());
        let Some(value) = key.value() else { return true };
        match self.0[key.column()] {
            (Storage::Word, length) => out.extend_from_word(value.word().to_le_bytes(), length),
            (Storage::Fixed(length), _) => out.extend_from_slice(value.fixed(length)),
            _ => {
                let write = |payload: &[u8]| {
                    (payload.len() <= SHORT_KEY).then(|| out.extend_from_slice(payload))
                };
                if value.with_varlena(write).is_none() {
                    Self::write_stored(gin, key, out);
                    return false;
                }
            }
        }
        true
    }

    /// What [`Self::write`] would give for a key that is passed by value: a little-endian number
    /// that starts with those bytes, and how many they are.
    #[inline(always)]
    pub fn packed(&self, key: Key) -> Option<(u128, usize)> {
        let ((Storage::Word, length), value) = (self.0[key.column()], key.value()?) else {
            return None;
        };
        let class = u16::from_le_bytes(key.class());
        Some((u128::from(class) | u128::from(value.word()) << 16, 2 + length))
    }

    fn write_stored(gin: &Gin, key: Key, out: &mut Bytes) {
        out[1] |= STORED;
        Memory::current(|memory| {
            let stored = gin.key_of(gin.bare_entry(key, memory)).value();
            out.extend_from_slice(
                stored.and_then(Value::stored_varlena).expect("the entry has the key"),
            );
        });
    }

    /// Whether [`Self::write`] would find the key short, which is never an error.
    pub fn is_short(&self, key: Key) -> bool {
        self.0[key.column()].0 != Storage::Varlena
            || key.value().is_none_or(|value| value.with_varlena(<[u8]>::len) <= SHORT_KEY)
    }

    /// Whether two keys have the same value, byte for byte.
    #[inline(always)]
    pub fn are_identical(&self, a: Key, b: Key) -> bool {
        let (true, Some(x), Some(y)) = (a.class() == b.class(), a.value(), b.value()) else {
            return a.class() == b.class();
        };
        let are_equal = |x: &[u8], y: &[u8]| x.last() == y.last() && x == y;
        match self.0[a.column()] {
            (Storage::Word, length) => (x.word() ^ y.word()) << (64 - 8 * length) == 0,
            (Storage::Fixed(length), _) => are_equal(x.fixed(length), y.fixed(length)),
            _ => x.with_varlena(|x| y.with_varlena(|y| are_equal(x, y))),
        }
    }

    /// The column and the payload of a short key's image, if the key has a value.
    #[inline]
    pub fn payload(image: &[u8]) -> Option<(usize, &[u8])> {
        let (&[column, category], payload) = image.split_first_chunk()?;
        (category == 0).then_some((column.into(), payload))
    }

    /// Lends out the key that `image` was written from.
    #[inline]
    pub fn lend<T>(&self, image: &[u8], read: impl FnOnce(Key) -> T) -> T {
        let (column, category, bytes) = (usize::from(image[0]), image[1], &image[2..]);
        let read = |value: Value| read(Key::new(column, (category & !STORED).into(), value));
        match self.0[column] {
            _ if category == STORED => {
                read(Value::stored_in(Aligned::new(&[bytes]).bytes(), Storage::Varlena))
            }
            _ if category != 0 => read(Value::Word(0)),
            (Storage::Word, length) => {
                let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte));
                read(Value::Word((word << (64 - 8 * length) >> (64 - 8 * length)) as u64))
            }
            (storage, _) => storage.lend(bytes, read),
        }
    }
}
