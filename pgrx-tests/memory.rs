//! Each feature, when the system refuses memory. The server's log shows any crash.

use postgres::error::SqlState;

use super::harness::{Server, Session};
use super::oracle::growth;

const SCHEMA: &str = "
    CREATE EXTENSION amcheck;
    CREATE TABLE source AS
    SELECT i AS id, hashint4(i) AS k, md5(i::text) COLLATE english AS word, ARRAY[i % 7, i % 1000, i] AS tags,
           int4range(i, i + i % 9 + 1) AS span, (i << 8) + '10.0.0.0'::inet AS net
    FROM generate_series(1, 60000) i;
    CREATE TABLE searched AS SELECT * FROM source WHERE id <= 20000;
    CREATE INDEX ON searched USING brisk_gist (span); CREATE INDEX ON searched USING brisk_gist (net);
    CREATE INDEX ON searched USING brisk_gist (k); CREATE INDEX searched_tags ON searched USING brisk_gin (tags);
    INSERT INTO searched SELECT * FROM source WHERE id BETWEEN 20001 AND 20500";

struct Job {
    /// It makes `t`, whose indexes are checked afterwards.
    setup: &'static str,
    statement: &'static str,
    /// Rises if the fast path has run.
    counter: &'static str,
    /// Whether the switches leave it all to PostgreSQL, so that we must do with what that does with.
    is_optional: bool,
}

/// In kilobytes. One more entry in the server's catalog cache can make that ask for this much.
const GRAIN: u64 = 700;

const EMPTY: &str = "CREATE TABLE t (LIKE source)";
const FULL: &str = "CREATE TABLE t AS SELECT * FROM source WHERE id <= 20000";
const LOAD: &str = "INSERT INTO t TABLE source";

const fn job(setup: &'static str, statement: &'static str, counter: &'static str) -> Job {
    Job { setup, statement, counter, is_optional: true }
}

const fn needed(setup: &'static str, statement: &'static str, counter: &'static str) -> Job {
    Job { setup, statement, counter, is_optional: false }
}

const JOBS: [Job; 21] = [
    job(
        "CREATE TABLE t (LIKE source, UNIQUE (word), FOREIGN KEY (word) REFERENCES t (word))",
        "INSERT INTO t SELECT * FROM source WHERE id <= 10000",
        "foreign_keys_probed",
    ),
    job(
        "CREATE TABLE t (LIKE source, UNIQUE (word)); CREATE INDEX ON t (k)",
        "INSERT INTO t SELECT * FROM source WHERE id <= 10000 ON CONFLICT DO NOTHING",
        "btree_prechecks",
    ),
    job("CREATE TABLE t (LIKE source); CREATE INDEX ON t (k)", LOAD, "rows_batched"),
    job(
        "CREATE TABLE t (LIKE source, UNIQUE (id)); CREATE INDEX ON t (word); SET brisk.eager = on",
        "INSERT INTO t SELECT * FROM source WHERE id <= 10000",
        "rows_batched",
    ),
    job(
        "CREATE TABLE t (LIKE source, UNIQUE (id)); SET brisk.eager = on",
        "INSERT INTO t SELECT * FROM source WHERE id <= 10000 ON CONFLICT DO NOTHING",
        "statements_watched",
    ),
    job(FULL, "CREATE INDEX ON t (k)", "btree_builds"),
    job(FULL, "CREATE UNIQUE INDEX ON t (word)", "btree_builds"),
    job(FULL, "CREATE INDEX ON t USING hash (k)", "hash_builds"),
    job(
        "CREATE TABLE t AS SELECT * FROM source WHERE id <= 20000; CREATE INDEX ON t (k); CREATE INDEX ON t (span)",
        "REINDEX TABLE t",
        "btree_scans_spared",
    ),
    job(
        "CREATE TABLE t AS SELECT * FROM source WHERE id <= 20000; VACUUM ANALYZE t; \
         INSERT INTO brisk.cached_columns VALUES ('t.k'), ('t.word'); SET brisk.eager = on",
        r#"SELECT count(*), sum(k) FROM t WHERE word > '8' COLLATE "C""#,
        "cache_blocks_filled",
    ),
    job(FULL, "CREATE INDEX ON t USING gist (span)", "gist_builds"),
    job(FULL, "CREATE INDEX ON t USING gist (point(k, id))", "gist_builds"),
    job(FULL, "CREATE INDEX ON t USING gin (tags)", "gin_builds"),
    needed(FULL, "CREATE INDEX ON t USING brisk_gist (k, span)", "gist_builds"),
    needed(FULL, "CREATE INDEX ON t USING brisk_gin (tags)", "gin_builds"),
    needed(
        "CREATE TABLE t (LIKE source); CREATE INDEX ON t USING brisk_gin (tags)",
        "INSERT INTO t SELECT * FROM source WHERE id <= 15000",
        "rows_batched",
    ),
    needed(
        "CREATE TABLE t (LIKE source, EXCLUDE USING brisk_gist (k WITH =, span WITH &&))",
        "INSERT INTO t SELECT * FROM source WHERE id <= 3000",
        "gist_inserts",
    ),
    needed(
        EMPTY,
        "SELECT count(*) FROM searched WHERE net >>= ANY (ARRAY(SELECT net FROM source WHERE id % 20 = 0))",
        "gist_scans",
    ),
    needed(
        EMPTY,
        "SELECT count(*) FROM searched WHERE span @> ANY (ARRAY(SELECT span FROM source WHERE id % 20 = 0))",
        "gist_scans",
    ),
    needed(
        EMPTY,
        "SELECT sum(id) FROM (SELECT id FROM searched ORDER BY k::int OPERATOR(brisk.<->) 0 LIMIT 5000) near",
        "gist_scans",
    ),
    needed(
        EMPTY,
        "SELECT count(*) FROM searched WHERE tags && ARRAY(SELECT i % 50 * 20 FROM generate_series(1, 500) i)",
        "gin_scans",
    ),
];

fn server() -> Server {
    let mut server = Server::with(&[
        "shared_preload_libraries = pg_brisk",
        "enable_seqscan = off",
        "max_parallel_maintenance_workers = 0",
    ]);
    server.define_collations();
    server.run(SCHEMA);
    server.run("VACUUM ANALYZE source");
    server.run("ANALYZE searched");
    server
}

impl Job {
    /// Runs it in a new connection, once `restrict` has. Returns its rows and whether the fast path
    /// ran, or `None` if it ran out of memory.
    fn run(
        &self,
        server: &mut Server,
        restrict: impl FnOnce(&Server, &mut Session),
    ) -> Option<(Vec<String>, bool)> {
        let (settings, commands): (Vec<_>, Vec<_>) =
            self.setup.split("; ").partition(|it| it.starts_with("SET"));
        ["DROP TABLE IF EXISTS t"].iter().chain(&commands).for_each(|sql| drop(server.run(sql)));
        // A process keeps much of the memory that it has freed.
        let mut session = server.connect();
        session.run(&settings.join(";"));
        session.run("SELECT FROM t LIMIT 0; TABLE brisk.stats; BEGIN");
        restrict(server, &mut session);
        let outcome = session.attempt(&format!("{}; COMMIT", self.statement));
        if let Err(error) = &outcome {
            assert_eq!(*error.code(), SqlState::OUT_OF_MEMORY, "{error}\nin: {}", self.statement);
            session.run("ROLLBACK");
        }
        server.run(
            "SELECT CASE amname WHEN 'btree' THEN bt_index_check(c.oid, true) ELSE brisk.verify(c.oid) END
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
             WHERE indrelid = 't'::regclass AND amname <> 'hash'",
        );
        limit_memory(server, &session, None);
        Some((outcome.ok()?, session.counter(self.counter) > 0))
    }
}

/// Lets the connection's process take so many more kilobytes, or any number.
fn limit_memory(server: &Server, session: &Session, spare: Option<u64>) {
    let pid = session.pid();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let used = status.split_once("VmData:").unwrap().1.split_whitespace().next().unwrap();
    let limit = spare.map(|spare| (used.parse::<u64>().unwrap() + spare) << 10);
    let limit = limit.map_or("unlimited".into(), |bytes| bytes.to_string());
    let options = [format!("--pid={pid}"), format!("--data={limit}:")];
    brisk_cluster::run(server.cluster.command("prlimit").args(options)).unwrap();
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn under_falling_limits_each_job_steps_aside_or_raises_an_error() {
    let mut server = server();
    // To read pg_settings in the job's own connection would leave that with free memory.
    let switches =
        "SELECT format('SET LOCAL %s = off', name) FROM pg_settings WHERE name ~ '^brisk.enable'";
    let all_off = server.run(switches).join(";");
    for job in &JOBS {
        let (expected, has_run) = job.run(&mut server, |_, _| {}).unwrap();
        assert!(has_run, "{}", job.statement);
        for spare in [16_000, 8000, 5500, 3800, 2500, 1300, 800, 300] {
            let ours =
                job.run(&mut server, |server, session| limit_memory(server, session, Some(spare)));
            if let Some((rows, _)) = ours {
                assert_eq!(rows, expected, "{}", job.statement);
            } else if job.is_optional && spare > GRAIN {
                let stock = job.run(&mut server, |server, session| {
                    session.run(&all_off);
                    limit_memory(server, session, Some(spare - GRAIN));
                });
                assert_eq!(stock, None, "only stock completes in {spare} kB: {}", job.statement);
            }
        }
    }
}

#[test]
fn whichever_allocation_fails_first_the_job_steps_aside_or_raises_an_error() {
    let (mut server, mut errors) = (server(), 0);
    for job in &JOBS {
        let (expected, _) = job.run(&mut server, |_, _| {}).unwrap();
        let (mut first, mut whole_runs) = (1, 0);
        while whole_runs < 2 {
            let setting = format!("SET LOCAL brisk.fail_allocations_from = {first}");
            match job.run(&mut server, |_, session| drop(session.run(&setting))) {
                Some((rows, has_run)) => {
                    assert_eq!(rows, expected, "{}", job.statement);
                    whole_runs += usize::from(has_run && first > 100);
                }
                None => errors += 1,
            }
            first += 1 + first / 2;
        }
    }
    assert!(errors > 3 * JOBS.len(), "only {errors} runs failed");
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn what_an_expression_keeps_in_a_context_of_its_own_goes_with_its_row() {
    let mut server = Server::with(&["max_parallel_maintenance_workers = 0", "brisk.eager = on"]);
    server.run(
        "CREATE TABLE t AS SELECT i, ARRAY[i] AS a FROM generate_series(1, 60000) i;
         SELECT brisk.cache('t', '{i}')",
    );
    // To append to an array expands it, which takes a context of a kilobyte.
    for (counter, sql) in [
        ("btree_builds", "CREATE INDEX ON t ((a || 1))"),
        ("btree_builds", "CREATE INDEX ON t (a) WHERE cardinality(a || 1) > 0"),
        ("gin_builds", "CREATE INDEX ON t USING brisk_gin ((a || 1))"),
        ("cache_scans", "SELECT i FROM t WHERE cardinality('{1}'::int[] || i) = 0"),
    ] {
        assert_eq!(server.counts(counter, sql), 1, "{sql}");
        let megabytes = growth(&server, "SET enable_seqscan = on", sql);
        assert!(megabytes < 30.0, "{megabytes} MB: {sql}");
    }
}
