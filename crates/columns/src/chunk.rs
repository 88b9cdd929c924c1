//! Some columns of a few neighbouring table blocks. A stored chunk is its [`Header`], a [`Shape`] for
//! each column, and then the vectors.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of_mut, cast_slice_mut};

use crate::{Shape, Vector};

pub const CHUNK_BLOCKS: usize = Blocks::BITS as usize;

/// A set of a chunk's blocks, a bit for each.
pub type Blocks = u32;

pub fn each_block(blocks: Blocks) -> impl Iterator<Item = usize> {
    let mut rest = blocks;
    std::iter::from_fn(move || {
        let block = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
        rest &= rest - 1;
        Some(block)
    })
}

/// The bytes of a stored chunk.
pub trait Blob {
    fn read(&mut self, start: usize, into: &mut [u8]);
}

impl Blob for &[u8] {
    fn read(&mut self, start: usize, into: &mut [u8]) {
        into.copy_from_slice(&self[start..][..into.len()]);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Stands for the table's file and the columns.
    pub layout: u64,
    /// The `verified` blocks were current when the visibility map's page had this LSN.
    pub map_lsn: u64,
    /// The last transaction that made or removed a row, as a full id.
    pub newest_writer: u64,
    pub verified: Blocks,
    /// The blocks that it has a copy of.
    pub known: Blocks,
    pub(crate) columns: u64,
    /// What each known block's LSN was.
    pub lsns: [u64; CHUNK_BLOCKS],
    /// In which of the server's buffers each was last seen.
    pub buffers: [i32; CHUNK_BLOCKS],
    /// How many rows the blocks up to each have.
    pub(crate) ends: [u16; CHUNK_BLOCKS],
}

/// A private copy of a chunk, with those of its columns that a scan wants.
#[derive(Default)]
pub struct Chunk {
    pub header: Header,
    pub shapes: Vec<Shape>,
    pub vectors: Vec<Vector>,
}

impl Chunk {
    pub fn load_header(&mut self, blob: &mut impl Blob) {
        blob.read(0, bytes_of_mut(&mut self.header));
        self.shapes.resize(self.header.columns as usize, Shape::default());
        blob.read(size_of::<Header>(), cast_slice_mut(&mut self.shapes));
    }

    pub fn load_vectors(&mut self, blob: &mut impl Blob, columns: &[usize]) {
        let rows = self.rows(0..CHUNK_BLOCKS).end;
        self.vectors.resize_with(columns.len(), Vector::default);
        for (vector, &column) in self.vectors.iter_mut().zip(columns) {
            vector.load(self.shapes[column], rows, blob);
        }
    }

    #[inline]
    pub fn rows(&self, blocks: Range<usize>) -> Range<usize> {
        let before =
            |block: usize| block.checked_sub(1).map_or(0, |last| self.header.ends[last].into());
        before(blocks.start)..before(blocks.end)
    }
}
