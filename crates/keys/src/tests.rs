//! Seeded checks of the encodings and the geometry, against plain models.

use std::cmp::Ordering;
use std::fmt::Debug;

use fastrand::Rng;

use crate::distance::{Distance, FloatRule, Origin};
use crate::encode::{self, Interval};
use crate::{
    Bytes, Domain, Element, Family, Operator, Place, Point, Query, Span, SpanSet, Verdict, Window,
    split,
};

/// Checks that elements give their values back, and order as `order` says.
fn check_encoding<T: Debug + PartialEq>(
    element: Element,
    mut draw: impl FnMut(&mut Rng) -> T,
    (write, read): (impl Fn(&mut Bytes, &T), impl Fn(&[u8]) -> T),
    order: impl Fn(&T, &T) -> Ordering,
) {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let values = [draw(&mut rng), draw(&mut rng)];
        let [a, b] = values.each_ref().map(|value| {
            let mut bytes = Bytes::new();
            write(&mut bytes, value);
            assert_eq!(read(&bytes), *value);
            bytes
        });
        assert_eq!(
            element.ordered(&a).cmp(element.ordered(&b)),
            order(&values[0], &values[1]),
            "{values:?}"
        );
    }
}

#[test]
fn bytes_act_as_a_vector_on_both_sides_of_their_inline_room() {
    let (mut rng, mut bytes, mut model) = (Rng::with_seed(6), Bytes::new(), Vec::new());
    for _ in 0..20_000 {
        let (word, count) = (rng.u64(..).to_be_bytes(), rng.usize(..=8));
        match rng.u8(..20) {
            0 => (bytes.clear(), model.clear()),
            1 => (bytes.align(8), model.resize(model.len().next_multiple_of(8), 0)),
            2..9 => (bytes.extend_from_word(word, count), model.extend(&word[..count])),
            _ => {
                let slice: Vec<_> = (0..rng.u8(..20)).map(|_| rng.u8(..)).collect();
                (bytes.extend_from_slice(&slice), model.extend(&slice))
            }
        };
        assert_eq!(*bytes, *model);
    }
}

#[test]
fn integers() {
    let draw = |rng: &mut Rng| rng.i64(..) >> rng.u8(..64);
    let codec = (
        |out: &mut Bytes, value: &i64| encode::signed(out, *value, 8),
        |bytes: &[u8]| encode::read_signed(bytes) as i64,
    );
    check_encoding(Element::Int64, draw, codec, i64::cmp);
}

#[test]
fn floats() {
    let edges = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MIN]
        .map(f64::to_bits);
    let draw = |rng: &mut Rng| if rng.bool() { rng.u64(..) } else { rng.choice(edges).unwrap() };
    let codec = (
        |out: &mut Bytes, bits: &u64| encode::float(out, *bits, 8),
        |bytes: &[u8]| encode::read_float(bytes, 8),
    );
    check_encoding(Element::Float64, draw, codec, |&a, &b| {
        let (a, b) = (f64::from_bits(a), f64::from_bits(b));
        a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
    });
}

#[test]
fn intervals() {
    let draw = |rng: &mut Rng| Interval {
        months: rng.i32(..) >> rng.u8(..32),
        days: rng.i32(..) >> rng.u8(..32),
        micros: rng.i64(..) >> rng.u8(..64),
    };
    let codec =
        (|out: &mut Bytes, value: &Interval| encode::interval(out, *value), encode::read_interval);
    check_encoding(Element::Interval, draw, codec, |a, b| a.length().cmp(&b.length()));
}

#[test]
fn bit_strings() {
    let draw = |rng: &mut Rng| (0..rng.u8(..20)).map(|_| rng.u8(..4) / 3).collect::<Vec<_>>();
    let write = |out: &mut Bytes, bits: &Vec<u8>| {
        let pack = |chunk: &[u8]| chunk.iter().enumerate().map(|(at, bit)| bit << (7 - at)).sum();
        encode::bits(out, &bits.chunks(8).map(pack).collect::<Vec<u8>>(), bits.len());
    };
    let read = |bytes: &[u8]| {
        let (packed, length) = encode::read_bits(bytes);
        (0..length).map(|at| packed[at / 8] >> (7 - at % 8) & 1).collect()
    };
    check_encoding(Element::Bits, draw, (write, read), Vec::cmp);
}

#[test]
fn short_hulls_cover_their_keys() {
    let (domain, mut rng) = (Domain::new(1, Element::Bytes, Family::Scalar), Rng::with_seed(2));
    for _ in 0..2000 {
        let (filler, shared) = (rng.choice([0, 7, 255]).unwrap(), rng.usize(..1500));
        let keys = [(); 3].map(|()| {
            let mut key = Bytes::new();
            domain.start_value(&mut key);
            key.extend(std::iter::repeat_n(filler, shared));
            key.extend((0..rng.u8(..99)).map(|_| rng.choice([0, 254, 255]).unwrap()));
            key
        });
        let (extent, limit, mut hull) =
            (domain.union(keys.iter().map(|key| &key[..])), rng.usize(15..1300), Bytes::new());
        domain.write_short_hull(&mut hull, extent, limit);
        assert!(domain.covers(domain.key(&hull).extent(), extent));
        assert!(hull.len() <= 2 * limit + 6);

        // A key that a hull covers leaves it as it is.
        let (mut union, mut again) = (Bytes::new(), Bytes::new());
        domain.write_union(&mut union, keys.iter().map(|key| &key[..]));
        assert!(domain.covers(domain.key(&union).extent(), extent));
        domain.write_union(&mut again, [&union[..], &keys[0]].into_iter());
        assert_eq!(*again, *union);
    }
}

/// A range over small numbers, as the set of half steps that it holds, and as a key.
fn draw_range(domain: &Domain, rng: &mut Rng) -> (u64, Bytes) {
    let lo = rng.u8(..24);
    let hi = rng.u8(lo + 1..25);
    let (lo_place, hi_place) = (
        rng.choice([Place::At, Place::After, Place::First]),
        rng.choice([Place::At, Place::Before, Place::Last]),
    );
    let step = |value: u8, place| match place {
        Place::First => 0,
        Place::Last => 62,
        _ => 2 * value + place as u8,
    };
    let mut key = Bytes::new();
    if rng.u8(..10) == 0 {
        domain.write_range(&mut key, None);
        return (0, key);
    }
    let span = Span {
        lo: Point { value: &[0, lo], place: lo_place.unwrap() },
        hi: Point { value: &[0, hi], place: hi_place.unwrap() },
    };
    domain.write_range(&mut key, Some(span));
    ((step(lo, span.lo.place)..=step(hi, span.hi.place)).map(|at| 1 << at).sum(), key)
}

#[test]
fn range_queries_agree_with_sets_and_no_filter_drops_a_match() {
    let mut rng = Rng::with_seed(3);
    for element in [Element::Int16, Element::Bytes].repeat(10_000) {
        let domain = Domain::new(1, element, Family::Range);
        let [(a, key), (b, operand), (_, sibling)] =
            [(); 3].map(|()| draw_range(&domain, &mut rng));
        let neither_is_empty = a != 0 && b != 0;
        for (operator, holds) in [
            (Operator::Equal, a == b),
            (Operator::Overlaps, a & b != 0),
            (Operator::Contains, a & b == b),
            (Operator::ContainedBy, a & b == a),
            (Operator::LeftOf, neither_is_empty && a.ilog2() < b.trailing_zeros()),
            (Operator::NotRightOf, neither_is_empty && a.ilog2() <= b.ilog2()),
            (Operator::Adjacent, a & b == 0 && (a << 1 | a >> 1) & b != 0),
        ] {
            let query = query_for(&domain, operator, std::slice::from_ref(&operand));
            assert_eq!(
                query.test(&domain, domain.key(&key)) == Verdict::Yes,
                holds,
                "{a:b} {operator:?} {b:b}"
            );
            let mut hull = Bytes::new();
            domain.write_hull(&mut hull, domain.union([&key[..], &sibling[..]]));
            for stored in [&key, &hull].into_iter().filter(|_| holds) {
                assert!(query.reaches(&domain, domain.key(stored).extent()));
                assert!(
                    query.window(&domain).is_none_or(|window| passes(&window, stored, &mut rng))
                );
            }
        }
    }
}

fn query_for(domain: &Domain, operator: Operator, operands: &[Bytes]) -> Query {
    let fill = |query: &mut Query| {
        for operand in operands {
            query.add_ranges(domain, |add| domain.key(operand).stored_parts().for_each(add));
        }
    };
    Query::new(domain, operator, || {}, fill)
}

/// A set of numbers below 24, and the key of that multirange.
fn draw_multirange(domain: &Domain, rng: &mut Rng) -> (u32, Bytes) {
    let draw_run = |_| ((1 << rng.u8(..6)) - 1) << rng.u8(..19);
    let set: u32 =
        [(); 3].map(draw_run).iter().take(rng.usize(1..=3)).fold(0, |set, run| set | run);
    let (mut parts, mut key, mut rest) = (SpanSet::default(), Bytes::new(), set);
    while rest != 0 {
        let lo = rest.trailing_zeros();
        let hi = lo + (rest >> lo).trailing_ones();
        let hi_point = Point { value: &[0, hi as u8], place: Place::Before };
        parts.push(Span { lo: Point::at(&[0, lo as u8]), hi: hi_point });
        rest &= u32::MAX << hi;
    }
    domain.write_ranges(&mut key, &parts);
    (set, key)
}

#[test]
fn a_list_matches_what_any_of_its_operands_does() {
    use Operator::*;
    let (domain, mut rng) = (Domain::new(1, Element::Int16, Family::Multirange), Rng::with_seed(7));
    for _ in 0..600 {
        let (sets, operands): (Vec<_>, Vec<_>) =
            (0..rng.u8(..14)).map(|_| draw_multirange(&domain, &mut rng)).unzip();
        let others = [NotEqual, Less, LessEqual, Greater, GreaterEqual, Adjacent, LeftOf, RightOf];
        for operator in
            [Equal, Overlaps, Contains, ContainedBy, NotLeftOf].into_iter().chain(others)
        {
            let query = query_for(&domain, operator, &operands);
            for _ in 0..20 {
                let [(a, key), (_, sibling)] = [(); 2].map(|()| draw_multirange(&domain, &mut rng));
                let holds = sets.iter().zip(operands.chunks(1)).any(|(&b, alone)| match operator {
                    Equal => a == b,
                    NotEqual => a != b,
                    Overlaps => a & b != 0,
                    Contains => a & b == b,
                    ContainedBy => a & b == a,
                    _ => {
                        query_for(&domain, operator, alone).test(&domain, domain.key(&key))
                            == Verdict::Yes
                    }
                });
                assert_eq!(
                    query.test(&domain, domain.key(&key)),
                    holds.into(),
                    "{a:b} {operator:?} {sets:?}"
                );
                assert!(!holds || query.reaches(&domain, domain.union([&key[..], &sibling[..]])));
            }
        }
    }
}

#[test]
fn network_queries_agree_with_masks_even_through_cut_hulls() {
    use Operator::*;
    let (domain, mut rng) = (Domain::new(1, Element::Inet, Family::Scalar), Rng::with_seed(8));
    let draw = |rng: &mut Rng| {
        let (address, bits) = (rng.u32(..) & 0xC100_81C1, rng.u8(..=32));
        let mut key = Bytes::new();
        domain.start_value(&mut key);
        encode::inet(&mut key, encode::Inet { address: &address.to_be_bytes(), bits });
        ((address, bits), key)
    };
    let holds_network = |(a, a_bits): (u32, u8), (b, b_bits): (u32, u8)| {
        a_bits <= b_bits && (a ^ b).leading_zeros() >= a_bits.into()
    };
    for operator in [Subnet, SubnetEqual, Supernet, SupernetEqual, Overlaps].repeat(6000) {
        let operands: Vec<_> = (0..rng.u8(1..9)).map(|_| draw(&mut rng)).collect();
        let fill = |query: &mut Query| {
            operands.iter().for_each(|(_, key)| query.add_scalar(Point::at(&key[1..])));
        };
        let query = Query::new(&domain, operator, || {}, fill);
        let [(a, key), (_, sibling)] = [(); 2].map(|()| draw(&mut rng));
        let holds = operands.iter().any(|&(b, _)| match operator {
            Subnet => holds_network(b, a) && a.1 != b.1,
            SubnetEqual => holds_network(b, a),
            Supernet => holds_network(a, b) && a.1 != b.1,
            SupernetEqual => holds_network(a, b),
            _ => holds_network(a, b) || holds_network(b, a),
        });
        assert_eq!(query.test(&domain, domain.key(&key)), holds.into());
        let mut hull = Bytes::new();
        domain.write_short_hull(
            &mut hull,
            domain.union([&key[..], &sibling[..]]),
            rng.usize(1..12),
        );
        assert!(!holds || query.reaches(&domain, domain.key(&hull).extent()));
        assert!(!holds || passes(&query.window(&domain).unwrap(), &key, &mut rng));
    }
}

/// Tests a key that has random bytes after it, as on a page.
fn passes(window: &Window, key: &[u8], rng: &mut Rng) -> bool {
    let bytes: Vec<_> = key.iter().copied().chain((0..64).map(|_| rng.u8(..))).collect();
    match window.is_packed() {
        true => window.passes_packed(bytes.first_chunk().unwrap()),
        false => window.passes_varying(&bytes, key.len()),
    }
}

#[test]
fn integer_distances_stay_distinct_as_doubles() {
    /// More than between any two timestamps.
    const WIDEST: u64 = 10_u64.pow(19);
    let (origin, mut rng) =
        (Origin::new(Element::Int64, &[0; 8], FloatRule::Arithmetic), Rng::with_seed(4));
    for distance in (0..20_000)
        .map(|_| u128::from(rng.u64(..WIDEST) >> rng.u8(..64)))
        .chain([(0x7FE0 << 48) - 1])
    {
        assert!(
            origin.as_double(Distance(distance)) < origin.as_double(Distance(distance + 1)),
            "{distance}"
        );
    }
}

#[test]
fn a_split_keeps_every_key_and_leaves_no_page_empty() {
    let (domain, mut rng) = (Domain::new(1, Element::Int16, Family::Range), Rng::with_seed(5));
    for _ in 0..3000 {
        let keys: Vec<_> = (0..rng.u8(2..40)).map(|_| draw_range(&domain, &mut rng).1).collect();
        let extents: Vec<_> = keys.iter().map(|key| domain.key(key).extent()).collect();
        let mut split = split::split(&domain, &extents, rng.bool());
        split.order.sort_unstable();
        assert!(split.order.into_iter().eq(0..keys.len()) && (1..keys.len()).contains(&split.left));
    }
}
