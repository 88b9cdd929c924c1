//! Stands in for the functions of AFTER triggers.
//!
//! Each of an executor's targets has a function manager's struct for each trigger, `ri_TrigFunctions`. Core fills
//! one in at its first call, unless that has been done. Ours last only as long as the executor's state.

use smallvec::SmallVec;

use super::executor::Executor;
use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::data::tid::Tid;
use crate::pg::data::value::Value;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::table::{ColumnNumber, Table, follows_inserts};

type Function = unsafe extern "C-unwind" fn(sys::FunctionCallInfo) -> sys::Datum;

pub trait KeyChecks {
    /// Whether the row is sure to meet its foreign key, and has taken core's locks for that. If not, core checks.
    fn passes(check: &KeyCheck) -> bool;
}

pub trait TriggerListener {
    fn before_trigger();
}

/// Core's function, if this is the trigger that checks a foreign key for a new or a changed row.
#[inline]
fn key_check_of(trigger: &sys::Trigger) -> Option<Function> {
    match trigger.tgfoid.to_u32() {
        sys::F_RI_FKEY_CHECK_INS => Some(bare::RI_FKey_check_ins),
        sys::F_RI_FKEY_CHECK_UPD => Some(bare::RI_FKey_check_upd),
        _ => None,
    }
}

impl Executor<'_> {
    /// Visits the triggers that `wants` picks, each with its function's struct.
    #[inline]
    fn for_each_trigger(
        self,
        wants: impl Fn(&sys::Trigger) -> bool,
        mut visit: impl FnMut(&sys::Trigger, &mut sys::FmgrInfo),
    ) {
        // SAFETY: a target has its own copy of its triggers, and a struct for each. They last as long as the state.
        unsafe {
            for target in self.targets() {
                let Some(all) = (*target).ri_TrigDesc.as_ref() else { continue };
                for at in 0..all.numtriggers as usize {
                    let (trigger, function) =
                        (&*all.triggers.add(at), (*target).ri_TrigFunctions.add(at));
                    if wants(trigger) {
                        visit(trigger, &mut *function);
                    }
                }
            }
        }
    }

    /// Has `K` see the checks of foreign keys first, unless another extension has been there. Returns whether any
    /// was still core's.
    #[inline]
    pub fn take_key_checks<K: KeyChecks>(self) -> bool {
        let mut has_taken = false;
        self.for_each_trigger(
            |trigger| key_check_of(trigger).is_some(),
            |trigger, function| {
                if function.fn_oid == sys::InvalidOid {
                    // SAFETY: the function is built in, and that context lasts as long as the struct.
                    unsafe { sys::fmgr_info_cxt(trigger.tgfoid, function, (*self.0).es_query_cxt) };
                }
                if function
                    .fn_addr
                    .zip(key_check_of(trigger))
                    .is_some_and(|(it, core)| std::ptr::fn_addr_eq(it, core))
                {
                    (function.fn_addr, has_taken) = (Some(check_key::<K> as Function), true);
                }
            },
        );
        has_taken
    }

    /// Has `L` hear of the first call of each other AFTER INSERT trigger. Its function is looked up only then, since
    /// that may load a library, and the trigger may never fire.
    pub(super) fn precede_triggers<L: TriggerListener>(self) {
        self.for_each_trigger(follows_inserts, |trigger, function| {
            (function.fn_oid, function.fn_addr) =
                (trigger.tgfoid, Some(first_call::<L> as Function));
            // Core then does not count the call, which `first_call` does if it is to be counted.
            function.fn_stats = sys::TrackFunctionsLevel::TRACK_FUNC_ALL as u8;
            // SAFETY: the state is alive.
            function.fn_mcxt = unsafe { (*self.0).es_query_cxt };
        });
    }
}

unsafe extern "C-unwind" fn first_call<L: TriggerListener>(
    call: sys::FunctionCallInfo,
) -> sys::Datum {
    // SAFETY: the server is the caller. The function has not run yet, so its struct can be filled in. The
    // arguments go on as they came.
    unsafe {
        let (function, mut usage) = ((*call).flinfo, std::mem::zeroed());
        guard(|| {
            L::before_trigger();
            sys::fmgr_info_cxt((*function).fn_oid, function, (*function).fn_mcxt);
            sys::pgstat_init_function_usage(call, &mut usage);
        });
        let result = (*function).fn_addr.unwrap_unchecked()(call);
        bare::pgstat_end_function_usage(&mut usage, true);
        result
    }
}

unsafe extern "C-unwind" fn check_key<K: KeyChecks>(call: sys::FunctionCallInfo) -> sys::Datum {
    // SAFETY: the server is the caller, for a trigger of that kind. The arguments go on as they came.
    unsafe {
        let data = &*(*call).context.cast::<sys::TriggerData>();
        match guard(|| K::passes(&KeyCheck(data))) {
            true => sys::Datum::null(),
            false => key_check_of(&*data.tg_trigger).unwrap_unchecked()(call),
        }
    }
}

/// One row, and one foreign key that it must meet. The current memory context lasts for the check.
pub struct KeyCheck<'a>(&'a sys::TriggerData);

impl KeyCheck<'_> {
    #[inline]
    pub fn constraint(&self) -> Oid {
        // SAFETY: the trigger lasts for the call.
        unsafe { (*self.0.tg_trigger).tgconstraint }
    }

    #[inline]
    pub fn table(&self) -> &Table {
        // SAFETY: the table is open for the call.
        unsafe { Table::in_field(&raw const self.0.tg_relation) }
    }

    #[inline]
    fn slot(&self) -> *mut sys::TupleTableSlot {
        let is_update = self.0.tg_event & sys::TRIGGER_EVENT_OPMASK == sys::TRIGGER_EVENT_UPDATE;
        if is_update { self.0.tg_newslot } else { self.0.tg_trigslot }
    }

    pub fn tid(&self) -> Tid {
        // SAFETY: the slot holds a row of the table.
        Tid::from_raw(unsafe { (*self.slot()).tts_tid })
    }

    /// Whether the row has been neither deleted nor changed since.
    #[inline]
    pub fn is_live(&self) -> bool {
        // SAFETY: the slot holds a row of the table, and that snapshot is a constant.
        unsafe {
            sys::table_tuple_satisfies_snapshot(
                self.0.tg_relation,
                self.slot(),
                &raw mut sys::SnapshotSelfData,
            )
        }
    }

    /// The values of these columns, unless one is NULL.
    #[inline]
    pub fn values(
        &self,
        columns: impl Iterator<Item = ColumnNumber>,
    ) -> Option<SmallVec<[Value<'_>; 2]>> {
        let slot = self.slot();
        // SAFETY: the slot holds its row for the call. The first step checks that it has the column.
        let value = |number: ColumnNumber| unsafe {
            let at = usize::try_from(number - 1).expect("a user's column");
            let storage = descriptor::storage((*slot).tts_tupleDescriptor, at);
            if (*slot).tts_nvalid < number {
                sys::slot_getsomeattrs_int(slot, number.into());
            }
            (!*(*slot).tts_isnull.add(at))
                .then(|| Value::from_datum(*(*slot).tts_values.add(at), storage))
        };
        columns.map(value).collect()
    }
}
