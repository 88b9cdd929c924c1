//! The server's counts for each index, in a table of fixed size that takes no lock.
//!
//! An index has a place in one set of rows. If that set is full, the row that was used longest ago gives way, which
//! is also how a dropped index leaves. Two backends may each give the same index a row, so a reader adds them up.
//! A count that races with a reset or with the loss of its row may go astray.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::reasons::{Path, Reason, Verdict};
use crate::pg::Oid;
use crate::pg::process::session;
use crate::pg::storage::board::Board;

const SET_BITS: u32 = 9;
const ROWS_PER_SET: usize = 16;
const ROWS: usize = ROWS_PER_SET << SET_BITS;
/// A row has the time of its first count and of its latest, and then a cell for each event that has come up.
/// No index can have more events than that.
const ROW_WORDS: usize = 24;
/// A cell has the event's code above this many bits of count.
const COUNT_BITS: u32 = 48;
/// The key of a row that is being cleared. One that is free has zero.
const CLAIMED: u64 = u64::MAX;

/// It has every row's key, which is a database and an index, and then the rows.
static BOARD: Board = Board::new(c"pg_brisk statistics", ROWS * (1 + ROW_WORDS));

pub type Event = (Path, Verdict);

/// It is never zero.
#[inline]
pub fn code_of((path, verdict): Event) -> u16 {
    let reason = verdict.err().map_or(0, |reason| reason as u16 + 1);
    reason << 3 | (path as u16 + 1)
}

fn event_of(code: u16) -> Option<Event> {
    let path = *Path::ALL.get(usize::from(code & 7).checked_sub(1)?)?;
    match usize::from(code >> 3).checked_sub(1) {
        None => Some((path, Ok(()))),
        Some(reason) => Some((path, Err(*Reason::ALL.get(reason)?))),
    }
}

#[derive(Clone, Copy)]
struct Rows {
    keys: &'static [AtomicU64],
    rows: &'static [[AtomicU64; ROW_WORDS]],
}

impl Rows {
    fn open() -> Option<Self> {
        let (keys, rows) = BOARD.open()?.split_at(ROWS);
        Some(Self { keys, rows: rows.as_chunks().0 })
    }

    /// `None` if another backend has just taken the row that was to give way.
    fn find(self, key: u64, now: u64) -> Option<&'static [AtomicU64; ROW_WORDS]> {
        let set = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SET_BITS)) as usize;
        let numbers = set * ROWS_PER_SET..(set + 1) * ROWS_PER_SET;
        if let Some(own) = numbers.clone().find(|&at| self.keys[at].load(Acquire) == key) {
            return Some(&self.rows[own]);
        }
        let holders = numbers.map(|at| (at, self.keys[at].load(Relaxed)));
        let (oldest, holder) = holders
            .filter(|&(_, holder)| holder != CLAIMED)
            .min_by_key(|&(at, holder)| (holder != 0, self.rows[at][1].load(Relaxed)))?;
        self.keys[oldest].compare_exchange(holder, CLAIMED, Acquire, Relaxed).ok()?;
        let (times, cells) = self.rows[oldest].split_at(2);
        times.iter().for_each(|time| time.store(now, Relaxed));
        cells.iter().for_each(|cell| cell.store(0, Relaxed));
        self.keys[oldest].store(key, Release);
        Some(&self.rows[oldest])
    }
}

pub fn is_open() -> bool {
    BOARD.is_open()
}

/// Adds one transaction's counts.
pub struct Writer {
    rows: Rows,
    now: u64,
}

impl Writer {
    /// `None` if there is no shared memory to be had.
    pub fn new() -> Option<Self> {
        Some(Self { rows: Rows::open()?, now: session::statement_start() as u64 })
    }

    pub fn add(&self, index: u32, code: u16, amount: u64) {
        let key = u64::from(session::database().to_u32()) << 32 | u64::from(index);
        let found = (0..ROWS_PER_SET).find_map(|_| self.rows.find(key, self.now));
        let Some([_, latest, cells @ ..]) = found else { return };
        latest.store(self.now, Relaxed);
        let tag = u64::from(code) << COUNT_BITS;
        let is_own = |cell: &&AtomicU64| {
            let word = match cell.load(Relaxed) {
                0 => cell.compare_exchange(0, tag, Relaxed, Relaxed).err().unwrap_or(tag),
                word => word,
            };
            word >> COUNT_BITS == u64::from(code)
        };
        if let Some(cell) = cells.iter().find(is_own) {
            cell.fetch_add(amount, Relaxed);
        }
    }
}

/// How often one event has come up for one index.
pub struct Tally {
    pub database: Oid,
    pub index: Oid,
    pub event: Event,
    pub count: u64,
    /// When the index got its row, on the server's clock.
    pub since: i64,
}

pub fn tallies() -> impl Iterator<Item = Tally> {
    let rows = Rows::open().into_iter().flat_map(|all| all.keys.iter().zip(all.rows));
    let rows = rows.map(|(key, row)| (key.load(Acquire), row));
    rows.filter(|(key, _)| ![0, CLAIMED].contains(key)).flat_map(|(key, [since, _, cells @ ..])| {
        cells.iter().map(|cell| cell.load(Relaxed)).filter_map(move |word| {
            Some(Tally {
                database: ((key >> 32) as u32).into(),
                index: (key as u32).into(),
                event: event_of((word >> COUNT_BITS) as u16)?,
                count: word % (1 << COUNT_BITS),
                since: since.load(Relaxed) as i64,
            })
        })
    })
}

pub fn reset() {
    for key in Rows::open().into_iter().flat_map(|all| all.keys) {
        _ = key.fetch_update(Relaxed, Relaxed, |holder| (holder != CLAIMED).then_some(0));
    }
}
