//! Merges sorted sources through a tournament tree.

use std::hint::select_unpredictable;

use crate::record::{self, Record};
use crate::{BLOCK_BYTES, Host, Source};

const PREFIX_WORDS: usize = 3;

struct Cursor<'a> {
    source: Box<dyn Source + 'a>,
    /// Empty once the source has ended.
    block: Vec<u8>,
    offset: usize,
    /// The current record's first key bytes, which decide most matches.
    prefix: [u64; PREFIX_WORDS],
}

impl Cursor<'_> {
    #[inline]
    fn rest(&self) -> &[u8] {
        &self.block[self.offset..]
    }

    /// Makes the record at `offset` current, and goes on to the next block if there is none.
    #[inline]
    fn settle(&mut self, host: &impl Host) {
        if self.offset == self.block.len() {
            host.poll();
            self.block.clear();
            self.offset = 0;
            self.source.refill(&mut self.block);
        }
        self.prefix = match self.rest() {
            [] => [u64::MAX; PREFIX_WORDS],
            rest => std::array::from_fn(|word| record::word(rest, 8 * word)),
        };
    }

    #[inline(never)]
    fn precedes_in_full(&self, other: &Self, host: &impl Host) -> bool {
        match (self.rest(), other.rest()) {
            ([], _) => false,
            (_, []) => true,
            (a, b) => Record::read(a).compare(Record::read(b), host).is_le(),
        }
    }

    #[inline(always)]
    fn precedes(&self, other: &Self, host: &impl Host) -> bool {
        // No branch depends on the order, which would be guessed wrong half the time.
        let (mut is_less, mut is_equal) = (false, true);
        for (a, b) in self.prefix.into_iter().zip(other.prefix) {
            is_less |= is_equal & (a < b);
            is_equal &= a == b;
        }
        if is_equal { self.precedes_in_full(other, host) } else { is_less }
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
            let mut cursor =
                Cursor { source, block: Vec::new(), offset: 0, prefix: [0; PREFIX_WORDS] };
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
            (winners[node], losers[node]) =
                if cursors[a].precedes(&cursors[b], host) { (a, b) } else { (b, a) };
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
            let mut node = (self.cursors.len() + winner) / 2;
            while node > 0 {
                let rival = self.losers[node];
                let holds = self.cursors[winner].precedes(&self.cursors[rival], self.host);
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
}

impl<H: Host> Source for Merge<'_, H> {
    fn refill(&mut self, block: &mut Vec<u8>) {
        if let ([only], false) = (&mut self.cursors[..], self.is_lent)
            && only.offset == 0
        {
            std::mem::swap(block, &mut only.block);
            return only.settle(self.host);
        }
        while block.len() < BLOCK_BYTES {
            let Some(rest) = self.advance() else { break };
            block.extend_from_slice(record::stored(rest));
        }
    }
}
