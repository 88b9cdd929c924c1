//! Random tables, a random statement on each, and a second connection that gets in its way. The rows,
//! the errors and who waits for whom must be as they are with the switches off.

use fastrand::Rng;

use super::{amcheck, export, server};
use crate::server_tests::harness::{SWITCHES_OFF, Server, Session, seed};

const SCENES: usize = 250;
const ROWS: u32 = 150;

/// `seen` finds a key through an index, `count_rows` needs none, and `nest` runs a COPY that fails.
const FUNCTIONS: &str = "
    CREATE FUNCTION seen(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM t WHERE k = $1; END';
    CREATE FUNCTION count_rows() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM t; END';
    CREATE FUNCTION hidden(int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN seen($1); END';
    CREATE FUNCTION last_n() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN currval(''s''); END';
    CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2 * $1; END';
    CREATE FUNCTION nest(x int) RETURNS int LANGUAGE plpgsql SET brisk.enable_batching = off AS $$BEGIN
        IF x = 40 THEN BEGIN COPY t (id, k, t) FROM PROGRAM 'printf \"9001\\t1\\ta\\n9002\\t1\\tb\\nbad\\n\"';
                       EXCEPTION WHEN OTHERS THEN NULL; END; END IF;
        RETURN 0; END$$;
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        IF setval('fired', nextval('fired') + seen(NEW.k)) > 0 THEN END IF; RETURN NEW; END$$;
    CREATE DOMAIN small AS int CHECK (VALUE < 5000);
    CREATE DOMAIN rare AS int CHECK (VALUE < 5000 AND hidden(VALUE) < 100);
    CREATE DOMAIN in_turn AS int CHECK (VALUE <= count_rows() + 1001)";

struct Scene {
    schema: String,
    statement: String,
    /// What the other connection does before the statement, once that waits or has ended, and last.
    other: Option<[String; 3]>,
}

struct Draw {
    random: Rng,
    file: String,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Most tables and statements have few of these, so that most are eligible for something.
    fn seldom<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        if self.random.u8(..5) == 0 { self.pick(choices) } else { "" }
    }

    fn schema(&mut self) -> (String, bool) {
        let k = self.pick(&["int", "int", "int", "small", "small", "small", "rare", "in_turn"]);
        let n = self.pick(&[
            "int DEFAULT nextval('s')",
            "int DEFAULT nextval('s')",
            "int DEFAULT nextval('s') + twice(0)",
        ]);
        let check = self.seldom(&[
            ", CHECK (n < 0 OR n = currval('s'))",
            ", CHECK (n < 0 OR n + 5 > last_n())",
            ", CHECK (twice(k) < 10000)",
            ", CHECK (t <> '')",
        ]);
        let (parts, last) = self.pick(&[
            ("", "t"),
            ("", "t"),
            ("", "t"),
            ("PARTITION BY RANGE (id); CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (80);
              CREATE TABLE b (t text, n int, k KEY, id int NOT NULL CHECKS); ALTER TABLE t ATTACH PARTITION b DEFAULT", "b"),
            ("PARTITION BY HASH (id); CREATE TABLE a PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
              CREATE TABLE b PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)", "b"),
        ]);
        let check = check.replace("CHECK", "CONSTRAINT c CHECK");
        let parts = parts.replace("KEY", k).replace("CHECKS", &check);
        let mut indexes = vec!["ALTER TABLE t ADD PRIMARY KEY (id)", "CREATE INDEX ON t (k)"];
        indexes.push(self.seldom(&[
            "CREATE INDEX ON t USING brisk_gin ((ARRAY[k::int]))",
            "CREATE INDEX ON t USING gin ((ARRAY[k::int]))",
            "CREATE INDEX ON t ((1 / (k - 4000)))",
        ]));
        if parts.is_empty() {
            indexes.push(self.pick(&[
                "",
                "CREATE UNIQUE INDEX ON t (t)",
                "CREATE UNIQUE INDEX ON t (lower(t))",
            ]));
        }
        self.random.shuffle(&mut indexes);
        let trigger = match self.seldom(&["BEFORE", "AFTER"]) {
            "" => String::new(),
            when => format!(
                "CREATE TRIGGER x {when} INSERT OR UPDATE ON {} FOR EACH ROW {} EXECUTE FUNCTION note()",
                self.pick(&["t", last]),
                self.seldom(&["WHEN (NEW.k > 3)", "WHEN (hidden(NEW.k) > 1)"])
            ),
        };
        let schema = format!(
            "DROP TABLE IF EXISTS t, source; DROP SEQUENCE IF EXISTS s, fired; CREATE SEQUENCE s; CREATE SEQUENCE fired;
             CREATE TABLE source AS SELECT i AS id, i % 10 AS k, 'T' || i AS t FROM generate_series(1, {ROWS}) i;
             CREATE TABLE t (id int NOT NULL, k {k}, n {n}, t text {check}) {parts}; {}; {trigger}",
            indexes.join(";")
        );
        (schema, last == "b")
    }

    fn statement(&mut self) -> String {
        let call = self.seldom(&["seen(k)", "hidden(k)", "nest(id)", "twice(k)", "count_rows()"]);
        if self.random.u8(..3) == 0 {
            let condition =
                if call.is_empty() { String::new() } else { format!("WHERE {call} <> 9") };
            return format!("COPY t (id, k, t) FROM {} {condition}", self.file);
        }
        let k = if call.is_empty() { "k".into() } else { format!("k + {call} % 7") };
        let locking = self.seldom(&["FOR UPDATE", "FOR SHARE"]);
        let conflict =
            self.pick(&["", "", "ON CONFLICT DO NOTHING", "ON CONFLICT (id) DO UPDATE SET k = 7"]);
        let returned = self.seldom(&[
            "RETURNING id, n",
            "RETURNING last_n()",
            "RETURNING nextval('s')",
            "RETURNING seen(k)",
        ]);
        format!(
            "INSERT INTO t (id, k, t) SELECT id, {k}, t FROM source {locking} {conflict} {returned}"
        )
    }

    /// A scene has one faulty row or one other connection, since of several errors any may come first.
    fn scene(&mut self) -> Scene {
        let ((mut schema, has_parts), statement) = (self.schema(), self.statement());
        let row = self.random.u32(20..ROWS - 40);
        let near = row + self.random.u32(..40) - 10;
        let add = |id: u32, t: u32| format!("INSERT INTO t VALUES ({id}, 0, -1, 'T{t}')");
        let mut other = None;
        if self.random.bool() {
            let (id, t) = self.pick(&[(row, 0), (row, 0), (2000, row)]);
            let first = if self.random.bool() {
                add(id, t)
            } else {
                schema += &format!("; {}", add(id, t));
                "DELETE FROM t".into()
            };
            let lock = if has_parts { "LOCK b IN SHARE MODE" } else { "LOCK source IN SHARE MODE" };
            let update = format!("UPDATE source SET k = k WHERE id = {near}");
            let second = self.pick(&[&*add(near, 1000), &*add(3000, near), &update, lock]).into();
            other = Some([first, second, self.pick(&["COMMIT", "ROLLBACK"]).into()]);
        } else if self.random.bool() {
            let fault = self.pick(&[
                "id = id - 10",
                "k = 4000",
                "k = 6000",
                "t = 'T1'",
                "id = NULL",
                "id = 1, k = 4000",
            ]);
            schema += &format!("; UPDATE source SET {fault} WHERE id = {row}");
        }
        schema += &format!("; COPY source TO {}", self.file);
        Scene { schema, statement, other }
    }
}

/// Three connections to one database.
struct Stage([Session; 3]);

impl Stage {
    fn new(server: &mut Server, database: &str, settings: &str) -> Self {
        server.run(&format!("CREATE DATABASE {database}"));
        let mut sessions = [(); 3].map(|()| Session::open(&server.cluster, database));
        sessions[0]
            .run(&format!("CREATE EXTENSION pg_brisk; CREATE EXTENSION amcheck; {FUNCTIONS}"));
        sessions.iter_mut().for_each(|session| drop(session.run(settings)));
        sessions[1].run("SET lock_timeout = 20");
        Self(sessions)
    }

    /// All that can be seen of the scene, and whether its statement waited.
    fn play(&mut self, scene: &Scene) -> (Vec<String>, bool) {
        let [main, other, watcher] = &mut self.0;
        watcher.run(&scene.schema);
        let (mut seen, mut has_waited) = (vec![], false);
        if let Some([first, second, last]) = &scene.other {
            other.run(&format!("BEGIN; {first}; SAVEPOINT s"));
            let outcome;
            (outcome, has_waited) = main.outcome_beside(&scene.statement, watcher, || {
                seen.push(other.outcome(second));
                other.run(&format!("ROLLBACK TO s; {last}"));
            });
            seen.push(outcome);
        } else {
            seen.push(main.outcome(&scene.statement));
        }
        seen.extend(
            watcher.run("SELECT last_value, is_called FROM fired; SELECT * FROM t ORDER BY id"),
        );
        amcheck(watcher);
        (seen, has_waited)
    }
}

#[test]
fn rows_errors_and_waits_are_those_with_the_switches_off() {
    let mut server = server(&["shared_buffers = 16MB"]);
    let mut fast = Stage::new(&mut server, "fast", "SET brisk.eager = on");
    let mut stock = Stage::new(&mut server, "stock", SWITCHES_OFF);
    let mut draw = Draw { random: Rng::with_seed(seed()), file: export(&mut server, "SELECT") };
    let (mut waits, mut errors, mut batched) = (0, 0, 0);
    for _ in 0..SCENES {
        let (scene, before) = (draw.scene(), fast.0[0].counter("rows_batched"));
        let (ours, theirs) = (fast.play(&scene), stock.play(&scene));
        let difference = ours.0.iter().zip(&theirs.0).find(|(ours, theirs)| ours != theirs);
        let Scene { schema, statement, other } = scene;
        assert!(
            ours == theirs,
            "{schema};\n{statement};\n{other:?}\n{difference:.2000?}\n{} {}",
            ours.1,
            theirs.1
        );
        waits += usize::from(ours.1);
        errors += usize::from(ours.0.iter().any(|it| it.starts_with("Err")));
        batched += usize::from(fast.0[0].counter("rows_batched") > before);
    }
    assert!(
        [waits, errors, batched].iter().all(|&it| it > SCENES / 6),
        "{waits}, {errors}, {batched}"
    );
}
