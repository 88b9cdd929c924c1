//! Which statements may let entries wait, or take rows early.
//!
//! Anything can read an ordinary B-tree, and not all readers pass our hooks. So its entries wait only
//! while all the code that runs between a statement's rows is known not to look. This file is the
//! list of what is known. A statement with anything else goes as it would without us.

use crate::pg::acts::{Act, Function, Volatility, Walk};
use crate::pg::memory::in_temporary_context;
use crate::pg::relation::{Partition, Table};
use crate::pg::statement::Statement;

/// Volatile functions that read no table, by their names in C. The last are those of uuid-ossp and
/// pgcrypto.
const GENERATORS: [&str; 15] = [
    "clock_timestamp",
    "timeofday",
    "drandom",
    "drandom_normal",
    "int4random",
    "int8random",
    "numeric_random",
    "gen_random_uuid",
    "uuidv7",
    "uuidv7_interval",
    "uuid_generate_v1",
    "uuid_generate_v1mc",
    "uuid_generate_v4",
    "pg_random_uuid",
    "pg_random_bytes",
];

/// PostgreSQL's stable functions read only settings and catalogs, but for two families. That of
/// `table_to_xml` runs queries, and that of `pg_input_is_valid` the checks of any domain.
fn runs_other_code(function: Function) -> bool {
    function.returns_xml() || function.symbol().is_some_and(|it| it.starts_with("pg_input_"))
}

/// The most that some code may do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    /// Its result is the same whenever in the statement it runs.
    None,
    /// It takes the next of a series of values, which other such code may take from too.
    Draws,
    /// It does not look at the indexes, but others may notice when it runs.
    Shows,
    Any,
}

impl Effect {
    fn of_function(function: Function) -> Self {
        let is_generator = || function.symbol().is_some_and(|it| GENERATORS.contains(&&*it));
        match function.volatility() {
            Volatility::Volatile if is_generator() => Self::Draws,
            Volatility::Immutable if function.is_built_in() => Self::None,
            Volatility::Stable if function.is_built_in() && !runs_other_code(function) => {
                Self::None
            }
            Volatility::Immutable if !function.has_parts() => {
                // One in SQL or a procedural language may still send a notice.
                if function.symbol().is_some() { Self::None } else { Self::Shows }
            }
            _ => Self::Any,
        }
    }

    fn of(code: impl FnOnce(&mut Walk)) -> Self {
        let mut most = Self::None;
        code(&mut Walk::new(&mut |act| {
            most = most.max(match act {
                Act::Call(function) => Self::of_function(function),
                Act::NextValue { is_locked: true } | Act::Subquery => Self::Draws,
                Act::NextValue { is_locked: false } | Act::LockRows | Act::ReadForeignTable => {
                    Self::Shows
                }
                Act::Unknown => Self::Any,
            });
        }));
        most
    }

    /// What storing a row in the table may do.
    fn of_table(statement: &Statement, table: &Table) -> Self {
        let triggers = table.triggers();
        // No hook comes between COPY's last row and its AFTER triggers.
        let runs_triggers = triggers.before_inserted_row && statement.may_insert()
            || triggers.before_changed_row && !statement.only_inserts()
            || triggers.after_insert && statement.copy().is_some();
        if runs_triggers || !(table.is_user_heap() || table.is_partitioned()) {
            return Self::Any;
        }
        Self::of(|walk| table.walk_rules(walk))
    }

    /// What the tables under it add to that. Counts those that hold rows.
    fn of_partitions(statement: &Statement, table: &Table, leaves: &mut usize) -> Self {
        let of_partition = |partition: Partition| {
            *leaves += usize::from(partition.is_leaf());
            if partition.is_leaf() && partition.adds_nothing_to(table) {
                return Self::None;
            }
            partition.open().map_or(Self::Any, |own| {
                Self::of_table(statement, &own).max(Self::of_partitions(statement, &own, leaves))
            })
        };
        table.partitions().map(of_partition).max().unwrap_or(Self::None)
    }
}

/// What one statement may do.
#[derive(Clone, Copy)]
pub struct Clearance {
    /// Entries of non-unique indexes may wait for the statement's end.
    pub may_wait: bool,
    /// A unique check may wait while the statement works on later rows.
    pub may_queue_checks: bool,
    /// The input may make rows before those ahead of them are stored.
    pub may_read_ahead: bool,
    /// How many tables hold the rows, if they are routed to partitions.
    pub leaves: usize,
}

impl Clearance {
    /// For a COPY, that is our direct caller.
    pub fn of(statement: &Statement) -> Self {
        in_temporary_context(|| {
            let input = Effect::of(|walk| statement.walk_input(walk));
            let mut output = Effect::of(|walk| statement.walk_output(walk));
            let (mut leaves, mut has_conditions) = (0, false);
            statement.for_each_target(|table| {
                output = output.max(Effect::of_table(statement, table));
                has_conditions |= table.triggers().have_conditions;
            });
            if let Some(root) = statement.root().filter(|_| input.max(output) < Effect::Any) {
                output = output.max(Effect::of_partitions(statement, &root, &mut leaves));
            }
            let may_wait = input.max(output) < Effect::Any && !statement.has_conflict_clause();
            // A check that waits for another transaction must hold no lock that it would not have
            // had yet, as on a later row's partition. Nor may a later error hide its duplicate.
            let may_queue_checks = may_wait
                && input.max(output) <= Effect::Draws
                && statement.root().is_some_and(|root| !root.is_partitioned())
                && !has_conditions
                && statement.only_inserts()
                && statement.ends_with_indexes();
            let may_read_ahead =
                statement.only_inserts() && input <= Effect::Draws && output == Effect::None;
            Self { may_wait, may_queue_checks, may_read_ahead, leaves }
        })
    }
}
