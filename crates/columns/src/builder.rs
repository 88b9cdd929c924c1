//! Makes the stored form of a chunk.

use brisk_memory::BigVec;
use bytemuck::{Pod, bytes_of, cast_slice};
use hashbrown::HashMap;

use crate::kernels::Code;
use crate::{Header, Shape};

#[derive(Default)]
pub struct Column {
    words: BigVec<Option<i64>>,
    numbers: HashMap<Box<[u8]>, u32>,
    /// In units of eight bytes.
    starts: BigVec<u32>,
    images: BigVec<u8>,
}

impl Column {
    #[inline]
    pub fn push_word(&mut self, word: Option<i64>) {
        self.words.push(word);
    }

    /// A column has only words or only images.
    #[inline]
    pub fn push_image(&mut self, image: Option<&[u8]>) {
        let Self { words, numbers, starts, images } = self;
        let number = |image: &[u8]| {
            if numbers.len() == numbers.capacity() {
                brisk_memory::grow(64 * numbers.len(), || numbers.try_reserve(1));
            }
            *numbers.entry_ref(image).or_insert_with(|| {
                starts.push((images.len() / 8) as u32);
                append(images, image);
                starts.len() as u32 - 1
            })
        };
        words.push(image.map(number).map(i64::from));
    }

    fn write(&self, out: &mut BigVec<u8>) -> Shape {
        let bounds = |(low, high): (i64, i64), &word: &i64| (low.min(word), high.max(word));
        let (lowest, highest) = self.words.iter().flatten().fold((i64::MAX, i64::MIN), bounds);
        let start = out.len();
        let width = match if lowest < highest { highest.abs_diff(lowest) } else { 0 } {
            0..0x100 => self.write_codes::<u8>(lowest, out),
            0x100..0x1_0000 => self.write_codes::<u16>(lowest, out),
            0x1_0000..0x1_0000_0000 => self.write_codes::<u32>(lowest, out),
            _ => self.write_codes::<u64>(lowest, out),
        };
        let has_nulls = self.words.contains(&None);
        if has_nulls {
            for words in self.words.chunks(64) {
                let bits =
                    words.iter().rfold(0, |bits, word| bits << 1 | u64::from(word.is_some()));
                append(out, &[bits]);
            }
        }
        append(out, &self.starts);
        append(out, &self.images);
        let (bytes, images) = ((out.len() - start) as u32, self.starts.len() as u32);
        Shape {
            lowest,
            highest,
            start: start as u32,
            bytes,
            images,
            width,
            has_nulls: has_nulls.into(),
        }
    }

    fn write_codes<C: Code>(&self, lowest: i64, out: &mut BigVec<u8>) -> u16 {
        let code = |word: &Option<i64>| C::truncate(word.map_or(0, |word| word.abs_diff(lowest)));
        append(out, &BigVec::from_iter(self.words.iter().map(code)));
        size_of::<C>() as u16
    }
}

fn append<T: Pod>(out: &mut BigVec<u8>, items: &[T]) {
    out.extend_from_slice(cast_slice(items));
    out.resize(out.len().next_multiple_of(8), 0);
}

/// Takes a chunk's blocks in order: first each column's values, then the block itself.
pub struct Builder {
    header: Header,
    pub columns: Vec<Column>,
}

impl Builder {
    /// There is at least one column.
    pub fn new(layout: u64, map_lsn: u64, columns: usize) -> Self {
        let header = Header { layout, map_lsn, columns: columns as u32, ..Header::default() };
        Self { header, columns: (0..columns).map(|_| Column::default()).collect() }
    }

    /// The most memory that packing takes.
    pub fn most_bytes(columns: usize) -> usize {
        (2 << 20) + columns * (384 << 10)
    }

    /// An unfit block has added no values.
    pub fn end_block(&mut self, block: usize, lsn: u64, newest_writer: u64, is_unfit: bool) {
        let (header, rows) = (&mut self.header, self.columns[0].words.len());
        header.ends[block..].fill(rows.try_into().expect("a block has few rows"));
        header.lsns[block] = lsn;
        header.newest_writer = header.newest_writer.max(newest_writer);
        header.known |= 1 << block;
        header.verified = header.known;
        header.unfit |= u32::from(is_unfit) << block;
    }

    pub fn finish(self) -> BigVec<u8> {
        let mut out = BigVec::from(bytes_of(&self.header));
        let places = out.len()..out.len() + self.columns.len() * size_of::<Shape>();
        out.resize(places.end, 0);
        let shapes: Vec<_> = self.columns.iter().map(|column| column.write(&mut out)).collect();
        out[places].copy_from_slice(cast_slice(&shapes));
        out
    }
}
