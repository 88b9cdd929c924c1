//! `brisk.explain()`, beside what then happens.

use postgres::error::SqlState;

use super::{PRELOAD, Server, Session, left};

const TABLE: &str = "
    CREATE EXTENSION btree_gist;
    CREATE TABLE parents (id int PRIMARY KEY, amount numeric UNIQUE);
    INSERT INTO parents SELECT i, i FROM generate_series(0, 9) i;
    CREATE TABLE t (id int, parent int, amount numeric, doc jsonb, tags int[], during int4range, host inet);
    CREATE VIEW more (a, b, c, d, e, f, g) AS SELECT nextval('ids')::int, i % 10, i::numeric, jsonb_build_object('k', i), ARRAY[i % 9],
                               int4range(i, i + 2), '10.0.0.0'::inet + i FROM generate_series(1, 2000) i;
    INSERT INTO t TABLE more; ANALYZE t; SET max_parallel_maintenance_workers = 0; SET enable_seqscan = off";

fn with_table() -> Server {
    let mut server = Server::with(&[PRELOAD]);
    server.run(&format!("CREATE SEQUENCE ids; {TABLE}"));
    server
}

/// For each path of an index or a key, "ours" or the reason.
fn verdicts(session: &mut Session, name: &str) -> Vec<String> {
    session.run(&format!(
        "SELECT coalesce(reason, 'ours') FROM brisk.explain('t') WHERE name = '{name}'"
    ))
}

/// What is said of a path is what is counted for it.
#[test]
fn what_is_foretold_of_an_index_comes_true() {
    let mut server = with_table();
    let cases = [
        ("", "btree (id)", ["ours", "ours", "ours", "method"]),
        ("", "btree (amount)", ["ours", "key type", "ours", "method"]),
        ("", "btree (doc)", ["no workers", "key type", "key type", "method"]),
        (
            "SET LOCAL brisk.enable_btree_build = off",
            "btree (id)",
            ["switched off", "ours", "ours", "method"],
        ),
        (
            "SET LOCAL brisk.enable_batching = off",
            "btree (id)",
            ["ours", "ours", "switched off", "method"],
        ),
        ("", "hash (id)", ["ours", "method", "method", "method"]),
        ("", "brin (id)", ["method"; 4]),
        ("", "gin (tags)", ["ours"; 4]),
        ("", "brisk_gin (tags)", ["ours"; 4]),
        (
            "SET LOCAL gin_fuzzy_search_limit = 9",
            "gin (tags)",
            ["ours", "ours", "ours", "gin_fuzzy_search_limit"],
        ),
        ("", "gist (during, id)", ["ours", "ours", "method", "ours"]),
        ("", "gist (during)", ["ours", "one column", "method", "ours"]),
        ("", "gist (during, id) WITH (buffering = on)", ["buffering", "ours", "method", "ours"]),
        (
            "",
            "gist (during, host)",
            ["operator class", "operator class", "method", "operator class"],
        ),
        ("", "brisk_gist (during, host)", ["ours", "ours", "method", "ours"]),
        (
            "SET LOCAL brisk.enable_gist_scan = off",
            "brisk_gist (during)",
            ["ours", "ours", "method", "switched off"],
        ),
    ];
    for (setting, index, expected) in cases {
        server.run(&format!(
            "SELECT brisk.stat_reset(); BEGIN; {setting}; CREATE INDEX i ON t USING {index}"
        ));
        assert_eq!(verdicts(&mut server, "i"), expected, "{index}");
        server.run("INSERT INTO t TABLE more; SELECT FROM t WHERE tags @> '{1}' AND id < 0; SELECT FROM t WHERE during @> 7; COMMIT");
        for (path, verdict) in ["build", "insert", "batch", "search"].into_iter().zip(expected) {
            let counted = server.run(&format!(
                "SELECT coalesce(reason, 'ours') FROM brisk.tallies() WHERE indexrelid = 'i'::regclass AND path = '{path}'
                 ORDER BY count DESC LIMIT 1"
            ));
            // Our code is not put in front of an index that it cannot serve.
            let is_unseen = ["method", "operator class"].contains(&verdict) && counted.is_empty();
            assert!(is_unseen || counted == [verdict], "{index}, {path}: {counted:?}");
        }
        server.run("DROP INDEX i");
    }
}

#[test]
fn what_keeps_entries_from_waiting_is_named() {
    let mut server = with_table();
    server.run(
        r#"CREATE INDEX i ON t (id); CREATE INDEX g ON t USING gin (tags);
           CREATE FUNCTION "Stamp"() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
           CREATE FUNCTION "Is Fine"(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN true; END'"#,
    );
    let (function, trigger) = (r#"calls "Is Fine"(integer)."#, "has a BEFORE ROW trigger.");
    for (change, cause) in [
        (
            r#"CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION "Stamp"()"#,
            trigger,
        ),
        (r#"ALTER TABLE t ADD CHECK ("Is Fine"(id)) NOT VALID"#, function),
        (r#"ALTER TABLE t ADD fine bool, ALTER fine SET DEFAULT "Is Fine"(1)"#, function),
    ] {
        server
            .run(&format!("SELECT brisk.stat_reset(); BEGIN; {change}; INSERT INTO t TABLE more"));
        let details = server
            .run("SELECT detail FROM brisk.explain('t') WHERE path = 'batch' AND hint ~ 'AFTER'");
        assert_eq!(details.iter().filter(|it| it.ends_with(cause)).count(), 2, "{details:?}");
        server.run("ROLLBACK");
        for index in ["i", "g"] {
            assert!(
                left(&mut server, index)[0].starts_with("batch|trigger or function|1"),
                "{change}"
            );
        }
    }
    server.run("ALTER TABLE t ADD CONSTRAINT u UNIQUE (id) DEFERRABLE");
    assert_eq!(
        [&verdicts(&mut server, "i")[2], &verdicts(&mut server, "u")[2]],
        ["constraint", "unique"]
    );
}

#[test]
fn what_is_foretold_of_partitions_comes_true() {
    let mut server = Server::with(&[PRELOAD]);
    server.run(
        "CREATE FUNCTION one() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TABLE t (p int, k int) PARTITION BY LIST (p); CREATE TABLE own PARTITION OF t (k DEFAULT one()) DEFAULT;
         CREATE INDEX i ON own (k); CREATE FOREIGN DATA WRAPPER none; CREATE SERVER far FOREIGN DATA WRAPPER none",
    );
    for (change, verdict) in [
        ("", "ours"),
        (
            "CREATE TRIGGER audit AFTER INSERT ON t WHEN (one() = 0) EXECUTE FUNCTION audit()",
            "trigger or function",
        ),
        ("CREATE FOREIGN TABLE f PARTITION OF t FOR VALUES IN (9) SERVER far", "kind of table"),
    ] {
        server.run(&format!("BEGIN; {change}"));
        assert_eq!(verdicts(&mut server, "i")[2], verdict, "{change}");
        let batched =
            server.counts("rows_batched", "INSERT INTO t SELECT 1, generate_series(1, 5000)");
        assert_eq!(batched > 0, verdict == "ours", "{change}");
        server.run("ROLLBACK");
    }
}

/// Before 18, core has no sorted build for these classes, and so ours never gives up.
#[test]
fn what_is_foretold_under_a_limit_on_files_comes_true() {
    let mut server = with_table();
    server.run("SET temp_file_limit = '64kB'; ALTER TABLE t ADD room text; CREATE INDEX i ON t USING gist (room, during)");
    let expected = if cfg!(feature = "pg18") { "temporary space" } else { "ours" };
    assert_eq!(verdicts(&mut server, "i")[0], expected);
    let counted =
        "SELECT coalesce(reason, 'ours') FROM brisk.tallies() WHERE indexrelid = 'i'::regclass";
    assert_eq!(server.run(counted), [expected]);
}

/// A session keeps an index's expressions and a domain's checks as it has first inlined them.
#[test]
fn reports_leave_a_sessions_functions_their_meaning() {
    let mut server = Server::with(&[PRELOAD]);
    server.run(
        "CREATE EXTENSION citext;
         CREATE FUNCTION is_admin(citext) RETURNS bool LANGUAGE sql IMMUTABLE AS $$ SELECT $1 = 'admin' $$;
         CREATE DOMAIN guest AS citext CHECK (NOT is_admin(VALUE));
         CREATE TABLE t (id int, name citext, host guest); INSERT INTO t VALUES (1, 'bob');
         CREATE INDEX i ON t (id) WHERE is_admin(name);
         CREATE TABLE posts (name citext, EXCLUDE USING gist (int4range(0, is_admin(name)::int) WITH &&));
         INSERT INTO posts VALUES ('admin')",
    );
    let mut session = server.connect();
    session.run("SELECT brisk.advise()");
    session.fails("INSERT INTO posts VALUES ('ADMIN')", SqlState::EXCLUSION_VIOLATION);
    assert_eq!(verdicts(&mut session, "i").len(), 4);
    session.fails("INSERT INTO t (host) VALUES ('ADMIN')", SqlState::CHECK_VIOLATION);
    session.run("INSERT INTO t VALUES (2, 'ADMIN')");
    server.run("SET enable_seqscan = off");
    assert_eq!(server.run("SELECT id FROM t WHERE is_admin(name)"), ["2"]);

    server.run(
        "CREATE TABLE notes (name citext, tags int[]); INSERT INTO notes VALUES ('bob');
         CREATE INDEX tagged ON notes USING gin (tags) WHERE is_admin(name);
         CREATE INDEX named ON notes USING brisk_gist ((lower(nullif(name, name)::guest)))",
    );
    server.run(
        "CREATE FUNCTION compare(int, int) RETURNS int LANGUAGE plpgsql IMMUTABLE
             AS $$ BEGIN PERFORM 'bob'::public.guest; RETURN 100 / $1 - 100 / $2; END $$;
         CREATE OPERATOR CLASS asking FOR TYPE int[] USING gin AS STORAGE int, FUNCTION 1 compare(int, int),
             FUNCTION 2 ginarrayextract(anyarray, internal, internal),
             FUNCTION 3 ginqueryarrayextract(anyarray, internal, int2, internal, internal, internal, internal),
             FUNCTION 4 ginarrayconsistent(internal, int2, anyarray, int4, internal, internal, internal, internal);
         CREATE TABLE lists (a int[]); CREATE INDEX listed ON lists USING gin (a asking);
         INSERT INTO lists VALUES ('{0}'), ('{1}')",
    );
    let mut session = server.connect();
    session.fails("SELECT brisk.flush('listed')", SqlState::DIVISION_BY_ZERO);
    session.fails("SELECT 'ADMIN'::guest", SqlState::CHECK_VIOLATION);

    let mut session = server.connect();
    session.run("SELECT brisk.verify('tagged'), brisk.verify('named')");
    session.fails("SELECT 'ADMIN'::guest", SqlState::CHECK_VIOLATION);
    session.run("INSERT INTO notes VALUES ('ADMIN', '{1}')");
    assert_eq!(
        server.run("SELECT name FROM notes WHERE tags @> '{1}' AND is_admin(name)"),
        ["ADMIN"]
    );
}

#[test]
fn many_partitions_are_explained() {
    let mut server = Server::with(&[PRELOAD]);
    server.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int) PARTITION BY LIST (id); CREATE INDEX ON t (k)",
    );
    for id in 0..150 {
        server.run(&format!("CREATE TABLE t{id} PARTITION OF t FOR VALUES IN ({id})"));
    }
    assert_eq!(server.number("SELECT count(*) FROM brisk.explain('t')"), 1200.0);
}

#[test]
fn what_is_foretold_of_a_foreign_key_comes_true() {
    let mut server = with_table();
    server.run("CREATE ROLE owner; ALTER TABLE parents OWNER TO owner");
    for (change, column, expected) in [
        ("", "id", "ours"),
        ("", "amount", "conversion"),
        (
            "ALTER TABLE parents ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            "id",
            "row security",
        ),
        (
            "REVOKE UPDATE ON parents FROM owner; GRANT UPDATE (id) ON parents TO owner",
            "id",
            "rights",
        ),
    ] {
        server.run(&format!(
            "SELECT brisk.stat_reset(); BEGIN; {change};
             ALTER TABLE t ADD CONSTRAINT k FOREIGN KEY (parent) REFERENCES parents ({column}) NOT VALID; INSERT INTO t TABLE more"
        ));
        assert_eq!(verdicts(&mut server, "k"), [expected]);
        server.run("ROLLBACK");
        let counted = server.run(
            "SELECT coalesce(reason, 'ours'), count FROM brisk.tallies() WHERE path = 'check'",
        );
        assert_eq!(counted, [format!("{expected}|2000")]);
    }
}

#[test]
fn partitions_odd_names_and_other_objects() {
    let mut server = Server::with(&[PRELOAD]);
    server.run("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    let mut session = Session::open(&server.cluster, "latin");
    session.run(
        r#"CREATE EXTENSION pg_brisk; CREATE SCHEMA "É";
           CREATE TABLE "É".p (id int PRIMARY KEY) PARTITION BY HASH (id);
           CREATE TABLE "É".p0 PARTITION OF "É".p FOR VALUES WITH (MODULUS 1, REMAINDER 0);
           CREATE TABLE "É"."T é" (id int CONSTRAINT "Clé" REFERENCES "É".p) PARTITION BY LIST (id);
           CREATE TABLE "É"."Première" PARTITION OF "É"."T é" DEFAULT; CREATE INDEX "Où" ON "É"."Première" (id);
           INSERT INTO "É".p VALUES (1); INSERT INTO "É"."T é" VALUES (1), (1); CREATE VIEW v AS SELECT 1; CREATE ROLE other"#,
    );
    session.fails(
        r#"CREATE UNIQUE INDEX CONCURRENTLY failed ON "É"."Première" (id)"#,
        SqlState::UNIQUE_VIOLATION,
    );
    let call = r#"brisk.explain('"É"."T é"')"#;
    assert_eq!(
        session.run(&format!("SELECT relation, kind, name, ours, reason FROM {call} WHERE path IN ('insert', 'check')")),
        [
            r#""É"."Première"|index|Où|t|NULL"#,
            r#""É"."Première"|index|failed|f|not valid"#,
            r#""É"."Première"|foreign key|Clé|t|NULL"#
        ]
    );
    for name in ["v", "pg_class", r#""É"."Où""#] {
        session.fails(&format!("SELECT brisk.explain('{name}')"), SqlState::WRONG_OBJECT_TYPE);
    }
    session.fails("SELECT brisk.explain(1::oid)", SqlState::UNDEFINED_TABLE);
    session.run(r#"GRANT USAGE ON SCHEMA "É" TO other; SET ROLE other"#);
    session.fails(&format!("SELECT {call}"), SqlState::INSUFFICIENT_PRIVILEGE);
    session.run(r#"RESET ROLE; GRANT SELECT ON "É"."T é" TO other; SET ROLE other"#);
    assert_eq!(session.run(&format!("SELECT {call}")).len(), 9);
}

#[test]
fn messages_say_why_a_build_is_left_and_that_the_library_is_not_preloaded() {
    let script = "CREATE TABLE t AS SELECT to_jsonb(i) j, i FROM generate_series(1, 100) i; SELECT brisk.explain('t');
                  SET client_min_messages = debug1; CREATE INDEX theirs ON t (j); CREATE INDEX ours ON t (i)";
    for (setting, is_preloaded) in
        [(PRELOAD, true), ("session_preload_libraries = pg_brisk", true), ("", false)]
    {
        let output = Server::with(&[setting]).psql(&[], script);
        let messages = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            messages.contains("NOTICE:  pg_brisk is not preloaded"),
            !is_preloaded,
            "{messages}"
        );
        assert_eq!(messages.matches("pg_brisk leaves the build").count(), 1, "{messages}");
        let reason = "index \"theirs\" to PostgreSQL\nDETAIL:  Only its comparator";
        assert!(
            messages.contains(reason) && messages.contains("HINT:  Raise max_parallel"),
            "{messages}"
        );
    }
}
