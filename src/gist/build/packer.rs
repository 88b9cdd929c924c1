//! Fills pages from a sorted stream, and decides where each one ends.

use brisk_keys::Family;
use brisk_memory::BigVec;

use super::native::Native;
use super::slab::Slab;
use crate::build::{Level, Totals};
use crate::gist::layout::{Layout, Tools};
use crate::pg::BlockNumber;
use crate::pg::data::memory::Scratch;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::gist::page::CAPACITY;
use crate::pg::gist::tuple::TupleBuilder;
use crate::pg::storage::page::{POINTER_BYTES, Page, PageImage};

/// A value of the first column that fills this many pages ends its last page. A page shared with
/// the next value would span both ends of the second column, and so match every search on that.
const LONG_RUN_PAGES: usize = 3;
/// Room for error in the estimate of a level's size, so that it does not cost another level.
const FANOUT_MARGIN: f64 = 1.05;

/// A search reads every downlink on its way, so within the least possible height it is quickest when all
/// inner levels have the same fanout. A page holds at `most` so many. `None` if the root holds them all.
pub fn even_fanout(downlinks: f64, most: usize) -> Option<usize> {
    let levels = downlinks.log(most as f64).ceil();
    (levels > 1.0).then(|| (downlinks.powf(1.0 / levels) * FANOUT_MARGIN).ceil() as usize)
}

pub struct Packer<'a, L> {
    recipe: &'a Native<'a, L>,
    /// How many bytes of a page to use.
    fill: usize,
    page: PageImage,
    /// About how many tuples and pages the level will have.
    expected: (f64, f64),
    /// The most tuples on one page, known once there is a tuple.
    fanout: Option<usize>,
    /// The latest key of the first column and the bytes of its tuples, if runs matter.
    run: Option<(BigVec<u8>, usize)>,
    slab: Option<Slab<'a, L>>,
    scratch: Scratch,
}

impl<'a, L: Layout> Packer<'a, L> {
    fn new(recipe: &'a Native<L>, fill: usize, is_leaf: bool, expected: (f64, f64)) -> Self {
        let page = PageImage::new(is_leaf);
        Self {
            recipe,
            fill,
            page,
            expected,
            fanout: None,
            run: None,
            slab: None,
            scratch: Scratch::new(),
        }
    }

    pub fn for_leaves(recipe: &'a Native<L>, fill: usize, totals: &Totals) -> Self {
        let (tuples, bytes) = (totals.sorted.records as f64, totals.sorted.bytes as f64);
        let per_page = (fill as f64 / (bytes / tuples + POINTER_BYTES as f64)).floor().max(2.0);
        let pages = tuples / per_page;
        let has_runs =
            recipe.columns.len() > 1 && recipe.columns[0].domain.family == Family::Scalar;
        Self {
            fanout: Some(usize::MAX),
            run: has_runs.then(Default::default),
            slab: Slab::new(recipe, pages),
            ..Self::new(recipe, fill, true, (tuples, pages))
        }
    }

    fn plan_fanout(&mut self, tuple_bytes: usize) -> usize {
        let (tuples, most) = (self.expected.0, (self.fill / tuple_bytes).clamp(2, L::MOST_FANOUT));
        let Some(fanout) = even_fanout(tuples, most) else { return usize::MAX };
        self.expected.1 = tuples / fanout.min(most) as f64;
        fanout.min(L::MOST_FANOUT)
    }

    /// Whether `tuple` starts a value of the first column that should not share the page.
    #[inline]
    fn ends_run(&mut self, tuple: Tuple, bytes: usize) -> bool {
        let Some((value, length)) = &mut self.run else { return false };
        let key = self.recipe.layout.key(tuple, 0);
        let key = key.as_deref().unwrap_or_default();
        if *key == **value {
            *length += bytes;
            return false;
        }
        value.clear();
        value.extend_from_slice(key);
        let last = std::mem::replace(length, bytes);
        match L::KEEPS_VALUES_WHOLE {
            // The next value is likely to take as much as the last.
            true => last > 0 && self.page.page().used() + last > self.fill,
            false => last >= LONG_RUN_PAGES * self.fill,
        }
    }

    fn end_page(&mut self, full: &mut Vec<PageImage>) {
        let fresh = PageImage::new(self.page.page().is_leaf());
        let page = std::mem::replace(&mut self.page, fresh);
        match &mut self.slab {
            Some(slab) => slab.add(page, full),
            None => full.push(page),
        }
    }
}

impl<L: Layout> Level for Packer<'_, L> {
    type Image = PageImage;
    const LINK: Option<fn(&mut PageImage, BlockNumber)> = None;

    fn page(image: &PageImage) -> Page<'_> {
        image.page()
    }

    #[inline]
    fn add(&mut self, item: &[u8], full: &mut Vec<PageImage>) {
        let tuple = Tuple(item);
        let bytes = tuple.0.len() + POINTER_BYTES;
        let fanout = self.fanout.unwrap_or_else(|| self.plan_fanout(bytes));
        self.fanout = Some(fanout);
        let (count, needed) = (self.page.page().len(), self.page.page().used() + bytes);
        // Two tuples go on a page whatever the fillfactor, or the tree would never narrow.
        let is_full = needed > CAPACITY || (count >= 2 && (needed > self.fill || count >= fanout));
        if self.ends_run(tuple, bytes) || is_full {
            self.end_page(full);
        }
        self.page.push(tuple);
    }

    fn finish(&mut self, full: &mut Vec<PageImage>) {
        if self.page.page().len() > 0 {
            self.end_page(full);
        }
        self.slab.iter_mut().for_each(|slab| slab.flush(full));
    }

    fn downlink(&mut self, image: &PageImage, block: BlockNumber) -> Vec<u8> {
        let (page, tid) = (image.page(), Tid::downlink(block));
        let (Native { layout, core, .. }, builder) = (self.recipe, &mut TupleBuilder::default());
        self.scratch
            .lend(|memory| layout.downlink(Tools { core, builder, memory }, page, tid).0.to_vec())
    }

    fn above(&self) -> Self {
        Self::new(self.recipe, self.fill, false, (self.expected.1, 1.0))
    }
}
