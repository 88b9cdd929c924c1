//! The order of an index on rectangles: along a Hilbert curve through their centres.
//!
//! We read the keys only to place them. The class writes every tuple.

use std::cmp::Ordering;

use brisk_keys::{Bytes, encode};
use brisk_sort::{Order, Record, ShortKey};
use bytemuck::pod_read_unaligned as read;
use pgrx::pg_sys as sys;

use super::tiles::{FAR, NOWHERE, Rectangle};
use crate::build::{Recipe, Sorter};
use crate::pg::data::layout::KeyLayout;
use crate::pg::data::memory::Scratch;
use crate::pg::data::tuple::Tuple;
use crate::pg::gist::calls::CoreGist;
use crate::pg::gist::index::Support;
use crate::pg::relation::index::Index;
use crate::pg::storage::source::Scanned;

#[derive(Clone, Copy)]
enum Key {
    /// That of core's classes for boxes, polygons, circles and points: the upper corner, then the lower.
    Box,
    /// That of PostGIS's default class for geometry: both x, then both y, in single precision.
    Geometry,
}

pub struct Plane<'a> {
    pub core: CoreGist<'a>,
    /// Core sorts points and geometries by the bits of their coordinates, and so indexes both axes whatever
    /// their units. It makes the pages of other shapes square.
    pub may_mix_units: bool,
    key: Key,
    place: KeyLayout,
}

impl<'a> Plane<'a> {
    /// `None` unless the index has one key column, with one of those keys.
    pub fn new(index: &'a Index) -> Option<Self> {
        let union = index.gist_function(0, Support::Union).filter(|_| index.key_columns() == 1)?;
        let place = KeyLayout::of_index(index).next()?;
        let key = match place.place(0)?.len() {
            32 if union.0.to_u32() == sys::F_GIST_BOX_UNION => Key::Box,
            16 if union.symbol_in("postgis")? == "gserialized_gist_union_2d" => Key::Geometry,
            _ => return None,
        };
        let may_mix_units = matches!(key, Key::Geometry) || index.opclass_type(0) == sys::POINTOID;
        Some(Self { core: CoreGist::new(index), may_mix_units, key, place })
    }

    /// NULL and NaN, which is also how PostGIS stores an empty geometry, lie in the farthest corner.
    #[inline]
    pub fn rectangle(&self, tuple: Tuple) -> Rectangle {
        let Some(stored) = KeyLayout::last_of([self.place].into_iter(), tuple) else {
            return [NOWHERE; 4];
        };
        let rectangle = match self.key {
            Key::Box => [2, 3, 0, 1].map(|at| read::<[f64; 4]>(stored)[at]),
            Key::Geometry => [0, 2, 1, 3].map(|at| read::<[f32; 4]>(stored)[at].into()),
        };
        rectangle.map(|it: f64| if it.is_nan() { NOWHERE } else { it.clamp(-FAR, FAR) })
    }

    /// The curve runs through the bits of the coordinates, so it needs no extent. The second word places
    /// points that differ only in their low bits.
    #[inline]
    fn position(&self, tuple: Record) -> ShortKey {
        let (tuple, curve) = (Tuple(tuple.bytes()), fast_hilbert::xy2h::<u32>);
        let [left, bottom, right, top] = self.rectangle(tuple);
        let [x, y] = [left + right, bottom + top].map(|it| encode::ordered_float(it.to_bits(), 8));
        let coarse = curve((x >> 32) as u32, (y >> 32) as u32, 32);
        [coarse, curve(x as u32, y as u32, 32), tuple.tid().0 << 16]
    }
}

impl Order for Plane<'_> {
    #[inline]
    fn short_key(&self, tuple: Record) -> Option<ShortKey> {
        Some(self.position(tuple))
    }

    fn write_key(&self, _: Record, _: usize, _: &mut Bytes) {
        unreachable!("every key is short")
    }

    fn compare(&self, a: Record, b: Record) -> Ordering {
        self.position(a).cmp(&self.position(b))
    }
}

impl Recipe for Plane<'_> {
    type Space = ();

    fn space(&self, memory: &mut usize) {
        *memory -= super::slab_size::share_of(*memory);
    }

    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        (): &mut (),
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        let Tuple(tuple) = scratch.lend(|memory| self.core.leaf_tuple(row, tid, memory));
        sorter.push(self, tuple);
    }
}
