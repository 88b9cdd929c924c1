//! What core decides about a B-tree that is being built, and the errors that it raises.

use std::ffi::c_void;

use super::page::BtreeImage;
use crate::pg::data::memory::{Aligned, Memory};
use crate::pg::data::tuple::{AlignedTuple, Tuple};
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::sys;
use crate::pg::storage::source::Source;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uniqueness {
    None,
    NullsDistinct,
    NullsNotDistinct,
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    source: &'a Source<'a>,
    comparators: *mut c_void,
    /// The build's, which is `None` when CLUSTER rebuilds an index that is known to be unique.
    pub uniqueness: Uniqueness,
    pub is_all_equal_image: bool,
    pub deduplicates: bool,
    pub fillfactor: usize,
}

impl<'a> Rules<'a> {
    pub fn new(source: &'a Source) -> Self {
        assert!(source.index.is_btree());
        // SAFETY: the index is an open B-tree, and its description lasts for the build, as does that context.
        let (plan, info) = unsafe {
            let memory = Memory::new((*source.info).ii_Context);
            (memory.enter(|| sys::brisk_btree_plan(source.index.0)), &*source.info)
        };
        Self {
            source,
            comparators: plan.key,
            uniqueness: match (info.ii_Unique, info.ii_NullsNotDistinct) {
                (false, _) => Uniqueness::None,
                (true, false) => Uniqueness::NullsDistinct,
                (true, true) => Uniqueness::NullsNotDistinct,
            },
            is_all_equal_image: plan.is_all_equal_image,
            deduplicates: plan.is_all_equal_image && plan.wants_posting_lists && !info.ii_Unique,
            fillfactor: plan.fillfactor as usize,
        }
    }

    /// The shortest pivot between a leaf's last two tuples. Allocates in the current memory context.
    pub fn separate_last_tuples(&self, leaf: &BtreeImage) -> Vec<u8> {
        let raw = |tuple: Tuple| tuple.0.as_ptr().cast_mut().cast();
        let (left, right) = (raw(leaf.page().tuple(leaf.len() as u16 - 1)), raw(leaf.last()));
        // SAFETY: both are aligned leaf tuples of this index, in order, and are only read.
        unsafe {
            let pivot =
                sys::brisk_btree_separate(self.source.index.0, left, right, self.comparators);
            Tuple::from_raw(pivot).0.to_vec()
        }
    }

    #[cold]
    pub fn refuse_if_too_long(&self, tuple: Tuple) {
        let (Source { table, index, .. }, leaf) = (self.source, BtreeImage::new(0));
        let (mut copy, page) = (Aligned::new(&[tuple.0]), leaf.page().bytes().as_ptr());
        // SAFETY: the page is a leaf and the copy an aligned tuple, and both are only read.
        unsafe {
            sys::_bt_check_third_page(
                index.0,
                table.0,
                true,
                page.cast_mut().cast(),
                copy.as_ptr(),
            );
        }
    }

    /// For a sort that has contradicted itself.
    #[cold]
    pub fn refuse_disorder(&self) -> ! {
        let message = format!("cannot order the keys of index {}", self.source.index);
        Error::new(Code::ERRCODE_INVALID_OBJECT_DEFINITION, message)
            .detail("A comparison function or a collation has given answers that contradict each other.")
            .hint("Check the operator classes and collations of the index's columns.")
            .raise()
    }

    /// Takes the tuple of a live row, whose key equals that of another.
    #[cold]
    pub fn refuse_unless_distinct(&self, tuple: Tuple) {
        let Source { table, index, .. } = self.source;
        let copy = AlignedTuple::new(tuple);
        let columns = (0..index.columns()).map(|column| copy.get().attribute(index, column));
        let (mut values, mut nulls): (Vec<_>, Vec<_>) = columns
            .map(|it| it.map_or((sys::Datum::null(), true), |it| (it.datum(), false)))
            .unzip();
        if self.uniqueness == Uniqueness::NullsNotDistinct
            || !nulls[..index.key_columns()].contains(&true)
        {
            // SAFETY: these are the index's columns, which lie in the copy.
            unsafe {
                sys::brisk_btree_refuse_duplicate(
                    table.0,
                    index.0,
                    values.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                )
            }
        }
    }
}
