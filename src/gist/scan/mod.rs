//! Index scans: ours where every column has one of our opclasses, and core's otherwise.

mod batch;
mod fallback;
mod native;
mod search;

use self::fallback::Fallback;
use self::native::Native;
use crate::opclass::Column;
use crate::pg::gist_am;
use crate::pg::index_only::IndexOnly;
use crate::pg::scan::{Bitmap, ScanDesc};
use crate::settings;

pub struct Scan {
    engine: Engine,
    index_only: Option<IndexOnly>,
}

#[allow(clippy::large_enum_variant, reason = "the scan is on the heap, and nearly always native")]
enum Engine {
    Native(Native),
    Fallback(Fallback),
}

impl gist_am::Scan for Scan {
    fn begin(scan: &ScanDesc) -> Self {
        let engine = match Column::all_of_index(&scan.index) {
            Some(columns) if settings::ENABLE_GIST_SCAN.get() => {
                Engine::Native(Native::new(columns))
            }
            _ => Engine::Fallback(Fallback::new(scan)),
        };
        Self { engine, index_only: None }
    }

    fn restart(&mut self, scan: &mut ScanDesc) {
        if scan.is_index_only() && self.index_only.is_none() {
            self.index_only = Some(IndexOnly::new(scan));
        }
        match &mut self.engine {
            Engine::Native(native) => native.restart(scan),
            Engine::Fallback(fallback) => fallback.restart(scan),
        }
    }

    #[inline]
    fn next(&mut self, scan: &mut ScanDesc) -> bool {
        match &mut self.engine {
            Engine::Native(native) => native.next(scan, self.index_only.as_mut()),
            Engine::Fallback(fallback) => fallback.next(scan, self.index_only.as_mut()),
        }
    }

    fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap) {
        match &mut self.engine {
            Engine::Native(native) => native.fill(scan, bitmap),
            Engine::Fallback(fallback) => fallback.fill(scan, bitmap),
        }
    }

    fn end(&mut self, scan: &ScanDesc) {
        if let Engine::Native(native) = &mut self.engine {
            native.end(scan);
        }
        self.index_only.take().into_iter().for_each(IndexOnly::end);
    }
}
