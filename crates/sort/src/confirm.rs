//! Merges by guessed keys, and lets out only what the comparator has confirmed.
//!
//! Every source is in the comparator's order. A batch of records is drawn from them by key, and
//! sorted by the comparator, which takes one comparison for each if the guess was right. Those that
//! precede every source's next record are then in their final places. The others wait for the next
//! batch. Where that is most of them, the comparator does the drawing for a while.

use brisk_memory::BigVec;

use crate::tournament::Tournament;
use crate::{BLOCK_BYTES, BLOCK_WORDS, Block, Host, Order, Record, natural, reserve};

/// A batch has this many words, and an eighth of a block's for each source.
const BATCH_WORDS: usize = 2 * BLOCK_BYTES / 8;
/// The most batches that the comparator draws before the keys get another chance.
const LONGEST_PENALTY: usize = 64;

#[derive(Clone, Copy, Default)]
struct Drawn {
    at: u32,
    source: u32,
}

#[derive(Default)]
pub(crate) struct Confirmer {
    words: Vec<u64>,
    /// Sorted. The first `ready` are confirmed, and the first `given` of those have left.
    drawn: BigVec<Drawn>,
    ready: usize,
    given: usize,
    scratch: BigVec<Drawn>,
    batch_words: usize,
    /// How many more batches the comparator draws, and how many it did the last time.
    penalty: (usize, usize),
}

impl Confirmer {
    pub fn new(sources: usize) -> Self {
        Self { batch_words: BATCH_WORDS + sources * BLOCK_WORDS / 8, ..Self::default() }
    }

    fn record(&self, drawn: Drawn) -> Record<'_> {
        Record::read(&self.words[drawn.at as usize..])
    }

    pub fn fill<O: Order, H: Host>(
        &mut self,
        block: &mut Block,
        tournament: &mut Tournament<O, H>,
        order: &O,
        host: H,
    ) {
        loop {
            while self.given < self.ready {
                let record = self.record(self.drawn[self.given]);
                if block.len() + record.words().len() > BLOCK_WORDS {
                    return;
                }
                record.append_to(block);
                self.given += 1;
            }
            self.keep_unconfirmed();
            if self.drawn.is_empty() && tournament.peek().is_none() {
                return;
            }
            self.next_batch(tournament, order, host);
        }
    }

    fn keep_unconfirmed(&mut self) {
        let (mut kept, waiting) = (Vec::new(), &self.drawn[self.ready..]);
        reserve(&mut kept, waiting.iter().map(|&drawn| self.record(drawn).words().len()).sum());
        for number in self.ready..self.drawn.len() {
            let at = kept.len() as u32;
            self.record(self.drawn[number]).append_to(&mut kept);
            self.drawn[number].at = at;
        }
        self.drawn.drain(..self.ready);
        kept.clone_into(&mut self.words);
        (self.ready, self.given) = (0, 0);
    }

    fn next_batch<O: Order, H: Host>(
        &mut self,
        tournament: &mut Tournament<O, H>,
        order: &O,
        host: H,
    ) {
        let (has_keys, waiting) = (self.penalty.0 == 0, self.drawn.len());
        tournament.use_keys(has_keys);
        tournament.review_limit();
        let end = self.batch_words + if has_keys { 0 } else { self.words.len() };
        reserve(&mut self.words, end + BLOCK_WORDS);
        while self.words.len() < end
            && let Some((record, source)) = tournament.peek()
        {
            self.drawn.push(Drawn { at: self.words.len() as u32, source: source as u32 });
            record.append_to(&mut self.words);
            tournament.advance(record.words().len());
        }
        let comparisons = if has_keys || waiting > 0 { self.sort(order, host) } else { 0 };

        let least = tournament.heads().min_by(|&a, &b| order.compare(a, b));
        let precedes = |drawn: &Drawn| {
            least.is_none_or(|least| order.compare(self.record(*drawn), least).is_le())
        };
        let count = self.drawn.len();
        self.ready = match self.drawn.last().is_none_or(precedes) {
            true => count,
            false => self.drawn.partition_point(precedes),
        };
        let (left, last) = self.penalty;
        if !has_keys {
            // This holds for any order, and keeps a comparator that is none from filling memory.
            self.ready = self.ready.max(count - waiting);
            self.penalty.0 = left - 1;
        } else if 2 * self.ready < count || comparisons > 3 * count {
            let batches = (2 * last).clamp(1, LONGEST_PENALTY);
            self.penalty = (batches, batches);
        } else {
            self.penalty.1 = 0;
        }
    }

    /// Returns how many comparisons that took. Two records of one source need none.
    fn sort(&mut self, order: &impl Order, host: impl Host) -> usize {
        let Self { words, drawn, scratch, .. } = self;
        let record = |drawn: Drawn| Record::read(&words[drawn.at as usize..]);
        let mut comparisons = 0;
        scratch.resize(drawn.len(), Drawn::default());
        natural::sort(drawn, scratch, |a, b| {
            if a.source == b.source {
                return a.at < b.at;
            }
            host.poll();
            comparisons += 1;
            order.compare(record(a), record(b)).is_lt()
        });
        comparisons
    }
}
