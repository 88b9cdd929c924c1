//! The manual's examples.

use std::fs;
use std::path::Path;

use super::{PRELOAD, Server};

#[test]
fn the_sql_of_each_page_runs_in_an_empty_database() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let (mut server, mut pages_run) = (Server::with(&[PRELOAD]), 0);
    for page in docs.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```sql\n").skip(1);
        let mut script = String::from_iter(blocks.map(|rest| rest.split("```").next().unwrap()));
        if script.is_empty() {
            continue;
        }
        if !script.contains("CREATE EXTENSION pg_brisk") {
            script.insert_str(0, "CREATE EXTENSION pg_brisk;\n");
        }
        pages_run += 1;
        server.run(&format!("CREATE DATABASE page{pages_run}"));
        let output = server.psql(&["-vON_ERROR_STOP=1", &format!("-dpage{pages_run}")], &script);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}: {errors}", page.display());
    }
    assert!(pages_run >= 7);
}

#[test]
fn every_setting_and_counter_is_described() {
    let manual = [include_str!("../../docs/settings.md"), include_str!("../../docs/reference.md")];
    let names = Server::with(&[PRELOAD]).run(
        "SELECT name FROM pg_settings WHERE name ~ '^brisk' AND name !~ 'skip_validation|spoil_guesses|fail_allocations'
         UNION ALL SELECT name FROM brisk.stats",
    );
    let missing = names.iter().filter(|name| !manual.concat().contains(&format!("`{name}`")));
    assert_eq!(Vec::from_iter(missing), [""; 0]);
}
