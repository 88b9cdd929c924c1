//! `brisk.advise()`, by running what it says.

use postgres::error::SqlState;

use super::{Plan, Server, Session, fill, with_schema};

const STOCK: &str = r#"
    CREATE EXTENSION btree_gist; CREATE EXTENSION pg_trgm; CREATE SCHEMA "x; --";
    CREATE TABLE "x; --"."T %s" ("Id" int, span int4range, net inet, word varchar, tags int[], day date, at point,
                                 amount numeric, words tsvector);
    CREATE VIEW t AS TABLE "x; --"."T %s";
    INSERT INTO t SELECT i, int4range(i, i + 9), inet '10.0.0.0' + i, md5(i::text), ARRAY[i % 9],
                         date '2030-01-01' + i, point(i, i), i, to_tsvector('simple', md5(i::text))
                  FROM generate_series(1, 3000) i;
    CREATE INDEX "USING gist (" ON "x; --"."T %s" USING gist ("Id", word COLLATE "POSIX", net inet_ops) INCLUDE (day)
        WITH (fillfactor = 70) TABLESPACE "far away";
    COMMENT ON INDEX "x; --"."USING gist (" IS 'it''s \ ours';
    ALTER TABLE "x; --"."T %s" CLUSTER ON "USING gist (";
    CREATE INDEX expression ON "x; --"."T %s" USING gist (("Id" + 1.5), lower(word))
        WHERE day > '2030-02-01' AND word <> ' USING gist (\';
    ALTER INDEX "x; --".expression ALTER 1 SET STATISTICS 500;
    CREATE INDEX named ON "x; --"."T %s" USING gist ("Id" brisk.int4_ops);
    CREATE INDEX trigrams ON "x; --"."T %s" USING gin (word gin_trgm_ops, words) WITH (fastupdate = on);
    ALTER TABLE "x; --"."T %s" ADD CONSTRAINT "No ""overlap""" EXCLUDE USING gist (amount WITH =, span WITH &&)
        USING INDEX TABLESPACE "far away" WHERE ("Id" > 0) DEFERRABLE INITIALLY DEFERRED;
    COMMENT ON CONSTRAINT "No ""overlap""" ON "x; --"."T %s" IS 'one at a time';

    CREATE TABLE parent (id int, tags tsvector) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parent FOR VALUES FROM (0) TO (100);
    CREATE TABLE high PARTITION OF parent DEFAULT PARTITION BY RANGE (id);
    CREATE TABLE "x; --".highest PARTITION OF high DEFAULT;
    INSERT INTO parent SELECT "Id", words FROM t;
    CREATE INDEX ON parent USING gin (tags);

    CREATE INDEX stays_points ON "x; --"."T %s" USING gist ("Id", at);
    CREATE INDEX stays_trigrams ON "x; --"."T %s" USING gist (word gist_trgm_ops);
    CREATE INDEX stays_in_place ON "x; --"."T %s" USING gist (word, day, span);
    CREATE INDEX stays_merged ON "x; --"."T %s" USING gin (word gin_trgm_ops, tags);
    CREATE INDEX stays_without_list ON "x; --"."T %s" USING gin (words) WITH (fastupdate = off);
    CREATE INDEX stays_btree ON "x; --"."T %s" ("Id");
    CREATE TEMP TABLE own (tags tsvector); CREATE INDEX stays_own ON own USING gin (tags)"#;

/// All that a dump says about each index.
fn describe(session: &mut Session) -> Vec<String> {
    session.run(
        "SELECT pg_get_indexdef(indexrelid), pg_get_constraintdef(con.oid), reltablespace, indisvalid, indisclustered,
                obj_description(indexrelid, 'pg_class'), obj_description(con.oid, 'pg_constraint'), inhparent::regclass,
                (SELECT max(attstattarget) FROM pg_attribute WHERE attrelid = indexrelid)
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid LEFT JOIN pg_constraint con ON conindid = c.oid
         LEFT JOIN pg_inherits ON inhrelid = c.oid WHERE c.oid >= 16384 AND relname !~ '^pg_toast' ORDER BY relname",
    )
}

fn statements(session: &mut Session, column: &str, is_leaving: bool) -> Vec<String> {
    session.run(&format!("SELECT unnest({column}) FROM brisk.advise({is_leaving})"))
}

fn apply(session: &mut Session, statements: &[String]) {
    statements.iter().for_each(|statement| drop(session.run(statement)));
}

#[test]
fn the_advice_moves_each_index_there_and_back() {
    let mut server = Server::with(&["allow_in_place_tablespaces = on"]);
    server.run(r#"CREATE TABLESPACE "far away" LOCATION ''"#);
    server.run(STOCK);
    let before = describe(&mut server);
    assert_eq!(server.number("SELECT count(*) FROM brisk.advise() WHERE reason <> ''"), 6.0);

    // Another date style must not reach the statements.
    server.run("SET datestyle = 'SQL, DMY'");
    let [there, back] = ["move", "move_back"].map(|column| statements(&mut server, column, false));
    server.run("RESET datestyle");
    let builds = there.iter().filter(|sql| sql.starts_with("CREATE INDEX"));
    let is_parent = |sql: &str| sql.contains("public.parent ") || sql.contains("public.high ");
    assert!(builds.clone().all(|sql| sql.contains("CONCURRENTLY") != is_parent(sql)));
    assert_eq!(builds.count(), 8);

    let sorted_builds = server.counter("gist_builds");
    apply(&mut server, &there);
    assert_eq!(server.counter("gist_builds") - sorted_builds, 4);
    let expected = before.iter().map(|line| match line.contains("stays_") {
        true => line.clone(),
        false => ["\" USING gi", "EXCLUDE USING gi", "t USING gi", "h USING gi", "w USING gi"]
            .iter()
            .fold(line.clone(), |line, words| {
                line.replace(words, &words.replace(" gi", " brisk_gi"))
            })
            .replace(" inet_ops", "")
            .replace(" brisk.int4_ops", ""),
    });
    assert_eq!(describe(&mut server), Vec::from_iter(expected));
    assert!(statements(&mut server, "move", false).is_empty());
    server.agrees(r#"SELECT "Id" <-> 77 FROM t ORDER BY 1 LIMIT 9"#, &[Plan::Plain]);
    server.agrees("SELECT word FROM t WHERE net << '10.0.1.0/24'", &[Plan::Plain]);
    server.fails(
        r#"INSERT INTO t ("Id", amount, span) VALUES (5, 5, '[6, 7)')"#,
        SqlState::EXCLUSION_VIOLATION,
    );

    apply(&mut server, &back);
    assert_eq!(describe(&mut server), before);
}

#[test]
fn every_partition_keeps_its_index_in_its_tablespace() {
    let mut server = Server::with(&["allow_in_place_tablespaces = on"]);
    server.run("CREATE TABLESPACE usual LOCATION ''");
    server.run(
        "CREATE EXTENSION btree_gist; CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;
         CREATE TABLE t (id int, tags tsvector) PARTITION BY LIST (id);
         CREATE TABLE near PARTITION OF t FOR VALUES IN (1);
         CREATE FOREIGN TABLE far PARTITION OF t FOR VALUES IN (2) SERVER s;
         CREATE INDEX ON t USING gin (tags)",
    );
    if server.major() >= 17 {
        server.run(
            "CREATE TABLE x (id numeric, span int4range) PARTITION BY LIST (id);
             CREATE TABLE x1 PARTITION OF x DEFAULT PARTITION BY LIST (id); CREATE TABLE x2 PARTITION OF x1 DEFAULT;
             ALTER TABLE x ADD EXCLUDE USING gist (id WITH =, span WITH &&) WITH (fillfactor = 50)",
        );
    }
    let before = describe(&mut server);
    server.run("SET default_tablespace = usual");
    let [there, back] = ["move", "move_back"].map(|column| statements(&mut server, column, false));
    apply(&mut server, &there);
    let moved = before.iter().map(|line| line.replace("USING gi", "USING brisk_gi"));
    assert_eq!(describe(&mut server), Vec::from_iter(moved));
    assert_eq!(server.run("SHOW default_tablespace"), ["usual"]);

    // The way back was written before this partition was made.
    server.run("CREATE TABLE late PARTITION OF t DEFAULT");
    apply(&mut server, &back);
    let (late, others): (Vec<_>, Vec<_>) =
        describe(&mut server).into_iter().partition(|line| line.contains("late USING gin"));
    assert_eq!((late.len(), others), (1, before));
}

#[test]
fn the_advice_for_leaving_frees_a_database_of_the_library() {
    let mut server = with_schema(&[]);
    fill(&mut server);
    let before = describe(&mut server);
    let [away, back] = ["move", "move_back"].map(|column| statements(&mut server, column, true));
    for statements in [&away, &back] {
        apply(&mut server, statements);
    }
    assert_eq!(describe(&mut server), before);

    apply(&mut server, &away);
    server.run("DROP EXTENSION pg_brisk CASCADE; DROP SCHEMA brisk");
    server.run("ALTER SYSTEM SET shared_preload_libraries = pg_trgm");
    server.crash(|_| {});
    assert_eq!(describe(&mut server).len(), before.len());
    for condition in super::CONDITIONS {
        server.agrees(&format!("SELECT id FROM t WHERE {condition}"), &[Plan::Bitmap]);
    }
}

#[test]
fn the_advice_names_whatever_keeps_a_list_from_a_worker() {
    let mut server = Server::new();
    server.run(
        "CREATE TYPE pair AS (a int, b int); CREATE TABLE t (a int[], p pair[], v tsvector);
         CREATE INDEX fine ON t USING gin (a); CREATE INDEX keys ON t USING gin (p); CREATE INDEX class ON t USING gin (v);
         CREATE INDEX short ON t USING gin (a) WITH (gin_pending_list_limit = 64);
         CREATE UNLOGGED TABLE u (a int[]); CREATE INDEX unlogged ON u USING gin (a)",
    );
    let reasons = server
        .run("SELECT index, substring(reason FROM '^With [^,]*|unlogged') FROM brisk.advise()");
    let expected = [
        "class|With its operator class",
        "keys|With its type of keys",
        "short|With so low a limit",
        "unlogged|unlogged",
    ];
    assert_eq!(reasons, expected);
    assert_eq!(server.run("SELECT brisk.gain('t'::regclass), brisk.gain(1)"), ["|"]);
}
