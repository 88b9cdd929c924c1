use std::collections::BTreeMap;

use brisk_columns::numeric::{Decimal, power};
use fastrand::Rng;

use crate::*;

fn lane_of(values: &[Option<i64>]) -> Lane<'static> {
    let present = values.iter().map(|it| if it.is_some() { u8::MAX } else { 0 });
    Lane::new(values.iter().map(|it| it.unwrap_or(7)).collect(), present.collect(), Form::Words)
}

#[test]
fn integers_are_exact_or_in_doubt_and_only_active_rows_are() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let (bits, shift) = ([16, 32, 64][rng.usize(..3)], rng.u32(..64));
        let [a, b] =
            [(); 2].map(|()| [(); 4].map(|()| (rng.u8(..) > 30).then(|| rng.i64(..) >> shift)));
        let active = [(); 4].map(|()| if rng.bool() { u8::MAX } else { 0 });
        let (operation, exact): (_, fn(i128, i128) -> Option<i128>) = match rng.u8(..4) {
            0 => (Operation::Add, i128::checked_add),
            1 => (Operation::Subtract, i128::checked_sub),
            2 => (Operation::Multiply, i128::checked_mul),
            _ => (Operation::Divide, i128::checked_div),
        };
        let rows = || (0..4).filter(|&row| active[row] != 0);
        let expected = rows().map(|row| match a[row].zip(b[row]) {
            None => Some(Item::Null),
            Some((a, b)) => exact(a.into(), b.into())
                .filter(|it| (-1 << (bits - 1)..1 << (bits - 1)).contains(it))
                .map(|it| Item::Word(it as i64)),
        });
        let found =
            Arithmetic::Integer(bits).apply(operation, [lane_of(&a), lane_of(&b)], &active).ok();
        assert_eq!(
            found.as_ref().map(|it| rows().map(|row| it.item(row)).collect()),
            expected.collect::<Option<Vec<_>>>()
        );
    }
}

#[test]
fn groups_come_in_order_with_exact_sums_and_their_own_scales() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let mut groups = Groups::new(&[false], vec![Input::new(&[Fold::NumericSum])], false);
        let (spread, most_scale) = (1 << rng.u32(..12), rng.u8(..6));
        let (mut order, mut model) = (vec![], BTreeMap::new());
        for _ in 0..4 {
            let keys = [(); 50].map(|()| (rng.u8(..) > 9).then(|| rng.i64(-spread..spread)));
            let terms = keys.map(|_| Decimal {
                units: rng.i64(..) >> rng.u32(14..64),
                scale: rng.u8(..=most_scale),
            });
            for (key, term) in keys.into_iter().zip(terms) {
                order.extend((!model.contains_key(&key)).then_some(key));
                let (sum, scale) = model.entry(key).or_insert((0, 0));
                *sum += i128::from(term.units) * i128::from(power(8 - term.scale));
                *scale = term.scale.max(*scale);
            }
            let images = terms.map(|it| it.image(&mut [0; _]).to_vec());
            let form = Form::Images(Images::Listed(images.iter().map(|it| &it[..]).collect()));
            groups
                .add(50, &[lane_of(&keys)], &mut [Lane::new((0..50).collect(), vec![], form)])
                .unwrap();
        }
        assert_eq!(groups.count(), order.len());
        for (group, key) in order.into_iter().enumerate() {
            assert_eq!(groups.key(group, 0), key.map_or(Item::Null, Item::Word));
            let Some(Partial::Numeric(total)) = groups.partial(group, 0, Fold::NumericSum) else {
                panic!()
            };
            let Digits { is_negative, weight, digits } = total.digits();
            let terms = digits
                .iter()
                .zip(0..)
                .map(|(&it, at)| i128::from(it) * 10_000_i128.pow((weight + 2 - at) as u32));
            let sum = terms.sum::<i128>() * if is_negative { -1 } else { 1 };
            assert_eq!((sum, total.scale as u8), model[&key]);
        }
    }
}

#[test]
fn patterns_match_as_a_plain_search_does() {
    fn matches(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'%', rest)) => (0..=text.len()).any(|skipped| matches(rest, &text[skipped..])),
            Some((first, rest)) => text.first() == Some(first) && matches(rest, &text[1..]),
        }
    }
    let mut rng = Rng::with_seed(3);
    for _ in 0..20_000 {
        let [pattern, text] = [3, 2].map(|letters| {
            Vec::from_iter((0..rng.usize(..7)).map(|_| b"ab%"[rng.usize(..letters)]))
        });
        assert_eq!(Pattern::new(&pattern).unwrap().matches(&text), matches(&pattern, &text));
    }
}

#[test]
fn a_sieve_passes_all_its_keys_and_few_others() {
    for step in [1, 32, 1 << 40] {
        let mut sieve = Sieve::new(500, Bytes::All).unwrap();
        (0..500).for_each(|key| sieve.add(Item::Word(2 * key * step)));
        let mask =
            sieve.test(&Lane::new((0..1000).map(|it| it * step).collect(), vec![], Form::Words));
        assert!(mask.iter().step_by(2).all(|&it| it != 0));
        assert!(mask.iter().filter(|&&it| it != 0).count() < 530, "{step}");
    }
}
