//! A cheap way to a key's place in an ordinary B-tree, for inserts and for the searches of constraints.
//!
//! Keys are compared in place, and collated text by a guess that the comparator confirms at the leaf. This path
//! only ever adds an entry to a leaf that has room. A full leaf, a duplicate or a failed proof is left to core,
//! which starts from the root.

mod key;
mod walk;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use smallvec::SmallVec;

use self::key::{BEFORE_ALL_ROWS, Column, Key};
use self::walk::{Arrival, Place};
use crate::luck::Luck;
use crate::pg::btree::buffer::Access;
use crate::pg::data::former::Former;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::data::tuple_buffer::Tuples;
use crate::pg::data::value::Value;
use crate::pg::exec::insertion::{Check, Insertion};
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::catalog::INVALIDATIONS;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::buffer::{Exclusive, Locked, Shared};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::{BlockNumber, Oid};
use crate::stats::{Path, Reason, Verdict};
use crate::{settings, stats};

/// A call of the comparator costs us more than it does core. A descent with more than these has not paid.
const MOST_CALLS: u32 = 8;
/// The last leaf is remembered for two to this power values of the columns before the last.
const PREFIX_BITS: u32 = 10;
/// The metapage, which stands for no leaf.
const NO_LEAF: BlockNumber = 0;
/// A key with more entries than these has dead ones, which core's search marks.
const MOST_ROWS: usize = 4;

backend_local! {
    /// By the index's OID. `None` for one that only core can search.
    static KNOWN: BTreeMap<u32, Option<Rc<Descent>>> = BTreeMap::new();
}

pub fn install() {
    INVALIDATIONS.subscribe(|relation| {
        KNOWN.with_borrow_mut(|known| match relation {
            Some(relation) => drop(known.remove(&relation.to_u32())),
            None => known.clear(),
        });
    });
}

/// What this backend knows of one B-tree.
pub struct Descent {
    identity: (Oid, Oid),
    columns: Vec<Column>,
    /// It is borrowed during an insert, while the index is open.
    former: RefCell<Former>,
    /// By prefix, where the last entry went.
    last_leaves: OnceCell<Box<[Cell<BlockNumber>]>>,
    /// Where the search under ON CONFLICT has just found no entry.
    checked_leaf: Cell<BlockNumber>,
    insert_luck: Luck,
    leaf_luck: Luck,
    precheck_luck: Luck,
}

/// What has become of the first of some tuples.
pub enum Filling {
    /// It is in the index, as are those after it that went to the same leaf.
    Done,
    /// It does not fit. The leaf may be the index's last.
    Full { is_last: bool },
}

impl Descent {
    #[inline]
    pub fn of(index: &Index) -> Option<Rc<Self>> {
        let is_current = |known: &Rc<Self>| {
            known.identity == index.identity()
                && known.former.try_borrow().map_or(true, |it| it.serves(index))
        };
        let known = KNOWN.with_borrow(|known| known.get(&index.oid().to_u32()).cloned());
        known
            .filter(|known| known.as_ref().is_none_or(is_current))
            .unwrap_or_else(|| Self::learn(index))
    }

    #[cold]
    fn learn(index: &Index) -> Option<Rc<Self>> {
        let descent = index.orders_rows().then(|| {
            Rc::new(Self {
                identity: index.identity(),
                columns: Column::all_of(index),
                former: Former::new(index).into(),
                last_leaves: OnceCell::new(),
                checked_leaf: Cell::new(NO_LEAF),
                insert_luck: Luck::new(),
                leaf_luck: Luck::new(),
                precheck_luck: Luck::new(),
            })
        });
        KNOWN.with_borrow_mut(|known| known.insert(index.oid().to_u32(), descent.clone()));
        descent
    }

    /// An error if core is as quick, or is to insert in any case.
    #[inline]
    pub fn for_inserts(index: &Index) -> Result<Rc<Self>, Reason> {
        Reason::BtreeInsertOff.unless(settings::ENABLE_BTREE_INSERT.get())?;
        let descent = Self::of(index).ok_or(Reason::OldFormat)?;
        Reason::FirstColumn.unless(descent.columns[0].order.is_known() || settings::EAGER.get())?;
        Ok(descent)
    }

    /// Comes before each search.
    #[inline]
    fn prepare(&self) {
        self.columns.iter().for_each(|column| column.order.learn());
    }

    /// Returns what core's insert would, or `None` to leave the entry to that.
    #[inline]
    pub fn insert(insertion: &Insertion) -> Option<bool> {
        Path::Insert.unless_left(insertion.index, Self::try_insert(insertion))
    }

    #[inline]
    fn try_insert(
        insertion @ &Insertion { table, index, row, tid, .. }: &Insertion,
    ) -> Result<bool, Reason> {
        let is_unique = insertion.check() != Check::None;
        // The row's old version has the same key.
        Reason::Duplicate.unless(!(is_unique && insertion.is_unchanged))?;
        let descent = Self::for_inserts(index)?;
        // A user's comparator may have come back here.
        let mut former = descent.former.try_borrow_mut().map_err(|_| Reason::OtherCode)?;
        descent.add((table, index), former.form(row, tid).ok_or(Reason::LongValue)?, is_unique)?;
        Ok(is_unique)
    }

    /// Inserts an aligned tuple, unless that is for core to do.
    ///
    /// A unique key goes in only where it has no twin, dead or alive. That is on the first leaf on which it could
    /// be, which is the one that core locks for its own check.
    pub fn add(&self, (table, index): (&Table, &Index), tuple: Tuple, is_unique: bool) -> Verdict {
        self.prepare();
        let checked_leaf = self.checked_leaf.replace(NO_LEAF);
        Reason::Resting.unless(self.insert_luck.is_worth_trying())?;
        let mut key = Key::of_tuple((index, &self.columns), tuple);
        let is_checked = is_unique && (!key.has_nulls() || index.equates_nulls());
        if is_checked {
            key.tid = BEFORE_ALL_ROWS;
        }
        let found = self.find::<Exclusive>(table, &key, checked_leaf);
        let found = found.ok_or(Reason::Unproven).and_then(|(leaf, place)| {
            Reason::Duplicate.unless(!(is_checked && place.has_twin))?;
            Reason::FullLeaf.unless(leaf.btree().has_room_for(tuple))?;
            Ok((leaf, place))
        });
        self.insert_luck.note(found.is_ok() && key.calls.get() <= MOST_CALLS);
        // A wrong guess strays over pages and asks the comparator in vain, so it counts twice.
        if matches!(found, Err(Reason::Unproven)) {
            self.insert_luck.note(false);
        }
        let (mut leaf, place) = found?;
        leaf.add_to_btree(index, tuple, place.offset, place.rows);
        stats::BTREE_INSERTS.add(1);
        Path::Insert.count(index);
        Ok(())
    }

    /// The key's leaf and its place there. Tries `likely` first, or else the leaf of the last key with its prefix.
    #[inline]
    fn find<'a, Mode: Access>(
        &self,
        table: &Table,
        key: &Key<'a>,
        likely: BlockNumber,
    ) -> Option<(Locked<'a, Mode>, Place)> {
        let last_leaves = self.last_leaves.get_or_init(|| {
            let prefixes = if self.columns.len() > 1 { 1 << PREFIX_BITS } else { 1 };
            vec![Cell::new(NO_LEAF); prefixes].into()
        });
        let last = &last_leaves[(key.prefix() >> (64 - PREFIX_BITS)) as usize];
        let proven = |arrival: Arrival<'a, Mode>| arrival.prove(key).map(|it| (arrival.page, it));
        let at = |block| {
            let found = walk::from_memory(block, key).and_then(proven);
            stats::BTREE_DESCENTS_SPARED.add(found.is_some().into());
            found
        };
        let remembered = match likely {
            NO_LEAF if last.get() == NO_LEAF || !self.leaf_luck.is_worth_trying() => None,
            NO_LEAF => {
                let found = at(last.get());
                self.leaf_luck.note(found.is_some());
                found
            }
            _ => at(likely),
        };
        let found = remembered.or_else(|| walk::to_leaf(table, key).and_then(proven))?;
        last.set(found.0.block());
        Some(found)
    }

    /// Inserts the first of some sorted tuples and those after it that go to the same leaf, and skips them.
    /// None needs a check. After an error, none has been inserted.
    pub fn fill_leaf(
        &self,
        (table, index): (&Table, &Index),
        tuples: &mut Tuples,
    ) -> Result<Filling, Reason> {
        self.prepare();
        Reason::Resting.unless(self.insert_luck.is_worth_trying())?;
        let mut last_leaf = None;
        while let Some(tuple) = tuples.iter().next() {
            let (key, is_first) =
                (Key::of_tuple((index, &self.columns), tuple), last_leaf.is_none());
            let arrival = match last_leaf.take() {
                Some(leaf) => walk::within::<Exclusive>(leaf, &key),
                None => walk::to_leaf(table, &key),
            };
            let found = arrival.and_then(|it| Some((it.prove(&key)?, it.page)));
            if is_first || found.is_some() {
                self.insert_luck.note(found.is_some() && key.calls.get() <= MOST_CALLS);
            }
            let Some((place, mut leaf)) = found else {
                return if is_first { Err(Reason::Unproven) } else { Ok(Filling::Done) };
            };
            if !leaf.btree().has_room_for(tuple) {
                return Ok(Filling::Full { is_last: leaf.btree().right().is_none() });
            }
            leaf.add_to_btree(index, tuple, place.offset, place.rows);
            stats::BTREE_INSERTS.add(1);
            Path::Insert.count(index);
            tuples.take_first();
            last_leaf = Some(leaf);
        }
        Ok(Filling::Done)
    }

    /// The first place for these values. `None` if one is compressed or stored elsewhere.
    #[inline]
    fn key_for<'a>(
        &'a self,
        index: &'a Index,
        values: impl Iterator<Item = Value<'a>> + Clone,
    ) -> Option<Key<'a>> {
        self.prepare();
        let is_plain = |value: Value| matches!(value, Value::Word(_)) || value.stored().is_some();
        (values.clone().all(is_plain))
            .then(|| Key::new((index, &self.columns), values.map(Some), BEFORE_ALL_ROWS))
    }

    /// Whether the index is certain to have no entry with these values. The next insert starts at their leaf.
    pub fn lacks(&self, (table, index): (&Table, &Index), values: &[Value]) -> bool {
        let values = values.iter().zip(&self.columns).map(|(&it, column)| column.order.widened(it));
        let Some(key) =
            self.key_for(index, values).filter(|_| self.precheck_luck.is_worth_trying())
        else {
            return false;
        };
        let found = self.find::<Shared>(table, &key, NO_LEAF).filter(|(_, place)| !place.has_twin);
        self.precheck_luck.note(found.is_some() && key.calls.get() <= MOST_CALLS);
        self.checked_leaf.set(found.as_ref().map_or(NO_LEAF, |(leaf, _)| leaf.block()));
        stats::BTREE_PRECHECKS.add(found.is_some().into());
        found.is_some()
    }

    /// Some rows whose entries have these values. There may be others. An integer may be of any width.
    pub fn rows_with(
        &self,
        (table, index): (&Table, &Index),
        values: &[Value],
        reader: Option<&Snapshot>,
    ) -> SmallVec<[Tid; MOST_ROWS]> {
        let mut rows = SmallVec::new();
        if let Some(key) = self.key_for(index, values.iter().copied())
            && let Some(Arrival { page, gap, .. }) = walk::to_leaf::<Shared>(table, &key)
        {
            reader.into_iter().for_each(|snapshot| page.note_read(index, snapshot));
            let leaf = page.btree();
            let twins = (gap.offset..leaf.offsets().end)
                .take_while(|&at| key.guess(leaf.entry(at)).is_tied);
            let live = twins.filter(|&at| !leaf.0.pointer(at).is_dead());
            rows.extend(live.flat_map(|at| leaf.entry(at).rows()).take(MOST_ROWS));
        }
        rows
    }

    /// The leaf that is likely to have these values, found without reading it.
    pub fn leaf_for(
        &self,
        (table, index): (&Table, &Index),
        values: &[Value],
    ) -> Option<BlockNumber> {
        walk::to_parent(table, &self.key_for(index, values.iter().copied())?).map(|found| found.1)
    }
}
