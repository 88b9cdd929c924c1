//! What a user with no rights, or with a hostile search path, can bring about.

use postgres::error::SqlState;

use super::versions::install_script;
use super::{Server, fill, with_schema};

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
        format!("explain({TABLE})"),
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
fn a_role_defines_caches_only_on_its_own_tables() {
    let mut server = with_schema(&[]);
    let define = |names: &str| format!("INSERT INTO brisk.cached_columns VALUES {names}");
    server.run(
        r#"CREATE ROLE other; GRANT ALL ON SCHEMA "A;b", public TO other; GRANT ALL ON "A;b"."T'1" TO other;
           SET ROLE other; CREATE TABLE own (a int, b int); CREATE TEMP TABLE passing (a int)"#,
    );
    // A subscription applies rows in the second way.
    for role in ["origin", "replica"] {
        server.run(&format!("RESET ROLE; SET session_replication_role = {role}; SET ROLE other"));
        let error =
            server.fails(&define(r#"('"A;b"."T''1".word')"#), SqlState::INSUFFICIENT_PRIVILEGE);
        assert!(error.hint().is_some());
    }
    for change in
        ["UPDATE brisk.cached_columns SET name = 'own.a'", "DELETE FROM brisk.cached_columns"]
    {
        server.fails(change, SqlState::INSUFFICIENT_PRIVILEGE);
    }
    server.run(&define(
        "('own.a'), ('own.a'), ('own.lost'), ('lost.a'), ('passing.a'), ('own.ctid')",
    ));
    assert_eq!(
        server.run("SELECT name FROM brisk.cached_columns WHERE name::text !~ 'A;b'"),
        ["public.own.a", "public.own.ctid"]
    );
    server.run("DROP TABLE own; CREATE TABLE own (a int)");
    server.run(&define("('own.a')"));
    assert_eq!(
        server.run("SELECT name FROM brisk.cached_columns WHERE name::text !~ 'A;b'"),
        ["public.own.a"]
    );
}

#[test]
fn no_function_follows_the_search_path() {
    let mut server = with_schema(&[]);
    assert!(server.holds(
        "SELECT bool_and(NOT prosecdef AND (lanname = 'c' OR prosqlbody IS NOT NULL OR 'search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS TRUE)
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
        "stat_indexes".into(),
        format!("explain({TABLE})"),
        format!("verify({INDEX})"),
        format!("inspect({INDEX})"),
        format!("flush({INDEX})"),
        format!("cache({TABLE}, '{{id}}')"),
        format!("uncache({TABLE})"),
    ] {
        assert!(!server.run(&format!("SELECT * FROM brisk.{source}")).is_empty(), "{source}");
    }
}

#[test]
fn a_schema_that_an_ordinary_role_controls_is_refused() {
    let mut server = Server::new();
    let trap = "CREATE FUNCTION brisk.format(text, text, text) RETURNS text LANGUAGE plpgsql AS
                'BEGIN RAISE ''sprung''; END'";
    let cases = [
        (
            format!("{trap}; ALTER FUNCTION brisk.format OWNER TO pg_database_owner"),
            "pg_database_owner owns function",
        ),
        (format!(r#"ALTER SCHEMA brisk OWNER TO "O'ther"; {trap}"#), r#"Role "O'ther" owns it."#),
        ("GRANT CREATE ON SCHEMA brisk TO PUBLIC".into(), "Every role may create objects in it."),
        (
            format!(r#"{trap}; ALTER FUNCTION brisk.format OWNER TO "O'ther""#),
            "owns function brisk.format",
        ),
    ];
    server.run(r#"CREATE ROLE "O'ther"; DROP EXTENSION pg_brisk"#);
    for version in [None, Some("0.1.0"), Some("0.1.1")] {
        let (mut install, mut command) = (String::new(), "CREATE EXTENSION pg_brisk");
        if let Some(version) = version {
            install_script(&mut server, version);
            (install, command) =
                (format!("{command} VERSION '{version}'"), "ALTER EXTENSION pg_brisk UPDATE");
        }
        for (control, detail) in &cases {
            server.run(&format!("BEGIN; {install}; {control}"));
            let error = server.fails(command, SqlState::INSUFFICIENT_PRIVILEGE);
            assert!(error.detail().unwrap().contains(detail) && error.hint().is_some(), "{error}");
            server.run("ROLLBACK");
        }
        // Nor is anything found in a schema that is a superuser's.
        server.run(&format!("BEGIN; {install}; {trap}; {command}"));
        assert_eq!(server.value("current_setting('search_path')"), r#""$user", public"#);
        server.run("ROLLBACK");
    }
}

#[test]
fn the_guard_sees_past_an_old_snapshot_and_allows_default_privileges() {
    let mut server = Server::new();
    server.run("CREATE ROLE other; DROP EXTENSION pg_brisk");
    for change in ["ALTER SCHEMA brisk OWNER TO other", "CREATE SCHEMA brisk AUTHORIZATION other"] {
        server.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        server.connect().run(change);
        server.fails("CREATE EXTENSION pg_brisk", SqlState::T_R_SERIALIZATION_FAILURE);
        server.run("ROLLBACK; DROP SCHEMA brisk");
    }
    server.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO other");
    server.run("BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE EXTENSION pg_brisk; COMMIT");
    assert!(!server.holds("has_schema_privilege('other', 'brisk', 'CREATE')"));
    server.run(
        "ALTER DEFAULT PRIVILEGES FOR ROLE other IN SCHEMA brisk GRANT SELECT ON TABLES TO PUBLIC;
         DROP EXTENSION pg_brisk; CREATE EXTENSION pg_brisk",
    );
}
