//! The cases of `cases.toml`, whose head says how they are run.

use serde::Deserialize;

use super::harness::{Server, Session};
use super::oracle::{Plan, nodes, searches_index};

#[derive(Deserialize)]
struct File {
    case: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    needs: Vec<String>,
    #[serde(default)]
    min_major: u32,
    setup: String,
    index: String,
    queries: Vec<String>,
    expect: String,
    max_buffers: Option<u64>,
}

/// Returns what is wrong.
fn ask(session: &mut Session, case: &Case, query: &str) -> Vec<String> {
    let expected = session.answer(Plan::Sequential, query);
    let (mut faults, mut is_indexed, mut buffers) = (Vec::new(), false, u64::MAX);
    for plan in Plan::ALL {
        if session.answer(plan, query) != expected {
            faults.push(format!("{plan:?} gives other rows"));
        }
        is_indexed |= nodes(&session.explain("", query)).into_iter().any(searches_index);
        buffers = buffers.min(session.buffers(query));
    }
    if case.expect == "indexed" && !is_indexed {
        faults.push("no plan searches the index".into());
    }
    if case.max_buffers.is_some_and(|limit| buffers > limit) {
        faults.push(format!("reads {buffers} buffers"));
    }
    faults
}

fn check_cases(method: &str) {
    let placeholder = format!("{{{method}}}");
    let file: File = toml::from_str(include_str!("cases.toml")).unwrap();
    let mut server = Server::new();
    server.define_collations();
    let major = server.major();
    let (mut faults, mut asked) = (Vec::new(), 0);
    for case in
        file.case.iter().filter(|case| case.index.contains(&placeholder) && case.min_major <= major)
    {
        for extension in &case.needs {
            server
                .run(&format!("CREATE EXTENSION IF NOT EXISTS {extension}; SELECT brisk.mirror()"));
        }
        server.run(&format!("DROP TABLE IF EXISTS src; {}", case.setup));
        let (index, rows) = (
            case.index.replace(&placeholder, &format!("brisk_{method}")),
            "INSERT INTO t TABLE src",
        );
        for (how, steps) in [("built", [rows, &index]), ("inserted", [&index, rows])] {
            server.run(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (LIKE src); {}",
                steps.join("; ")
            ));
            for is_vacuumed in [false, true].into_iter().skip(usize::from(method == "gist")) {
                if is_vacuumed {
                    server.run("VACUUM ANALYZE t");
                }
                server.run(
                    "SELECT brisk.verify(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass",
                );
                for query in &case.queries {
                    server.run(if query.contains("<->") {
                        "SET search_path = public, brisk"
                    } else {
                        "RESET search_path"
                    });
                    let found = ask(&mut server, case, query);
                    faults.extend(
                        found.iter().map(|fault| format!("{}, {how}: {query}: {fault}", case.name)),
                    );
                    asked += 1;
                }
            }
        }
    }
    assert!(asked > 90 && faults.is_empty(), "of {asked} queries:\n{}", faults.join("\n"));
}

#[test]
fn every_gist_case_holds() {
    check_cases("gist");
}

#[test]
fn every_gin_case_holds() {
    check_cases("gin");
}
