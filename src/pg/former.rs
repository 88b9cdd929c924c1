//! Index tuples with columns of any type, laid out as the server would, with no allocation.

use brisk_keys::Bytes;
use smallvec::SmallVec;

use super::memory::Aligned;
use super::page::PAGE_BYTES;
use super::relation::Index;
use super::sys;
use super::tuple::{self, HEADER, HEADER_WITH_NULLS, INFO, SHORT_VARLENA, TID_BYTES, Tid, Tuple};
use super::value::{Row, Storage, Value, varlena_header};

/// A quarter of a page. A B-tree takes any tuple of up to nearly a third.
pub const LONGEST: usize = PAGE_BYTES / 4;
/// The server would try to compress a value of a sixteenth of a page.
const LONGEST_VALUE: usize = PAGE_BYTES / 17;

#[derive(Clone)]
struct Layout {
    storage: Storage,
    length: usize,
    alignment: usize,
    allows_short_header: bool,
}

#[derive(Clone)]
pub struct Former {
    columns: Vec<Layout>,
    bytes: Bytes,
}

impl Former {
    /// `None` if a column is stored as a C string, as `name` is.
    pub fn new(index: &Index) -> Option<Self> {
        let layout = |column: usize| {
            // SAFETY: the index has this column.
            let attribute =
                unsafe { &*sys::brisk_attribute_form(index.descriptor(), column as i32) };
            (attribute.attlen >= -1).then(|| Layout {
                storage: Storage::new(attribute.attlen, attribute.attbyval),
                length: attribute.attlen as usize,
                alignment: match attribute.attalign as u8 {
                    sys::TYPALIGN_CHAR => 1,
                    sys::TYPALIGN_SHORT => 2,
                    sys::TYPALIGN_INT => 4,
                    _ => 8,
                },
                allows_short_header: attribute.attstorage as u8 != sys::TYPSTORAGE_PLAIN,
            })
        };
        let columns = (0..index.columns()).map(layout).collect::<Option<_>>()?;
        Some(Self { columns, bytes: Bytes::new() })
    }

    /// `None` if the tuple or a value is long, or a value is compressed or stored elsewhere.
    #[inline(always)]
    pub fn form(&mut self, row: Row, tid: Tid) -> Option<Tuple<'_>> {
        let (bytes, mut info) = (&mut self.bytes, 0);
        bytes.clear();
        bytes.extend_from_slice(&[0; HEADER]);
        if row.nulls.iter().any(|&is_null| is_null) {
            info |= sys::INDEX_NULL_MASK;
            let present =
                row.nulls.iter().rev().fold(0, |bits, &null| bits << 1 | u64::from(!null));
            bytes.extend_from_word(present.to_le_bytes(), HEADER_WITH_NULLS - HEADER);
        }
        for (column, layout) in self.columns.iter().enumerate() {
            let Some(value) = row.get(column) else { continue };
            match layout.storage {
                Storage::Word => {
                    bytes.align(layout.alignment);
                    bytes.extend_from_word(value.word().to_le_bytes(), layout.length);
                }
                Storage::Fixed(length) => {
                    bytes.align(layout.alignment);
                    bytes.extend_from_slice(value.fixed(length));
                }
                Storage::Varlena => {
                    info |= sys::INDEX_VAR_MASK;
                    write_varlena(layout, value, bytes)?;
                }
            }
        }
        bytes.align(8);
        let info = info as u16 | (bytes.len() <= LONGEST).then(|| bytes.len() as u16)?;
        bytes[INFO..HEADER].copy_from_slice(&info.to_ne_bytes());
        tid.store(bytes);
        Some(Tuple(bytes))
    }
}

/// Leaves it to the server, which compresses long values. The tuple is in the current memory
/// context, and has no TID.
#[cold]
pub fn form_any<'a>(index: &Index, row: Row) -> Tuple<'a> {
    assert_eq!(row.values.len(), index.columns());
    let (values, nulls) = (row.values.as_ptr().cast_mut(), row.nulls.as_ptr().cast_mut());
    // SAFETY: the row has the index's columns, and is only read.
    unsafe { Tuple::from_raw(sys::index_form_tuple(index.descriptor(), values, nulls)) }
}

/// Lends out the columns of a leaf tuple of `index`, given from after its TID.
pub fn lend_row<T>(index: &Index, body: &[u8], work: impl FnOnce(Row) -> T) -> T {
    let mut copy = Aligned::new(&[&[0; TID_BYTES], body]);
    let tuple = copy.as_ptr();
    let (values, nulls): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = (0..index.columns())
        // SAFETY: the copy is an aligned tuple of this index, and outlasts the row.
        .map(|column| unsafe { tuple::attribute(index, tuple, column) })
        .map(|value| value.map_or((sys::Datum::null(), true), |value| (value.0, false)))
        .unzip();
    work(Row { values: &values, nulls: &nulls })
}

#[inline(always)]
fn write_varlena(layout: &Layout, value: Value, out: &mut Bytes) -> Option<()> {
    let payload = value.plain_varlena().filter(|payload| payload.len() <= LONGEST_VALUE)?;
    let was_short = Tuple::short_length(value.fixed(1)[0]).is_some();
    if was_short || layout.allows_short_header && payload.len() < SHORT_VARLENA {
        out.push((payload.len() as u8 + 1) << 1 | 1);
    } else {
        out.align(layout.alignment);
        out.extend_from_slice(&varlena_header(payload.len()));
    }
    out.extend_from_slice(payload);
    Some(())
}
