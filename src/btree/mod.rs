//! Ordinary B-trees, reached through hooks. Their pages and their WAL stay PostgreSQL's.
//! `docs/internals-btree.md` describes the paths, and `docs/architecture.md` why no entry is lost.

mod build;
mod insert;
mod lane;
mod order;
mod prefetch;
mod queue;
mod sorted;

use self::insert::Inserts;
use crate::batch::{self, Feeder, Scope};
use crate::pg::am::Built;
use crate::pg::btree::{self, Check, Route};
use crate::pg::build_hooks::{Builds, Commands};
use crate::pg::heap::Source;
use crate::pg::input::Input;
use crate::pg::relation::Index;
use crate::pg::statement::{Insertion, Reader};

pub struct Btrees;

impl Builds for Btrees {
    fn build(source: &Source) -> Option<Built> {
        build::build(source)
    }
}

impl Commands for Btrees {
    fn is_running() -> bool {
        build::riders::is_in_command()
    }

    fn run(rebuilds_tables: bool, execute: impl FnOnce()) {
        build::riders::run_command(rebuilds_tables, execute);
    }
}

impl Route for Btrees {
    #[inline]
    fn insert(insertion: &Insertion) -> Option<bool> {
        if insertion.check() != Check::None && prefetch::is_napping() {
            return None;
        }
        batch::offer(insertion, |inserts: &mut Inserts, statement| {
            inserts.take(statement, insertion)
        })
    }

    #[inline]
    fn before_scan(reader: Reader) {
        batch::flush_for(reader);
    }
}

impl Feeder for Btrees {
    fn adopt(index: &Index) {
        btree::reroute::<Self>(index);
    }

    /// The input runs with no client borrowed, since it may call for a flush.
    #[inline]
    fn before_row(scope: &Scope, input: &Input) -> bool {
        let finish = |inserts: &mut Inserts, _: &_| inserts.finish_row();
        let mut wanted = scope.with_client(finish).flatten();
        while let Some(leaves) = wanted.take()
            && scope.has_room(input.bytes_ahead())
        {
            input.read_ahead(leaves, |row| {
                let preview =
                    |inserts: &mut Inserts, statement: &_| inserts.preview(statement, row);
                wanted = scope.with_client(preview).flatten();
            });
        }
        scope.with_client(|inserts: &mut Inserts, _| inserts.start_row()) == Some(true)
    }
}
