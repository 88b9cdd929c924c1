//! One foreign key, and whether a probe of its index means what core's query would.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use brisk_keys::Bytes;
use pgrx::pg_sys as sys;
use smallvec::SmallVec;

use crate::luck::Luck;
use crate::pg::Oid;
use crate::pg::btree::insert::ColumnOrder;
use crate::pg::data::tid::Tid;
use crate::pg::data::types::is_integer;
use crate::pg::data::value::Value;
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::catalog::INVALIDATIONS;
use crate::pg::process::session::{Lull, may_snapshots_expire};
use crate::pg::relation::foreign_key::{ForeignKey, Operator, Pair};
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::{ColumnNumber, Table};
use crate::stats::{Reason, Verdict};

/// A longer value is left to core. No B-tree holds much more, unless it compresses.
const LONGEST_VALUE: usize = 2048;

pub type Values<'a> = SmallVec<[Value<'a>; 2]>;

backend_local! {
    /// By the constraint's OID.
    static KNOWN: BTreeMap<u32, Rc<Key>> = BTreeMap::new();
}

/// A key depends on many relations if its parent has partitions. To read it again takes less than one of core's
/// checks, so news of any relation ends them all.
pub fn install() {
    INVALIDATIONS.subscribe(|_| KNOWN.with_borrow_mut(BTreeMap::clear));
}

pub struct Key {
    pub definition: ForeignKey,
    /// The same for all keys that ask the same question of the same parent.
    question: Vec<u8>,
    /// An error if only core can check it.
    probe: OnceCell<Result<Probe, Reason>>,
    /// Why the owner's rights did not suffice, when they were last looked at.
    refusal: Cell<Option<Reason>>,
    /// When the owner's rights were last seen to suffice.
    cleared: Cell<Option<Lull>>,
    /// The index of each of the parent's partitions that a row has gone to.
    parts: RefCell<BTreeMap<u32, Oid>>,
    pub luck: Luck,
    /// The first and the last row of the stretch for which parents have been prefetched.
    pub foreseen: Cell<(Tid, Tid)>,
}

struct Probe {
    /// For each column of the index, the number of its pair.
    order: Vec<usize>,
    operators: Vec<Operator>,
}

impl Probe {
    fn is_allowed(&self, parent: &Table) -> Verdict {
        Reason::Rights.unless(parent.lets_owner_lock_rows(&self.operators))?;
        Reason::RowSecurity.unless(!parent.forces_row_security())
    }
}

impl Key {
    #[inline]
    pub fn of(constraint: Oid) -> Option<Rc<Self>> {
        KNOWN
            .with_borrow(|known| known.get(&constraint.to_u32()).cloned())
            .or_else(|| Self::read(constraint))
    }

    #[cold]
    fn read(constraint: Oid) -> Option<Rc<Self>> {
        let definition = ForeignKey::read(constraint)?;
        let mut question = Vec::from(definition.parent.to_u32().to_ne_bytes());
        for pair in &definition.pairs {
            question.extend(pair.parent.to_ne_bytes());
            question.extend(pair.operator.to_u32().to_ne_bytes());
        }
        // No column has this number.
        question.extend(0_i16.to_ne_bytes());
        let (probe, refusal, cleared, parts) = Default::default();
        let (luck, foreseen) = (Luck::new(), Cell::new((Tid(0), Tid(0))));
        let key =
            Rc::new(Self { definition, question, probe, refusal, cleared, parts, luck, foreseen });
        KNOWN.with_borrow_mut(|known| known.insert(constraint.to_u32(), Rc::clone(&key)));
        Some(key)
    }

    /// The child's, pair by pair.
    #[inline]
    pub fn columns(&self) -> impl Iterator<Item = ColumnNumber> {
        self.definition.pairs.iter().map(|pair| pair.child)
    }

    /// Whether its values are known to mean to the index what they do to the query.
    #[inline]
    pub fn is_understood(&self) -> bool {
        matches!(self.probe.get(), Some(Ok(_)))
    }

    /// What is known to keep every row's check from being ours.
    pub fn obstacle(&self) -> Option<Reason> {
        self.probe.get()?.as_ref().err().copied().or(self.refusal.get())
    }

    /// Bytes that name the parent with these values. `None` if one is long, compressed or stored elsewhere.
    #[inline]
    pub fn name_of(&self, values: &[Value]) -> Option<Bytes> {
        let mut name = Bytes::from(&self.question[..]);
        for value in values {
            match value {
                Value::Word(word) => name.extend_from_slice(&word.to_ne_bytes()),
                // A varlena says how long it is, and a C string ends.
                _ => name.extend_from_slice(value.stored().filter(|it| it.len() <= LONGEST_VALUE)?),
            }
        }
        Some(name)
    }

    /// The parent's index, and for each of its columns the number of its pair. An error leaves the check to core.
    #[inline]
    pub fn plan<'a>(
        &self,
        lull: Lull,
        child: &Table,
        parent: &'a Table,
    ) -> Result<(Held<'a, Index>, &[usize]), Reason> {
        let index = parent.open_index_to_share_rows(self.definition.index).ok_or(Reason::Parent)?;
        let probe = self.probe.get_or_init(|| self.understand(child, parent, &index));
        let probe = probe.as_ref().map_err(|reason| *reason)?;
        if self.cleared.get() != Some(lull) {
            let verdict = probe.is_allowed(parent);
            self.refusal.set(verdict.err());
            verdict?;
            self.cleared.set(Some(lull));
        }
        Ok((index, &probe.order))
    }

    /// What [`Self::plan`] would say, with no lock for a check.
    pub fn judge(&self, child: &Table, parent: &Table, index: &Index) -> Verdict {
        Reason::TableKind.unless(parent.is_heap() || parent.is_partitioned())?;
        self.understand(child, parent, index)?.is_allowed(parent)
    }

    #[cold]
    fn understand(&self, child: &Table, parent: &Table, index: &Index) -> Result<Probe, Reason> {
        let pairs = &self.definition.pairs;
        Reason::Period.unless(index.is_btree() && index.key_columns() == pairs.len())?;
        Reason::ExpiringSnapshots.unless(!may_snapshots_expire())?;
        let pair_for =
            |column| pairs.iter().position(|pair| index.position_of(pair.parent) == Some(column));
        let order: Option<Vec<_>> = (0..pairs.len()).map(pair_for).collect();
        let order = order.ok_or(Reason::Conversion)?;
        let operators = order
            .iter()
            .enumerate()
            .map(|(column, &at)| operator(pairs[at], child, parent, (index, column)));
        Ok(Probe { operators: operators.collect::<Result<_, _>>()?, order })
    }

    /// A partition's part of the index of the table above it.
    pub fn part_of(&self, index: &Index, partition: &Table) -> Oid {
        let number = partition.oid().to_u32();
        let known = self.parts.borrow().get(&number).copied();
        known.unwrap_or_else(|| {
            let part = partition.part_of(index);
            self.parts.borrow_mut().insert(number, part);
            part
        })
    }
}

/// The pair's operator, if the child's value can be compared with the index's keys just as it is stored.
fn operator(
    pair: Pair,
    child: &Table,
    parent: &Table,
    (index, column): (&Index, usize),
) -> Result<Operator, Reason> {
    let operator = Operator::read(pair.operator).ok_or(Reason::Conversion)?;
    let ([child_type, _, type_collation], [_, collation, _]) =
        (child.column_type(pair.child), parent.column_type(pair.parent));
    // The descent compares whole words in place of these. Any other would be given half of a wide value.
    let takes_any_width = [sys::F_BTINT2CMP, sys::F_BTINT4CMP, sys::F_BTINT8CMP]
        .contains(&ColumnOrder::new(index, column).comparator.to_u32());
    let has_types = operator.left == index.opclass_type(column)
        && (operator.right == operator.left || takes_any_width && is_integer(operator.right))
        && operator.takes(child_type);
    // The query compares in the parent column's collation, unless the child's type has one of its own.
    let has_collation = index.collation(column) == collation
        && [sys::InvalidOid, sys::DEFAULT_COLLATION_OID, collation].contains(&type_collation);
    Reason::Conversion.unless(has_types && index.has_equality(column, pair.operator))?;
    Reason::Collation.unless(has_collation)?;
    Ok(operator)
}
