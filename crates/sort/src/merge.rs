//! Merges sorted sources through a tournament tree.

use std::hint::select_unpredictable;

use prefetch_index::prefetch_index;

use crate::record::{self, Record};
use crate::{BLOCK_BYTES, Host, Source};

/// A record's first key bytes, which decide most matches.
#[derive(Clone, Copy)]
struct Prefix(u64, u64, u64);

impl Prefix {
    const LAST: Self = Self(u64::MAX, u64::MAX, u64::MAX);

    /// Whether this is less than `other`. `tie` says so if they are equal. No branch depends on the
    /// order, which would be guessed wrong half the time.
    #[inline(always)]
    fn precedes(self, other: Self, tie: impl FnOnce() -> bool) -> bool {
        if (self.0 ^ other.0) | (self.1 ^ other.1) | (self.2 ^ other.2) == 0 {
            return tie();
        }
        let borrow = self.1.borrowing_sub(other.1, self.2 < other.2).1;
        self.0.borrowing_sub(other.0, borrow).1
    }

    /// Word by word, because a choice between whole values would go through memory.
    #[inline(always)]
    fn kept_if(self, is_kept: bool, other: Self) -> Self {
        Self(
            select_unpredictable(is_kept, self.0, other.0),
            select_unpredictable(is_kept, self.1, other.1),
            select_unpredictable(is_kept, self.2, other.2),
        )
    }
}

/// How far ahead a block is fetched into the cache. The processor follows too few streams itself.
const LOOKAHEAD_BYTES: usize = 192;

struct Cursor<'a> {
    source: Box<dyn Source + 'a>,
    /// Empty once the source has ended.
    block: Vec<u8>,
    offset: usize,
    prefix: Prefix,
}

impl Cursor<'_> {
    #[inline]
    fn rest(&self) -> &[u8] {
        &self.block[self.offset..]
    }

    /// Makes the record at `offset` current, and goes on to the next block if there is none.
    #[inline(always)]
    fn settle(&mut self, host: &impl Host) {
        if self.offset == self.block.len() {
            self.next_block(host);
        }
        prefetch_index(&self.block, self.offset + LOOKAHEAD_BYTES);
        self.prefix = match self.rest() {
            [] => Prefix::LAST,
            rest => Prefix(record::word(rest, 0), record::word(rest, 8), record::word(rest, 16)),
        };
    }

    #[cold]
    fn next_block(&mut self, host: &impl Host) {
        host.poll();
        self.block.clear();
        self.offset = 0;
        self.source.refill(&mut self.block);
    }

    #[inline(never)]
    fn precedes_in_full(&self, other: &Self, host: &impl Host) -> bool {
        match (self.rest(), other.rest()) {
            ([], _) => false,
            (_, []) => true,
            (a, b) => Record::read(a).compare(Record::read(b), host).is_le(),
        }
    }
}

pub struct Merge<'a, H> {
    host: &'a H,
    cursors: Vec<Cursor<'a>>,
    /// Node `n` names the loser of the match between the winners below its children `2n` and
    /// `2n + 1`. The cursors come after the last node. Node 0 names the winner of all.
    losers: Vec<usize>,
    /// Whether the caller holds the winner's record.
    is_lent: bool,
}

impl<'a, H: Host> Merge<'a, H> {
    pub fn new(sources: Vec<Box<dyn Source + 'a>>, host: &'a H) -> Self {
        let open = |source| {
            let mut cursor = Cursor { source, block: Vec::new(), offset: 0, prefix: Prefix::LAST };
            cursor.settle(host);
            cursor
        };
        let cursors: Vec<_> =
            sources.into_iter().map(open).filter(|it| !it.block.is_empty()).collect();
        let count = cursors.len();
        let (mut winners, mut losers): (Vec<_>, _) =
            ((0..count).chain(0..count).collect(), vec![0; count]);
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            let tie = || cursors[a].precedes_in_full(&cursors[b], host);
            (winners[node], losers[node]) =
                if cursors[a].prefix.precedes(cursors[b].prefix, tie) { (a, b) } else { (b, a) };
            losers[0] = winners[node];
        }
        Self { host, cursors, losers, is_lent: false }
    }

    /// The bytes from the next record on.
    #[inline]
    fn advance(&mut self) -> Option<&[u8]> {
        let mut winner = *self.losers.first()?;
        if self.is_lent {
            let cursor = &mut self.cursors[winner];
            cursor.offset += Record::read(cursor.rest()).size();
            cursor.settle(self.host);
            // The winner's prefix stays in registers, so that no match waits for a load.
            let (mut prefix, cursors) = (cursor.prefix, &self.cursors);
            let mut node = (cursors.len() + winner) / 2;
            while node > 0 {
                let rival = self.losers[node];
                let (theirs, tie) = (cursors[rival].prefix, || {
                    cursors[winner].precedes_in_full(&cursors[rival], self.host)
                });
                let holds = prefix.precedes(theirs, tie);
                prefix = prefix.kept_if(holds, theirs);
                (winner, self.losers[node]) =
                    select_unpredictable(holds, (winner, rival), (rival, winner));
                node /= 2;
            }
            self.losers[0] = winner;
        }
        let rest = self.cursors[winner].rest();
        self.is_lent = !rest.is_empty();
        self.is_lent.then_some(rest)
    }

    #[inline]
    pub fn next_record(&mut self) -> Option<Record<'_>> {
        self.advance().map(Record::read)
    }

    /// Puts about `bytes` of the next records into the empty `block`.
    pub(crate) fn fill(&mut self, block: &mut Vec<u8>, bytes: usize) {
        if let ([only], false, BLOCK_BYTES) = (&mut self.cursors[..], self.is_lent, bytes)
            && only.offset == 0
        {
            std::mem::swap(block, &mut only.block);
            return only.settle(self.host);
        }
        while block.len() < bytes {
            let Some(rest) = self.advance() else { break };
            block.extend_from_slice(record::stored(rest));
        }
    }
}

impl<H: Host> Source for Merge<'_, H> {
    fn refill(&mut self, block: &mut Vec<u8>) {
        self.fill(block, BLOCK_BYTES);
    }
}
