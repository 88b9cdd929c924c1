//! The keys of one index: their images, their order, and the records that carry their items.

use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_postings::Item;
use brisk_postings::segment::{self, Segment};

use crate::opclass::SortColumn;
use crate::pg::gin::{Gin, Key};
use crate::pg::gin_images::Images;

/// More of a key than this does not go into a sort key. Ties go to the opclass.
const SORT_KEY_BYTES: usize = 200;
/// A record's segment, which with any image stays under the sort's limit.
const SEGMENT_BYTES: usize = 16 << 10;

pub struct Keys {
    pub gin: Gin,
    pub images: Images,
    /// `None` where we do not know the comparator.
    columns: Vec<Option<SortColumn>>,
}

impl Keys {
    pub fn new(gin: Gin) -> Self {
        let column = |column| {
            let (comparator, collation) = gin.comparator(column);
            SortColumn::new(comparator, collation)
        };
        Self {
            images: Images::new(&gin),
            columns: (0..gin.index.columns()).map(column).collect(),
            gin,
        }
    }

    /// Whether every key that equals this one has the same image.
    pub fn has_one_image(&self, key: Key) -> bool {
        key.value().is_none()
            || self.columns[key.column()].as_ref().is_some_and(SortColumn::equal_means_identical)
                && self.images.is_short(key)
    }

    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        match a == b {
            true => Ordering::Equal,
            false => self.images.lend(a, |a| self.images.lend(b, |b| self.gin.compare(a, b))),
        }
    }

    /// Bytes that order as the key does, except that they may tie. Returns whether only equal keys
    /// tie with this one. May allocate in the current memory context.
    pub fn write_sort_key(&self, image: &[u8], out: &mut Bytes) -> bool {
        out.clear();
        self.images.lend(image, |key| {
            out.extend_from_slice(&key.class());
            let column = self.columns[key.column()].as_ref().filter(|column| column.is_exact());
            let Some((column, value)) = column.zip(key.value()) else { return false };
            column.write(value, out);
            let length = out.len();
            out.truncate(length.min(SORT_KEY_BYTES));
            length <= SORT_KEY_BYTES
        })
    }

    /// Orders the pieces of two records whose sort keys are equal.
    #[inline]
    pub fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        let (a, b) = (Piece::read(a), Piece::read(b));
        self.compare(a.image, b.image).then(a.items.first.cmp(&b.items.first))
    }
}

/// The payload of a record: some of one key's items.
pub struct Piece<'a> {
    pub image: &'a [u8],
    pub items: Segment<'a>,
}

impl<'a> Piece<'a> {
    /// Writes as many of the ascending items as fit, and returns how many.
    pub fn write(image: &[u8], items: &[Item], out: &mut Vec<u8>) -> usize {
        out.clear();
        out.extend_from_slice(&(image.len() as u16).to_ne_bytes());
        out.extend_from_slice(image);
        segment::write(items, SEGMENT_BYTES, out)
    }

    #[inline]
    pub fn read(payload: &'a [u8]) -> Self {
        let (length, rest) = payload.split_first_chunk().expect("a piece has a length");
        let (image, mut rest) = rest.split_at(u16::from_ne_bytes(*length).into());
        Self { image, items: Segment::take(&mut rest).expect("a piece has items") }
    }
}
