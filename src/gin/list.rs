//! Reads the pending list while others append to it and merge it, with no lock held for long.
//!
//! The list grows only at its tail and shrinks only at its head, and each change leaves an LSN. So
//! while the first page has the LSN that we saw, every page that we know of is still in the list.

use brisk_memory::BigVec;

use crate::pg::BlockNumber;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::page::{GinPage, Kind, META};
use crate::pg::relation::index::Index;
use crate::pg::storage::buffer::{Locked, Shared};
use crate::pg::storage::page::{Lsn, PageImage};

/// So many pages are read for each visit to the metapage.
const PAGES_AT_ONCE: usize = 8;

pub fn pending_pages(index: &Index) -> BlockNumber {
    Locked::share(index, META).gin().list().pages
}

/// Whether we can read the index's tree. That changes only with a rebuild.
pub fn has_current_format(index: &Index) -> bool {
    index.cached(|_| Locked::share(index, META).gin().has_current_format())[0]
}

/// A list that is not empty, at one moment.
#[derive(Clone, Copy)]
pub struct State {
    /// The metapage's LSN.
    pub version: Lsn,
    pub head: (BlockNumber, Lsn),
    pub pages: BlockNumber,
    pub rows: usize,
}

impl State {
    /// `known` is an earlier state of the same list, which may spare a read.
    pub fn read(index: &Index, known: Option<Self>) -> Option<Self> {
        Self::under(index, &Locked::share(index, META), known)
    }

    fn under(index: &Index, meta: &Locked<Shared>, known: Option<Self>) -> Option<Self> {
        let (list, version) = (meta.gin().list(), meta.lsn());
        let head = list.head?;
        known.filter(|known| known.version == version).or_else(|| {
            let head = (head, Locked::share(index, head).lsn());
            Some(Self { version, head, pages: list.pages, rows: list.rows })
        })
    }

    pub fn start(self) -> Place {
        Place { block: self.head.0, page: 0, tuple: 0 }
    }
}

/// A place in the list. It holds for as long as the list's head stays the same.
#[derive(Clone, Copy)]
pub struct Place {
    block: BlockNumber,
    /// How many pages come before that block, and how many of its tuples before the place.
    page: BlockNumber,
    pub tuple: usize,
}

impl Place {
    /// The place after the last tuple of its page.
    pub fn after(self, page: GinPage) -> Self {
        Self { tuple: page.tuples().len(), ..self }
    }
}

/// How a visitor wants the pages that follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// As copies, with no lock held.
    Slow,
    /// In their buffers. It takes microseconds over each, and runs none of the opclass's code.
    Quick,
}

/// Visits each page from `place` on, with the place at which to start on it. Every tuple
/// that came after `place` in `state` is visited, or is in the tree by the time that this returns.
/// Later tuples may be visited too, and some twice.
pub fn read(
    index: &Index,
    mut state: State,
    mut place: Place,
    mut visit: impl FnMut(Place, GinPage) -> Pace,
) {
    // No more than `left` pages of the original list follow, which bounds the chase of a busy tail.
    let mut left = state.pages - place.page;
    // A new head may lie among the pages before `place`, and then any of the original list may follow it.
    let mut left_after_restart = (place.page > 0).then_some(state.pages);
    // The pages that we have read, of which those before `freed` have left the list.
    let (mut trail, mut freed) = (BigVec::new(), 0);
    let (mut copies, mut pace) = (Vec::new(), Pace::Slow);
    while left > 0 {
        trail.reserve(PAGES_AT_ONCE);
        let meta = Locked::share(index, META);
        let Some(now) = State::under(index, &meta, Some(state)) else { return };
        if now.head != state.head {
            freed += trail[freed..].iter().take_while(|&&page| page != now.head).count();
            if freed == trail.len() {
                (place, left) = (now.start(), left_after_restart.take().unwrap_or(left));
            }
        }
        state = now;

        // Each page is locked before the last is let go, so no merge can overtake us.
        let mut buffer = meta;
        for _ in 0..PAGES_AT_ONCE.min(left as usize) {
            buffer = Locked::share(index, place.block);
            assert_eq!(buffer.gin().kind(), Kind::List, "block {} of index {index}", place.block);
            trail.push((place.block, buffer.lsn()));
            match pace {
                Pace::Slow => copies.push((place, PageImage::copy_of(buffer.page()))),
                Pace::Quick => pace = visit(place, buffer.gin()),
            }
            match buffer.gin().right() {
                Some(block) => {
                    (place, left) = (Place { block, page: place.page + 1, tuple: 0 }, left - 1)
                }
                None => {
                    left = 0;
                    break;
                }
            }
        }
        drop(buffer);

        for (place, copy) in copies.drain(..) {
            check_for_interrupts();
            pace = visit(place, GinPage(copy.page()));
        }
    }
}
