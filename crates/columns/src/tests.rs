use std::collections::BTreeMap;

use fastrand::Rng;

use crate::numeric::{Decimal, MOST_SCALE, Numeric, power};
use crate::store::{Eviction, Geometry, Key, MOST_SEGMENTS, Memory, MemoryMut, Store, Usage};
use crate::{Blob, Builder, Chunk, Interval, SELECTED, float, kernels};

fn stored(rows: usize, fill: impl FnOnce(&mut Builder)) -> Chunk {
    let (mut builder, mut chunk) = (Builder::new(1, 1, 1), Chunk::default());
    fill(&mut builder);
    builder.end_block(3, rows);
    let bytes = builder.finish();
    chunk.load_header(&mut &bytes[..]);
    chunk.load_vectors(&mut &bytes[..], &[0]);
    chunk
}

#[test]
fn vectors_of_every_width_filter_as_their_words_do() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let (base, shift, null_share) = (rng.i64(..), rng.u32(0..64), rng.u8(0..5));
        let word = |rng: &mut Rng| base.wrapping_add(rng.i64(..) >> shift);
        let words: Vec<_> = (0..rng.usize(1..200))
            .map(|_| (rng.u8(0..4) >= null_share).then(|| word(&mut rng)))
            .collect();
        let chunk = stored(words.len(), |builder| {
            words.iter().for_each(|&it| builder.columns[0].push_word(it))
        });
        assert_eq!((chunk.rows(0..3), chunk.rows(3..5)), (0..0, 0..words.len()));

        let mut bound = || match rng.u8(0..8) {
            0 => i128::MIN,
            1 => i128::MAX,
            _ => word(&mut rng).into(),
        };
        let interval = Interval { low: bound(), high: bound(), is_inside: rng.bool() };
        let passes = |word: &i64| {
            (interval.low..=interval.high).contains(&(*word).into()) == interval.is_inside
        };
        let first = rng.usize(..words.len());
        let expected: Vec<_> = words[first..].iter().flatten().copied().filter(passes).collect();
        assert!(expected.is_empty() || chunk.shapes[0].may_have(interval));
        let (vector, mut mask, mut rows) =
            (&chunk.vectors[0], vec![SELECTED; words.len() - first], vec![]);
        vector.keep(interval, first, &mut mask);
        kernels::selected_rows(&mask, first, &mut rows);
        assert_eq!(vector.words(&rows), expected);
    }
}

#[test]
fn decimals_keep_their_values_and_their_order_as_images() {
    // As a table has -12345.678.
    let known = Decimal { units: -12_345_678, scale: 3 };
    assert_eq!(known.image(&mut [0; _]), [19, 0x81, 0xA1, 1, 0, 0x29, 0x09, 0x7C, 0x1A]);
    let mut rng = Rng::with_seed(5);
    for _ in 0..100_000 {
        let [a, b] = [(); 2].map(|()| Decimal {
            units: (rng.i64(..) >> rng.u32(20..64)) * power(rng.u8(..3)),
            scale: rng.u8(..=MOST_SCALE),
        });
        let images = [a, b].map(|it| it.image(&mut [0; _]).to_vec());
        assert_eq!(Decimal::of_image(&images[0]), Some(a));
        let exact = |it: Decimal| i128::from(it.units) * i128::from(power(MOST_SCALE - it.scale));
        assert_eq!(
            Numeric::read(&images[0][1..]).cmp(&Numeric::read(&images[1][1..])),
            exact(a).cmp(&exact(b))
        );
    }
}

#[test]
fn numerics_are_words_until_their_scales_differ() {
    let images = [(5, 2), (-700, 2), (5, 1)]
        .map(|(units, scale)| Decimal { units, scale }.image(&mut [0; _]).to_vec());
    let [same, mixed] = [2, 3].map(|count| {
        stored(count, |builder| {
            images[..count].iter().for_each(|it| builder.columns[0].push_numeric(Some(it)))
        })
    });
    assert_eq!((same.shapes[0].scale(), same.vectors[0].words(&[0, 1])), (Some(2), vec![5, -700]));
    assert_eq!(mixed.shapes[0].scale(), None);
    assert_eq!(
        [0, 1, 2].map(|number| mixed.vectors[0].image(number)),
        images.each_ref().map(|it| &it[..])
    );
}

#[test]
fn a_dictionary_holds_each_image_once() {
    let mut rng = Rng::with_seed(2);
    let images: Vec<_> = (0..2000)
        .map(|_| (rng.u8(..) > 20).then(|| format!("{0:1$}.", rng.u16(..100), rng.usize(..20))))
        .collect();
    let push = |builder: &mut Builder| {
        images
            .iter()
            .for_each(|it| builder.columns[0].push_image(it.as_deref().map(str::as_bytes)));
    };
    let vector = &stored(images.len(), push).vectors[0];
    assert_eq!(
        vector.shape.images(),
        std::collections::BTreeSet::from_iter(images.iter().flatten()).len()
    );
    for (row, image) in images.iter().enumerate() {
        let found = vector.word(row).map(|word| vector.image(word as usize));
        assert_eq!(found, image.as_deref().map(str::as_bytes));
    }
}

#[test]
fn floats_keep_their_order_and_their_bits() {
    let mut rng = Rng::with_seed(3);
    let edges =
        [0.0, f64::INFINITY, f64::NAN, f64::MAX, f64::MIN_POSITIVE, f64::from_bits(u64::MAX)];
    let mut values: Vec<_> = (0..300).map(|_| f64::from_bits(rng.u64(..))).collect();
    values.extend(edges.iter().flat_map(|&edge| [edge, -edge]));
    for &a in &values {
        assert_eq!(float::double(float::double_word(a)).to_bits(), a.to_bits());
        assert_eq!(float::single(float::single_word(a as f32)).to_bits(), (a as f32).to_bits());
        for &b in &values {
            assert!(float::compare(a, b).is_ge() || float::double_word(a) < float::double_word(b));
            let (a, b) = (a as f32, b as f32);
            assert!(
                float::compare(a.into(), b.into()).is_ge()
                    || float::single_word(a) < float::single_word(b)
            );
        }
    }
}

impl Memory for Vec<Vec<u32>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn segment(&self, number: usize) -> &[u8] {
        bytemuck::cast_slice(&self[number])
    }
}

impl MemoryMut for Vec<Vec<u32>> {
    fn segment_mut(&mut self, number: usize) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self[number])
    }
}

fn segments(geometry: Geometry) -> impl Iterator<Item = usize> {
    (0..).map_while(move |number| geometry.segment_bytes(number))
}

#[test]
fn a_store_takes_most_of_its_memory_and_no_more() {
    for bytes in [1 << 20, 3_000_000, 8_500_000, 1 << 30, (1 << 33) + 12345, 1 << 40] {
        let geometry = Geometry::new(bytes);
        assert!((bytes * 85 / 100..=bytes).contains(&segments(geometry).sum()), "{bytes}");
        assert!(segments(geometry).count() <= MOST_SEGMENTS && geometry.pages() < 1 << 31);
    }
}

#[test]
fn a_store_gives_back_what_it_took_and_evicts_only_idle_tables() {
    let (mut rng, geometry) = (Rng::with_seed(4), Geometry::new(1 << 20));
    let memory: Vec<_> = segments(geometry).map(|bytes| vec![0; bytes / 4]).collect();
    let (mut store, mut model) = (Store { geometry, memory }, BTreeMap::new());
    let (mut refusals, mut evictions) = (0, 0);
    for _ in 0..60 {
        let (table, now) = ([1, rng.u32(..4)], store.tick());
        store.set_usage(table, Usage { last: now, ..Usage::default() });
        model.retain(|&(table, chunk), _| store.get(Key { table, chunk }).is_some());
        for _ in 0..200 {
            let key = Key { table, chunk: rng.u32(..300) };
            let bytes: Vec<_> = (0..rng.usize(..9000)).map(|_| rng.u8(..)).collect();
            model.remove(&(table, key.chunk));
            match store.put(key, &bytes, Eviction { before: now, effort: rng.usize(..2000) }) {
                true => drop(model.insert((table, key.chunk), bytes)),
                false => refusals += 1,
            }
        }
        for (&(owner, chunk), bytes) in &model {
            let Some(mut reader) = store.get(Key { table: owner, chunk }) else {
                assert_ne!(owner, table);
                evictions += 1;
                continue;
            };
            for _ in 0..3 {
                let start = rng.usize(..=bytes.len());
                let mut found = vec![0; rng.usize(..=bytes.len() - start)];
                reader.read(start, &mut found);
                assert_eq!(found, bytes[start..][..found.len()]);
            }
        }
    }
    assert!(store.tables().all(|table| store.usage(table).is_some()) && store.tables().count() > 0);
    assert!(refusals > 100 && evictions > 100);
    assert!(
        store.make_room(800 << 10, Eviction { before: u64::MAX, effort: usize::MAX }),
        "pages leaked"
    );
}
