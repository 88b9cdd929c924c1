//! Seeded indexes of several columns under seeded conditions, while rows come and go.

use fastrand::Rng;

use super::super::harness::seed;
use super::{Plan, Server};

/// A column's name, and its value for a number `{n}` from 0 to 999.
const COLUMNS: [(&str, &str); 7] = [
    ("few", "({n} % 3)::int2"),
    ("id", "{n}::int8 * 1000003"),
    ("key", "md5({n}::text)::uuid"),
    ("word", "repeat(md5(({n} / 50)::text), {n} % 11) || {n}"),
    ("amount", "round({n} / 7.0, {n} % 4)"),
    ("brief", "int4range({n}, {n} + {n} % 5)"),
    ("long", "int8range(nullif({n} % 200, 0), nullif({n} + 200, 300))"),
];

fn condition(rng: &mut Rng, (name, value): (&str, &str)) -> String {
    let operators: &[&str] = match value.contains("range") {
        true => &["&&", "&&", "@>", "<@", "<<", "&>", "-|-", "="],
        false => &["=", "=", "<", ">=", "<>"],
    };
    let operator = rng.choice(operators).unwrap();
    let [a, b, c] = [(); 3].map(|()| value.replace("{n}", &rng.u32(..1000).to_string()));
    match rng.u8(..10) {
        0 => format!("{name} IS NULL"),
        1 => format!("{name} IS NOT NULL"),
        2 | 3 => format!("{name} {operator} ANY (ARRAY[{a}, {b}, NULL, {c}, {a}])"),
        // The subquery keeps the planner from proving that two conditions contradict.
        _ => format!("{name} {operator} (SELECT {a})"),
    }
}

#[test]
fn random_indexes_agree_with_the_table() {
    let (mut server, mut rng) = (Server::new(), Rng::with_seed(seed()));
    let values = COLUMNS.map(|(name, value)| {
        format!(
            "CASE WHEN random() > 0.03 THEN {} END AS {name}",
            value.replace("{n}", &format!("n_{name}"))
        )
    });
    let numbers = COLUMNS.map(|(name, _)| format!("floor(random() * 1000)::int AS n_{name}"));
    let rows = format!(
        "SELECT {} FROM (SELECT {} FROM generate_series(1, 4000)) n",
        values.join(", "),
        numbers.join(", ")
    );

    let mut found = 0;
    for round in 0..12 {
        let mut columns = COLUMNS.to_vec();
        rng.shuffle(&mut columns);
        let included = columns.pop().filter(|_| rng.bool()).map(|(name, _)| name);
        columns.truncate(rng.usize(2..=4));
        let keys = columns.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let (include, output) = included
            .map(|name| (format!("INCLUDE ({name})"), format!(", {name}")))
            .unwrap_or_default();
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t AS {rows} LIMIT {};
             CREATE INDEX ix ON t USING brisk_gist ({keys}) {include} WITH (fillfactor = {});
             SET brisk.enable_gist_insert = {}",
            rng.choice([0, 4000]).unwrap(),
            rng.u8(10..=100),
            round % 3 != 0,
        ));
        for change in [
            &format!("INSERT INTO t {rows}"),
            "DELETE FROM t WHERE random() < 0.6",
            "VACUUM t",
            &format!("INSERT INTO t {rows}"),
        ] {
            server.run(change);
            server.run("SELECT brisk.verify('ix')");
            for _ in 0..6 {
                let conditions: Vec<_> = (0..rng.u8(1..=3))
                    .map(|_| {
                        let column = *rng.choice(&columns).unwrap();
                        condition(&mut rng, column)
                    })
                    .collect();
                let conditions = conditions.join(" AND ");
                let query = format!("SELECT {keys}{output} FROM t WHERE {conditions}");
                let expected = server.answer(Plan::Sequential, &query);
                found += expected.len();
                server.with_both_scans(|session| {
                    session.gives(&query, &Plan::ALL, &expected);
                    session.agrees(
                        &format!("SELECT count(*) FROM t WHERE {} IS NULL", columns[0].0),
                        &[Plan::Plain],
                    );
                });
            }
        }
    }
    assert!(found > 10_000, "the conditions matched only {found} rows");
}

#[test]
fn nearest_first_with_conditions_and_two_distances() {
    let mut server = Server::new();
    server.run(
        "SET search_path = public, brisk;
         CREATE TABLE t AS SELECT nullif(floor(random() * 40)::int, 7) a, nullif(floor(random() * 900)::int8, 9) b
         FROM generate_series(1, 20000);
         CREATE INDEX ix ON t USING brisk_gist (a, b)",
    );
    server.run("VACUUM ANALYZE t");
    server.run("DELETE FROM t WHERE b % 5 = 0");
    server.with_both_scans(|session| {
        for condition in ["true", "a IN (3, 30, 31)", "b > 800 AND a <> 20", "a IS NULL"] {
            let query =
                format!("SELECT a <-> 20, b <-> 450::int8 FROM t WHERE {condition} ORDER BY 1, 2");
            assert!(session.agrees(&query, &[Plan::Plain, Plan::IndexOnly]).len() > 100);
        }
    });
    server.prefer(Plan::IndexOnly);
    assert!(server.buffers("SELECT a FROM t ORDER BY a <-> 20, b <-> 450::int8 LIMIT 3") < 15);
}

#[test]
fn thirty_two_columns_of_long_text() {
    let mut server = Server::new();
    let list = |item: &dyn Fn(usize) -> String| (0..32).map(item).collect::<Vec<_>>().join(", ");
    let values = list(&|at| format!("repeat(md5((i % {})::text), 3) AS c{at}", at * 7 + 2));
    let rows = format!("SELECT {values} FROM generate_series(1, 500) i");
    server.run(&format!(
        "CREATE TABLE t AS {rows}; CREATE INDEX ix ON t USING brisk_gist ({}); INSERT INTO t {rows};
         SELECT brisk.verify('ix')",
        list(&|at| format!("c{at}"))
    ));
    assert!(
        !server.agrees("SELECT * FROM t WHERE c31 = repeat(md5('5'), 3)", &Plan::ALL).is_empty()
    );
}

#[test]
fn a_list_is_one_search() {
    let mut server = Server::new();
    super::load(&mut server, 20_000);
    server.run("CREATE INDEX ix ON t USING brisk_gist (id, span)");
    server.prefer(Plan::Plain);
    let query = "SELECT * FROM t WHERE id = ANY (ARRAY(SELECT generate_series(1, 100000, 3)))";
    assert_eq!(server.counts("gist_scans", query), 1);
    assert!(server.agrees(query, &Plan::ALL).len() > 5000);
}
