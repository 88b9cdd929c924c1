use std::cell::Cell;
use std::cmp::Ordering;

use crate::{Host, Merge, Sorter, Source, Spill};

#[derive(Default)]
struct TestHost {
    polls: Cell<usize>,
}

impl Spill for Vec<u8> {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) {
        assert_eq!(offset as usize, self.len(), "runs are appended");
        self.extend_from_slice(bytes);
    }

    fn read_at(&mut self, offset: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self[offset as usize..][..bytes.len()]);
    }
}

impl Host for TestHost {
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        a.cmp(b)
    }

    fn poll(&self) {
        self.polls.set(self.polls.get() + 1);
    }

    fn create_spill(&self) -> Box<dyn Spill> {
        Box::new(Vec::new())
    }

    fn out_of_memory(&self, bytes: usize) -> ! {
        panic!("no room for {bytes} bytes")
    }
}

type Records = Vec<(Vec<u8>, Vec<u8>)>;

/// Keys share `prefix` bytes, then draw from `alphabet` values, among them both extremes.
fn records(seed: u64, count: usize, prefix: usize, alphabet: u8) -> Records {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut record = || {
        let mut key = vec![7; prefix];
        key.extend((0..rng.usize(..20)).map(|_| rng.u8(..=alphabet).wrapping_sub(1)));
        (key, (0..rng.usize(..12)).map(|_| rng.u8(..)).collect())
    };
    (0..count).map(|_| record()).collect()
}

fn drain(mut merge: Merge<TestHost>) -> Records {
    let mut sorted = Vec::new();
    while let Some(record) = merge.next_record() {
        sorted.push((record.key.to_vec(), record.payload.to_vec()));
    }
    assert!(merge.next_record().is_none());
    sorted
}

fn fill<'a>(
    input: &[(Vec<u8>, Vec<u8>)],
    memory: usize,
    host: &'a TestHost,
) -> Sorter<&'a TestHost> {
    let mut sorter = Sorter::new(memory, host);
    input.iter().for_each(|(key, payload)| sorter.push(key, payload));
    sorter
}

#[test]
fn memory_sort_matches_the_standard_sort() {
    let host = TestHost::default();
    for (seed, count) in [0, 1, 2, 13, 25, 1000, 30_000].into_iter().enumerate() {
        for (prefix, alphabet) in [(0, 255), (0, 0), (0, 1), (5, 2), (300, 15)] {
            let mut input = records(seed as u64, count, prefix, alphabet);
            let sorter = fill(&input, 1 << 30, &host);
            assert_eq!(sorter.runs_spilled(), 0);
            let sorted = drain(Merge::new(sorter.finish(), &host));
            input.sort();
            assert!(sorted == input, "{count} records, prefix {prefix}, alphabet {alphabet}");
        }
    }
}

#[test]
fn more_runs_than_memory_can_merge_take_another_pass() {
    let host = TestHost::default();
    // Short records go in short blocks, so that more runs fit the memory.
    for (count, prefix, fan_in) in [(400_000, 150, 62), (300, 60_000, 8)] {
        let mut input = records(1, count, prefix, 3);
        let sorter = fill(&input, 0, &host);
        assert!(sorter.runs_spilled() > fan_in);
        let sources = sorter.finish();
        assert_eq!(sources.len(), fan_in);
        input.sort();
        assert!(drain(Merge::new(sources, &host)) == input);
    }
}

#[test]
fn input_larger_than_an_arena_is_held_in_runs() {
    let host = TestHost::default();
    let shuffled = records(4, 120_000, 200, 255);
    let mut sorted = shuffled.clone();
    sorted.sort();
    for (input, sources) in [(&shuffled, 4), (&sorted, 2)] {
        let runs = fill(input, 1 << 30, &host).finish();
        assert_eq!(runs.len(), sources);
        assert!(drain(Merge::new(runs, &host)) == sorted);
    }
    let sorter = fill(&shuffled, 20 << 20, &host);
    assert_eq!(sorter.runs_spilled(), 1);
    assert!(drain(Merge::new(sorter.finish(), &host)) == sorted);
}

#[test]
fn merges_feed_other_merges() {
    let host = TestHost::default();
    let mut input = records(2, 90_000, 0, 255);
    let shares = [(&input[..0], 0), (&input[..40_000], 0), (&input[40_000..], 1 << 30)];
    let sources = shares.map(|(share, memory)| {
        Box::new(Merge::new(fill(share, memory, &host).finish(), &host)) as Box<dyn Source>
    });
    let sorted = drain(Merge::new(sources.into(), &host));
    input.sort();
    assert!(sorted == input);
}

#[test]
fn a_sort_of_nothing_but_ties_can_be_cancelled() {
    let host = TestHost::default();
    let input: Records = records(3, 50_000, 0, 0).into_iter().map(|(_, p)| (vec![], p)).collect();
    drop(fill(&input, 1 << 30, &host).finish());
    assert!(host.polls.get() > 1000);
}
