//! Numbers the days, hours or minutes in which timestamps lie. Most functions of the calendar give one result
//! for each, so the server need only be asked once.

use brisk_memory::BigVec;

use crate::{Doubt, Form, Host, Lane, kernels};

/// In microseconds, as all times are.
pub const DAY: i64 = 86_400_000_000;
/// A time that is further from the year 2000, or infinite, is a bucket of its own.
const REACH: i64 = 200_000 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// It divides a day.
    pub length: i64,
    /// Whether it is one of the connection's local time.
    pub is_local: bool,
    /// Whether an hour that the clocks repeat makes two.
    pub parts_repeats: bool,
}

/// A time during which the clocks were not changed.
#[derive(Clone, Copy, Default)]
struct Stretch {
    start: i64,
    end: i64,
    offset: i64,
}

/// What the server has told of the time zone, in order.
#[derive(Default)]
pub(crate) struct Zone(BigVec<Stretch>);

impl Zone {
    fn stretch<'a>(&mut self, time: i64, host: &impl Host<'a>) -> Option<Stretch> {
        let at = self.0.partition_point(|stretch| stretch.end <= time);
        if self.0.get(at).is_none_or(|stretch| stretch.start > time) {
            let (offset, end) = host.zone_at(time)?;
            match self.0.get_mut(at).filter(|stretch| stretch.end == end) {
                Some(stretch) => stretch.start = time,
                None => self.0.insert(at, Stretch { start: time, end, offset }),
            }
        }
        Some(self.0[at])
    }
}

impl Bucket {
    pub(crate) fn apply<'a>(
        self,
        mut lane: Lane<'a>,
        zone: &mut Zone,
        host: &impl Host<'a>,
    ) -> Result<Lane<'a>, Doubt> {
        let is_near = |time: i64| (-REACH..REACH).contains(&time);
        if !self.is_local && self.length == DAY {
            kernels::map(&mut lane.words, |it| if is_near(it) { it.div_euclid(DAY) } else { it });
            return Ok(Lane::new(lane.words, lane.present, Form::Words));
        }
        let mut stretch = Stretch::default();
        for time in lane.words.iter_mut().filter(|time| is_near(**time)) {
            if self.is_local && !(stretch.start..stretch.end).contains(time) {
                stretch = zone.stretch(*time, host).ok_or(Doubt)?;
            }
            let number = (*time + stretch.offset).div_euclid(self.length);
            // The number of an hour or a minute has room beside it for the offset in seconds.
            *time = if self.parts_repeats {
                number << 22 ^ (stretch.offset / 1_000_000) & 0x3F_FFFF
            } else {
                number
            };
        }
        Ok(Lane::new(lane.words, lane.present, Form::Words))
    }
}
