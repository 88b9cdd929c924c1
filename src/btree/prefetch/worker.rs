//! Who starts a read. On a fast disk, asking the kernel for a block takes a third of an insert's time,
//! so a backend that asks for many has a background worker do that.
//!
//! The worker has no database, takes no lock and touches no buffer. Requests are only hints: one that
//! is lost, or is for a file that has since gone, changes nothing.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::pg::BlockNumber;
use crate::pg::ffi::local::backend_local;
use crate::pg::process::background::{self, OnWords, export_job};
use crate::pg::relation::index::Index;
use crate::pg::storage::blocks::{BlockAddress, BlockFile};
use crate::pg::storage::segment::Words;

const RING: usize = 256;
/// A backend asks for a worker after this many reads of its own, and then at this interval.
const FIRST_REQUEST: u32 = 100;
const REQUEST_INTERVAL: u32 = 1024;
/// Waking the worker takes a system call too.
const READS_PER_WAKE: u32 = 16;
/// Whole files take turns with each other, and with the requests for single blocks.
const BLOCKS_PER_TURN: usize = 32;
const IDLE_MILLISECONDS: u32 = 100;

export_job! {
    const PREFETCHER: Job<OnWords> = brisk_prefetch_worker(c"pg_brisk prefetcher", serve);
}

backend_local! {
    /// Those of this backend's queue, which lasts as long as it does.
    static WORDS: Option<Words> = None;
}

thread_local! {
    /// Since the last that it left to a worker.
    static OWN_READS: Cell<u32> = const { Cell::new(0) };
}

/// Who has started to read a leaf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetcher {
    Backend,
    Worker,
}

type Request = [AtomicU32; 4];

struct Queue<'a> {
    /// The worker's number among all processes, plus one. Zero while there is none.
    worker: &'a AtomicU32,
    sent: &'a AtomicU32,
    taken: &'a AtomicU32,
    ring: &'a [Request],
}

impl<'a> Queue<'a> {
    /// The counters take the place of one request.
    const WORDS: usize = (1 + RING) * size_of::<Request>() / size_of::<AtomicU32>();

    fn of(words: &'a Words) -> Self {
        let ([worker, sent, taken, _], ring) =
            words.get().as_chunks().0.split_first().expect("a queue");
        Self { worker, sent, taken, ring }
    }

    fn has_worker(&self) -> bool {
        self.worker.load(Relaxed) != 0
    }

    fn has_room(&self) -> bool {
        (self.sent.load(Relaxed).wrapping_sub(self.taken.load(Acquire)) as usize) < RING
    }

    fn send(&self, address: BlockAddress) {
        let (number, words): (_, [u32; 4]) = (self.sent.load(Relaxed), bytemuck::cast(address));
        self.ring[number as usize % RING]
            .iter()
            .zip(words)
            .for_each(|(to, it)| to.store(it, Relaxed));
        let sent = number.wrapping_add(1);
        self.sent.store(sent, Release);
        if sent.is_multiple_of(READS_PER_WAKE)
            && let Some(worker) = self.worker.load(Relaxed).checked_sub(1)
        {
            background::wake(worker);
        }
    }

    fn receive(&self) -> Option<BlockAddress> {
        let number = Some(self.taken.load(Relaxed)).filter(|&it| it != self.sent.load(Acquire))?;
        let words = self.ring[number as usize % RING].each_ref().map(|word| word.load(Relaxed));
        self.taken.store(number.wrapping_add(1), Release);
        Some(bytemuck::cast(words))
    }
}

/// Starts to read a block, unless it is in the server's buffers.
pub fn start_read(index: &Index, block: BlockNumber, may_delegate: bool) -> Option<Fetcher> {
    let file = BlockFile::of_index(index);
    let Some(address) = BlockAddress::new(file, block).filter(|_| may_delegate) else {
        return file.prefetch(block).then_some(Fetcher::Backend);
    };
    WORDS.with_borrow_mut(|words| {
        let queue = words.as_ref().map(Queue::of).filter(Queue::has_worker);
        if let Some(queue) = queue.as_ref().filter(|queue| queue.has_room()) {
            (!address.is_in_shared_buffers()).then(|| queue.send(address))?;
            OWN_READS.set(0);
            return Some(Fetcher::Worker);
        }
        file.prefetch(block).then_some(())?;
        if queue.is_none() {
            miss_worker(words, 1);
        }
        Some(Fetcher::Backend)
    })
}

/// Has the worker read a whole file, and returns false if there is none yet. The backend has done so many `reads`
/// of its own meanwhile.
pub fn read_whole(file: BlockAddress, reads: u32) -> bool {
    WORDS.with_borrow_mut(|words| {
        let Some(queue) = words.as_ref().map(Queue::of).filter(Queue::has_worker) else {
            miss_worker(words, reads);
            return false;
        };
        queue.has_room().then(|| queue.send(file)).is_some()
    })
}

/// Counts reads that a worker could have started, and asks for one now and then.
fn miss_worker(words: &mut Option<Words>, reads: u32) {
    let before = OWN_READS.replace(OWN_READS.get().wrapping_add(reads));
    let requests = |reads: u32| reads.wrapping_sub(FIRST_REQUEST) / REQUEST_INTERVAL;
    if requests(before) != requests(OWN_READS.get()) {
        *words = words.take().or_else(|| Words::create(Queue::WORDS));
        words.iter().for_each(|words| _ = PREFETCHER.start(words));
    }
}

fn serve(words: &Words) {
    /// Also after an error, which a file that has been dropped brings.
    struct Resign<'a>(&'a AtomicU32);
    impl Drop for Resign<'_> {
        fn drop(&mut self) {
            self.0.store(0, Release);
        }
    }

    let queue = Queue::of(words);
    if queue.worker.compare_exchange(0, background::own_number() + 1, Acquire, Relaxed).is_err() {
        return;
    }
    let (_resign, mut idle) = (Resign(queue.worker), 0);
    queue.taken.store(queue.sent.load(Relaxed), Release);
    let mut files = VecDeque::<(BlockAddress, Range<BlockNumber>)>::new();
    while idle < IDLE_MILLISECONDS && !background::is_stopping() {
        // The short sleep sees to a statement's last few requests, for which nobody wakes us. Even one of no
        // length notices that the server has gone.
        background::sleep(files.is_empty().into());
        if let Some((file, mut blocks)) = files.pop_front() {
            blocks.by_ref().take(BLOCKS_PER_TURN).for_each(|block| file.touch(block));
            files.extend((!blocks.is_empty()).then_some((file, blocks)));
        } else {
            idle += 1;
        }
        while !background::is_stopping()
            && let Some(address) = queue.receive()
        {
            match address.whole_file() {
                Some(blocks) => files.push_back((address, blocks)),
                None => address.start_read(),
            }
            idle = 0;
        }
    }
}
