//! Merges sorted sources through a tournament tree.

use crate::record::{self, Record};
use crate::{BLOCK_BYTES, Host, Source};

struct Cursor<'a> {
    source: Box<dyn Source + 'a>,
    /// Empty once the source has ended.
    block: Vec<u8>,
    offset: usize,
    /// The current record's first key bytes, which decide most matches.
    prefix: u128,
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
            [] => u128::MAX,
            rest => u128::from(record::word(rest, 0)) << 64 | u128::from(record::word(rest, 8)),
        };
    }

    #[inline]
    fn precedes(&self, other: &Self, host: &impl Host) -> bool {
        if self.prefix != other.prefix {
            return self.prefix < other.prefix;
        }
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
    /// Node `n` names the winner among its children `2n` and `2n + 1`. The root is node 1.
    winners: Vec<usize>,
    /// The cursor whose record the caller holds.
    lent: Option<usize>,
}

impl<'a, H: Host> Merge<'a, H> {
    pub fn new(sources: Vec<Box<dyn Source + 'a>>, host: &'a H) -> Self {
        let count = sources.len();
        let open = |source| {
            let mut cursor = Cursor { source, block: Vec::new(), offset: 0, prefix: 0 };
            cursor.settle(host);
            cursor
        };
        let cursors = sources.into_iter().map(open).collect();
        let winners = (0..count).chain(0..count).collect();
        let mut merge = Self { host, cursors, winners, lent: None };
        (1..count).rev().for_each(|node| merge.play(node));
        merge
    }

    #[inline]
    fn play(&mut self, node: usize) {
        let (a, b) = (self.winners[2 * node], self.winners[2 * node + 1]);
        self.winners[node] =
            if self.cursors[a].precedes(&self.cursors[b], self.host) { a } else { b };
    }

    /// The bytes from the next record on.
    #[inline]
    fn advance(&mut self) -> Option<&[u8]> {
        if let Some(lent) = self.lent.take() {
            let cursor = &mut self.cursors[lent];
            cursor.offset += Record::read(cursor.rest()).size();
            cursor.settle(self.host);
            let mut node = (self.cursors.len() + lent) / 2;
            while node > 0 {
                self.play(node);
                node /= 2;
            }
        }
        let winner = *self.winners.get(1)?;
        let rest = Some(self.cursors[winner].rest()).filter(|rest| !rest.is_empty())?;
        self.lent = Some(winner);
        Some(rest)
    }

    #[inline]
    pub fn next_record(&mut self) -> Option<Record<'_>> {
        self.advance().map(Record::read)
    }
}

impl<H: Host> Source for Merge<'_, H> {
    fn refill(&mut self, block: &mut Vec<u8>) {
        if let ([only], None) = (&mut self.cursors[..], self.lent)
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
