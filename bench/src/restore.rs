//! `pg_restore` of the application, and where its time goes.

use std::time::Instant;

use anyhow::Result;
use brisk_cluster::run;

use crate::application;
use crate::figure::Figure;
use crate::report::{Report, Target, round};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side};

/// A statement belongs to the first step of which it has a word.
const STEPS: [(&str, &[&str]); 7] = [
    ("rows", &["COPY "]),
    ("B-trees", &["USING btree", "PRIMARY KEY", " UNIQUE "]),
    ("hash", &["USING hash"]),
    ("gin", &["USING gin"]),
    ("gist", &["USING gist"]),
    ("foreign keys", &["FOREIGN KEY"]),
    ("all else", &[""]),
];

/// The seconds of each step, by the server's log, then of the whole, and of the part after the rows.
fn restore(server: &mut Server, locale: Locale, side: Side) -> Result<[f64; STEPS.len() + 2]> {
    locale.create_database(server, "restored")?;
    server.run("CHECKPOINT")?;
    let (logged, mut seconds) = (server.cluster.log().len(), [0.0; _]);
    let options = side.options() + " -c log_min_duration_statement=0";
    for sections in [&["--section=pre-data", "--section=data"][..], &["--section=post-data"]] {
        let (mut program, start) = (server.cluster.program("pg_restore"), Instant::now());
        program.env("PGOPTIONS", &options).args(sections);
        run(program.args(["--exit-on-error", "--dbname=restored", "app.dump"]))?;
        seconds[STEPS.len() + 1] = start.elapsed().as_secs_f64();
        seconds[STEPS.len()] += seconds[STEPS.len() + 1];
    }
    for entry in server.cluster.log()[logged..].split("duration: ").skip(1) {
        let Some((milliseconds, statement)) = entry.split_once(" ms") else { continue };
        let has_word =
            |(_, words): &(_, &[&str])| words.iter().any(|word| statement.contains(word));
        let step = STEPS.iter().position(has_word).expect("the last step takes any");
        seconds[step] += milliseconds.parse::<f64>()? / 1e3;
    }
    server.run("DROP DATABASE restored")?;
    Ok(seconds)
}

pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let locales = Locale::all(server)?;
    compare_under(server, report, &locales)
}

pub fn demo(server: &mut Server, report: &mut Report) -> Result<()> {
    compare_under(server, report, &[Locale::Libc])
}

fn compare_under(server: &mut Server, report: &mut Report, locales: &[Locale]) -> Result<()> {
    for &locale in locales {
        let database = application::load(server, locale)?;
        run(server.cluster.program("pg_dump").args([
            "--format=custom",
            "--file=app.dump",
            &database,
        ]))?;
        let [stock, ours] = server
            .interleave_all(server.rounds, SIDES, |server, side| restore(server, locale, side))?;
        let (measure, whole) = (format!("pg_restore, {}", locale.name()), STEPS.len());
        report.add(&measure, "s", ours[whole], ("stock", stock[whole]), Target::Faster(1.0));
        let target = if locale == Locale::Libc { Target::Faster(3.0) } else { Target::Faster(1.0) };
        let later = format!("{measure}, post-data");
        report.add(&later, "s", ours[whole + 1], ("stock", stock[whole + 1]), target);

        let [stock, ours] = [stock, ours].map(|side| side.map(|it: Figure| it.median));
        let share = |side: &[f64], at: usize| format!("{:.0}%", 100.0 * side[at] / side[whole]);
        let row = |(at, (step, _)): (usize, &(&str, _))| {
            [
                step.to_string(),
                round(stock[at]),
                share(&stock, at),
                round(ours[at]),
                share(&ours, at),
            ]
        };
        let head = [&measure, "stock, s", "share", "pg_brisk, s", "share"].map(String::from);
        report.add_table(&Vec::from_iter(
            [head].into_iter().chain(STEPS.iter().enumerate().map(row)),
        ));
    }
    Ok(())
}
