//! Which statements may let entries wait, or take rows early.
//!
//! Anything can read an ordinary index, and not all readers pass our hooks. So its entries wait only
//! while all the code that runs between a statement's rows is known not to look. This file is the
//! list of what is known. A statement with anything else goes as it would without us.

use crate::pg::data::function::{Function, Volatility};
use crate::pg::data::memory::in_temporary_context;
use crate::pg::exec::ahead::Routing;
use crate::pg::exec::input::Input;
use crate::pg::exec::insertion::Reader;
use crate::pg::exec::query::{Operation, RunningQuery, Supply};
use crate::pg::exec::statement::Statement;
use crate::pg::plan::acts::{Act, Walk};
use crate::pg::plan::expr::View;
use crate::pg::relation::partition::Partition;
use crate::pg::relation::table::Table;
use crate::settings;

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

/// So many of the partitions opened last are tried for a row that is taken early.
const RECENT_PARTITIONS: usize = 4;

/// Whether the query makes index entries, all through its top node, and perhaps for more than one row.
/// The planner's estimate would not tell: it is also one for a table that has just been filled.
#[inline]
pub fn may_have_many_rows(query: &RunningQuery) -> bool {
    let is_single_row = |supply| match supply {
        Supply::Values => true,
        Supply::UniqueIndex { named, key_columns } => named >= key_columns,
        Supply::Other => false,
    };
    matches!(query.operation(), Operation::Insert | Operation::Update | Operation::Merge)
        && query.supply().is_some_and(|supply| !is_single_row(supply) || settings::EAGER.get())
}

/// What a query inside a statement could see. One that locks or changes rows looks past its snapshot,
/// and what a worker's functions go on to run, our hooks would not see.
pub fn reader(query: &RunningQuery) -> Reader {
    let only_reads = query.operation() == Operation::Select
        && !(query.locks_rows() || query.has_modifying_cte() || query.may_have_workers());
    if only_reads { query.snapshot() } else { Reader::ANY }
}

/// How to find the partition for a row that is taken early. Routing opens and locks a partition, which must
/// not come early. So until the statement has opened all `leaves`, a row is only tested against a few.
pub fn routing(input: &Input, leaves: usize) -> Routing {
    if input.opened_partitions() >= leaves {
        Routing::Fully
    } else {
        Routing::AmongRecent(RECENT_PARTITIONS)
    }
}

fn only_inserts(statement: &Statement) -> bool {
    statement.operation() == Operation::Insert
}

/// An UPDATE inserts a row that moves to another partition.
fn may_insert(statement: &Statement) -> bool {
    statement.operation() != Operation::Update
        || statement.root().is_some_and(Table::is_partitioned)
}

/// Whether it evaluates nothing for a row once that row's entries are made, triggers apart.
fn ends_with_indexes(statement: &Statement) -> bool {
    statement.input().is_none_or(|input| {
        !input.has_view_checks() && input.returned().all(|it| matches!(it.view(), View::Column(_)))
    })
}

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

    /// What storing a row in the table may do. A plan is flushed before its AFTER triggers, and a COPY only where
    /// it `precedes_triggers`. The check of a foreign key needs neither: it is ours, or a query that we see.
    fn of_table(statement: &Statement, table: &Table, precedes_triggers: bool) -> Self {
        let triggers = table.triggers();
        let runs_triggers = triggers.before_inserted_row && may_insert(statement)
            || triggers.before_changed_row && !only_inserts(statement)
            || triggers.after_insert && statement.copy().is_some() && !precedes_triggers;
        if Obstacle::beside_rules(table, runs_triggers).is_some() {
            return Self::Any;
        }
        Self::of(|walk| walk.rules_of(table))
    }

    /// What the tables under it add to that. Counts those that hold rows.
    fn of_partitions(statement: &Statement, table: &Table, leaves: &mut usize) -> Self {
        let of_partition = |partition: Partition| {
            *leaves += usize::from(partition.is_leaf());
            if partition.is_leaf() && partition.adds_nothing_to(table) {
                return Self::None;
            }
            partition.open().map_or(Self::Any, |own| {
                Self::of_table(statement, &own, false)
                    .max(Self::of_partitions(statement, &own, leaves))
            })
        };
        table.partitions().into_iter().map(of_partition).max().unwrap_or(Self::None)
    }
}

/// What keeps the entries of any INSERT into a table from waiting.
pub enum Obstacle {
    Trigger,
    /// It is a foreign table, or no heap.
    TableKind,
    /// It is called by a default, a check, a generated column or a trigger's condition.
    Function(Function),
    Other,
}

impl Obstacle {
    /// One that needs no walk of the table's rules.
    fn beside_rules(table: &Table, runs_triggers: bool) -> Option<Self> {
        let is_known = table.is_user_heap() || table.is_partitioned();
        if runs_triggers { Some(Self::Trigger) } else { (!is_known).then_some(Self::TableKind) }
    }
}

/// What one partition runs keeps the entries of all from waiting. But only the target's own defaults are used.
pub fn obstacle_in(target: &Table) -> Option<Obstacle> {
    let of_table = |table: &Table| {
        Obstacle::beside_rules(table, table.triggers().before_inserted_row)
            .or_else(|| obstacle_among(|walk| walk.rules_of(table)))
    };
    let of_tables = target.with_all_partitions().find_map(|table| of_table(&table));
    of_tables.or_else(|| obstacle_among(|walk| walk.values_for(target)))
}

fn obstacle_among(code: impl FnOnce(&mut Walk)) -> Option<Obstacle> {
    let mut found = None;
    let mut note = |act| match act {
        Act::Call(function) if Effect::of_function(function) == Effect::Any => {
            found = Some(Obstacle::Function(function));
        }
        Act::Unknown => _ = found.get_or_insert(Obstacle::Other),
        _ => {}
    };
    in_temporary_context(|| code(&mut Walk::new(&mut note)));
    found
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
    pub(super) fn of(statement: &Statement, precedes_triggers: bool) -> Self {
        in_temporary_context(|| {
            let input = Effect::of(|walk| statement.walk_input(walk));
            let mut output = Effect::of(|walk| statement.walk_output(walk));
            let (mut leaves, mut fails_unseen) = (0, false);
            statement.for_each_target(|table| {
                output = output.max(Effect::of_table(statement, table, precedes_triggers));
                // Core checks a COPY's first foreign key, and may fail or wait before it runs a query.
                let triggers = table.triggers();
                fails_unseen |=
                    triggers.have_conditions || triggers.check_keys && statement.copy().is_some();
            });
            if let Some(root) = statement.root().filter(|_| input.max(output) < Effect::Any) {
                output = output.max(Effect::of_partitions(statement, root, &mut leaves));
            }
            let may_wait = input.max(output) < Effect::Any;
            // A check that waits for another transaction must hold no lock that it would not have
            // had yet, as on a later row's partition. Nor may a later error hide its duplicate.
            let may_queue_checks = may_wait
                && !statement.has_conflict_clause()
                && input.max(output) <= Effect::Draws
                && statement.root().is_some_and(|root| !root.is_partitioned())
                && !fails_unseen
                && only_inserts(statement)
                && ends_with_indexes(statement);
            // Under a limit, a later row may never be asked for.
            let has_limit = statement.input().is_some_and(|input| input.has_limit);
            let may_read_ahead = only_inserts(statement)
                && !has_limit
                && input <= Effect::Draws
                && output == Effect::None;
            Self { may_wait, may_queue_checks, may_read_ahead, leaves }
        })
    }
}
