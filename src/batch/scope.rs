//! One statement's waiting entries: when they may start to wait, their memory, and their flushes.

use std::any::TypeId;
use std::cell::{Cell, OnceCell, RefCell};

use super::conflicts::Conflicts;
use super::eligible::Clearance;
use crate::pg::Oid;
use crate::pg::data::memory::in_temporary_context;
use crate::pg::data::tid::Tid;
use crate::pg::exec::copy::CopyIn;
use crate::pg::exec::insertion::{Insertion, Reader};
use crate::pg::exec::statement::Statement;
use crate::pg::exec::triggers::TriggerListener;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::guard::Failure;
use crate::pg::ffi::scoped::{AnyMember, Family, innermost};
use crate::pg::process::session::blocks_read;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::stats::{Path, Reason, Verdict};
use crate::{settings, stats};

/// A statement's first rows pass straight through: most statements have few.
const FIRST_ROWS: u32 = 32;
/// Setting up for B-trees takes as long as a few inserts into a cached one. So it waits for this
/// many more rows, unless the statement has caused this many reads.
const WARM_UP: (u32, i64) = (256, 4);
/// It also looks at each partition of the target, which this many rows pay for.
const ROWS_PER_PARTITION: u32 = 32;
const ROWS_PER_LOOK: u32 = 64;
const LONGEST_REST: u32 = 1 << 16;
/// The entries that the system is first asked to have room for. Applying them takes more beside.
const FIRST_GRANT: usize = 256 << 10;
const APPLYING_BYTES: usize = 1 << 20;

/// One kind of index's share of a scope.
pub trait Client<'s>: AnyMember<'s> {
    fn new(statement: &'s Statement) -> Self
    where
        Self: Sized;

    /// Whether it takes entries only once the statement has warmed up.
    fn waits_for_warm_up() -> bool
    where
        Self: Sized;

    /// Returns what core's insert would, or `None` to leave the entry to its caller.
    fn take(&mut self, statement: &'s Statement, insertion: &Insertion) -> Option<bool>;

    /// The memory that its waiting entries take.
    fn bytes(&self) -> usize;
    fn is_empty(&self) -> bool;
    /// Gives that memory back, since the scope's is used up.
    fn relieve(&mut self, statement: &Statement) {
        self.flush(statement);
    }
    /// Applies them all.
    fn flush(&mut self, statement: &Statement);
}

pub struct Scope<'s> {
    /// Borrowed while a client works.
    clients: RefCell<Vec<Box<dyn Client<'s>>>>,
    pub statement: &'s Statement,
    /// How many more rows pass straight through, and how many will after the next interruption.
    rest: Cell<(u32, u32)>,
    /// How many more rows it takes to be warmed up, or what the count of reads must reach.
    warm_up: Cell<(u32, i64)>,
    /// The rows that have counted towards that.
    warming_rows: Cell<u32>,
    /// What the clients may take in all, and how much of that the system has been seen to have.
    memory: Cell<usize>,
    granted: Cell<usize>,
    /// After how many comparisons of partition bounds a COPY next looks for partitions that it has opened.
    pub(super) routing_wait: Cell<u32>,
    is_eager: bool,
    clearance: OnceCell<Clearance>,
    conflicts: Conflicts,
    last_row: Cell<Tid>,
    last_batched: Cell<Option<(Oid, Tid)>>,
    /// The error of a flush that something else than the statement had called for.
    failure: Cell<Option<Failure>>,
}

impl Family for Scope<'static> {
    type Of<'s> = Scope<'s>;
}

innermost! {
    static INNERMOST: Scope<'static>;
}

/// Lends out the innermost scope, if there is one.
#[inline]
pub(super) fn with_scope<T>(work: impl FnOnce(&Scope) -> T) -> Option<T> {
    INNERMOST.with(work)
}

/// Runs a statement in a scope of its own, and applies what still waits when it is done. `takes` says whether
/// an index's inserts now come to us.
pub(super) fn run(
    statement: &Statement,
    takes: fn(&Index) -> bool,
    execute: impl FnOnce() -> Result<(), Failure>,
) {
    stats::STATEMENTS_WATCHED.add(1);
    let scope = Scope::new(statement, takes);
    INNERMOST.lend(&scope, || match execute() {
        Ok(()) => scope.finish(),
        Err(failure) => scope.failure.get().unwrap_or(failure).raise(),
    });
}

/// Hands an entry to the client `C`, if it is one of a statement that has made many rows.
#[inline]
pub fn offer<C: Family>(insertion: &Insertion) -> Option<bool>
where
    for<'s> C::Of<'s>: Client<'s>,
{
    with_scope(|scope| {
        if !scope.statement.makes(insertion) {
            return None;
        }
        // COPY has no input node at which to count its rows.
        if scope.statement.copy().is_some()
            && scope.last_row.replace(insertion.tid) != insertion.tid
        {
            scope.count_row();
            scope.warm_up(scope.is_active().into());
        }
        let is_ready = scope.is_active()
            && (!C::Of::waits_for_warm_up() || scope.is_warm())
            && (!scope.statement.has_conflict_clause() || scope.conflicts.would_show(insertion));
        is_ready.then(|| {
            scope.with_client::<C, _>(|client| client.take(scope.statement, insertion))
        })??
    })?
}

/// Is told that an arbiter has found a conflict, so that the row is about to be killed. Those of its entries that
/// wait go in now, while it is still alive, and the rest go in at once.
#[cold]
pub fn note_conflict(insertion: &Insertion) {
    with_scope(|scope| {
        if scope.statement.makes(insertion) && scope.statement.has_conflict_clause() {
            scope.conflicts.doubt(insertion);
            scope.finish();
        }
    });
}

/// Whether the innermost statement has ON CONFLICT.
#[inline]
pub fn is_upserting() -> bool {
    with_scope(|scope| scope.statement.has_conflict_clause()) == Some(true)
}

/// What the innermost statement may do. For a COPY, that is our direct caller.
pub fn clearance() -> Clearance {
    with_scope(|scope| scope.clearance()).expect("a client has its scope")
}

/// Counts a row one of whose entries waits.
#[inline]
pub fn count_batched(insertion: &Insertion) {
    Path::Batch.count(insertion.index);
    let row = Some((insertion.table.oid(), insertion.tid));
    with_scope(|scope| stats::ROWS_BATCHED.add((scope.last_batched.replace(row) != row).into()));
}

/// Whether the statement's entries may wait in an index that code without our hooks can read. To judge a
/// partitioned table takes a look at each partition, so there the answer is no until it has warmed up.
#[inline]
pub fn may_wait() -> Verdict {
    let judge = |scope: &Scope| {
        Reason::FewRows.unless(
            scope.is_warm() || !scope.statement.root().is_some_and(Table::is_partitioned),
        )?;
        Reason::OtherCode.unless(scope.clearance().may_wait)
    };
    with_scope(judge).expect("a client has its scope")
}

/// Applies any waiting entries whose rows `reader` could see.
#[inline]
pub fn flush_for(reader: Reader) {
    with_scope(|scope| {
        if scope.statement.is_seen_by(reader) {
            scope.flush_for_another();
        }
    });
}

struct Flush;

impl TriggerListener for Flush {
    fn before_trigger() {
        flush_for(Reader::ANY);
    }
}

impl<'s> Scope<'s> {
    fn new(statement: &'s Statement, takes: fn(&Index) -> bool) -> Self {
        let is_eager = settings::EAGER.get();
        let rows = if is_eager { 0 } else { FIRST_ROWS + 1 };
        Self {
            clients: RefCell::default(),
            statement,
            rest: Cell::new((rows, rows)),
            warm_up: Cell::new((if is_eager { 0 } else { WARM_UP.0 }, blocks_read() + WARM_UP.1)),
            warming_rows: Cell::new(0),
            memory: Cell::new(settings::batch_mem()),
            granted: Cell::new(0),
            routing_wait: Cell::new(1),
            is_eager,
            clearance: OnceCell::new(),
            conflicts: Conflicts::new(takes),
            last_row: Cell::new(Tid(0)),
            last_batched: Cell::new(None),
            failure: Cell::new(None),
        }
    }

    #[inline]
    fn clearance(&self) -> Clearance {
        *self.clearance.get_or_init(|| {
            let precedes_triggers =
                self.statement.copy().is_some_and(CopyIn::precede_triggers::<Flush>);
            Clearance::of(self.statement, precedes_triggers)
        })
    }

    #[inline]
    fn raise_failure(&self) {
        if let Some(failure) = self.failure.get() {
            failure.raise();
        }
    }

    fn count_row(&self) {
        let (rows, next) = self.rest.get();
        self.rest.set((rows.saturating_sub(1), next));
    }

    /// Counts a row, and returns how many pass straight through from it on. The caller comes back
    /// only after those.
    fn count_rows(&self) -> u32 {
        self.count_row();
        let (rows, next) = self.rest.get();
        self.rest.set((rows.min(1), next));
        rows
    }

    #[inline]
    fn is_active(&self) -> bool {
        self.rest.get().0 == 0
    }

    /// Counts rows that come after the first.
    #[inline]
    fn warm_up(&self, rows: u32) {
        let (left, reads) = self.warm_up.get();
        if left == 0 {
            return;
        }
        self.warming_rows.set(self.warming_rows.get().saturating_add(rows));
        self.warm_up.set(if left > rows && blocks_read() < reads {
            (left - rows, reads)
        } else {
            let rows = FIRST_ROWS + self.warming_rows.get();
            let paid = (rows / ROWS_PER_PARTITION) as usize;
            let count = |root: &Table| in_temporary_context(|| root.count_partitions(paid));
            match self.statement.root().map_or(0, count) {
                partitions if partitions <= paid => (0, reads),
                // There may be more, and counting takes time too.
                partitions => (
                    rows.max(((partitions - paid) as u32).saturating_mul(ROWS_PER_PARTITION)),
                    i64::MAX,
                ),
            }
        });
    }

    #[inline]
    fn is_warm(&self) -> bool {
        self.warm_up.get().0 == 0
    }

    /// Comes before a plan takes a row. Once the statement has warmed up, `feed` runs, and says whether it must
    /// run before the very next row too. Returns how many rows later to come again.
    #[inline]
    pub(super) fn before_row(&self, adopt: impl FnMut(&Index), feed: impl FnOnce() -> bool) -> u32 {
        let resting = self.count_rows();
        if resting > 0 {
            return resting;
        }
        self.warm_up(ROWS_PER_LOOK);
        if !self.is_warm() {
            return ROWS_PER_LOOK;
        }
        self.statement.for_new_indexes(adopt);
        // What the statement may do is judged once a row has taken the usual locks.
        if self.is_eager && self.warming_rows.replace(1) == 0 {
            return 1;
        }
        if feed() || self.is_eager { 1 } else { ROWS_PER_LOOK }
    }

    pub(super) fn is_unfinished(&self) -> bool {
        let clients = self.clients.try_borrow();
        self.failure.get().is_some()
            || !clients.is_ok_and(|clients| clients.iter().all(|client| client.is_empty()))
    }

    /// Whether `bytes` are within `brisk.batch_mem`, and the system has room for what comes next.
    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        bytes < self.granted.get() || bytes < self.memory.get() && self.ask_system(bytes)
    }

    /// Once it has refused, the statement makes do with what it has.
    #[cold]
    fn ask_system(&self, bytes: usize) -> bool {
        let wanted = (2 * bytes).max(FIRST_GRANT).min(self.memory.get());
        // A vector that grows may briefly take three times its size.
        let is_granted = brisk_memory::is_available(3 * wanted - bytes + APPLYING_BYTES);
        match is_granted {
            true => self.granted.set(wanted),
            false => self.memory.set(self.granted.get()),
        }
        is_granted
    }

    /// Lends out the client `C`, and then keeps all clients within their memory. Returns `None` if
    /// there is none at all, or if a client is at work and has come here through a user's comparator.
    #[inline]
    pub fn with_client<C: Family, T>(&self, work: impl FnOnce(&mut C::Of<'s>) -> T) -> Option<T>
    where
        C::Of<'s>: Client<'s>,
    {
        self.raise_failure();
        self.has_room(0).then_some(())?;
        let (mut clients, statement) = (self.clients.try_borrow_mut().ok()?, self.statement);
        let at = clients.iter().position(|client| client.family() == TypeId::of::<C>());
        let at = at.unwrap_or_else(|| {
            clients.push(statement.lasting(|| Box::new(C::Of::new(statement))));
            clients.len() - 1
        });
        let result = work((&mut *clients[at] as &mut dyn AnyMember<'s>).downcast_mut::<C>()?);
        if !self.has_room(clients.iter().map(|client| client.bytes()).sum()) {
            // A spill keeps some of its memory, which the system may be short of.
            let is_short = self.memory.get() < settings::batch_mem();
            statement.as_itself(None, || {
                for client in clients.iter_mut() {
                    if is_short { client.flush(statement) } else { client.relieve(statement) }
                }
            });
        }
        Some(result)
    }

    fn flush(&self, clients: &mut [Box<dyn Client<'s>>]) {
        for client in clients.iter_mut().filter(|client| !client.is_empty()) {
            self.statement.as_itself(None, || client.flush(self.statement));
        }
    }

    /// Flushes for the statement itself, as once it has made its last row.
    pub(super) fn finish(&self) {
        self.raise_failure();
        self.flush(&mut self.clients.borrow_mut());
    }

    /// Flushes on behalf of something that the statement has called.
    ///
    /// That may be inside an EXCEPTION block, which must neither take the statement's error for its
    /// own nor let the statement go on without its entries. So the error is kept for the statement
    /// to raise, and what unwinds the caller is a cancel, which WHEN OTHERS does not catch.
    fn flush_for_another(&self) {
        let Ok(mut clients) = self.clients.try_borrow_mut() else { return };
        if self.failure.get().is_none() && clients.iter().any(|client| !client.is_empty()) {
            self.failure.set(self.statement.attempt(|| self.flush(&mut clients)).err());
            // This is likely to happen for every row, and batches of one cost more than none.
            let rows = self.rest.get().1;
            self.rest.set((rows, LONGEST_REST.min(2 * rows)));
        }
        if self.failure.get().is_some() {
            Error::new(
                Code::ERRCODE_QUERY_CANCELED,
                "canceling a query whose calling statement has failed",
            )
            .raise();
        }
    }
}
