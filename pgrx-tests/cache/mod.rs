//! The column cache.

mod answers;
mod changes;
mod definitions;
mod expressions;
mod hazards;
mod joins;
mod plans;
mod storage;
mod worker;

use postgres::error::DbError;

use super::harness::{Server, Session};

const TOTAL: &str = "SELECT count(*), sum(amount), max(id) FROM t WHERE category < 50";
const FILTER: &str = "SELECT id, amount, status FROM t WHERE category = 7 AND amount > 500";
const CACHE: &str = "SELECT brisk.cache('t', '{id, category, amount, status}')";

/// With these two, a scan caches the blocks that it misses, which is otherwise the worker's job.
const EAGER: &str = "brisk.eager = on";
const FILLS: &str = "brisk.enable_cache_worker = on";

/// About 60 rows fill a block, and 1,900 a chunk.
fn rows(first: usize, last: usize) -> String {
    format!(
        "SELECT i::int8 AS id, repeat(md5(i::text), 2) AS note, abs(hashint4(i)) % 100 AS category,
                nullif(abs(hashint4(-i)) % 1000, 13) AS amount, (ARRAY['new', 'paid', 'sent'])[i % 4] AS status
         FROM generate_series({first}, {last}) i"
    )
}

/// A bulk load would leave empty blocks at the end, which VACUUM never marks as all-visible.
fn load(server: &mut Server, table: &str, count: usize) {
    let rows = rows(1, count);
    server.run(&format!("CREATE TABLE {table} AS {rows} WITH NO DATA; INSERT INTO {table} {rows}"));
    server.run(&format!("VACUUM ANALYZE {table}"));
}

/// A server with the table `t`, cached. Nothing else fills the cache, unless the settings say so.
fn cached(settings: &[&str], count: usize) -> Server {
    let usual = ["shared_preload_libraries = pg_brisk", "brisk.enable_cache_worker = off"];
    let mut server = Server::with(&[&usual, settings].concat());
    load(&mut server, "t", count);
    server.run(CACHE);
    server
}

type Outcome = Result<Vec<String>, String>;

impl Session {
    /// What `query` gives from the heap, and then with the cache, whose scan it must use.
    #[track_caller]
    fn both_ways(&mut self, query: &str) -> [Outcome; 2] {
        let describe = |error: Box<DbError>| format!("{:?} {}", error.code(), error.message());
        ["off", "on"].map(|switch| {
            self.run(&format!("SET brisk.enable_cache_scan = {switch}"));
            let plan = self.explain("", query).to_string();
            assert_eq!(plan.contains("BriskCacheScan"), switch == "on", "{query}\n{plan}");
            self.attempt(query).map_err(describe)
        })
    }

    /// Asserts that the cache gives the heap's rows, in the heap's order, and returns them.
    #[track_caller]
    fn matches_heap(&mut self, query: &str) -> Vec<String> {
        let [heap, ours] = self.both_ways(query).map(|outcome| outcome.expect(query));
        let difference = heap.iter().zip(&ours).find(|(heap, ours)| heap != ours);
        assert_eq!((difference, ours.len()), (None, heap.len()), "{query}");
        ours
    }

    /// The blocks that `query` takes from the cache, reads from the heap, and skips.
    #[track_caller]
    fn blocks(&mut self, query: &str) -> [u64; 3] {
        let plan = self.explain("ANALYZE,", query);
        ["Cache Blocks", "Heap Blocks", "Skipped Blocks"].map(|label| {
            super::oracle::nodes(&plan).iter().filter_map(|node| node[label].as_u64()).sum()
        })
    }

    fn table_blocks(&mut self, table: &str) -> u64 {
        self.number(&format!("pg_relation_size('{table}') / 8192")) as u64
    }
}
