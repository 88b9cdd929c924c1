//! The situations of `situations.toml`, whose head says how they are run.

use serde::Deserialize;

use super::harness::Server;
use super::oracle::Plan;

#[derive(Deserialize)]
struct File {
    situation: Vec<Situation>,
}

#[derive(Deserialize)]
struct Situation {
    name: String,
    setup: String,
    statement: String,
    #[serde(default)]
    same: bool,
    counter: Option<String>,
    max_buffers: Option<u64>,
    plan_has: Option<String>,
}

#[test]
fn every_situation_holds() {
    check(toml::from_str(include_str!("situations.toml")).unwrap());
}

#[test]
fn those_of_our_methods_hold_under_the_stock_ones() {
    let mut file: File = toml::from_str(include_str!("situations.toml")).unwrap();
    file.situation
        .retain(|it| [&it.setup, &it.statement].iter().any(|it| it.contains("USING brisk_")));
    // We leave the plans of the stock methods as they are.
    file.situation.retain(|it| it.plan_has.is_none());
    for situation in &mut file.situation {
        for sql in [&mut situation.setup, &mut situation.statement] {
            *sql = sql.replace("USING brisk_", "USING ");
        }
    }
    assert!(file.situation.len() >= 3);
    check(file);
}

fn check(file: File) {
    let mut server = Server::with(&["shared_preload_libraries = pg_brisk"]);
    server.run("CREATE EXTENSION btree_gist");
    let has_icu = server.holds("EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i')");
    for Situation { name, setup, statement, same, counter, max_buffers, plan_has } in
        &file.situation
    {
        if setup.contains("-x-icu") && !has_icu {
            continue;
        }
        setup.split(";\n").for_each(|command| drop(server.run(command)));
        if let Some(text) = plan_has {
            assert!(server.explain("", statement).to_string().contains(text), "{name}");
        }
        if let Some(limit) = max_buffers {
            server.run("BEGIN");
            let buffers = server.buffers_of_one_run(statement);
            assert!(buffers <= *limit, "{name} reads {buffers} buffers");
            server.run("ROLLBACK");
        }
        let read = |server: &mut Server| counter.as_ref().map(|counter| server.counter(counter));
        let before = read(&mut server);
        let mut rows = server.run(&format!("BEGIN; {statement}; ROLLBACK"));
        assert!(counter.is_none() || read(&mut server) > before, "{name}");
        if *same {
            server.run("BEGIN; SELECT set_config(name, 'off', true) FROM pg_settings WHERE name ~ '^brisk.enable'");
            server.prefer(Plan::Sequential);
            let mut expected = server.run(&format!("{statement}; ROLLBACK"));
            rows.sort();
            expected.sort();
            assert!(!rows.is_empty() && rows == expected, "{name}");
        }
    }
}
