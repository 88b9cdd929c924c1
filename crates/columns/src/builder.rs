//! Makes the stored form of a chunk.

use brisk_memory::BigVec;
use bytemuck::{Pod, bytes_of, cast_slice};

use crate::kernels::Code;
use crate::numeric::Decimal;
use crate::{Dictionary, Header, Shape, Strings};

#[derive(Default)]
pub struct Column {
    words: BigVec<Option<i64>>,
    images: Dictionary,
    /// While the words stand for numerics.
    scale: Option<u8>,
}

impl Column {
    #[inline]
    pub fn push_word(&mut self, word: Option<i64>) {
        self.words.push(word);
    }

    /// A column has only words or only images.
    #[inline]
    pub fn push_image(&mut self, image: Option<&[u8]>) {
        self.words.push(image.map(|image| self.images.number(image).into()));
    }

    /// The first that has another scale, or that no word gives back as it is, turns all into images.
    #[inline]
    pub fn push_numeric(&mut self, image: Option<&[u8]>) {
        if let Some(image) = image.filter(|_| self.images.strings.count() == 0) {
            let fits = |it: &Decimal| {
                self.scale.is_none_or(|scale| scale == it.scale) && it.image(&mut [0; _]) == image
            };
            if let Some(Decimal { units, scale }) = Decimal::of_image(image).filter(fits) {
                self.scale = Some(scale);
                return self.words.push(Some(units));
            }
            let scale = self.scale.take().unwrap_or(0);
            for word in self.words.iter_mut().flatten() {
                *word =
                    self.images.number(Decimal { units: *word, scale }.image(&mut [0; _])).into();
            }
        }
        self.push_image(image);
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
        let Strings { ends, bytes } = &self.images.strings;
        append(out, ends);
        append(out, bytes);
        let (bytes, images) = ((out.len() - start) as u32, ends.len() as u32);
        Shape {
            lowest,
            highest,
            start: start as u32,
            bytes,
            images,
            width,
            has_nulls: has_nulls.into(),
            is_decimal: self.scale.is_some().into(),
            scale: self.scale.unwrap_or(0),
        }
    }

    fn write_codes<C: Code>(&self, lowest: i64, out: &mut BigVec<u8>) -> u8 {
        let code = |word: &Option<i64>| C::truncate(word.map_or(0, |word| word.abs_diff(lowest)));
        append(out, &BigVec::from_iter(self.words.iter().map(code)));
        size_of::<C>() as u8
    }
}

fn append<T: Pod>(out: &mut BigVec<u8>, items: &[T]) {
    out.extend_from_slice(cast_slice(items));
    out.resize(out.len().next_multiple_of(8), 0);
}

/// Takes a chunk's blocks in order: first each column's values, then the block itself.
pub struct Builder {
    pub header: Header,
    pub columns: Vec<Column>,
}

impl Builder {
    pub fn new(layout: u64, map_lsn: u64, columns: usize) -> Self {
        let header = Header { layout, map_lsn, columns: columns as u64, ..Header::default() };
        Self { header, columns: (0..columns).map(|_| Column::default()).collect() }
    }

    /// The most memory that packing takes.
    pub fn most_bytes(columns: usize) -> usize {
        (2 << 20) + columns * (384 << 10)
    }

    pub fn end_block(&mut self, block: usize, rows: usize) {
        let Header { ends, known, .. } = &mut self.header;
        let end = usize::from(ends[block]) + rows;
        ends[block..].fill(end.try_into().expect("a block has few rows"));
        *known |= 1 << block;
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
