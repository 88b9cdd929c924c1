//! The store of all chunks, in memory that all connections share, and when that memory grows.
//!
//! Work on the store runs under a lightweight lock, so it does not call the server.

use brisk_columns::store::{Geometry, MOST_SEGMENTS, Memory, MemoryMut, Store, Usage};
use bytemuck::{Pod, Zeroable};

use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::local::backend_local;
use crate::pg::process::session;
use crate::pg::relation::table::Table;
use crate::pg::storage::pool::{self, LockedPool, Pool};
use crate::pg::storage::segment::Segment;

/// The cache leaves this much of the system's shared memory to parallel queries.
const HEADROOM: usize = 32 << 20;
/// How long after the system has refused a segment a scan asks for one again.
const RETRY_MICROSECONDS: i64 = 60_000_000;

const _: () = assert!(MOST_SEGMENTS == pool::MOST_SEGMENTS);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// Zero until the first scan or fill.
    size: usize,
    /// When the backend that set the size had read its configuration.
    configured_at: i64,
    refused_at: i64,
    /// Until then, a worker counts as being at work.
    busy_until: i64,
}

backend_local! {
    static POOL: Pool<Header> = Pool::new(c"pg_brisk cache", c"BriskCache");
}

/// The lock, and the segments as they are under it.
pub struct Segments<'a, const IS_EXCLUSIVE: bool> {
    pool: LockedPool<'a, Header, IS_EXCLUSIVE>,
    /// Those of the directory, and of each other segment.
    bytes: [usize; 2],
}

impl<'a, const IS_EXCLUSIVE: bool> Segments<'a, IS_EXCLUSIVE> {
    /// `None` if there is no directory yet.
    #[inline]
    fn open(pool: LockedPool<'a, Header, IS_EXCLUSIVE>) -> Option<Store<Self>> {
        let geometry = (pool.count() > 0).then(|| Geometry::new(pool.header().size))?;
        let bytes = [0, 1].map(|number| geometry.segment_bytes(number).unwrap_or(0));
        Some(Store { geometry, memory: Self { pool, bytes } })
    }
}

impl<const IS_EXCLUSIVE: bool> Memory for Segments<'_, IS_EXCLUSIVE> {
    #[inline]
    fn count(&self) -> usize {
        self.pool.count()
    }

    #[inline]
    fn segment(&self, number: usize) -> &[u8] {
        &self.pool.segment(number)[..self.bytes[number.min(1)]]
    }
}

impl MemoryMut for Segments<'_, true> {
    #[inline]
    fn segment_mut(&mut self, number: usize) -> &mut [u8] {
        &mut self.pool.segment_mut(number)[..self.bytes[number.min(1)]]
    }
}

/// `None` if there is no store yet.
#[inline]
pub fn read<T>(work: impl FnOnce(&Store<Segments<false>>) -> T) -> Option<T> {
    POOL.with_borrow_mut(|pool| Segments::open(pool.lock()).map(|store| work(&store)))
}

pub fn write<T>(work: impl FnOnce(&mut Store<Segments<true>>) -> T) -> Option<T> {
    POOL.with_borrow_mut(|pool| Segments::open(pool.lock()).map(|mut store| work(&mut store)))
}

/// What the store knows a table by.
pub fn name_of(table: &Table) -> [u32; 2] {
    [session::database().to_u32(), table.oid().to_u32()]
}

/// Sets the store's size. Another than it has discards it, unless this backend has yet to read the setting
/// that another has.
pub fn configure(size: usize) {
    POOL.with_borrow_mut(|pool| {
        let (mut pool, configured_at) = (pool.lock::<true>(), session::configured_at());
        if pool.header().size != size && configured_at >= pool.header().configured_at {
            pool.discard();
            pool.set_header(Header { size, configured_at, refused_at: 0, ..pool.header() });
        }
    });
}

/// Changes the time until which a worker counts as being at work, unless `change` gives none. Returns whether it did.
pub fn change_lease(change: impl FnOnce(i64) -> Option<i64>) -> bool {
    POOL.with_borrow_mut(|pool| {
        let mut pool = pool.lock::<true>();
        let header = pool.header();
        change(header.busy_until)
            .map(|busy_until| pool.set_header(Header { busy_until, ..header }))
            .is_some()
    })
}

/// Changes what the store knows of a table, and returns that. `None` if there is no store yet.
pub fn change_usage(table: [u32; 2], change: impl FnOnce(&mut Usage)) -> Option<Usage> {
    write(|store| {
        let mut usage = store.usage(table).unwrap_or_default();
        change(&mut usage);
        store.set_usage(table, usage);
        usage
    })
}

/// Adds segments until a string of this length fits, or there can be no more. Unless it `insists`,
/// it does not soon ask again for memory that the system has refused.
pub fn grow_for(length: usize, insists: bool) {
    while POOL.with_borrow_mut(|pool| grow(pool, length, insists)).is_some() {}
}

/// No lock is held while the system makes the segment. `None` if there is nothing more to do.
fn grow(pool: &mut Pool<Header>, length: usize, insists: bool) -> Option<()> {
    let locked = pool.lock::<false>();
    let (header, seen @ (_, number)) = (locked.header(), (locked.generation(), locked.count()));
    if Segments::open(locked).map_or(header.size == 0, |store| store.has_room(length)) {
        return None;
    }
    let (bytes, now) = (Geometry::new(header.size).segment_bytes(number)?, session::now());
    (insists || now - header.refused_at >= RETRY_MICROSECONDS).then_some(())?;

    match Segment::create(HEADROOM).and_then(|_headroom| Segment::create(bytes)) {
        Ok(mut segment) => {
            if number == 0 {
                segment.clear();
            }
            let mut pool = pool.lock::<true>();
            if (pool.generation(), pool.count()) == seen {
                pool.push(segment);
            }
            Some(())
        }
        Err(reason) => {
            Error::new(Code::ERRCODE_OUT_OF_MEMORY, "the pg_brisk cache cannot grow")
                .detail(reason)
                .hint("Lower brisk.cache_size, or give the server more shared memory.")
                .log();
            let mut pool = pool.lock::<true>();
            pool.set_header(Header { refused_at: now, ..pool.header() });
            None
        }
    }
}
