//! Computes an expression for a lane's rows.
//!
//! Each part gets a mask of its *active* rows: those for which SQL would compute it, given the CASE, COALESCE,
//! AND and OR above it. Its result for any other row means nothing.

use std::cell::Cell;
use std::rc::Rc;

use brisk_columns::{Interval, SELECTED, Shape};
use brisk_memory::BigVec;

use crate::calendar::Zone;
use crate::kernels::{self, merged};
use crate::lane::ALL;
use crate::memo::Memo;
use crate::{Bytes, Call, Domain, Doubt, Expr, Form, Item, Lane, Operand, Orders, Scalar, Set};

/// In a lane. Several of these fit the processor's first cache.
pub const MOST_ROWS: usize = 1024;
/// A set with more words is searched, and not tried word by word.
const FEW_WORDS: usize = 24;

/// The server, and some of its rows.
pub trait Host<'a> {
    /// The rows ascend.
    fn column(&self, column: usize, rows: &[u16]) -> Lane<'a>;
    fn operand(&mut self, number: usize) -> Scalar;
    /// Gives `take` a word, a NULL, or an image that is not toasted.
    fn call(&mut self, number: usize, row: u16, take: &mut dyn FnMut(Item));
    /// How far local time is ahead at this time, and when that next changes.
    fn zone_at(&self, time: i64) -> Option<(i64, i64)>;
}

/// What may be computed although it could fail, or be noticed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum License {
    None,
    /// An operand that the first row needs. A scan of one row at a time would compute it next.
    FirstRow,
    All,
}

/// A boolean's masks. A row that neither selects is NULL.
pub struct Truth {
    pub yes: Vec<u8>,
    pub no: Vec<u8>,
}

impl Truth {
    #[inline]
    pub(crate) fn new(mut passes: Vec<u8>, present: &[u8]) -> Self {
        let no = merged(&passes, present, |passes, present| !passes & present);
        passes.iter_mut().zip(present).for_each(|(passes, present)| *passes &= present);
        Self { yes: passes, no }
    }

    fn unknown(rows: usize) -> Self {
        Self { yes: vec![0; rows], no: vec![0; rows] }
    }

    pub(crate) fn negated(self) -> Self {
        Self { yes: self.no, no: self.yes }
    }
}

struct Known {
    value: Rc<Scalar>,
    /// That of its comparison, for the scale that was last asked for.
    interval: Cell<Option<(u8, Interval)>>,
}

/// Keeps what the host has computed during one scan.
#[derive(Default)]
pub struct Evaluator {
    operands: BigVec<Option<Known>>,
    memos: BigVec<Memo>,
    zone: Zone,
    /// For each call.
    memory: usize,
}

impl Evaluator {
    /// The results of all calls share `memory`.
    pub fn new(operands: usize, calls: usize, memory: usize) -> Self {
        let (operands, memos) = ((0..operands).map(|_| None), (0..calls).map(|_| Memo::default()));
        let memory = (memory / calls.max(1)).min(1 << 30);
        Self { operands: operands.collect(), memos: memos.collect(), zone: Zone::default(), memory }
    }

    /// Drops the results of all calls, and these operands.
    pub fn forget(&mut self, operands: impl Iterator<Item = usize>) {
        operands.for_each(|number| self.operands[number] = None);
        self.memos
            .iter_mut()
            .filter(|memo| memo.has_run())
            .for_each(|memo| *memo = Memo::default());
        self.zone = Zone::default();
    }

    pub fn set_operand(&mut self, number: usize, value: Scalar) {
        self.operands[number] = Some(Known { value: value.into(), interval: Cell::new(None) });
    }

    fn interval(
        &self,
        (domain, orders): (Domain, Orders),
        operand: Operand,
        scale: u8,
    ) -> Option<Interval> {
        const NOTHING: Interval = Interval { low: 1, high: 0, is_inside: true };
        let Known { value, interval } = self.operands[operand.number].as_ref()?;
        if interval.get().is_none_or(|(known, _)| known != scale) {
            interval.set(Some(match value.item()? {
                Item::Null => (scale, NOTHING),
                item => (scale, domain.interval(orders, item, scale)?),
            }));
        }
        interval.get().map(|(_, interval)| interval)
    }

    /// The column that a condition tests, and the stored words that pass, if words can tell.
    #[inline]
    pub fn words_for(
        &self,
        condition: &Expr,
        shape_of: impl Fn(usize) -> Shape,
    ) -> Option<(usize, Interval)> {
        let &Expr::Bound(domain, orders, ref value, operand) = condition else { return None };
        let &Expr::Column(column) = &**value else { return None };
        let shape = Some(shape_of(column)).filter(|shape| shape.images() == 0)?;
        Some((column, self.interval((domain, orders), operand, shape.scale().unwrap_or(0))?))
    }

    /// For 1 to [`MOST_ROWS`] ascending rows.
    pub fn on<'e, H>(
        &'e mut self,
        host: &'e mut H,
        rows: &'e [u16],
        license: License,
    ) -> Pass<'e, H> {
        Pass { evaluator: self, host, rows, license }
    }
}

/// An evaluator at work on some rows.
pub struct Pass<'e, H> {
    evaluator: &'e mut Evaluator,
    host: &'e mut H,
    rows: &'e [u16],
    license: License,
}

impl<'a, H: Host<'a>> Pass<'_, H> {
    pub fn all(&self) -> &'static [u8] {
        &ALL[..self.rows.len()]
    }

    pub fn lane(&mut self, expr: &Expr, active: &[u8]) -> Result<Lane<'a>, Doubt> {
        let rows = self.rows.len();
        match expr {
            Expr::Column(column) => Ok(self.host.column(*column, self.rows)),
            Expr::Operand(operand) => {
                Ok(Lane::repeat(self.operand(*operand, active)?.item().ok_or(Doubt)?, rows))
            }
            Expr::Call(call) => self.call(call, active),
            Expr::Cast(cast, value) => cast.apply(self.lane(value, active)?, active),
            Expr::Arithmetic(kind, operation, both) => {
                kind.apply(*operation, self.both(both, active)?, active)
            }
            Expr::Bucket(bucket, value) => {
                bucket.apply(self.lane(value, active)?, &mut self.evaluator.zone, self.host)
            }
            Expr::Case(branches, otherwise) => {
                let (mut result, mut left) = (Lane::nulls(rows), active.to_vec());
                for [condition, value] in branches {
                    let taken = merged(&self.truth(condition, &left)?.yes, &left, |a, b| a & b);
                    result = self.overlay(result, value, &taken)?;
                    left = merged(&left, &taken, |left, taken| left & !taken);
                }
                self.overlay(result, otherwise, &left)
            }
            Expr::Coalesce(values) => values.iter().try_fold(Lane::nulls(rows), |result, value| {
                let left = merged(active, result.presence(), |active, present| active & !present);
                self.overlay(result, value, &left)
            }),
            _ => {
                let Truth { yes, no } = self.truth(expr, active)?;
                let words = yes.iter().map(|&yes| i64::from(yes & 1)).collect();
                let present = merged(&yes, &no, |yes, no| yes | no);
                Ok(Lane { words, present, bounds: [0, 1], form: Form::Words })
            }
        }
    }

    fn both(&mut self, [a, b]: &[Expr; 2], active: &[u8]) -> Result<[Lane<'a>; 2], Doubt> {
        Ok([self.lane(a, active)?, self.lane(b, active)?])
    }

    fn overlay(&mut self, result: Lane<'a>, value: &Expr, mask: &[u8]) -> Result<Lane<'a>, Doubt> {
        if mask.contains(&SELECTED) {
            result.overlay(self.lane(value, mask)?, mask)
        } else {
            Ok(result)
        }
    }

    pub fn truth(&mut self, expr: &Expr, active: &[u8]) -> Result<Truth, Doubt> {
        let rows = self.rows.len();
        match expr {
            Expr::Compare(domain, orders, both) => {
                domain.compare(*orders, self.both(both, active)?)
            }
            &Expr::Bound(domain, orders, ref value, operand) => {
                let mut lane = self.lane(value, active)?;
                let scale = if domain == Domain::Numeric { lane.make_decimals()? } else { 0 };
                if matches!(*self.operand(operand, active)?, Scalar::Null) {
                    return Ok(Truth::unknown(rows));
                }
                Ok(lane.within(
                    self.evaluator.interval((domain, orders), operand, scale).ok_or(Doubt)?,
                ))
            }
            Expr::Among { value, set, bytes } => {
                let lane = self.lane(value, active)?;
                match &*self.operand(*set, active)? {
                    Scalar::Set(set) => among(&lane, set, *bytes),
                    Scalar::Null => Ok(Truth::unknown(rows)),
                    _ => Err(Doubt),
                }
            }
            Expr::Like(value, pattern) => {
                self.lane(value, active)?.test_bytes(Bytes::Text, |it| pattern.matches(it))
            }
            Expr::IsNull(value) => {
                Ok(Truth::new(self.lane(value, active)?.presence().into(), self.all()).negated())
            }
            Expr::IsTrue(value) => Ok(Truth::new(self.truth(value, active)?.yes, self.all())),
            Expr::Not(value) => Ok(self.truth(value, active)?.negated()),
            Expr::And(parts) => self.conjunction(parts, active, |truth| truth),
            Expr::Or(parts) => Ok(self.conjunction(parts, active, Truth::negated)?.negated()),
            _ => {
                Ok(self.lane(expr, active)?.within(Interval { low: 0, high: 0, is_inside: false }))
            }
        }
    }

    /// A part is computed for the rows for which none before it was false.
    fn conjunction(
        &mut self,
        parts: &[Expr],
        active: &[u8],
        view: fn(Truth) -> Truth,
    ) -> Result<Truth, Doubt> {
        let (mut yes, mut left) = (active.to_vec(), active.to_vec());
        for part in parts {
            if !left.contains(&SELECTED) {
                break;
            }
            let truth = view(self.truth(part, &left)?);
            yes.iter_mut().zip(&truth.yes).for_each(|(all, own)| *all &= own);
            left.iter_mut().zip(&truth.no).for_each(|(left, no)| *left &= !no);
        }
        Ok(Truth { yes, no: left.iter().map(|left| !left).collect() })
    }

    fn operand(
        &mut self,
        Operand { number, may_fail }: Operand,
        active: &[u8],
    ) -> Result<Rc<Scalar>, Doubt> {
        if self.evaluator.operands[number].is_none() {
            match self.license {
                _ if !active.contains(&SELECTED) => return Ok(Scalar::Null.into()),
                License::None if may_fail => return Err(Doubt),
                License::FirstRow if may_fail && active[0] == 0 => return Err(Doubt),
                _ => self.evaluator.set_operand(number, self.host.operand(number)),
            }
        }
        self.evaluator.operands[number].as_ref().map(|known| Rc::clone(&known.value)).ok_or(Doubt)
    }

    /// With a license for all, it doubts only if several rows' results take too much memory.
    fn call(&mut self, call: &Call, active: &[u8]) -> Result<Lane<'a>, Doubt> {
        (call.is_quiet || self.license == License::All).then_some(()).ok_or(Doubt)?;
        let mut places = Vec::new();
        let some;
        let rows = if active.contains(&0) {
            brisk_columns::kernels::selected_rows(active, 0, &mut places);
            some = Vec::from_iter(places.iter().map(|&place| self.rows[usize::from(place)]));
            &some
        } else {
            self.rows
        };
        if rows.is_empty() {
            return Ok(Lane::nulls(active.len()));
        }
        let keys = if self.evaluator.memos[call.number].pays() { &call.keys[..] } else { &[] };
        let mut pass = self.evaluator.on(self.host, rows, License::None);
        let keys: Result<Vec<_>, _> = keys.iter().map(|key| pass.lane(key, pass.all())).collect();
        let Evaluator { memos, memory, .. } = &mut *self.evaluator;
        let lane = memos[call.number].results(
            &keys.unwrap_or_default(),
            rows.len(),
            *memory,
            |at, take| self.host.call(call.number, rows[at], take),
        )?;
        if places.is_empty() {
            return Ok(lane);
        }
        let mut sources = vec![0; active.len()];
        places.iter().zip(0..).for_each(|(&place, at)| sources[usize::from(place)] = at);
        Ok(lane.gather(&sources))
    }
}

fn among(lane: &Lane, set: &Set, bytes: Bytes) -> Result<Truth, Doubt> {
    let mut truth = if matches!(lane.form, Form::Images(_)) {
        lane.test_bytes(bytes, |it| set.texts.has(it))?
    } else {
        let mut passes = vec![0; lane.rows()];
        let [low, high] = lane.bounds;
        let words = &set.words[set.words.partition_point(|&word| word < low)..];
        match &words[..words.partition_point(|&word| word <= high)] {
            few if few.len() <= FEW_WORDS => {
                few.iter()
                    .for_each(|&own| kernels::select(&lane.words, |it| it == own, &mut passes));
            }
            many => kernels::select(&lane.words, |it| many.binary_search(&it).is_ok(), &mut passes),
        }
        Truth::new(passes, lane.presence())
    };
    if set.has_null {
        truth.no.fill(0);
    } else if set.words.is_empty() && set.texts.strings.count() == 0 {
        truth.no.fill(SELECTED);
    }
    Ok(truth)
}
