//! Core's scan, made sound for index-only scans. It takes no lists.

use crate::pg::exec::index_only::{IndexOnly, Visibility};
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::scan::CoreScan;
use crate::stats;

pub struct Fallback<'a>(CoreScan<'a>);

impl<'a> Fallback<'a> {
    pub fn new(scan: &ScanDesc<'a>) -> Self {
        Self(CoreScan::new(scan))
    }

    pub fn restart(&mut self, scan: &ScanDesc) {
        stats::GIST_CORE_SCANS.add(1);
        self.0.start(scan);
    }

    pub fn next(&mut self, scan: &mut ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        let mut previous_is_dead = scan.previous_is_dead();
        while let Some((tid, recheck)) = self.0.next(scan, previous_is_dead) {
            // Core's copy of a row may outlive the row, so only the heap is believed.
            if let Some(index_only) = &mut index_only {
                match index_only.fetch(scan, tid) {
                    Visibility::Visible => index_only.return_fetched(scan),
                    invisible => {
                        previous_is_dead = matches!(invisible, Visibility::Dead);
                        check_for_interrupts();
                        continue;
                    }
                }
            }
            scan.return_row(tid, recheck);
            return true;
        }
        false
    }

    pub fn fill(&mut self, bitmap: &mut Bitmap) {
        self.0.fill(bitmap);
    }
}
