//! Which checks are ours, and which are left to PostgreSQL.

use postgres::error::SqlState;

use super::server;
use crate::server_tests::harness::Session;
use crate::server_tests::oracle::growth;

const PARENTS: &str =
    "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p SELECT generate_series(1, 1000)";
/// Names each of ten parents ten times.
const ROWS: &str = "SELECT 1 + i % 10 FROM generate_series(1, 100) i";

/// How many checks of `sql` are probes, how many are remembered, and how many are core's queries.
#[track_caller]
fn checks(session: &mut Session, sql: &str) -> [u64; 3] {
    let names = ["foreign_keys_probed", "foreign_keys_remembered", "foreign_key_queries"];
    let before = names.map(|name| session.counter(name));
    session.run(sql);
    std::array::from_fn(|at| session.counter(names[at]) - before[at])
}

#[test]
fn each_kind_of_statement_probes_once_for_each_parent() {
    let mut server = server(&[]);
    server.run(&format!("{PARENTS}; CREATE TABLE c (p int REFERENCES p DEFERRABLE)"));
    let (insert, copy) = (
        format!("INSERT INTO c {ROWS}"),
        "COPY c FROM PROGRAM 'for i in $(seq 10); do seq 10; done'",
    );
    // A private executor state shows itself by its first check.
    let (all, but_first) = ([10, 90, 0], [10, 89, 1]);
    for (sql, expected) in [
        (insert.clone(), all),
        ("UPDATE c SET p = p + 1".into(), all),
        (
            format!(
                "MERGE INTO c USING ({ROWS}) s(n) ON false WHEN NOT MATCHED THEN INSERT VALUES (n)"
            ),
            all,
        ),
        (format!("WITH w AS ({insert}) SELECT"), all),
        (format!("{insert} ON CONFLICT DO NOTHING"), all),
        ("INSERT INTO c VALUES (5)".into(), [1, 0, 0]),
        ("INSERT INTO c VALUES (NULL)".into(), [0, 0, 0]),
        (copy.into(), but_first),
        (format!("DO $d$ BEGIN {copy}; END $d$"), but_first),
        (format!("BEGIN; SET CONSTRAINTS ALL DEFERRED; {insert}; COMMIT"), but_first),
        (
            format!(
                "BEGIN; SET CONSTRAINTS ALL DEFERRED; {insert}; SET CONSTRAINTS ALL IMMEDIATE; COMMIT"
            ),
            but_first,
        ),
        (format!("DO $$ BEGIN SET CONSTRAINTS ALL DEFERRED; {insert}; COMMIT; END $$"), but_first),
        (format!("SET brisk.enable_fkey_probe = off; {insert}"), [0, 0, 100]),
    ] {
        assert_eq!(checks(&mut server, &sql), expected, "{sql}");
    }
}

#[test]
fn keys_are_probed_where_the_index_can_take_the_value_as_it_is() {
    let mut server = server(&[]);
    server.define_collations();
    server.run(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('7', '9'); ALTER TYPE mood ADD VALUE '8' BEFORE '7';
         CREATE DOMAIN label AS varchar(9); CREATE DOMAIN worded AS text COLLATE english",
    );
    for (parent, child, is_ours) in [
        ("int8", "int2", true),
        ("int2", "int8", true),
        ("numeric", "numeric(9, 2)", true),
        ("float8", "float8", true),
        ("text COLLATE libc_english", "label", true),
        ("varchar COLLATE folding", "text COLLATE folding", true),
        ("char(4)", "varchar", true),
        ("citext", "citext", true),
        ("name", "name", true),
        ("mood", "mood", true),
        ("jsonb", "jsonb", true),
        ("numeric", "int", false),
        ("float8", "float4", false),
        ("text", "char(4)", false),
        ("text", "worded", false),
    ] {
        server.run(&format!(
            "DROP TABLE IF EXISTS c, p; CREATE TABLE p (id {parent} PRIMARY KEY); INSERT INTO p VALUES ('7'), ('8');
             CREATE TABLE c (p {child} REFERENCES p)"
        ));
        let expected = if is_ours { [2, 1, 0] } else { [0, 0, 3] };
        assert_eq!(
            checks(&mut server, "INSERT INTO c VALUES ('7'), ('8'), ('7')"),
            expected,
            "{parent}, {child}"
        );
        server.fails("INSERT INTO c VALUES ('7'), ('9')", SqlState::FOREIGN_KEY_VIOLATION);
    }

    // This value has the low half of one that is there.
    server.run(&format!("DROP TABLE c, p; {PARENTS}; CREATE TABLE c (p int8 REFERENCES p)"));
    server
        .fails("INSERT INTO c VALUES (7), (7 + (1::int8 << 32))", SqlState::FOREIGN_KEY_VIOLATION);
    server.run(
        "CREATE FUNCTION own(int, int) RETURNS int IMMUTABLE RETURN btint4cmp($1, $2);
         CREATE OPERATOR CLASS own FOR TYPE int USING btree AS
             OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 own(int, int);
         ALTER OPERATOR FAMILY own USING btree ADD OPERATOR 3 = (int, int8), FUNCTION 1 btint48cmp(int, int8),
             OPERATOR 3 = (int8, int8), FUNCTION 1 btint8cmp(int8, int8);
         DROP TABLE c, p; CREATE TABLE p AS SELECT 7 AS id; CREATE UNIQUE INDEX ON p (id own);
         CREATE TABLE c (p int8 REFERENCES p (id))",
    );
    server.fails("INSERT INTO c VALUES (7 + (1::int8 << 32))", SqlState::FOREIGN_KEY_VIOLATION);
}

#[test]
fn errors_are_those_of_the_query() {
    let mut server = server(&["brisk.eager = on"]);
    server.run(
        "CREATE TABLE p (id int PRIMARY KEY, b int, UNIQUE (id, b)); INSERT INTO p VALUES (1);
         CREATE TABLE c (p int REFERENCES p ON DELETE CASCADE DEFERRABLE);
         CREATE FUNCTION adds() RETURNS int LANGUAGE plpgsql AS 'BEGIN INSERT INTO c VALUES (1); RETURN 1; END';
         CREATE TABLE pairs (id int PRIMARY KEY, b int, FOREIGN KEY (id, b) REFERENCES p (id, b) MATCH FULL)",
    );
    for (sql, code) in [
        (
            "WITH gone AS (DELETE FROM p) INSERT INTO c SELECT adds()",
            SqlState::FOREIGN_KEY_VIOLATION,
        ),
        ("COPY pairs (id) FROM PROGRAM 'seq 600; echo 600'", SqlState::UNIQUE_VIOLATION),
        (
            "INSERT INTO c SELECT 1 FROM set_config('transaction_read_only', 'on', true)",
            SqlState::READ_ONLY_SQL_TRANSACTION,
        ),
    ] {
        server.fails(sql, code);
    }
    server.run(
        "BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO c SELECT 1 FROM generate_series(1, 300000);
         SET LOCAL statement_timeout = 5",
    );
    server.fails("SET CONSTRAINTS ALL IMMEDIATE", SqlState::QUERY_CANCELED);
}

#[test]
fn copy_looks_up_and_counts_only_the_triggers_that_fire() {
    let mut server = server(&["track_functions = pl"]);
    server.run(
        "CREATE TABLE t (a int); CREATE INDEX ON t (a);
         CREATE FUNCTION fires() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE FUNCTION lost() RETURNS trigger LANGUAGE c AS 'plpgsql', 'plpgsql_call_handler';
         UPDATE pg_proc SET probin = 'no_such_library' WHERE proname = 'lost';
         CREATE TRIGGER fires AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION fires();
         CREATE TRIGGER lost AFTER INSERT ON t FOR EACH ROW WHEN (NEW.a < 0) EXECUTE FUNCTION lost()",
    );
    server.run("BEGIN");
    assert!(server.counts("rows_batched", "COPY t FROM PROGRAM 'seq 2000'") > 1000);
    assert_eq!(server.number("pg_stat_get_xact_function_calls('fires'::regproc)"), 2000.0);
}

#[test]
fn two_keys_to_one_parent_do_not_answer_for_each_other() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE p (x int, y int, z int UNIQUE, PRIMARY KEY (y, x)); INSERT INTO p VALUES (1, 2, 1);
         CREATE TABLE c (a int, b int, FOREIGN KEY (a, b) REFERENCES p (x, y))",
    );
    assert_eq!(checks(&mut server, "INSERT INTO c VALUES (1, 2), (1, 2)"), [1, 1, 0]);
    for key in ["(a, b) REFERENCES p (y, x)", "(b, a) REFERENCES p (x, y)", "(b) REFERENCES p (z)"]
    {
        server.run(&format!("BEGIN; ALTER TABLE c ADD FOREIGN KEY {key} NOT VALID"));
        server.fails("INSERT INTO c VALUES (1, 2)", SqlState::FOREIGN_KEY_VIOLATION);
        server.run("ROLLBACK");
    }
}

#[test]
fn partitions_on_either_side() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE p (id int8, kind text, PRIMARY KEY (kind, id)) PARTITION BY LIST (kind);
         CREATE TABLE p_a (kind text NOT NULL, id int8 NOT NULL) PARTITION BY RANGE (id);
         ALTER TABLE p ATTACH PARTITION p_a FOR VALUES IN ('0');
         CREATE TABLE p_low PARTITION OF p_a FOR VALUES FROM (MINVALUE) TO (5); CREATE TABLE p_high PARTITION OF p_a DEFAULT;
         CREATE TABLE p_b PARTITION OF p DEFAULT PARTITION BY HASH (id);
         CREATE TABLE p_0 PARTITION OF p_b FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE p_1 PARTITION OF p_b FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO p SELECT i, i % 2 FROM generate_series(-9, 10) i;
         CREATE TABLE c (id int, kind varchar, FOREIGN KEY (id, kind) REFERENCES p (id, kind)) PARTITION BY RANGE (id);
         CREATE TABLE c_low (kind varchar, id int); ALTER TABLE c ATTACH PARTITION c_low FOR VALUES FROM (MINVALUE) TO (0);
         CREATE TABLE c_high PARTITION OF c DEFAULT; CREATE INDEX ON c (id)",
    );
    let rows = "SELECT id, kind FROM p, generate_series(1, 50)";
    assert_eq!(checks(&mut server, &format!("INSERT INTO c {rows}")), [20, 980, 0]);
    assert_eq!(checks(&mut server, "INSERT INTO c VALUES (-3, '-1')"), [1, 0, 0]);
    server.fails("INSERT INTO c VALUES (3, '1'), (4, '1')", SqlState::FOREIGN_KEY_VIOLATION);

    let file = server.cluster.data().join("rows").display().to_string();
    server.run(&format!("COPY ({rows}) TO '{file}'"));
    let batched = server.counter("rows_batched");
    assert_eq!(checks(&mut server, &format!("COPY c FROM '{file}'"))[2], 2);
    assert!(server.counter("rows_batched") > batched);
}

#[test]
fn a_partition_that_is_being_detached_has_no_parents() {
    let mut server = server(&[]);
    server.run(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE c (p int REFERENCES p);
         CREATE TABLE one PARTITION OF p FOR VALUES IN (1); CREATE TABLE two PARTITION OF p FOR VALUES IN (2);
         INSERT INTO p VALUES (1), (2)",
    );
    assert_eq!(checks(&mut server, "INSERT INTO c VALUES (1)"), [1, 0, 0]);
    let mut reader = server.connect();
    reader.run("BEGIN; TABLE p");
    let detach =
        server.connect().block_on("ALTER TABLE p DETACH PARTITION two CONCURRENTLY", &mut server);
    server.fails("INSERT INTO c VALUES (2)", SqlState::FOREIGN_KEY_VIOLATION);
    reader.run("COMMIT");
    detach.finish().0.unwrap();
    server.fails("INSERT INTO c VALUES (2)", SqlState::FOREIGN_KEY_VIOLATION);
    server.run("REINDEX TABLE CONCURRENTLY p");
    assert_eq!(checks(&mut server, "INSERT INTO c VALUES (1)"), [1, 0, 0]);
}

#[test]
fn a_parent_is_locked_again_after_its_subtransaction_is_rolled_back() {
    let mut server = server(&[]);
    server.run(&format!("{PARENTS}; CREATE TABLE c (p int REFERENCES p INITIALLY DEFERRED)"));
    let undone = "BEGIN; INSERT INTO c VALUES (1), (2), (2); SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s";
    assert_eq!(checks(&mut server, undone), [1, 1, 1]);
    server.connect().run("DELETE FROM p WHERE id = 2");
    server.fails("COMMIT", SqlState::FOREIGN_KEY_VIOLATION);
}

#[test]
fn parents_that_come_from_the_disk_are_prefetched() {
    let mut server = server(&["shared_buffers = 1MB", "brisk.eager = on"]);
    server.run(
        "CREATE TABLE p AS SELECT md5(i::text) AS id, repeat('x', 200) FROM generate_series(1, 60000) i;
         ALTER TABLE p ADD PRIMARY KEY (id); CREATE TABLE c (p text REFERENCES p)",
    );
    let insert = "INSERT INTO c SELECT md5((i * 59)::text) FROM generate_series(1, 1000) i";
    assert!(server.counts("leaves_prefetched", insert) > 1000);
    assert_eq!(server.counter("foreign_keys_probed"), 1000);
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn what_is_remembered_stays_within_work_mem() {
    let mut server = server(&["work_mem = 64kB"]);
    server.run(
        r#"CREATE TABLE p AS SELECT md5(i::text) || repeat('x', 400) COLLATE "C" AS id FROM generate_series(1, 40000) i;
           ALTER TABLE p ADD PRIMARY KEY (id); CREATE TABLE c (p text COLLATE "C" REFERENCES p)"#,
    );
    let megabytes = growth(&server, "SET enable_seqscan = on", "INSERT INTO c TABLE p");
    assert!(megabytes < 8.0, "{megabytes}MB");
    assert_eq!(checks(&mut server, "INSERT INTO c TABLE p"), [40_000, 0, 0]);
}
