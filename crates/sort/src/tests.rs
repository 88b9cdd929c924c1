use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;

use brisk_keys::Bytes;

use crate::{
    HEADER, Host, Merge, Order, Record, RunFile, Sorter, Source, Spill, fan_in, header, natural,
    records, splitters,
};

#[derive(Default)]
struct TestHost {
    polls: Cell<usize>,
    file: Rc<RefCell<Vec<u8>>>,
}

impl Spill for Rc<RefCell<Vec<u8>>> {
    fn write_at(&self, offset: u64, bytes: &[u8]) {
        let (mut file, end) = (self.borrow_mut(), offset as usize + bytes.len());
        let length = file.len().max(end);
        file.resize(length, 0);
        file[offset as usize..end].copy_from_slice(bytes);
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.borrow()[offset as usize..][..bytes.len()]);
    }
}

impl Host for &TestHost {
    type File = Rc<RefCell<Vec<u8>>>;

    fn poll(self) {
        self.polls.update(|polls| polls + 1);
    }

    fn create_spill(self) -> Self::File {
        Rc::clone(&self.file)
    }
}

type WriteKey = fn(&[u8], &mut Bytes);

/// Byte strings in their own order, with keys of any quality.
struct Strings {
    key: WriteKey,
    is_guess: bool,
    comparisons: Cell<usize>,
}

impl Strings {
    fn exact() -> Self {
        Self { is_guess: false, ..Self::guessed(|text, key| key.extend_from_slice(text)) }
    }

    fn guessed(key: WriteKey) -> Self {
        Self { key, is_guess: true, comparisons: Cell::new(0) }
    }
}

fn text(record: Record<'_>) -> &[u8] {
    &record.bytes()[HEADER..][..record.words()[0] as u16 as usize]
}

impl Order for Strings {
    fn write_key(&self, record: Record, _: usize, key: &mut Bytes) {
        (self.key)(text(record), key);
    }

    fn compare(&self, a: Record, b: Record) -> Ordering {
        self.comparisons.update(|count| count + 1);
        text(a).cmp(text(b))
    }

    fn is_guess(&self) -> bool {
        self.is_guess
    }
}

/// They share `prefix` bytes, then draw from `alphabet` values, among them both extremes.
fn strings(seed: u64, count: usize, prefix: usize, alphabet: u8) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut string = || {
        let mut text = vec![7; prefix];
        text.extend((0..rng.usize(..20)).map(|_| rng.u8(..=alphabet).wrapping_sub(1)));
        text
    };
    (0..count).map(|_| string()).collect()
}

fn sorted(input: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut sorted = input.to_vec();
    sorted.sort();
    sorted
}

fn fill<H: Host>(mut sorter: Sorter<H>, input: &[Vec<u8>], order: &impl Order) -> Sorter<H> {
    for text in input {
        let length = (HEADER + text.len()).next_multiple_of(8);
        let mut record = [&(header(length) | text.len() as u64).to_le_bytes(), &text[..]].concat();
        record.resize(length, 0);
        sorter.push(order, &record);
    }
    sorter
}

fn drain(sources: impl IntoIterator<Item = Box<dyn Source>>, order: &impl Order) -> Vec<Vec<u8>> {
    let (mut sorted, host) = (Vec::new(), TestHost::default());
    Merge::new(sources.into_iter().map(|source| source as _), order, &host)
        .for_each_block(|block| sorted.extend(records(block).map(|record| text(record).to_vec())));
    sorted
}

fn sort(input: &[Vec<u8>], memory: usize, order: &impl Order) -> Vec<Vec<u8>> {
    let host = TestHost::default();
    drain(fill(Sorter::new(memory, &host), input, order).finish(order).0, order)
}

#[test]
fn a_sort_matches_the_standard_one() {
    for (seed, count) in [0, 1, 2, 13, 25, 1000, 30_000].into_iter().enumerate() {
        for (prefix, alphabet) in [(0, 255), (0, 0), (0, 1), (5, 2), (300, 15), (4200, 3)] {
            let input = strings(seed as u64, count.min(9_000_000 / (prefix + 1)), prefix, alphabet);
            for memory in [0, 1 << 30] {
                let is_right = sort(&input, memory, &Strings::exact()) == sorted(&input);
                assert!(is_right, "{count} records, prefix {prefix}, alphabet {alphabet}");
            }
        }
    }
}

#[test]
fn keys_grow_until_they_tell_records_apart() {
    let input: Vec<_> = (0..20_000_u32)
        .map(|number| [&[7; 600][..], &number.reverse_bits().to_be_bytes()].concat())
        .collect();
    let order = Strings::exact();
    assert!(sort(&input, 1 << 30, &order) == sorted(&input));
    assert!(order.comparisons.get() < input.len() / 10, "{}", order.comparisons.get());
}

#[test]
fn the_comparator_has_the_last_word() {
    // Each with the comparisons that it may cost for a record, in memory and with a file.
    let guesses: [(WriteKey, [usize; 2]); 5] = [
        (|text, key| key.extend_from_slice(text), [2, 3]),
        // A few strays, far from their places.
        (
            |text, key| {
                key.extend(text.iter().map(|&it| if text[..].ends_with(&[9]) { !it } else { it }))
            },
            [4, 9],
        ),
        // Whole blocks in the wrong place, as with a contraction.
        (|text, key| key.extend(text.iter().map(|&it| if it == 100 { 3 } else { it })), [4, 8]),
        (|text, key| key.extend(text.iter().map(|it| it.reverse_bits())), [22, 24]),
        (|_, _| {}, [22, 24]),
    ];
    let input = strings(5, 150_000, 0, 255);
    for (number, (key, costs)) in guesses.into_iter().enumerate() {
        for (memory, cost) in [1 << 30, 0].into_iter().zip(costs) {
            let order = Strings::guessed(key);
            assert!(sort(&input, memory, &order) == sorted(&input), "guess {number}");
            let spent = order.comparisons.get() as f64 / input.len() as f64;
            assert!(spent < cost as f64 + 0.2, "guess {number} in {memory} bytes: {spent}");
        }
    }
}

#[test]
fn a_comparator_that_is_no_order_loses_nothing() {
    struct Dice(RefCell<fastrand::Rng>);
    impl Order for Dice {
        fn write_key(&self, record: Record, _: usize, key: &mut Bytes) {
            key.extend_from_slice(text(record));
        }

        fn compare(&self, _: Record, _: Record) -> Ordering {
            self.0.borrow_mut().i8(-1..=1).cmp(&0)
        }

        fn is_guess(&self) -> bool {
            true
        }
    }
    let input = strings(6, 100_000, 0, 255);
    assert!(sorted(&sort(&input, 0, &Dice(fastrand::Rng::with_seed(1).into()))) == sorted(&input));
}

#[test]
fn sorted_input_makes_one_run_and_takes_no_keys_if_they_are_guesses() {
    let (host, input) = (TestHost::default(), sorted(&strings(4, 200_000, 30, 255)));
    let guessed = Strings::guessed(|_, _| panic!("no key is needed"));
    for order in [&Strings::exact(), &guessed] {
        let (runs, _) = fill(Sorter::new(1 << 30, &host), &input, order).finish(order);
        assert_eq!(runs.len(), 1);
        assert!(drain(runs, order) == input);
    }
    assert!(guessed.comparisons.get() < input.len());
}

#[test]
fn records_fill_nearly_all_memory_before_any_goes_to_a_file() {
    let (host, order) = (TestHost::default(), Strings::exact());
    let (_, tally) =
        fill(Sorter::new(4 << 20, &host), &strings(7, 3900, 1000, 255), &order).finish(&order);
    assert!(tally.bytes > (4 << 20) * 94 / 100 && tally.spills == 0, "{}", tally.bytes);
}

#[test]
fn an_arena_counts_while_its_memory_is_held() {
    let (host, order) = (TestHost::default(), Strings::exact());
    let sorter = fill(Sorter::in_memory(1 << 20, &host), &strings(7, 15_000, 0, 255), &order);
    assert!(sorter.held_bytes() > 0 && sorter.footprint() >= sorter.held_bytes() + (1 << 20));
}

#[test]
fn the_longest_tuples_of_a_btree_leave_little_of_a_file_empty() {
    for prefix in (2400..2680).step_by(40) {
        let (host, order) = (TestHost::default(), Strings::exact());
        let (_, tally) =
            fill(Sorter::new(0, &host), &strings(8, 3000, prefix, 255), &order).finish(&order);
        assert!(host.file.borrow().len() < tally.bytes as usize * 11 / 10);
    }
}

#[test]
fn further_passes_reuse_the_file() {
    let (host, order, input) = (TestHost::default(), Strings::exact(), strings(1, 300_000, 150, 3));
    let (sources, tally) = fill(Sorter::new(0, &host), &input, &order).finish(&order);
    assert!(tally.spills as usize > 2 * fan_in(1 << 20));
    assert_eq!(sources.len(), fan_in(1 << 20));
    assert!(drain(sources, &order) == sorted(&input));
    assert!(host.file.borrow().len() < tally.bytes as usize * 105 / 100);
}

#[test]
fn slices_of_several_files_make_up_the_whole() {
    let order = Strings::exact();
    let unique = |(number, text): (u32, Vec<u8>)| [text, number.to_be_bytes().into()].concat();
    let input: Vec<_> = (0..).zip(strings(2, 120_000, 0, 255)).map(unique).collect();
    for input in [&input, &sorted(&input), &input[..3]] {
        let hosts = [(); 3].map(|()| TestHost::default());
        let shares = [&input[..0], &input[..input.len() / 3], &input[input.len() / 3..]];
        let store = |(share, host): (&[Vec<u8>], &TestHost)| {
            let sorter = Sorter::for_file(0, &RunFile::new(host.create_spill()), 2, host);
            fill(sorter, share, &order).finish_in_file(3, &order).0
        };
        let runs: Vec<_> = shares.into_iter().zip(&hosts).flat_map(store).collect();
        assert!(runs.len() <= 6);
        for parts in [1, 2, 7, 500] {
            let splitters = splitters(&runs, &vec![1; parts], &order);
            let bounds = Vec::from_iter(
                [None].into_iter().chain(records(&splitters).map(Some)).chain([None]),
            );
            let slice = |ends: &[_]| {
                drain(runs.iter().map(|run| run.slice([ends[0], ends[1]], &order)), &order)
            };
            let slices: Vec<_> = bounds.windows(2).map(slice).collect();
            assert!(slices.concat() == sorted(input));
            assert!(slices.iter().all(|slice| !slice.is_empty()));
            let largest = slices.iter().map(Vec::len).max().unwrap();
            assert!(parts > 7 || input.len() < 9 || largest < input.len() / parts * 5 / 4);
        }
    }
}

#[test]
fn the_merge_sort_is_stable_and_frugal() {
    let mut rng = fastrand::Rng::with_seed(3);
    let count = 1 << 14;
    let mut strays = Vec::from_iter(0..count);
    (0..10).for_each(|_| strays.swap(rng.usize(..count), rng.usize(..count)));
    let random = (0..count).map(|_| rng.usize(..count / 4)).collect();
    let inputs = [
        ((0..count).collect(), 1.0),
        ((0..count).rev().collect(), 1.0),
        (strays, 1.1),
        (random, 13.2),
    ];
    for (values, cost) in inputs {
        let mut items = Vec::from_iter(values.into_iter().zip(0..));
        let (mut expected, mut scratch, mut comparisons) = (items.clone(), items.clone(), 0.0);
        natural::sort(&mut items, &mut scratch, |a: (usize, usize), b| {
            comparisons += 1.0;
            a.0 < b.0
        });
        expected.sort();
        assert!(items == expected && comparisons <= cost * count as f64, "{comparisons}");
    }
}

#[test]
fn a_sort_of_nothing_but_ties_can_be_cancelled() {
    let (host, order) = (TestHost::default(), Strings { key: |_, _| {}, ..Strings::exact() });
    drop(fill(Sorter::new(1 << 30, &host), &strings(3, 50_000, 0, 9), &order).finish(&order));
    assert!(host.polls.get() > order.comparisons.get() - 10);
}
