//! The connection's time zone. Times are in microseconds from the year 2000.

use crate::pg::ffi::{bare, sys};

const SECOND: i64 = 1_000_000;
/// The year 2000, in seconds from 1970.
const EPOCH: i64 = 946_684_800;

/// How far local time is ahead at this time, and when that next changes.
pub fn zone_at(time: i64) -> Option<(i64, i64)> {
    let seconds = time.div_euclid(SECOND) + EPOCH;
    let (mut offset, mut change, mut later, mut flags) = (0, 0, 0, (0, 0));
    // SAFETY: the connection has a zone, and the call only fills in the outputs.
    let outcome = unsafe {
        let zone = sys::session_timezone;
        sys::pg_next_dst_boundary(
            &seconds,
            &mut offset,
            &mut flags.0,
            &mut change,
            &mut later,
            &mut flags.1,
            zone,
        )
    };
    let end =
        if outcome == 0 { i64::MAX } else { change.saturating_sub(EPOCH).saturating_mul(SECOND) };
    (outcome >= 0 && end > time).then_some((offset * SECOND, end))
}

/// The `timestamptz` for a local time. That is an error if it lies at the very end of the type's range.
pub fn from_local(time: i64) -> i64 {
    // SAFETY: the function takes a word, and returns one.
    let datum = unsafe {
        sys::DirectFunctionCall1Coll(
            Some(bare::timestamp_timestamptz),
            sys::InvalidOid,
            time.into(),
        )
    };
    datum.value() as i64
}
