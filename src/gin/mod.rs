//! `brisk_gin`: core's GIN pages, opclasses, splits and vacuum, with our build, pending lists and
//! search. `docs/internals-gin.md` states the invariants and the locking.

mod batch;
mod build;
mod cursor;
mod gather;
mod headroom;
mod insert;
mod inspect;
mod keys;
mod list;
mod merge;
mod packer;
mod search;
mod summary;
mod tend;
mod verify;
mod walk;

use once_cell::sync::OnceCell;

pub use self::inspect::inspect;
pub use self::merge::merge_all as flush;
pub use self::verify::verify;
use crate::pg::BlockNumber;
use crate::pg::am::{Builder, Built};
use crate::pg::buffer::Locked;
use crate::pg::fmgr::export;
use crate::pg::gin_am::{self, Method};
use crate::pg::gin_page::META;
use crate::pg::gin_scan::Query;
use crate::pg::heap::Source;
use crate::pg::relation::Index;
use crate::pg::scan::{Bitmap, ScanDesc};

export! {
    brisk_gin_handler => |_| {
        static ROUTINE: OnceCell<pgrx::pg_sys::IndexAmRoutine> = OnceCell::new();
        gin_am::routine::<BriskGin>(&ROUTINE)
    }
}

struct BriskGin;

impl Builder for BriskGin {
    fn build(source: &Source) -> Built {
        build::build(source)
    }

    fn phase_name(phase: u64) -> Option<&'static std::ffi::CStr> {
        crate::build::phase_name(phase)
    }
}

impl Method for BriskGin {
    type Inserter = insert::Inserter;

    fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap) {
        search::search(scan, query, bitmap);
    }

    fn merge(index: &Index) -> BlockNumber {
        merge::merge_all(index)
    }

    fn pending_pages(index: &Index) -> BlockNumber {
        pending_pages(index)
    }
}

pub fn recognizes(index: &Index) -> bool {
    index.method_name() == "brisk_gin"
}

fn pending_pages(index: &Index) -> BlockNumber {
    Locked::read_gin(index, META).gin().list().pages
}
