//! A statement's own pending list.

use postgres::error::SqlState;

use super::{check, generate, indexed, insert};

#[test]
fn a_bulk_statement_merges_once_even_if_it_spills() {
    let mut server = indexed(&[], "");
    let file = server.cluster.data().join("rows");
    server.run(&format!("COPY ({}) TO '{}'", generate(1, 30_000), file.display()));
    let statements = [
        insert(1, 30_000),
        format!("COPY t FROM '{}'", file.display()),
        "UPDATE t SET a = a || 9 WHERE id <= 15000".into(),
        "MERGE INTO t USING (SELECT) s ON id <= 15000 WHEN MATCHED THEN UPDATE SET a = a[2:]"
            .into(),
    ];
    for (sql, memory) in statements.iter().zip(["64MB", "64kB", "1MB", "64MB"]) {
        server.run(&format!("SET brisk.batch_mem = '{memory}'"));
        let names =
            ["gin_batches_merged", "gin_rows_listed", "rows_batched", "gin_batches_spilled"];
        let before = names.map(|name| server.counter(name));
        server.run(sql);
        let [merged, listed, batched, spilled] =
            std::array::from_fn(|at| server.counter(names[at]) - before[at]);
        assert_eq!(
            (merged, listed, batched, spilled > 0),
            (1, 32, 29_968, memory != "64MB"),
            "{sql}"
        );
        check(&mut server);
    }
}

/// Their first entries, which are not gathered yet, take most of the memory.
#[test]
fn many_partitions_come_to_gather() {
    let mut server = indexed(&["brisk.batch_mem = 8MB", "enable_seqscan = off"], "");
    server.run("CREATE TABLE p (id int, a int[]) PARTITION BY HASH (id); CREATE INDEX ON p USING brisk_gin (a)");
    for at in 0..6 {
        server.run(&format!(
            "CREATE TABLE p{at} PARTITION OF p FOR VALUES WITH (MODULUS 6, REMAINDER {at})"
        ));
    }
    let sql = "INSERT INTO p SELECT i, ARRAY[i % 10, 10 + i % 89, 100 + i % 83, 200 + i % 79] FROM generate_series(1, 150000) i";
    assert_eq!(server.counts("gin_batches_merged", sql), 6);
    assert_eq!(server.number("SELECT count(*) FROM p WHERE a @> '{3}'"), 15_000.0);
}

#[test]
fn a_merge_into_an_empty_index_fills_its_pages() {
    let mut server = indexed(&[], "");
    server.run(&insert(1, 100_000));
    assert!(server.inspect("ix", "fill") > 0.75);
    check(&mut server);
}

#[test]
fn a_modest_statement_uses_the_durable_list() {
    let mut server = indexed(&[], "");
    assert_eq!(server.counts("gin_rows_listed", &insert(1, 1000)), 1000);
    server.run("ALTER TABLE t ADD UNIQUE (id)");
    let upsert = format!("{} ON CONFLICT DO NOTHING", insert(1, 2000));
    assert_eq!(server.counts("gin_rows_listed", &upsert), 1000);
    assert_eq!(server.counter("gin_batches_merged"), 0);
    check(&mut server);
}

#[test]
fn functions_and_triggers_find_the_rows_that_wait() {
    let mut server = indexed(&["enable_seqscan = off", "brisk.batch_mem = 64kB"], "");
    server.run(
        "CREATE FUNCTION seen() RETURNS int LANGUAGE plpgsql AS $$ DECLARE count int; BEGIN
             SELECT count(*) INTO count FROM t WHERE a @> '{0}';
             RAISE EXCEPTION 'undo';
         EXCEPTION WHEN raise_exception THEN RETURN count; END $$;
         CREATE FUNCTION early() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             ASSERT NEW.id % 2500 > 0 OR seen() = NEW.id - 1; RETURN NEW; END $$;
         CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             ASSERT seen() = (SELECT max(id) FROM t); RETURN NULL; END $$;
         CREATE TRIGGER early BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION early();
         CREATE TRIGGER late AFTER INSERT ON t EXECUTE FUNCTION late()",
    );
    let file = server.cluster.data().join("rows");
    let copy =
        format!("COPY ({}) TO '{1}'; COPY t FROM '{1}'", generate(6001, 12_000), file.display());
    for sql in [insert(1, 6000), copy] {
        assert_eq!(server.counts("gin_batches_merged", &sql), 3);
    }
    assert!(server.counter("gin_batches_spilled") > 6);
    check(&mut server);
}

#[test]
fn a_failed_statement_leaves_no_file_and_no_entry() {
    let mut server = indexed(&["brisk.batch_mem = 64kB"], "");
    server.run("BEGIN; SAVEPOINT s");
    server.fails(
        &format!("{} WHERE 1 / (9000 - i) >= 0", insert(1, 10_000)),
        SqlState::DIVISION_BY_ZERO,
    );
    server.run("ROLLBACK TO s");
    assert!(server.counter("gin_batches_spilled") > 0);
    assert!(server.holds("NOT EXISTS (SELECT FROM pg_ls_tmpdir())"));
    server.run(&format!("{}; COMMIT", insert(1, 5000)));
    check(&mut server);
}
