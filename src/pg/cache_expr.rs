//! The conditions of a cache scan, and the tuple through which it hands rows to the executor.

use std::cmp::Ordering;

use super::tuple::Tid;
use super::value::Value;
use super::{Oid, sys};

/// A test of one column. It lasts as long as its plan node.
pub struct Condition {
    raw: *mut sys::BriskCondition,
    /// Holds the operand's value.
    context: *mut sys::ExprContext,
}

pub enum Test {
    Null(bool),
    /// An operator of the column type's B-tree family, or the negation of its equality. It accepts a
    /// value whose order against the operand lies from `low` to `high`.
    Order {
        low: Ordering,
        high: Ordering,
        is_negated: bool,
        operand_type: Oid,
    },
    Other,
}

impl Condition {
    /// # Safety
    /// The condition was prepared for the node, and the query's memory is current.
    pub(super) unsafe fn new(raw: *mut sys::BriskCondition, node: *mut sys::PlanState) -> Self {
        // SAFETY: as the caller promises.
        Self { raw, context: unsafe { sys::CreateExprContext((*node).state) } }
    }

    /// Its place in the scan's own tuple.
    pub fn column(&self) -> usize {
        // SAFETY: the struct lasts as long as the node.
        unsafe { (*self.raw).column as usize }
    }

    pub fn test(&self) -> Test {
        use Ordering::{Equal, Greater, Less};
        // SAFETY: as above.
        let &sys::BriskCondition { operand, operand_type, strategy, is_negated, .. } =
            unsafe { &*self.raw };
        let (low, high) = match strategy as u32 {
            _ if operand.is_null() => return Test::Null(!is_negated),
            sys::BTLessStrategyNumber => (Less, Less),
            sys::BTLessEqualStrategyNumber => (Less, Equal),
            sys::BTEqualStrategyNumber => (Equal, Equal),
            sys::BTGreaterEqualStrategyNumber => (Equal, Greater),
            sys::BTGreaterStrategyNumber => (Greater, Greater),
            _ => return Test::Other,
        };
        Test::Order { low, high, is_negated, operand_type }
    }

    /// Whether it has no operand, or one that takes no computing.
    pub fn is_constant(&self) -> bool {
        // SAFETY: the structs last as long as the node.
        unsafe {
            (*self.raw).operand.as_ref().is_none_or(|it| (*it.expr).type_ == sys::NodeTag::T_Const)
        }
    }

    /// Computes the operand, which lasts until the next call. `None` for NULL.
    pub fn operand<'a>(&mut self) -> Option<Value<'a>> {
        let mut is_null = false;
        // SAFETY: both structs last as long as the node, and the operand is checked.
        let datum = unsafe {
            assert!(!(*self.raw).operand.is_null(), "a test for NULL has no operand");
            sys::ReScanExprContext(self.context);
            sys::brisk_evaluate((*self.raw).operand, self.context, &mut is_null)
        };
        (!is_null).then(|| Value::new(datum))
    }

    /// Keeps the selected values that pass. May allocate in the current memory context.
    pub fn keep(&self, operand: Value, values: &[Value], mask: &mut [u8]) {
        assert_eq!(values.len(), mask.len());
        // SAFETY: a value is a datum, and those that the mask selects have the column's type.
        unsafe {
            sys::brisk_test_values(
                self.raw,
                operand.0,
                values.as_ptr().cast(),
                mask.as_mut_ptr(),
                mask.len(),
            )
        }
    }
}

/// A plan node's own tuple. It lasts as long as the node.
pub struct OwnTuple(pub(super) *mut sys::ScanState);

impl OwnTuple {
    /// The values have the tuple's types, and last until it is set again.
    #[inline(always)]
    pub fn set(&mut self, values: &[Value], nulls: &[bool]) {
        // SAFETY: the slot is a virtual one, and the number of its columns is checked.
        unsafe {
            let slot = (*self.0).ss_ScanTupleSlot;
            if u32::from((*slot).tts_flags) & sys::TTS_FLAG_SHOULDFREE != 0 {
                sys::brisk_clear_slot(slot);
            }
            let columns = (*(*slot).tts_tupleDescriptor).natts;
            assert!(values.len() <= columns as usize);
            for (at, (value, &is_null)) in values.iter().zip(nulls).enumerate() {
                (*slot).tts_values.add(at).write(value.0);
                (*slot).tts_isnull.add(at).write(is_null);
            }
            (*slot).tts_flags &= !(sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = columns as i16;
        }
    }

    /// Gives it its row's address, for `WHERE CURRENT OF`.
    pub fn set_address(&mut self, table: Oid, tid: Tid) {
        // SAFETY: the node is live.
        let slot = unsafe { &mut *(*self.0).ss_ScanTupleSlot };
        (slot.tts_tableOid, slot.tts_tid) = (table, tid.raw());
    }

    pub fn clear(&mut self) {
        // SAFETY: the node is live.
        unsafe { sys::brisk_clear_slot((*self.0).ss_ScanTupleSlot) }
    }

    /// Whether any condition is left to the executor.
    #[inline]
    pub fn has_conditions(&self) -> bool {
        // SAFETY: the node is live.
        unsafe { !(*self.0).ps.qual.is_null() }
    }

    /// Runs those on the tuple, which has been set.
    pub fn passes(&mut self) -> bool {
        // SAFETY: the node is live.
        unsafe { sys::brisk_passes(self.0) }
    }
}
