//! `brisk_gist`, and `gist` in place: core's GiST pages, splits, WAL and vacuum, with our build, scan and
//! descent. `docs/internals-gist.md` states the invariants and the locking.

mod build;
mod choose;
mod cost;
mod insert;
mod inspect;
mod layout;
mod scan;
mod sieve;
mod stock;
mod verify;
mod walk;

use std::ffi::CStr;

use crate::opclass::Column;
use crate::pg::ffi::call::export;
use crate::pg::gist::calls::build_by_inserts;
use crate::pg::gist::method::{self, Method, Searches};
use crate::pg::hooks::method::{Builder, Template};
use crate::pg::plan::index_path::{Costs, IndexPath};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::source::{Built, Source};
use crate::stats;

pub use self::inspect::inspect;
pub use self::stock::{explain, gain, install};
pub use self::verify::verify;

export! {
    fn brisk_gist_handler(call) {
        static ROUTINE: Template = Template::new();
        method::routine::<BriskGist>(&ROUTINE, call.memory())
    }
}

struct BriskGist;

impl Builder for BriskGist {
    type Inserter<'a> = insert::Inserter<'a>;

    fn build(source: &Source) -> Built {
        stats::note_build(source.index, build::build(source)).unwrap_or_else(|| {
            stats::GIST_CORE_BUILDS.add(1);
            build_by_inserts(source)
        })
    }

    fn phase_name(phase: u64) -> Option<&'static CStr> {
        crate::build::phase_name(phase)
    }

    fn estimate(path: &IndexPath) -> Costs {
        cost::estimate(path)
    }
}

impl Searches for BriskGist {
    type Scan<'a> = scan::Scan<'a>;
}

impl Method for BriskGist {
    fn can_return(index: &Index) -> bool {
        Column::all_of_index(index).is_some()
    }
}

pub fn recognizes(index: &Index) -> bool {
    index.is_like(StockMethod::Gist)
}
