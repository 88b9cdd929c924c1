//! Merges sorted sources.

use brisk_memory::BigVec;

use crate::confirm::Confirmer;
use crate::tournament::Tournament;
use crate::{
    BLOCK_BYTES, BLOCK_WORDS, Block, HeldRun, Host, Order, Record, Source, natural, records,
    reserve,
};

/// After this many records in a row from one source, the merge searches for the end of the streak.
/// That makes runs cheap to merge if they hardly overlap, as those of a sorted table do.
const STREAK: usize = 12;

/// How many runs of a file can be merged in this much memory. Each has a block, a key, and its part
/// in the batches that the comparator confirms.
pub fn fan_in(memory: usize) -> usize {
    (memory / (3 * BLOCK_BYTES / 2)).max(2)
}

enum Way<'a, O, H> {
    Single(Box<dyn Source + 'a>),
    Exact(Tournament<'a, O, H>),
    Guessed(Tournament<'a, O, H>, Confirmer),
}

pub struct Merge<'a, O, H> {
    way: Way<'a, O, H>,
    order: &'a O,
    host: H,
    /// Where the records of a streak start.
    starts: Vec<u16>,
}

impl<'a, O: Order, H: Host> Merge<'a, O, H> {
    pub fn new(
        sources: impl IntoIterator<Item = Box<dyn Source + 'a>>,
        order: &'a O,
        host: H,
    ) -> Self {
        let mut sources = BigVec::from_iter(sources);
        let way = match sources.len() {
            0 | 1 => Way::Single(sources.pop().unwrap_or_else(|| Box::new(HeldRun::default()))),
            _ if !order.is_guess() => Way::Exact(Tournament::new(sources, true, order, host)),
            // To decide between two takes the comparator no longer than to confirm.
            2 => Way::Exact(Tournament::new(sources, false, order, host)),
            count => {
                Way::Guessed(Tournament::new(sources, true, order, host), Confirmer::new(count))
            }
        };
        Self { way, order, host, starts: vec![] }
    }

    #[inline(always)]
    pub fn for_each_block(mut self, mut visit: impl FnMut(&[u64])) {
        let mut block = Block::new();
        loop {
            self.refill(&mut block);
            if block.is_empty() {
                return;
            }
            visit(&block);
        }
    }
}

impl<O: Order, H: Host> Source for Merge<'_, O, H> {
    fn refill(&mut self, block: &mut Block) {
        let Self { way, order, host, starts } = self;
        host.poll();
        block.clear();
        if !matches!(way, Way::Single(_)) {
            reserve(block, BLOCK_WORDS + 1);
        }
        match way {
            Way::Single(source) => source.refill(block),
            Way::Exact(tournament) => fill(block, tournament, starts, *order, *host),
            Way::Guessed(tournament, confirmer) => confirmer.fill(block, tournament, *order, *host),
        }
    }
}

fn fill<O: Order, H: Host>(
    block: &mut Block,
    tournament: &mut Tournament<O, H>,
    starts: &mut Vec<u16>,
    order: &O,
    host: H,
) {
    let (mut previous, mut streak) = (usize::MAX, 0);
    tournament.review_limit();
    while let Some((record, source)) = tournament.peek()
        && block.len() + record.words().len() <= BLOCK_WORDS
    {
        host.poll();
        (previous, streak) = (source, (streak + 1) * usize::from(source == previous));
        let length = block.len();
        if streak < STREAK {
            record.append_to(block);
        } else {
            let (lead, rival) = tournament.lead();
            let words = streak_words(lead, rival, BLOCK_WORDS - length, starts, order);
            block.extend_from_slice(&lead[..words]);
            streak = 0;
        }
        tournament.advance(block.len() - length);
    }
}

/// The words of the first record of `lead`, and of those after it that precede `rival` and fit.
#[inline(never)]
fn streak_words(
    lead: &[u64],
    rival: Option<Record>,
    room: usize,
    starts: &mut Vec<u16>,
    order: &impl Order,
) -> usize {
    let record = |start: u16| Record::read(&lead[start.into()..]);
    let precedes = |start| rival.is_none_or(|rival| order.compare(record(start), rival).is_le());
    let (mut end, mut step) = (record(0).words().len(), STREAK);
    // The records' places are found a stretch at a time, since the streak may end soon.
    loop {
        starts.clear();
        for next in records(&lead[end..]).take(step) {
            if end + next.words().len() > room {
                break;
            }
            starts.push(end as u16);
            end += next.words().len();
        }
        match starts.split_last() {
            None => return end,
            Some((&last, _)) if precedes(last) => step *= 4,
            Some((_, others)) => return starts[natural::gallop(others, precedes)].into(),
        }
    }
}
