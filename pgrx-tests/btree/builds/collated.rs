//! Text in every kind of collation gets the comparator's order, whatever was guessed.

use postgres::error::SqlState;

use super::{builder, builds_like_core, entries, pages};
use crate::server_tests::harness::{Server, Session};

const LATIN: &str = "aAbBccChHsSzZeEéÉèêôøØåÅæßñüÜ  --_./'00123456789";
const SCRIPTS: &[&str] = &[
    LATIN,
    "acchhiCHčřžsd ",
    "aeXY\u{ad}éè-E",
    "аАбвеёЁийяЯαΑάβςσ ",
    "เแโกขคงนมราิีุVW",
    "あアぁかがカーっん日本語漢字가각나",
    "אבשעمرحبا😀😁𠀀1",
];
/// Letters that stand for a letter and a combining mark. ICU's comparator contradicts itself over marks
/// that follow no letter, and then there is no right order.
const MARKED: [(char, &str); 4] =
    [('X', "e\u{301}"), ('Y', "E\u{300}"), ('V', "ก\u{e48}"), ('W', "ก\u{e49}")];
const JAPANESE: &[&str] = &["aAbB1 -", "あアぁかがカーっんｱｶﾞ日本語漢字丂éÅ"];

fn libc(locale: &str) -> String {
    format!("provider = libc, locale = '{locale}'")
}

fn icu(locale: &str) -> String {
    format!("provider = icu, locale = '{locale}', deterministic = {}", !locale.contains("ks-"))
}

/// Those of the options that the server has a provider for.
fn provided(session: &mut Session, mut options: Vec<String>) -> Vec<String> {
    let has_icu = session.holds("EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i')");
    let has_builtin = session.major() >= 17;
    options
        .retain(|it| (has_icu || !it.contains("icu")) && (has_builtin || !it.contains("builtin")));
    options
}

/// Fills `source` with short strings, each in one of the scripts. Many share a start, or are equal.
fn draw_strings(session: &mut Session, scripts: &[&str], rows: usize) {
    let scripts = Vec::from_iter(scripts.iter().map(|script| format!("$${script}$$"))).join(", ");
    session.run(&format!(
        "CREATE FUNCTION draw(script text, most int) RETURNS text LANGUAGE sql AS $f$
             SELECT coalesce(string_agg(substr(script, 1 + (random() * length(script))::int, 1), ''), '')
             FROM generate_series(1, (random() * most)::int) $f$;
         CREATE TABLE source AS
         SELECT nullif(draw(script, 7), 'a') AS v, draw(script, 2) AS w, i, repeat('x', 250) AS pad
         FROM generate_series(1, {rows}) i, LATERAL (SELECT ARRAY[{scripts}]) _(scripts),
              LATERAL (SELECT scripts[1 + i % cardinality(scripts)]) __(script)"
    ));
    for (letter, marked) in MARKED.iter().filter(|(letter, _)| scripts.contains(*letter)) {
        let replace = |column| format!("{column} = replace({column}, '{letter}', '{marked}')");
        session.run(&format!("UPDATE source SET {}, {}", replace("v"), replace("w")));
    }
}

fn collate(session: &mut Session, options: &str) {
    session.run(&format!(
        "DROP TABLE IF EXISTS t; DROP COLLATION IF EXISTS c; CREATE COLLATION c ({options});
         CREATE TABLE t AS SELECT v COLLATE c, w::varchar COLLATE c, i, pad FROM source"
    ));
}

/// Builds alone in memory, alone with a file, and with workers.
fn check_all_ways(session: &mut Session, options: &str) {
    collate(session, options);
    session.run("ALTER TABLE t SET (parallel_workers = 0); RESET maintenance_work_mem");
    assert!(builds_like_core(session, "CREATE INDEX ix ON t (v)"), "{options}");
    let create = "CREATE INDEX ix ON t (w DESC, v NULLS FIRST, (i % 3)) INCLUDE (pad)";
    let spills = session.counter("build_runs_spilled");
    session.run("SET maintenance_work_mem = '1MB'");
    assert!(builds_like_core(session, create), "{options}");
    assert!(session.counter("build_runs_spilled") > spills);
    let expected = entries(session);
    session.run("DROP INDEX ix; ALTER TABLE t SET (parallel_workers = 2)");
    assert!(session.counts("btree_slices", create) > 3);
    assert_eq!(entries(session), expected, "{options}");
}

fn eager_builder() -> Server {
    builder(&["brisk.eager = on"])
}

#[test]
fn many_scripts_under_the_c_library() {
    let mut server = eager_builder();
    draw_strings(&mut server, SCRIPTS, 6000);
    let mut options = ["en_US.UTF-8", "cs_CZ.UTF-8", "th_TH.UTF-8", "C.utf8"].map(libc).to_vec();
    options.push("provider = builtin, locale = 'C.UTF-8'".into());
    for options in provided(&mut server, options) {
        check_all_ways(&mut server, &options);
    }
    assert!(server.counter("build_strays") > 0, "Czech has a letter ch, which no guess knows");
}

#[test]
fn many_scripts_under_icu() {
    let mut server = eager_builder();
    draw_strings(&mut server, SCRIPTS, 6000);
    let locales = [
        "en",
        "cs",
        "th",
        "zh",
        "fr-CA",
        "da-u-kf-upper",
        "und-u-kn-true",
        "und-u-ka-shifted",
        "und-u-ks-level2",
        "und-u-ka-shifted-ks-level1",
    ];
    for options in provided(&mut server, locales.map(icu).into()) {
        check_all_ways(&mut server, &options);
    }
}

#[test]
fn other_encodings() {
    let mut server = eager_builder();
    let cases = [
        (
            "LATIN1",
            &[LATIN][..],
            [libc("da_DK.ISO-8859-1"), icu("de-u-co-phonebk-kn"), icu("und-u-ks-level1")],
        ),
        ("EUC_JP", JAPANESE, [libc("ja_JP.EUC-JP"), icu("ja"), icu("und-u-ka-shifted-ks-level2")]),
    ];
    for (encoding, scripts, options) in cases {
        let database = encoding.to_lowercase();
        server.run(&format!("CREATE DATABASE {database} ENCODING {encoding} TEMPLATE template0"));
        let mut session = Session::open(&server.cluster, &database);
        session.run(
            "CREATE EXTENSION pg_brisk; CREATE EXTENSION amcheck; CREATE EXTENSION pageinspect",
        );
        draw_strings(&mut session, scripts, 6000);
        for options in provided(&mut session, options.into()) {
            check_all_ways(&mut session, &options);
        }
    }
}

#[test]
fn a_wrong_guess_costs_only_time() {
    let mut server = eager_builder();
    draw_strings(&mut server, SCRIPTS, 6000);
    server.run("SET brisk.spoil_guesses = on");
    check_all_ways(&mut server, &libc("en_US.UTF-8"));
    assert!(server.counter("build_strays") > 500);
    for options in provided(&mut server, vec![icu("en"), icu("und-u-ks-level2")]) {
        check_all_ways(&mut server, &options);
    }

    // The same keys serve GIN, GiST and batches.
    collate(&mut server, &libc("en_US.UTF-8"));
    for create in ["brisk_gin ((ARRAY[v, w]))", "brisk_gist (v, w)"] {
        let [right, wrong] = ["off", "on"].map(|spoils| {
            server.run(&format!("DROP INDEX IF EXISTS ix; SET brisk.spoil_guesses = {spoils}"));
            let strays =
                server.counts("build_strays", &format!("CREATE INDEX ix ON t USING {create}"));
            (strays, server.run("SELECT brisk.verify('ix'), brisk.inspect('ix')"))
        });
        assert!(wrong.0 > right.0 && wrong.1 == right.1, "{create}: {right:?}, {wrong:?}");
    }
    server
        .run("CREATE INDEX ON t (v, w); CREATE INDEX listed ON t USING brisk_gin ((ARRAY[v, w]))");
    assert!(server.counts("rows_batched", "INSERT INTO t TABLE source") > 5000);
    server.run("SELECT bt_index_check('t_v_w_idx', true), brisk.verify('listed')");
}

#[test]
fn ordinary_text_is_guessed_right() {
    let mut server = builder(&[]);
    server.run(
        "CREATE TABLE source AS
         SELECT initcap(translate(left(md5(i::text), 4 + i % 6), '0123456789', 'aeioénrstm')) || ' O''Neil' AS v,
                'https://site' || i % 90 || '.example/' || md5(i::text) AS w, i, '' AS pad
         FROM generate_series(1, 20000) i",
    );
    for options in
        provided(&mut server, vec![libc("en_US.UTF-8"), icu("en"), icu("und-u-ks-level2")])
    {
        collate(&mut server, &options);
        for columns in ["v, i", "w", "lower(v) DESC, w"] {
            let before = server.counter("btree_builds");
            let strays = server.counts("build_strays", &format!("CREATE INDEX ON t ({columns})"));
            assert_eq!(
                (strays, server.counter("btree_builds")),
                (0, before + 1),
                "{options}: {columns}"
            );
        }
    }
}

#[test]
fn core_keeps_the_text_that_its_abbreviations_sort_faster() {
    let mut server = builder(&[]);
    draw_strings(&mut server, &["เแโกขคงนมราิีุ่้"], 6000);
    server.run("UPDATE source SET v = w || i || v");
    for (options, columns, is_ours) in
        [(icu("th"), "v", false), (icu("th"), "(i % 2), v", true), (libc("th_TH.UTF-8"), "v", true)]
    {
        for options in provided(&mut server, vec![options]) {
            collate(&mut server, &options);
            server.run("UPDATE t SET v = (SELECT string_agg(draw('เแโกขคงนมรา', 4), '') FROM generate_series(0, 4 + i % 2))");
            server.run("VACUUM FULL ANALYZE t");
            let builds = server.counts("btree_builds", &format!("CREATE INDEX ON t ({columns})"));
            assert_eq!(builds == 1, is_ours, "{options}: {columns}");
        }
    }
}

#[test]
fn values_that_are_equal_only_by_their_collation_are_duplicates() {
    let mut server = eager_builder();
    server.run(
        "CREATE EXTENSION citext;
         CREATE TABLE source AS SELECT 'n°' || md5(i::text) AS v, '' AS w, i, '' AS pad FROM generate_series(1, 9000) i",
    );
    let mut cases = vec![(libc("en_US.UTF-8"), "(v::citext)", "upper(v)")];
    for options in provided(&mut server, vec![icu("und-u-ka-shifted-ks-level1")]) {
        cases.push((options.clone(), "v", "upper(v)"));
        cases.push((options, "w, v DESC", "'ñ-' || substr(v, 2)"));
    }
    for (options, columns, twin) in cases {
        collate(&mut server, &options);
        let create = format!("CREATE UNIQUE INDEX ix ON t ({columns})");
        server.run("ALTER TABLE t SET (parallel_workers = 0)");
        assert!(builds_like_core(&mut server, &create));
        let before = pages(&mut server);
        assert!(before.len() > 30);
        server.run(&format!("DROP INDEX ix; INSERT INTO t SELECT {twin}, w FROM t WHERE i = 77"));
        for (workers, spoils) in [(0, false), (2, false), (0, true), (2, true)] {
            server.run(&format!(
                "ALTER TABLE t SET (parallel_workers = {workers}); SET brisk.spoil_guesses = {spoils}"
            ));
            let error = server.fails(&create, SqlState::UNIQUE_VIOLATION);
            assert_eq!(error.message(), r#"could not create unique index "ix""#);
            assert!(
                error.detail().unwrap().to_lowercase().contains("28dd2c7955ce926456240b2ff0100bde")
            );
            assert_eq!(error.routine(), Some("brisk_btree_refuse_duplicate"));
        }
        server.run("RESET brisk.spoil_guesses");
    }
}
