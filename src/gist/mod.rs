//! `brisk_gist`: core's GiST pages, splits, WAL and vacuum, with our build, scan and descent.
//! `docs/internals-gist.md` states the invariants and the locking.

mod build;
mod choose;
mod cost;
mod insert;
mod inspect;
mod scan;
mod sieve;
mod verify;
mod walk;

use std::ffi::CStr;

use crate::opclass::Column;
use crate::pg::ffi::call::export;
use crate::pg::gist::method::{self, Method};
use crate::pg::hooks::method::{Builder, Template};
use crate::pg::plan::index_path::{Costs, IndexPath};
use crate::pg::relation::index::Index;
use crate::pg::storage::source::{Built, Source};

pub use self::inspect::inspect;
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
        build::build(source)
    }

    fn phase_name(phase: u64) -> Option<&'static CStr> {
        crate::build::phase_name(phase)
    }

    fn estimate(path: &IndexPath) -> Costs {
        cost::estimate(path)
    }
}

impl Method for BriskGist {
    type Scan<'a> = scan::Scan<'a>;

    fn can_return(index: &Index) -> bool {
        Column::all_of_index(index).is_some()
    }
}

/// Whether `index` is ours, or a stock GiST index with one of our opclasses.
pub fn recognizes(index: &Index) -> bool {
    match index.method_name().as_str() {
        "brisk_gist" => true,
        "gist" => Column::of_index(index).iter().any(Option::is_some),
        _ => false,
    }
}
