//! The radix sort beside published sorts: `cargo bench -p brisk-sort`.

use brisk_sort::radix::{self, Entry};
use criterion::{BatchSize, Criterion, criterion_group, criterion_main};

fn compare(criterion: &mut Criterion) {
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, mask) in [("64 random bits", u64::MAX), ("32 random bits", u64::MAX << 32)] {
        let input: Vec<_> =
            (0..2_000_000).map(|at| Entry { word: rng.u64(..) & mask, at }).collect();
        let mut group = criterion.benchmark_group(name);
        let mut measure = |name: &str, sort: fn(&mut Vec<Entry>)| {
            group.sample_size(10).bench_function(name, |bencher| {
                bencher.iter_batched_ref(|| input.clone(), sort, BatchSize::LargeInput);
            });
        };
        measure("brisk", |entries| {
            let mut scratch = bytemuck::zeroed_vec(entries.len());
            radix::sort(entries, &mut scratch, &|| ());
        });
        measure("radsort", |entries| radsort::sort_by_key(entries, |entry| entry.word));
        measure("std", |entries| entries.sort_unstable_by_key(|entry| entry.word));
    }
}

criterion_group!(benches, compare);
criterion_main!(benches);
