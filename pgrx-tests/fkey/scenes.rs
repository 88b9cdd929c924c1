//! Random parents and children, a random statement, and a second connection that works on a parent. The rows, the
//! errors, the waits and the parents' row locks must be as they are with the switches off.

use fastrand::Rng;

use super::server;
use crate::server_tests::harness::{SWITCHES_OFF, Server, Session, seed};

const SCENES: usize = 400;
const PARENTS: u32 = 30;

const FUNCTIONS: &str = "
    CREATE EXTENSION pg_brisk; CREATE EXTENSION pgrowlocks;
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.id = 50 THEN EXECUTE TG_ARGV[0]; END IF; RETURN NULL; END $$";
/// Which parents are locked, and how.
const LOCKS: &str = "
    SELECT n, modes FROM (SELECT tableoid, ctid, n FROM s.p) p, pgrowlocks(p.tableoid::regclass::text) l
    WHERE locked_row = p.ctid ORDER BY n";

struct Scene {
    schema: String,
    /// Starts the transaction, and takes its snapshot.
    opening: String,
    statement: String,
    /// What the other connection does after that, and once the statement waits or has ended.
    other: [String; 2],
}

struct Draw {
    random: Rng,
    file: String,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn seldom<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        if self.random.u8(..4) == 0 { self.pick(choices) } else { "" }
    }

    /// A statement on one parent.
    fn on_parent(&mut self, commands: &[&str]) -> String {
        let command = self.pick(commands);
        format!("{command} WHERE n = {}", self.random.u32(1..=PARENTS))
    }

    fn schema(&mut self) -> String {
        let (parent, child) = self.pick(&[
            ("int", "int"),
            ("int8", "int2"),
            ("text", "varchar"),
            ("numeric", "numeric"),
            ("numeric", "int"),
        ]);
        let halves = |table: &str, column: &str| {
            format!(
                "PARTITION BY HASH ({column}); CREATE TABLE {table}0 PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                 CREATE TABLE {table}1 PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
            )
        };
        let (parent_parts, child_parts) = (halves("s.p", "a"), halves("c", "id"));
        let parent_parts = self.seldom(&[&parent_parts]);
        let child_parts = self.seldom(&[&child_parts]);
        let key = self.pick(&[
            "(a) REFERENCES s.p (a)",
            "(a, b) REFERENCES s.p (a, b)",
            "(b, a) REFERENCES s.p (b, a) MATCH FULL",
        ]);
        let action = self.seldom(&["ON DELETE CASCADE", "ON UPDATE CASCADE ON DELETE SET NULL"]);
        let timing = self.seldom(&["INITIALLY DEFERRED"]);
        let own_key = self.seldom(&["ALTER TABLE c ADD FOREIGN KEY (next) REFERENCES c"]);
        let meddling = self.on_parent(&[
            "DELETE FROM s.p",
            "UPDATE s.p SET b = 7, a = ''99''",
            "UPDATE s.p SET note = 1",
        ]);
        let trigger = format!(
            "CREATE TRIGGER {} AFTER INSERT OR UPDATE ON c FOR EACH ROW EXECUTE FUNCTION meddle('{meddling}')",
            self.pick(&[r#""A""#, "z"])
        );
        let trigger = self.seldom(&[&trigger]);
        let rights = self.seldom(&[
            "REVOKE SELECT ON s.p FROM keeper",
            "REVOKE UPDATE ON s.p FROM keeper",
            "REVOKE UPDATE ON s.p FROM keeper; GRANT UPDATE (note) ON s.p TO keeper",
            "REVOKE USAGE ON SCHEMA s FROM keeper",
            "ALTER TABLE s.p ENABLE ROW LEVEL SECURITY",
            "ALTER TABLE s.p ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        ]);
        let fault = self.seldom(&["a = '77'", "a = NULL", "b = NULL", "next = 777"]);
        let fault = if fault.is_empty() { "id = id" } else { fault };
        format!(
            "DROP SCHEMA IF EXISTS s CASCADE; DROP TABLE IF EXISTS c, source; CREATE SCHEMA s; GRANT USAGE ON SCHEMA s TO keeper;
             CREATE TABLE s.p (n int, a {parent} UNIQUE, b int, note int, UNIQUE (b, a)) {parent_parts};
             INSERT INTO s.p SELECT i, i, i % 3 FROM generate_series(1, {PARENTS}) i; ALTER TABLE s.p OWNER TO keeper;
             CREATE TABLE c (id int PRIMARY KEY, a {child}, b int, next int, FOREIGN KEY {key} {action} {timing}) {child_parts};
             CREATE INDEX ON c (a); {own_key}; {trigger};
             CREATE TABLE source (LIKE c);
             INSERT INTO source SELECT i, n, n % 3, least(i + 1, 100) FROM generate_series(1, 100) i, mod(i * i, 23) m, abs(1 + m) n;
             UPDATE source SET {fault} WHERE id = {}; {rights};
             INSERT INTO c (id) SELECT generate_series(1, 100, 3);
             COPY (SELECT * FROM source WHERE id % 3 <> 1 ORDER BY id) TO '{}'",
            self.random.u32(1..=100),
            self.file
        )
    }

    fn statement(&mut self) -> String {
        let change = "SET (a, b, next) = (s.a, s.b, s.next)";
        let statement = self.pick(&[
            "INSERT INTO c SELECT * FROM source WHERE id % 3 <> 1",
            "INSERT INTO c AS t TABLE source ON CONFLICT (id) DO UPDATE SET (a, b) = (excluded.a, excluded.b)",
            "INSERT INTO c TABLE source ON CONFLICT DO NOTHING",
            &format!("COPY c FROM '{}'", self.file),
            &format!("UPDATE c {change} FROM source s WHERE s.id = c.id"),
            &format!(
                "MERGE INTO c USING source s ON s.id = c.id WHEN MATCHED THEN UPDATE {change} WHEN NOT MATCHED THEN INSERT VALUES (s.*)"
            ),
        ]).to_owned();
        let checked = format!("{statement}; SET CONSTRAINTS ALL IMMEDIATE");
        match self.random.u8(..6) {
            0 => format!("SAVEPOINT s; {checked}; ROLLBACK TO s; {checked}"),
            1 => format!(
                "{statement}; SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s; SET CONSTRAINTS ALL IMMEDIATE"
            ),
            2 => format!("{statement}; DELETE FROM c WHERE id > 60; SET CONSTRAINTS ALL IMMEDIATE"),
            _ => checked,
        }
    }

    fn scene(&mut self) -> Scene {
        let level =
            self.pick(&["READ COMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]);
        let work = self.on_parent(&[
            "DELETE FROM s.p",
            "UPDATE s.p SET a = '88'",
            "UPDATE s.p SET note = 2",
            "SELECT FROM s.p",
            "SELECT FROM s.p",
        ]);
        let lock = if work.starts_with("SELECT") {
            self.pick(&["FOR UPDATE", "FOR SHARE", ""])
        } else {
            ""
        };
        let other = match self.pick(&["COMMIT", "ROLLBACK", "", "INSERT"]) {
            "" => [format!("{work} {lock}"), String::new()],
            "INSERT" => ["INSERT INTO s.p VALUES (77, '77', 0)".into(), String::new()],
            ending => [format!("BEGIN; {work} {lock}"), ending.into()],
        };
        let opening = format!("BEGIN ISOLATION LEVEL {level}; SELECT");
        Scene { schema: self.schema(), opening, statement: self.statement(), other }
    }
}

/// Three connections to one database.
struct Stage([Session; 3]);

impl Stage {
    fn new(server: &mut Server, database: &str, settings: &str) -> Self {
        server.run(&format!("CREATE DATABASE {database}"));
        let mut sessions = [(); 3].map(|()| Session::open(&server.cluster, database));
        sessions[0].run(FUNCTIONS);
        sessions.iter_mut().for_each(|session| drop(session.run(settings)));
        Self(sessions)
    }

    /// All that can be seen of the scene, and whether its statement waited.
    fn play(
        &mut self,
        Scene { schema, opening, statement, other: [first, last] }: &Scene,
    ) -> (Vec<String>, bool) {
        let [main, other, watcher] = &mut self.0;
        watcher.run(schema);
        main.run(opening);
        let mut seen = vec![other.outcome(first)];
        let (outcome, has_waited) =
            main.outcome_beside(statement, watcher, || drop(other.run(last)));
        // An error reaches the client before its transaction is aborted.
        main.outcome("SELECT");
        seen.extend([outcome, watcher.outcome(LOCKS), main.outcome("COMMIT")]);
        seen.extend(watcher.run("TABLE c ORDER BY id; TABLE s.p ORDER BY n"));
        (seen, has_waited)
    }
}

#[test]
fn rows_errors_waits_and_locks_are_those_with_the_switches_off() {
    let mut server = server(&["client_min_messages = error"]);
    server.run("CREATE ROLE keeper");
    let mut fast = Stage::new(&mut server, "fast", "SET brisk.eager = on");
    let mut stock = Stage::new(&mut server, "stock", SWITCHES_OFF);
    let file = server.cluster.data().join("rows").display().to_string();
    let mut draw = Draw { random: Rng::with_seed(seed()), file };
    let (mut waits, mut errors, mut probed) = (0, 0, 0);
    for _ in 0..SCENES {
        let (scene, before) = (draw.scene(), fast.0[0].counter("foreign_keys_probed"));
        let (ours, theirs) = (fast.play(&scene), stock.play(&scene));
        let difference = ours.0.iter().zip(&theirs.0).find(|(ours, theirs)| ours != theirs);
        let Scene { schema, opening, statement, other } = scene;
        assert!(
            ours == theirs,
            "{schema};\n{opening}; {statement};\n{other:?}\n{difference:.2000?}\n{} {}",
            ours.1,
            theirs.1
        );
        waits += usize::from(ours.1);
        errors += usize::from(ours.0[1].starts_with("Err"));
        probed += usize::from(fast.0[0].counter("foreign_keys_probed") > before);
    }
    assert!(
        waits > SCENES / 30 && errors > SCENES / 8 && probed > SCENES / 2,
        "{waits}, {errors}, {probed}"
    );
    assert_eq!(stock.0[0].counter("foreign_keys_probed"), 0);
}
