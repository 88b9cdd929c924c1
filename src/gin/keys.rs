//! The keys of one index: their images, their order, and the records that carry their items.

use std::cell::OnceCell;
use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_postings::Item;
use brisk_postings::segment::{self, Segment};
use brisk_sort::{HEADER, LONGEST_RECORD, Order, Record};

use super::courtesy::leave_if_in_the_way;
use super::order::compare_bytes;
use super::trigrams::Trigrams;
use crate::opclass::SortColumn;
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::images::Images;
use crate::pg::gin::key::Key;

pub struct Keys<'a> {
    pub gin: Gin<'a>,
    pub images: Images,
    /// `None` where we do not know the comparator.
    columns: Vec<Option<SortColumn>>,
    /// For each column. Only work on many rows asks for them.
    trigrams: OnceCell<Vec<Option<Trigrams>>>,
}

impl<'a> Keys<'a> {
    pub fn new(gin: Gin<'a>) -> Self {
        let column = |column| {
            let (comparator, collation) = gin.comparator(column);
            SortColumn::new(comparator, collation)
        };
        Self {
            images: Images::new(&gin),
            columns: (0..gin.index.columns()).map(column).collect(),
            trigrams: OnceCell::new(),
            gin,
        }
    }

    /// Visits the keys of a row. One may come more than once. Allocates in the current memory context.
    #[inline(always)]
    pub fn extract(&self, row: Row, mut visit: impl FnMut(Key)) {
        let gin = &self.gin;
        let learn = || (0..self.columns.len()).map(|column| Trigrams::learn(gin, column)).collect();
        for (column, trigrams) in self.trigrams.get_or_init(learn).iter().enumerate() {
            match trigrams.as_ref().and_then(|trigrams| Some((trigrams, row.get(column)?))) {
                None => gin.extract(row, column, &mut visit),
                Some((trigrams, text)) => Memory::current(|memory| {
                    if !trigrams.extract(gin, text.varlena(memory), &mut visit) {
                        visit(Key::of_empty_row(column));
                    }
                }),
            }
        }
    }

    /// Whether every key that equals this one has the same image.
    pub fn has_one_image(&self, key: Key) -> bool {
        key.value().is_none()
            || self.columns[key.column()].as_ref().is_some_and(SortColumn::equal_means_identical)
                && self.images.is_short(key)
    }

    /// See [`SortColumn::trim`].
    pub fn trim(&self) {
        self.columns.iter().flatten().for_each(SortColumn::trim);
    }

    pub fn compare_images(&self, a: &[u8], b: &[u8]) -> Ordering {
        if let (Some((column, a)), Some((other, b))) = (Images::payload(a), Images::payload(b))
            && column == other
            && self.gin.is_bytewise(column)
        {
            return compare_bytes(a, b);
        }
        if a == b {
            return Ordering::Equal;
        }
        // An opclass's comparator may make a sort take any time.
        leave_if_in_the_way();
        self.images.lend(a, |a| self.images.lend(b, |b| self.gin.compare(a, b)))
    }
}

impl Order for Keys<'_> {
    #[inline]
    fn write_key(&self, record: Record, limit: usize, out: &mut Bytes) {
        let piece = Piece::read(record);
        self.images.lend(piece.image, |key| {
            out.extend_from_slice(&key.class());
            match (key.value(), &self.columns[key.column()]) {
                (None, _) => {}
                (Some(value), Some(column)) => column.write(value, limit, out),
                (Some(_), None) => return,
            }
            // The pieces of one key meet in every merge, where a tie would be slow.
            out.extend_from_word((piece.items.first << 16).to_be_bytes(), 6);
        });
    }

    #[inline]
    fn compare(&self, a: Record, b: Record) -> Ordering {
        let (a, b) = (Piece::read(a), Piece::read(b));
        self.compare_images(a.image, b.image).then(a.items.first.cmp(&b.items.first))
    }

    fn is_guess(&self) -> bool {
        self.columns.iter().flatten().any(SortColumn::is_guess)
    }

    #[inline]
    fn learn(&self, pieces: usize) -> bool {
        self.columns.iter().flatten().fold(false, |any, column| any | column.learn(pieces))
    }
}

/// A record of the sort: some of one key's items. Its header starts with the image's length.
pub struct Piece<'a> {
    pub image: &'a [u8],
    pub items: Segment<'a>,
}

impl<'a> Piece<'a> {
    /// Writes as many of the ascending items as fit, and returns how many.
    pub fn write(image: &[u8], items: &[Item], out: &mut Vec<u8>) -> usize {
        out.clear();
        out.extend_from_slice(&[0; HEADER]);
        out.extend_from_slice(image);
        let count = segment::write(items, (LONGEST_RECORD - out.len()) & !1, out);
        out.resize(out.len().next_multiple_of(8), 0);
        let header = brisk_sort::header(out.len()) | image.len() as u64;
        out[..HEADER].copy_from_slice(&header.to_le_bytes());
        count
    }

    #[inline]
    pub fn read(record: Record<'a>) -> Self {
        let length = record.words()[0] as u16;
        let (image, mut rest) = record.bytes()[HEADER..].split_at(length.into());
        Self { image, items: Segment::take(&mut rest).expect("a piece has items") }
    }
}
