//! `brisk.verify` and `brisk.inspect`.

use postgres::error::SqlState;

use super::{Server, load};

const PAGE: usize = 8192;

fn half(page: &[u8], at: usize) -> usize {
    u16::from_le_bytes([page[at], page[at + 1]]).into()
}

/// The bytes of a page from one of its tuples on.
fn tuple(page: &mut [u8], number: usize) -> &mut [u8] {
    let start = half(page, 24 + 4 * number) & 0x7FFF;
    &mut page[start..]
}

#[test]
fn damage_is_found_and_named() {
    let mut server = Server::with(&["ignore_checksum_failure = on", "log_min_messages = error"]);
    server.run("CREATE TABLE t AS SELECT i AS id FROM generate_series(1, 3000) i; CREATE INDEX ix ON t USING brisk_gist (id)");
    let file = server.cluster.data().join(server.value("pg_relation_filepath('ix')"));
    type Damage = fn(&mut [u8]);
    let damages: [(usize, Damage, &str); 8] = [
        (2, |leaf| leaf[12] -= 4, "lacks a row of table block 3"),
        (2, |leaf| tuple(leaf, 5)[13] ^= 1, "block 2\nDETAIL: The entry for row"),
        (
            2,
            |leaf| leaf.copy_within(24..28, 28),
            "block 2\nDETAIL: Row (1,141) has an entry here and",
        ),
        (2, |leaf| leaf[26] ^= 0x10, "block 2\nDETAIL: Its item 1 is damaged"),
        (2, |leaf| leaf[PAGE - 1] = 0, "block 2\nDETAIL: It is not a GiST page"),
        (0, |root| tuple(root, 1)[18] -= 9, "block 0\nDETAIL: A downlink does not cover"),
        (
            0,
            |root| tuple(root, 1)[2] = 99,
            "block 0\nDETAIL: It links to block 99, which does not exist",
        ),
        (0, |root| tuple(root, 1)[2] = 1, "block 0\nDETAIL: It links to block 1, as another"),
    ];
    server.run("CHECKPOINT");
    let sound = std::fs::read(&file).unwrap();
    for (block, damage, message) in damages {
        let mut bytes = sound.clone();
        damage(&mut bytes[block * PAGE..][..PAGE]);
        server.run("CHECKPOINT");
        server.crash(|_| std::fs::write(&file, bytes).unwrap());
        let error =
            server.fails("SELECT brisk.verify('ix')", SqlState::INDEX_CORRUPTED).to_string();
        assert!(error.contains(message) && error.contains("REINDEX"), "{error}");
    }
    server.run("REINDEX INDEX ix; SELECT brisk.verify('ix')");
}

#[test]
fn other_objects_and_other_users_are_refused() {
    let mut server = Server::new();
    load(&mut server, 100);
    server.run(
        "CREATE INDEX ix ON t USING brisk_gist (id); CREATE INDEX btree ON t (id);
         CREATE TABLE parts (id int) PARTITION BY RANGE (id); CREATE INDEX parted ON parts USING brisk_gist (id);
         CREATE ROLE stranger",
    );
    server.fails(
        "CREATE INDEX CONCURRENTLY failed ON t USING brisk_gist ((1 / (id - id)))",
        SqlState::DIVISION_BY_ZERO,
    );
    server.fails("SELECT brisk.verify('failed')", SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    for function in ["verify", "inspect"] {
        for name in ["t", "btree", "parted"] {
            let error = server
                .fails(&format!("SELECT brisk.{function}('{name}')"), SqlState::WRONG_OBJECT_TYPE);
            assert!(error.message().contains(name) && error.hint().is_some(), "{error}");
        }
        assert!(
            server
                .fails(&format!("SELECT brisk.{function}(0)"), SqlState::UNDEFINED_OBJECT)
                .hint()
                .is_some()
        );
        server.fails(
            &format!("SET LOCAL ROLE stranger; SELECT brisk.{function}('ix')"),
            SqlState::INSUFFICIENT_PRIVILEGE,
        );
    }
    let error =
        server.fails("SELECT brisk.inspect('failed')", SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    assert!(error.hint().is_some());
}

#[test]
fn expressions_run_as_the_tables_owner() {
    let mut server = Server::new();
    server.run(
        "CREATE ROLE owner; GRANT CREATE ON SCHEMA public TO owner; SET ROLE owner;
         CREATE FUNCTION who(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
         CREATE TABLE t AS SELECT 1 AS id; CREATE INDEX ix ON t USING brisk_gist (public.who(id));
         RESET ROLE; SELECT brisk.verify('ix')",
    );
    assert_eq!(server.value("current_user"), "postgres");
}

#[test]
fn inspect_describes_the_tree() {
    let mut server = Server::new();
    load(&mut server, 100_000);
    server.run("CREATE INDEX ix ON t USING brisk_gist (id, span); CREATE INDEX wide ON t USING brisk_gist (int4range(-1 - id, upper(span)))");
    let [depth, pages, inner, leaves, entries, pending] =
        ["depth", "pages", "inner_pages", "leaf_pages", "entries", "pending_pages"]
            .map(|figure| server.inspect("ix", figure));
    assert_eq!((depth, entries, pending), (3.0, 100_000.0, 0.0));
    assert_eq!((inner + leaves, server.number("pg_relation_size('ix') / 8192")), (pages, pages));
    assert!(server.inspect("ix", "overlap") < 0.05 && server.inspect("wide", "overlap") > 0.9);
}
