//! Random statements, in one database with the switches on and in another with them off.

use fastrand::Rng;

use super::{amcheck, export, server};
use crate::server_tests::harness::{SWITCHES_OFF, Server, Session, seed};

const TABLES: [&str; 10] = [
    "plain",
    "varied",
    "child",
    "before_row",
    "after_row",
    "by_statement",
    "excluding",
    "deferring",
    "unlogged",
    "parted",
];
const STATEMENTS: usize = 260;

struct Mix {
    random: Rng,
    /// The rows up to this one have been used.
    last: usize,
    faults_per_statement: usize,
    file: String,
}

impl Mix {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// A query for new rows, of which a few may be faulty.
    fn rows(&mut self, table: &str) -> String {
        let (first, count) = (self.last + 1, self.pick(&[1, 10, 40, 150, 150, 600, 1300]));
        self.last += count;
        let id = |i: &str| format!("({i} * 7919::int8 % 1000003)::int");
        let mut columns = [id("i"), "hashint4(i) & 1023".into(), "md5(i::text)".into()];
        let long = "(SELECT string_agg(md5(j::text), '') FROM generate_series(1, 120) j)";
        for _ in 0..self.faults_per_statement * usize::from(self.random.u8(..3) == 0) {
            let row = self.random.usize(first..=self.last);
            let earlier = self.random.usize(first..=row).to_string();
            let old = format!("coalesce((SELECT min(id) FROM {table}), {})", id("i"));
            let faults: [&[(usize, &str)]; 11] = [
                &[(0, &id(&earlier))],
                &[(0, &old)],
                &[(0, &id(&earlier)), (2, long)],
                &[(0, &id(&earlier)), (1, "2000")],
                &[(0, &id(&earlier)), (2, &format!("md5('{earlier}')"))],
                &[(0, "NULL")],
                &[(0, "-i")],
                &[(1, "-1")],
                &[(1, "2000")],
                &[(2, &format!("md5('{earlier}')"))],
                &[(2, long)],
            ];
            for &(column, value) in self.pick(&faults) {
                columns[column] =
                    format!("CASE i WHEN {row} THEN {value} ELSE {} END", columns[column]);
            }
        }
        let [id, k, t] = columns;
        format!(
            "SELECT {id} AS id, {k} AS k, {t} AS t FROM generate_series({first}, {}) i",
            self.last
        )
    }

    fn change(&mut self, table: &str) -> String {
        let (rows, low) = (self.rows(table), self.random.u32(..1024));
        let some = format!("k BETWEEN {low} AND {low} + {}", self.pick(&[5, 100, 400]));
        let old =
            format!("SELECT id, (k + 1) % 1024 AS k, t || 'x' AS t FROM {table} WHERE {some}");
        let insert = format!("INSERT INTO {table}");
        match self.random.u8(..17) {
            0 | 1 => format!("{insert} {rows}"),
            2 | 3 => format!("COPY ({rows}) TO {0}; COPY {table} FROM {0}", self.file),
            4 => format!(
                "{insert} SELECT u.* FROM (SELECT array_agg(id) a, array_agg(k) b, array_agg(t) c
                                           FROM ({rows}) r) s, unnest(a, b, c) u"
            ),
            5 => {
                let returned = self.pick(&["*", "1000 / (2000 - k)", "id, seen(tableoid, k)"]);
                format!("{insert} {rows} RETURNING {returned}")
            }
            6 => format!("{insert} {rows} UNION ALL ({old}) ON CONFLICT (id) DO NOTHING RETURNING id"),
            7 => format!("{insert} {old} UNION ALL {rows} ON CONFLICT (id) DO UPDATE SET k = excluded.k"),
            8 => format!("UPDATE {table} SET k = (k * 5 + 1) % 1024 WHERE {some} RETURNING id, k"),
            9 => format!("UPDATE {table} SET id = id + 1000003, t = t || 'y' WHERE {some}"),
            10 => format!(
                "MERGE INTO {table} d USING ({old}) s ON d.id = s.id + s.id % 2 * 1e8::int
                 WHEN MATCHED THEN UPDATE SET k = s.k
                 WHEN NOT MATCHED THEN INSERT VALUES (s.id + 1e8::int, s.k, s.t || '{}')",
                self.last
            ),
            11 | 12 => {
                let readers = ["seen", "seen_or_not", "seen_indirectly", "seen_before", "seen_and_changed"];
                let (reader, period) = (self.pick(&readers), self.pick(&[7, 100]));
                format!(
                    "{insert} SELECT id, k, t || CASE id % {period} WHEN 0 THEN {reader}('{table}', k) ELSE 0 END
                     FROM ({rows}) r RETURNING *"
                )
            }
            13 => format!(
                "WITH added AS ({insert} {rows} RETURNING *), gone AS (DELETE FROM {table} WHERE {some})
                 SELECT count(*), sum(k) FROM added"
            ),
            14 => format!("INSERT INTO {} {rows}", self.pick(&["instead", "checked"])),
            15 => {
                let row = |i: usize| format!("({}, {}, 'v{1}-{0}')", 2e8 as usize + self.last * 100 + i, i * 13);
                format!("{insert} VALUES {}", (0..70).map(row).collect::<Vec<_>>().join(", "))
            }
            _ => format!("DELETE FROM {table} WHERE {some}"),
        }
    }

    /// Commands to send one by one.
    fn step(&mut self) -> Vec<String> {
        let table = self.pick(&TABLES);
        let (change, other) = (self.change(table), self.change(table));
        let count = format!("SELECT count(*) FROM {table} WHERE k < 500");
        let commands: &[&str] = match self.random.u8(..12) {
            0 => &["BEGIN", "SAVEPOINT s", &change, &count, "ROLLBACK TO s", &other, &count, "COMMIT"],
            1 => &[
                "BEGIN",
                &format!("DECLARE c CURSOR FOR SELECT k FROM {table} ORDER BY k"),
                "FETCH 20 FROM c",
                &change,
                "FETCH ALL FROM c",
                "COMMIT",
            ],
            2 => &["BEGIN", &change, "PREPARE TRANSACTION 'p'", &count, "COMMIT PREPARED 'p'"],
            3 => &[&format!(
                "DO $do$ BEGIN EXECUTE $q${change}$q$; RAISE 'undo' USING ERRCODE = 'U0001';
                 EXCEPTION WHEN OTHERS THEN INSERT INTO log VALUES (SQLERRM); EXECUTE $q${other}$q$; END $do$"
            )],
            4 => &[&format!("VACUUM {table}")],
            _ => &[&change],
        };
        commands.iter().map(|&command| command.into()).collect()
    }
}

/// Rows in any order, or all that a client learns of an error.
fn outcome(session: &mut Session, sql: &str) -> Result<Vec<String>, String> {
    let mut rows = session.attempt(sql).map_err(|error| {
        // Rows that a failed statement left dead move later ones.
        let detail = error.detail().filter(|detail| !detail.starts_with("Index row references"));
        let names = (error.schema(), error.table(), error.constraint());
        format!("{:?}", (error.code(), error.message(), detail, error.where_(), names))
    })?;
    rows.sort();
    Ok(rows)
}

fn compare(settings: &str, faults_per_statement: usize, salt: u64) -> Server {
    let mut fast = server(&["max_prepared_transactions = 1"]);
    fast.run("CREATE DATABASE stock");
    let mut stock = Session::open(&fast.cluster, "stock");
    stock.run(SWITCHES_OFF);
    stock.run(include_str!("schema.sql"));
    fast.run(include_str!("schema.sql"));
    fast.run(settings);

    let (random, file) = (Rng::with_seed(seed() * 8 + salt), export(&mut fast, "SELECT"));
    let (mut mix, mut errors) = (Mix { random, last: 0, faults_per_statement, file }, 0);
    for _ in 0..STATEMENTS {
        let commands = mix.step();
        let [ours, theirs] = [&mut *fast, &mut stock]
            .map(|session| commands.iter().map(|sql| outcome(session, sql)).collect::<Vec<_>>());
        assert!(
            ours == theirs,
            "{commands:#?}\n{:.3000}\n{:.3000}",
            format!("{ours:?}"),
            format!("{theirs:?}")
        );
        errors += usize::from(ours.iter().any(Result::is_err));
    }
    assert!((STATEMENTS / 20..STATEMENTS / 2).contains(&errors), "{errors} statements failed");
    for table in TABLES.iter().chain(&["log"]) {
        let all = format!("TABLE {table}");
        assert!(outcome(&mut fast, &all) == outcome(&mut stock, &all), "{table} differs");
    }
    amcheck(&mut fast);
    fast
}

#[test]
fn with_the_usual_thresholds() {
    assert!(compare("SET brisk.batch_mem = '64kB'", 1, 0).counter("rows_batched") > 5000);
}

#[test]
fn with_every_path_taken() {
    let mut server = compare("SET brisk.eager = on", 1, 1);
    assert!(server.counter("rows_batched") > 5000 && server.counter("leaves_prefetched") > 100);
}

#[test]
fn with_prefetching_alone() {
    let mut server = compare("SET brisk.eager = on; SET brisk.enable_batching = off", 1, 2);
    assert!(server.counter("rows_batched") == 0 && server.counter("leaves_prefetched") > 100);
}

#[test]
fn several_faulty_rows_name_the_first_without_unique_batching() {
    let mut server = compare("SET brisk.eager = on; SET brisk.enable_unique_batching = off", 3, 3);
    assert!(server.counter("rows_batched") > 5000);
}
