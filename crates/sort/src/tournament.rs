//! Finds the least of several sources' next records, through a tree of matches.

use std::hint::select_unpredictable;

use brisk_keys::Bytes;
use brisk_memory::BigVec;
use prefetch_index::prefetch_index;

use crate::key::{self, Limit};
use crate::rounds::compare_from;
use crate::{Block, Host, Order, Record, Source};

/// A record's first key words, which decide most matches.
#[derive(Clone, Copy)]
struct Prefix(u64, u64, u64);

impl Prefix {
    const WORDS: usize = 3;
    const FIRST: Self = Self(0, 0, 0);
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
const LOOKAHEAD_WORDS: usize = 24;
/// Keys grow longer when this many matches within one block's records tie where they are cut.
const TOLERATED_TIES: usize = 32;

struct Cursor<'a> {
    source: Box<dyn Source + 'a>,
    /// Empty once the source has ended.
    block: Block,
    offset: usize,
    prefix: Prefix,
    /// The rest of the key.
    suffix: Vec<u64>,
}

impl Cursor<'_> {
    #[inline(always)]
    fn record(&self) -> Option<Record<'_>> {
        (self.offset < self.block.len()).then(|| Record::read(&self.block[self.offset..]))
    }

    #[cold]
    fn next_block(&mut self, host: impl Host) {
        host.poll();
        self.offset = 0;
        self.source.refill(&mut self.block);
    }

    #[inline(always)]
    fn write_key(&mut self, order: &impl Order, limit: Option<Limit>, bytes: &mut Bytes) {
        self.suffix.clear();
        self.prefix = match (&self.block[self.offset..], limit) {
            ([], _) => Prefix::LAST,
            (_, None) => Prefix::FIRST,
            (rest, _) if let Some([a, b, c]) = order.short_key(Record::read(rest)) => {
                Prefix(a, b, c)
            }
            (rest, Some(limit)) => {
                let mut words = key::words(order, Record::read(rest), limit, bytes);
                let mut next = || words.next().unwrap_or(0);
                let prefix = Prefix(next(), next(), next());
                self.suffix.extend(words);
                prefix
            }
        };
    }
}

/// Decides the matches that prefixes leave open.
struct Referee<'a, O> {
    order: &'a O,
    limit: Limit,
    ties_at_limit: usize,
}

impl<O: Order> Referee<'_, O> {
    #[inline(never)]
    fn precedes(&mut self, a: &Cursor, b: &Cursor) -> bool {
        let (Some(first), Some(second)) = (a.record(), b.record()) else {
            return a.record().is_some();
        };
        let by_comparator = || {
            self.ties_at_limit += usize::from(self.limit.has_cut(Prefix::WORDS + a.suffix.len()));
            self.order.compare(first, second)
        };
        compare_from(&a.suffix, &b.suffix, 0).then_with(by_comparator).is_le()
    }
}

pub(crate) struct Tournament<'a, O, H> {
    referee: Referee<'a, O>,
    host: H,
    cursors: BigVec<Cursor<'a>>,
    /// Node `n` names the loser of the match between the winners below its children `2n` and
    /// `2n + 1`. The cursors come after the last node. Node 0 names the winner of all.
    losers: BigVec<usize>,
    /// Without keys, the comparator decides every match.
    has_keys: bool,
    bytes: Bytes,
}

impl<'a, O: Order, H: Host> Tournament<'a, O, H> {
    /// There is at least one source.
    pub fn new(
        sources: BigVec<Box<dyn Source + 'a>>,
        has_keys: bool,
        order: &'a O,
        host: H,
    ) -> Self {
        let open = |source| {
            let (block, prefix) = (Block::new(), Prefix::LAST);
            let mut cursor = Cursor { source, block, offset: 0, prefix, suffix: vec![] };
            cursor.next_block(host);
            cursor
        };
        let cursors: BigVec<_> = sources.into_iter().map(open).collect();
        let referee = Referee { order, limit: Limit::default(), ties_at_limit: 0 };
        let losers = BigVec::filled(0, cursors.len());
        let mut tournament = Self { referee, host, cursors, losers, has_keys, bytes: Bytes::new() };
        tournament.replay();
        tournament
    }

    pub fn use_keys(&mut self, has_keys: bool) {
        if std::mem::replace(&mut self.has_keys, has_keys) != has_keys {
            self.replay();
        }
    }

    /// Called between blocks of output.
    pub fn review_limit(&mut self) {
        if std::mem::take(&mut self.referee.ties_at_limit) > TOLERATED_TIES {
            self.referee.limit.revise();
            self.replay();
        }
    }

    /// Writes every key anew, and plays every match.
    #[cold]
    fn replay(&mut self) {
        let Self { referee, host, cursors, losers, has_keys, bytes } = self;
        let limit = has_keys.then_some(referee.limit);
        loop {
            host.poll();
            cursors.iter_mut().for_each(|cursor| cursor.write_key(referee.order, limit, bytes));
            if !referee.order.learn(0) {
                break;
            }
        }
        let count = cursors.len();
        let mut winners: BigVec<_> = (0..count).chain(0..count).collect();
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            let tie = || referee.precedes(&cursors[a], &cursors[b]);
            (winners[node], losers[node]) =
                if cursors[a].prefix.precedes(cursors[b].prefix, tie) { (a, b) } else { (b, a) };
            losers[0] = winners[node];
        }
        referee.ties_at_limit = 0;
    }

    /// The winning record, and the number of its source.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Record<'_>, usize)> {
        self.cursors[self.losers[0]].record().map(|record| (record, self.losers[0]))
    }

    /// The next record of each source that has one.
    pub fn heads(&self) -> impl Iterator<Item = Record<'_>> {
        self.cursors.iter().filter_map(Cursor::record)
    }

    /// Moves past the winning record, which has this many words.
    #[inline(always)]
    pub fn advance(&mut self, words: usize) {
        let Self { referee, host, cursors, losers, has_keys, bytes } = self;
        let mut winner = losers[0];
        let cursor = &mut cursors[winner];
        cursor.offset += words;
        if cursor.offset == cursor.block.len() {
            cursor.next_block(*host);
        }
        prefetch_index(&cursor.block, cursor.offset + LOOKAHEAD_WORDS);
        cursor.write_key(referee.order, has_keys.then_some(referee.limit), bytes);
        if referee.order.learn(1) {
            return self.replay();
        }
        // The winner's prefix stays in registers, so that no match waits for a load.
        let mut prefix = cursor.prefix;
        let mut node = (cursors.len() + winner) / 2;
        while node > 0 {
            let rival = losers[node];
            let theirs = cursors[rival].prefix;
            let holds =
                prefix.precedes(theirs, || referee.precedes(&cursors[winner], &cursors[rival]));
            prefix = prefix.kept_if(holds, theirs);
            (winner, losers[node]) = select_unpredictable(holds, (winner, rival), (rival, winner));
            node /= 2;
        }
        losers[0] = winner;
    }

    /// The rest of the winner's block, and the least record of all other sources if there is one.
    pub fn lead(&mut self) -> (&[u64], Option<Record<'_>>) {
        let Self { referee, cursors, losers, .. } = self;
        let path = std::iter::successors(Some((cursors.len() + losers[0]) / 2), |n| Some(n / 2));
        let rivals = path.take_while(|&node| node > 0).map(|node| &cursors[losers[node]]);
        let second = rivals.reduce(|a, b| {
            if a.prefix.precedes(b.prefix, || referee.precedes(a, b)) { a } else { b }
        });
        let winner = &cursors[losers[0]];
        (&winner.block[winner.offset..], second.and_then(Cursor::record))
    }
}
