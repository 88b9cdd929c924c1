//! The entries that an index is given, and who may see their rows.

use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;

/// One call of an index's `aminsert`.
pub struct Insertion<'a> {
    pub table: &'a Table,
    pub index: &'a Index,
    pub row: Row<'a>,
    pub tid: Tid,
    /// Whether an UPDATE left the index's columns as they were.
    pub is_unchanged: bool,
    pub(in crate::pg) check: sys::IndexUniqueCheck::Type,
    pub(in crate::pg) info: *mut sys::IndexInfo,
}

/// What an insert does about a duplicate key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    None,
    /// It raises an error.
    Immediate,
    /// It tells its caller.
    Reported,
    /// It only checks an entry that is there already.
    Again,
}

impl Insertion<'_> {
    #[inline]
    pub fn check(&self) -> Check {
        match self.check {
            sys::IndexUniqueCheck::UNIQUE_CHECK_NO => Check::None,
            sys::IndexUniqueCheck::UNIQUE_CHECK_YES => Check::Immediate,
            sys::IndexUniqueCheck::UNIQUE_CHECK_PARTIAL => Check::Reported,
            _ => Check::Again,
        }
    }
}

/// A query or a scan, as far as it matters which of this transaction's rows it can see.
#[derive(Clone, Copy)]
pub struct Reader {
    /// It sees the rows of earlier commands only.
    pub(super) command: sys::CommandId,
}

impl Reader {
    pub const ANY: Self = Self { command: sys::CommandId::MAX };

    /// # Safety
    /// `snapshot` is null or live.
    pub(in crate::pg) unsafe fn of_snapshot(snapshot: sys::Snapshot) -> Self {
        // SAFETY: as the caller promises.
        unsafe { snapshot.as_ref() }
            .filter(|snapshot| snapshot.snapshot_type == sys::SnapshotType::SNAPSHOT_MVCC)
            .map_or(Self::ANY, |snapshot| Self { command: snapshot.curcid })
    }
}
