//! Inserts under an exclusion constraint, and the quality of an index that inserts have filled.

use anyhow::Result;

use crate::probe::{self, Probes};
use crate::report::{Report, Target};
use crate::server::Server;
use crate::workload::{self, BOOKINGS, Workload};

/// Inserts a tenth of the usual rows into tables that start with `existing`.
pub fn exclude(server: &mut Server, report: &mut Report, existing: usize) -> Result<()> {
    let subjects = [
        ("stock", "gist (room WITH =, during WITH &&)"),
        ("brisk", "brisk_gist (room WITH =, during WITH &&)"),
        ("swapped", "brisk_gist (during WITH &&, room WITH =)"),
    ];
    for (table, constraint) in subjects {
        server.load(&BOOKINGS, table, existing)?;
        eprintln!("    adding EXCLUDE USING {constraint}");
        server.run(&format!("ALTER TABLE {table} ADD EXCLUDE USING {constraint}"))?;
    }

    let (batch, mut last) = (server.rows / 10, existing);
    let [stock, brisk, swapped] = server.interleave(server.rounds, subjects, |server, (table, _)| {
        if table == subjects[0].0 {
            server.run(&format!(
                "DROP TABLE IF EXISTS staged;
                 CREATE TABLE staged AS SELECT * FROM workload.bookings({last} + 1, {last} + {batch})"
            ))?;
            server.run("VACUUM FREEZE staged")?;
            last += batch;
        }
        if existing == 0 {
            server.run(&format!("TRUNCATE {table}"))?;
        }
        server.seconds_from_checkpoint(&format!("INSERT INTO {table} SELECT * FROM staged"))
    })?;
    server.run("DROP TABLE stock, brisk, swapped, staged")?;

    let measure =
        format!("inserts under EXCLUDE, {} table", if existing == 0 { "empty" } else { "full" });
    report.add(&measure, "s", brisk, ("gist", stock), Target::Faster(3.0));
    let (worse, better) =
        if brisk.median > swapped.median { (brisk, swapped) } else { (swapped, brisk) };
    report.add(
        &format!("{measure}, worse column order"),
        "s",
        worse,
        ("better order", better),
        Target::AtMost(2.0),
    );
    Ok(())
}

pub fn filled(server: &mut Server, report: &mut Report) -> Result<()> {
    let swapped = [
        Workload { columns: "block_range, id", ..workload::TOKENS },
        Workload { columns: "during, room", ..BOOKINGS },
    ];
    for workload in workload::ALL.iter().chain(&swapped) {
        let Workload { table, columns, .. } = workload;
        server.load(workload, table, server.rows)?;
        eprintln!("    inserting into {table} ({columns})");
        server.run(&format!(
            "CREATE TABLE filled (LIKE {table});
             CREATE INDEX by_inserts ON filled USING brisk_gist ({columns});
             INSERT INTO filled SELECT * FROM {table};
             CREATE INDEX by_build ON filled USING brisk_gist ({columns})"
        ))?;
        server.run("VACUUM (FREEZE, ANALYZE) filled")?;
        for query in workload.queries {
            probe::take_sample(server, "filled", query)?;
            let [by_inserts, by_build] =
                server.interleave(1, ["by_inserts", "by_build"], |server, index| {
                    Ok(Probes { query, table: "filled", index, reads_heap: false }
                        .buffers(server)?
                        .0)
                })?;
            let measure = format!("buffers, {}, ({columns}) filled by inserts", query.name);
            report.add(&measure, "", by_inserts, ("built", by_build), Target::AtMost(1.5));
        }
        server.run("DROP TABLE filled")?;
    }
    Ok(())
}
