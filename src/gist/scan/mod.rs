//! Index scans: ours where we can read every column's keys or a condition has a list, and core's
//! otherwise.

mod fallback;
mod matches;
mod mixed;
mod native;
mod queue;
mod survivors;
mod visit;
mod walk;

use self::fallback::Fallback;
use self::mixed::Mixed;
use self::native::Native;
use self::walk::Walk;
use super::layout::{Own, Stock};
use crate::opclass::Column;
use crate::pg::exec::index_only::IndexOnly;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc, ScanKey};
use crate::pg::gist::method;
use crate::pg::relation::index::Index;
use crate::settings;
use crate::stats::{Path, Reason, Verdict};

/// Whether the searches of a `brisk_gist` index are wholly ours.
pub fn foresee(index: &Index) -> Verdict {
    Reason::GistScanOff.unless(settings::ENABLE_GIST_SCAN.get())?;
    Reason::GistClass.unless(Own::of_index(index).is_some())
}

pub struct Scan<'a> {
    engine: Engine<'a>,
    index_only: Option<IndexOnly>,
}

#[allow(clippy::large_enum_variant, reason = "the scan is on the heap, and nearly always native")]
enum Engine<'a> {
    Own(Walk<Native<Own>>),
    Stock(Walk<Native<Stock>>),
    /// The choice between the next two waits for the conditions.
    Undecided,
    Mixed(Box<Walk<Mixed<'a>>>),
    Fallback(Fallback<'a>),
}

impl<'a> Engine<'a> {
    fn for_conditions(scan: &ScanDesc<'a>) -> Self {
        let is_enabled = settings::ENABLE_GIST_SCAN.get();
        let ours = Column::of_index(scan.index).into_iter();
        let columns = Vec::from_iter(ours.map(|column| column.filter(|_| is_enabled)));
        // Under core's scan, our opclass would go through a multirange again for every tuple.
        let is_beyond_core = |key: &ScanKey| {
            let has_parts = |column: Column| column.takes_parts(key.strategy(), key.operand_type());
            key.is_list() || columns[key.column()].is_some_and(has_parts)
        };
        match scan.conditions().iter().any(is_beyond_core) {
            true => Self::Mixed(Box::new(Walk::new(Mixed::new(scan, columns)))),
            false => Self::Fallback(Fallback::new(scan)),
        }
    }
}

impl<'a> method::Scan<'a> for Scan<'a> {
    fn begin(scan: &ScanDesc<'a>) -> Self {
        let engine = if scan.index.stock_method().is_some() {
            let layout = Stock::of_index(scan.index).expect("other scans are left to core");
            Engine::Stock(Walk::new(Native::new(layout)))
        } else {
            let layout = Own::of_index(scan.index).filter(|_| settings::ENABLE_GIST_SCAN.get());
            layout.map_or(Engine::Undecided, |layout| Engine::Own(Walk::new(Native::new(layout))))
        };
        Self { engine, index_only: None }
    }

    fn restart(&mut self, scan: &mut ScanDesc<'a>) {
        if scan.is_index_only() && self.index_only.is_none() {
            self.index_only = Some(IndexOnly::new(scan));
        }
        match &mut self.engine {
            Engine::Own(walk) => walk.restart(scan),
            Engine::Stock(walk) => walk.restart(scan),
            Engine::Mixed(walk) => walk.restart(scan),
            Engine::Fallback(fallback) => {
                Path::Search.unless_left(scan.index, foresee(scan.index));
                fallback.restart(scan);
            }
            Engine::Undecided => {
                self.engine = Engine::for_conditions(scan);
                self.restart(scan);
            }
        }
    }

    #[inline]
    fn next(&mut self, scan: &mut ScanDesc) -> bool {
        match &mut self.engine {
            Engine::Own(walk) => walk.next(scan, self.index_only.as_mut()),
            Engine::Stock(walk) => walk.next(scan, self.index_only.as_mut()),
            Engine::Mixed(walk) => walk.next(scan, self.index_only.as_mut()),
            Engine::Fallback(fallback) => fallback.next(scan, self.index_only.as_mut()),
            Engine::Undecided => unreachable!("a scan is started before it is read"),
        }
    }

    fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap) {
        match &mut self.engine {
            Engine::Own(walk) => walk.fill(scan, bitmap),
            Engine::Stock(walk) => walk.fill(scan, bitmap),
            Engine::Mixed(walk) => walk.fill(scan, bitmap),
            Engine::Fallback(fallback) => fallback.fill(bitmap),
            Engine::Undecided => unreachable!("a scan is started before it is read"),
        }
    }

    fn end(&mut self, scan: &ScanDesc) {
        match &mut self.engine {
            Engine::Own(walk) => walk.end(scan),
            Engine::Stock(walk) => walk.end(scan),
            Engine::Mixed(walk) => walk.end(scan),
            Engine::Fallback(_) | Engine::Undecided => {}
        }
        self.index_only.take().into_iter().for_each(IndexOnly::end);
    }
}
