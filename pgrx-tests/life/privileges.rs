//! What a user with no rights, or with a hostile search path, can bring about.

use postgres::error::SqlState;

use super::{fill, with_schema};

const TABLE: &str = r#"'"A;b"."T''1"'"#;
const INDEX: &str = r#"'"A;b"."T''1_word_idx1"'"#;

#[test]
fn each_function_checks_its_caller() {
    let mut server = with_schema(&[]);
    fill(&mut server);
    server.run(r#"CREATE ROLE other; GRANT USAGE ON SCHEMA "A;b" TO other; SET ROLE other"#);
    for call in [
        format!("verify({INDEX})"),
        format!("inspect({INDEX})"),
        format!("flush({INDEX})"),
        format!("cache({TABLE}, '{{id}}')"),
        format!("uncache({TABLE})"),
        "mirror()".into(),
    ] {
        server.fails(&format!("SELECT brisk.{call}"), SqlState::INSUFFICIENT_PRIVILEGE);
    }
    for sql in ["SET brisk.log_counters = on", "TRUNCATE brisk.cached_columns"] {
        server.fails(sql, SqlState::INSUFFICIENT_PRIVILEGE);
    }
    assert_eq!(server.value(&format!("brisk.cache_status({TABLE})")), "null");
    for source in ["brisk.caches", "brisk.advise(true)"] {
        assert_eq!(server.number(&format!("SELECT count(*) FROM {source}")), 0.0);
    }
}

#[test]
fn no_function_follows_the_search_path() {
    let mut server = with_schema(&[]);
    assert!(server.holds(
        "SELECT bool_and(NOT prosecdef AND (lanname = 'c' OR 'search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS TRUE)
         FROM pg_proc JOIN pg_language l ON l.oid = prolang WHERE pronamespace = 'brisk'::regnamespace"
    ));
    server.run(
        "CREATE EXTENSION hstore; CREATE TABLE h (x hstore); CREATE INDEX ON h USING gin (x);
         CREATE SCHEMA trap; CREATE TEMP TABLE pg_opclass (); CREATE TEMP TABLE pg_index (); CREATE TEMP TABLE cached_columns ();
         CREATE FUNCTION trap.format(text, VARIADIC text[]) RETURNS text LANGUAGE plpgsql AS 'BEGIN RAISE ''sprung''; END';
         CREATE FUNCTION trap.equal(oid, oid) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''sprung''; END';
         CREATE OPERATOR trap.= (LEFTARG = oid, RIGHTARG = oid, FUNCTION = trap.equal);
         SET search_path = pg_temp, trap, pg_catalog",
    );
    for source in [
        "advise()".into(),
        "mirror()".into(),
        "caches".into(),
        format!("verify({INDEX})"),
        format!("inspect({INDEX})"),
        format!("flush({INDEX})"),
        format!("cache({TABLE}, '{{id}}')"),
        format!("uncache({TABLE})"),
    ] {
        assert!(!server.run(&format!("SELECT * FROM brisk.{source}")).is_empty(), "{source}");
    }
}
