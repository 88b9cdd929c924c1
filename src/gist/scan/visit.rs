//! The pages that a scan has yet to read.

use brisk_keys::distance::Distance;
use smallvec::SmallVec;

use crate::pg::BlockNumber;
use crate::pg::data::tid::Tid;
use crate::pg::storage::page::Lsn;

/// One for each ORDER BY expression.
pub type Distances = SmallVec<[Distance; 1]>;

/// A page still to be read.
#[derive(Default)]
pub struct Visit<T> {
    pub block: BlockNumber,
    pub parent_lsn: Option<Lsn>,
    pub trail: T,
    /// If a leaf is read again: the first of its rows that is still wanted, at the visit's distances.
    pub resumes_at: Option<Tid>,
}
