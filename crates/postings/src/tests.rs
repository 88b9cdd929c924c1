use std::collections::{BTreeMap, BTreeSet};

use brisk_memory::BigVec;
use fastrand::Rng;

use crate::numbers::base_128;
use crate::segment::{self, Segment};
use crate::{Item, Postings, Union};

fn ascending(random: &mut Rng, count: usize) -> Vec<Item> {
    let bits = random.u32(8..=43);
    let items: BTreeSet<_> = (0..count).map(|_| random.u64(1..1 << bits)).collect();
    items.into_iter().collect()
}

#[test]
fn a_segment_has_gins_layout() {
    let mut bytes = Vec::new();
    let first = 0x0001_0002 << 11 | 3;
    assert_eq!(segment::write(&[first, first + 1, first + 301], 256, &mut bytes), 3);
    assert_eq!(bytes, [1, 0, 2, 0, 3, 0, 3, 0, 1, 0xAC, 2, 0]);
}

#[test]
fn numbers_of_every_length_have_gins_bytes() {
    for number in (0..56).flat_map(|bits| [(1_u64 << bits) - 1, 1 << bits, (2 << bits) - 1]) {
        let digits = (number | 1).ilog2() as usize / 7 + 1;
        let expected = std::array::from_fn(|at| {
            (number >> (7 * at)) as u8 & 0x7F | u8::from(at + 1 < digits) << 7
        });
        assert_eq!(base_128(number), (expected, digits), "{number}");
    }
}

#[test]
fn segments_keep_to_their_limit_and_give_the_items_back() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let (items, limit) = (ascending(&mut random, 500), 2 * random.usize(4..200));
        let (mut bytes, mut rest) = (Vec::new(), &items[..]);
        while !rest.is_empty() {
            let start = bytes.len();
            rest = &rest[segment::write(rest, limit, &mut bytes)..];
            assert!(bytes.len() - start <= limit);
        }
        let (mut read, mut rest) = (BigVec::new(), &bytes[..]);
        while let Some(segment) = Segment::take(&mut rest) {
            segment.read(&mut read);
        }
        assert!(rest.is_empty() && *read == *items);
    }
}

#[test]
fn a_table_agrees_with_a_map() {
    let mut random = Rng::with_seed(2);
    let (mut table, mut model) = (Postings::default(), BTreeMap::<_, Vec<Item>>::new());
    for _ in 0..50_000 {
        let key = vec![random.u8(..50); random.usize(..40)];
        let item = if random.bool() { random.u64(1..1 << 43) } else { random.u64(1..4) };
        if key.len() < 16 && random.bool() {
            let padded = std::array::from_fn(|at| key.get(at).copied().unwrap_or(0xFF));
            table.add_packed(u128::from_le_bytes(padded), key.len(), item).unwrap();
        } else {
            table.add(&key, item).unwrap();
        }
        model.entry(key).or_default().push(item);
    }
    table.settle().unwrap();
    assert!(table.len() == model.len() && table.find(&[50]).is_none());
    assert!((200_000..1_000_000).contains(&table.footprint()));
    let (table, emptied) = (table.take(), table);
    assert_eq!(emptied.footprint(), 0);
    for (key, mut expected) in model {
        let (number, mut items) = (table.find(&key).unwrap(), Vec::new());
        table.for_each_item(number, |item| items.push(item));
        expected.dedup();
        assert!(table.key(number) == key && items == expected);
    }
}

#[test]
fn a_union_hands_on_each_item_once_and_early() {
    let mut random = Rng::with_seed(3);
    let mut pieces: Vec<BTreeSet<Item>> = (0..400)
        .map(|piece| (0..1000).map(|_| piece / 2 * 5000 + random.u64(1..9000)).collect())
        .collect();
    pieces.sort_by_key(|piece| piece.first().copied());
    let (mut union, mut united, mut bytes) = (Union::default(), Vec::new(), Vec::new());
    for piece in &pieces {
        bytes.clear();
        segment::write(&piece.iter().copied().collect::<Vec<_>>(), 60_000, &mut bytes);
        union
            .push(Segment::take(&mut &bytes[..]).unwrap(), |items| united.extend_from_slice(items));
    }
    assert!(united.len() > 200_000);
    union.finish(|items| united.extend_from_slice(items));
    assert!(united.iter().eq(pieces.iter().flatten().collect::<BTreeSet<_>>()));
}
