//! The rows at hand: some of a chunk's, or those of one block of the heap.

use brisk_columns::numeric::{Decimal, Room};
use brisk_columns::{SELECTED, Vector};
use brisk_evaluate::{Form, Images, Lane};

use super::kind::Kind;
use crate::pg::data::value::{Storage, Value};
use crate::pg::storage::table_blocks::BlockReader;

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Chunk(&'a [Vector]),
    Heap(&'a BlockReader<'a>),
}

/// Its columns are those of the scan's own tuple.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub kinds: &'a [Kind],
    pub place: Place<'a>,
}

impl<'a> Source<'a> {
    /// The rows ascend.
    #[inline]
    pub fn lane(self, column: usize, rows: &[u16]) -> Lane<'a> {
        let (kind, column) = match self.place {
            Place::Chunk(vectors) => return Lane::of_vector(&vectors[column], rows),
            Place::Heap(reader) => (self.kinds[column], reader.column(column)),
        };
        let values = || rows.iter().map(|&row| column.get(row.into()));
        let nullable = if column.has_nulls() { rows.len() } else { 0 };
        let present = values().take(nullable).map(|it| u8::from(it.is_some()) * SELECTED).collect();
        if kind.storage() == Storage::Word {
            let words = values().map(|it| it.map_or(0, |it| kind.word(it.word())));
            return Lane::new(words.collect(), present, Form::Words);
        }
        let images =
            values().map(|it| it.map_or(&[][..], |it| it.in_row().expect("it is in a row")));
        let words = (0..rows.len() as i64).collect();
        Lane::new(words, present, Form::Images(Images::Listed(images.collect())))
    }

    /// `room` is for a numeric that is kept as a word.
    #[inline(always)]
    pub fn value(self, column: usize, row: u16, room: &'a mut Room) -> Option<Value<'a>> {
        let vector = match self.place {
            Place::Chunk(vectors) => &vectors[column],
            Place::Heap(reader) => return reader.column(column).get(row.into()),
        };
        let (kind, word) = (self.kinds[column], vector.word(row.into())?);
        Some(match (kind.storage(), vector.shape.scale()) {
            (Storage::Word, _) => kind.value(word),
            (storage, None) => Value::stored_in(vector.image(word as usize), storage),
            (storage, Some(scale)) => {
                Value::stored_in(Decimal { units: word, scale }.image(room), storage)
            }
        })
    }
}
