//! When to read leaves ahead, and how far.
//!
//! Finding a leaf early costs a descent, and asking for it a system call, so both pay only where a
//! read would wait for the disk. A prefetched read says nothing about that. So a statement takes
//! turns: it times its reads until several are slow, prefetches for a spell, and times them again.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::worker::Fetcher;
use crate::pg::process::session::{blocks_read, chosen_io_concurrency};
use crate::{settings, stats};

/// Reads in flight. PostgreSQL's defaults of 1 and 16 are too few for one insert's small work.
const DEPTH: usize = 64;
/// A read from the kernel's cache takes less, even with a dirty buffer to write out first.
const SLOW_READ: Duration = Duration::from_micros(40);
/// A slow read takes about as long as finding this many leaves early.
const SLOW_READ_HEAT: u32 = 16;
const HOT: u32 = 3 * SLOW_READ_HEAT;
/// The entries in the first spell, and in the longest.
const SPELLS: (u32, u32) = (1 << 10, 1 << 14);

/// After this many inserts without a read, the next few go unwatched.
const CALM: u32 = 16;
const NAP: u32 = 512;

/// How many more entries of unique indexes go straight to core, without so much as a look at the
/// scope. Watching would cost an insert of ascending keys a tenth of its time.
static NAPPING: AtomicU32 = AtomicU32::new(0);

pub fn wake() {
    NAPPING.store(0, Relaxed);
}

pub fn nap() {
    NAPPING.store(NAP, Relaxed);
}

#[inline]
pub fn is_napping() -> bool {
    let left = NAPPING.load(Relaxed);
    NAPPING.store(left.saturating_sub(1), Relaxed);
    left > 0
}

/// A worker starts reads in groups, which a shallow window would not hide.
pub fn may_delegate() -> bool {
    settings::ENABLE_PREFETCH_WORKER.get()
        && chosen_io_concurrency().is_none_or(|depth| depth >= DEPTH)
}

/// One statement's view of the disk.
pub struct Pace {
    depth: usize,
    is_always_hot: bool,
    heat: u32,
    /// Entries left in this spell, and the length of the next.
    spell: (u32, u32),
    /// Only work that follows a read is timed, so a statement without reads never asks the clock.
    has_just_read: bool,
    without_reads: u32,
    started: Option<(i64, Option<Instant>)>,
}

impl Pace {
    pub fn new() -> Self {
        let depth = chosen_io_concurrency().unwrap_or(DEPTH);
        Self::with(if settings::ENABLE_PREFETCH.get() { depth } else { 0 }, settings::EAGER.get())
    }

    fn with(depth: usize, is_eager: bool) -> Self {
        let (is_always_hot, spell) = (is_eager && depth > 0, (0, SPELLS.0));
        Self {
            depth,
            is_always_hot,
            heat: 0,
            spell,
            has_just_read: false,
            without_reads: 0,
            started: None,
        }
    }

    /// Whether to leave off watching for a while.
    #[inline]
    pub fn is_calm(&mut self) -> bool {
        let is_calm = self.without_reads >= CALM && !self.is_hot();
        if is_calm {
            self.without_reads = 0;
        }
        is_calm || self.depth == 0
    }

    /// Whether to prefetch now.
    #[inline]
    pub fn is_hot(&self) -> bool {
        self.spell.0 > 0 || self.is_always_hot
    }

    /// Marks the start of an insert.
    #[inline]
    pub fn start(&mut self) {
        if self.depth > 0 && !self.is_hot() {
            self.started = Some((blocks_read(), self.has_just_read.then(Instant::now)));
        }
    }

    /// Marks its end. The work other than reading took about `allowance`.
    #[inline]
    pub fn stop(&mut self, allowance: Duration) {
        if let Some((before, start)) = self.started.take() {
            let reads = (blocks_read() - before) as u32;
            let time = start.filter(|_| reads > 0).map(|start| start.elapsed());
            self.note(reads, time.map(|time| time.saturating_sub(allowance)));
        }
    }

    #[inline]
    fn note(&mut self, reads: u32, time: Option<Duration>) {
        let is_slow = time.is_some_and(|time| time > SLOW_READ * reads);
        self.heat = if is_slow { self.heat + SLOW_READ_HEAT } else { self.heat.saturating_sub(1) };
        self.without_reads = if reads > 0 { 0 } else { self.without_reads + 1 };
        self.has_just_read = reads > 0 || self.heat > 0;
        if self.heat >= HOT {
            (self.heat, self.spell) = (0, (self.spell.1, SPELLS.1.min(2 * self.spell.1)));
        }
    }

    /// Runs `prefetch` unless the index is in memory, and returns whether that started a read.
    #[inline]
    pub fn prefetch(
        &mut self,
        residency: &mut Residency,
        prefetch: impl FnOnce() -> Option<Fetcher>,
    ) -> bool {
        self.spell.0 = self.spell.0.saturating_sub(1);
        let fetcher = (self.is_always_hot || residency.is_in_doubt()).then(prefetch).flatten();
        if let Some(fetcher) = fetcher {
            *residency = Residency::default();
            stats::LEAVES_PREFETCHED.add(1);
            stats::LEAVES_DELEGATED.add((fetcher == Fetcher::Worker).into());
        }
        fetcher.is_some()
    }
}

/// For how many entries of one index no leaf has had to be read.
#[derive(Default)]
pub struct Residency(u32);

impl Residency {
    /// After a long run of leaves in shared buffers, only a sample of the entries is looked up.
    #[inline]
    fn is_in_doubt(&mut self) -> bool {
        self.0 = self.0.wrapping_add(1);
        self.0 < 64 || self.0.is_multiple_of(16)
    }
}

/// Work for which reads have been started, oldest first.
pub struct Window<T> {
    items: VecDeque<(T, usize)>,
    reads: usize,
}

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), reads: 0 }
    }
}

impl<T> Window<T> {
    /// Where few leaves need a read, few reads are in flight: each item takes memory.
    #[inline]
    pub fn has_room(&self, pace: &Pace) -> bool {
        pace.is_hot() && self.reads < pace.depth && self.items.len() < 16 * pace.depth
    }

    pub fn push(&mut self, item: T, reads: usize) {
        if self.items.len() == self.items.capacity() {
            let bytes = 2 * self.items.len() * size_of::<(T, usize)>();
            brisk_memory::grow(bytes, || self.items.try_reserve(1));
        }
        self.items.push_back((item, reads));
        self.reads += reads;
    }

    #[inline]
    pub fn pop_if(&mut self, test: impl FnOnce(&T) -> bool) -> Option<T> {
        let (item, reads) = self.items.pop_front_if(|(item, _)| test(item))?;
        self.reads -= reads;
        Some(item)
    }

    pub fn newest(&self) -> Option<&T> {
        self.items.back().map(|(item, _)| item)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DISK: Option<Duration> = Some(Duration::from_micros(150));
    const CACHE: Option<Duration> = Some(Duration::from_micros(8));

    /// How many of `entries` fall in a spell, if the other entries' reads take `time`.
    fn hot_entries(
        pace: &mut Pace,
        entries: usize,
        time: impl Fn(usize) -> Option<Duration>,
    ) -> usize {
        let is_hot = |entry: &usize| {
            let is_hot = pace.is_hot();
            match is_hot {
                true => drop(pace.prefetch(&mut Residency::default(), || Some(Fetcher::Backend))),
                false => pace.note(time(*entry).is_some().into(), time(*entry)),
            }
            is_hot
        };
        (0..entries).filter(is_hot).count()
    }

    #[test]
    fn prefetching_follows_the_speed_of_reads() {
        let mut pace = Pace::with(DEPTH, false);
        assert_eq!(hot_entries(&mut pace, 100_000, |_| CACHE), 0);
        assert!(hot_entries(&mut pace, 100_000, |_| DISK) > 99_900);
        assert!(hot_entries(&mut pace, 100_000, |_| CACHE) <= SPELLS.1 as usize);
        assert!(hot_entries(&mut pace, 100_000, |_| DISK) > 99_900);
    }

    #[test]
    fn a_rare_slow_read_starts_nothing() {
        let time = |entry: usize| DISK.filter(|_| entry.is_multiple_of(50));
        assert_eq!(hot_entries(&mut Pace::with(DEPTH, false), 100_000, time), 0);
    }

    #[test]
    fn a_window_holds_no_more_reads_than_the_depth() {
        let (pace, mut window) = (Pace::with(5, true), Window::default());
        while window.has_room(&pace) {
            window.push((), 1);
        }
        assert_eq!(window.reads, 5);
        assert!(!Window::<()>::default().has_room(&Pace::with(0, true)));
    }
}
