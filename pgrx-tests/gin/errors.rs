//! Bad input, and damage.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use postgres::error::SqlState;

use super::{Server, check, indexed, insert, listed};

#[test]
fn a_key_that_is_too_long_fails_its_own_row() {
    let mut server = Server::new();
    let rows = "SELECT ARRAY[CASE i WHEN 40000 THEN (SELECT string_agg(md5(j::text), '') FROM generate_series(1, 200) j)
                ELSE i::text END] AS a FROM generate_series(1, 40001) i";
    server.run(&format!("CREATE TABLE source AS {rows}; CREATE TABLE t (a text[]); CREATE INDEX ix ON t USING brisk_gin (a)"));
    let file = server.cluster.data().join("rows");
    server.run(&format!("COPY source TO '{}'", file.display()));
    let copy = server
        .fails(&format!("COPY t FROM '{}'", file.display()), SqlState::PROGRAM_LIMIT_EXCEEDED);
    assert_eq!(copy.where_(), Some("COPY t, line 40000"));
    server
        .fails("INSERT INTO t SELECT * FROM source OFFSET 39999", SqlState::PROGRAM_LIMIT_EXCEEDED);
    server.fails("CREATE INDEX ON source USING brisk_gin (a)", SqlState::PROGRAM_LIMIT_EXCEEDED);
    // A key that compresses well may be far longer.
    server.run("INSERT INTO t SELECT ARRAY[repeat('x', 100000 + i % 2)] FROM generate_series(1, 10) i; REINDEX INDEX ix");
    assert_eq!(
        server
            .agrees("SELECT 1 FROM t WHERE a @> ARRAY[repeat('x', 100001)]", &super::BITMAP)
            .len(),
        5
    );
}

#[test]
fn options_and_rights_are_checked() {
    let mut server = indexed(&[], "");
    server.fails("ALTER INDEX ix SET (fillfactor = 50)", SqlState::INVALID_PARAMETER_VALUE);
    server.fails("CREATE INDEX ON t USING brisk_gin (id)", SqlState::UNDEFINED_OBJECT);
    server.run("CREATE INDEX btree ON t (a); CREATE ROLE visitor");
    assert!(
        server.fails("SELECT brisk.flush('btree')", SqlState::WRONG_OBJECT_TYPE).hint().is_some()
    );
    server.run("SET ROLE visitor");
    server.fails("SELECT brisk.flush('ix')", SqlState::INSUFFICIENT_PRIVILEGE);
}

#[test]
fn verify_notices_a_missing_row() {
    let mut server = indexed(&[], "");
    server.run(&listed(&insert(1, 1000)));
    check(&mut server);
    let ready = |ready| {
        format!("UPDATE pg_index SET indisready = {ready} WHERE indexrelid = 'ix'::regclass")
    };
    server.run(&format!("{}; {}; {}", ready(false), insert(1, 1), ready(true)));
    let error = server.fails("SELECT brisk.verify('ix')", SqlState::INDEX_CORRUPTED);
    assert!(error.message().contains("lacks a row of table block"));
}

#[test]
fn verify_names_a_damaged_block() {
    let mut server = indexed(&["ignore_checksum_failure = on", "log_min_messages = error"], "");
    server.run(&insert(1, 20_000));
    // Block 2 is the first leaf of the first posting tree. These spoil a link, a segment, a header.
    for (at, bytes) in
        [(8184, &[0, 0, 1, 0][..]), (8184, &[2, 0, 0, 0]), (40, &[0; 8]), (12, &[4, 0])]
    {
        server.run("REINDEX INDEX ix; CHECKPOINT");
        let path = server.value("pg_relation_filepath('ix')");
        server.crash(|cluster| {
            let file = OpenOptions::new().write(true).open(cluster.data().join(&path)).unwrap();
            file.write_all_at(bytes, 2 * 8192 + at).unwrap();
        });
        let error = server.fails("SELECT brisk.verify('ix')", SqlState::INDEX_CORRUPTED);
        assert!(error.message().ends_with("at block 2"), "{error}");
    }
}
