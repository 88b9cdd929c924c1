//! The evaluator of one scan, with the executor as its host.

use brisk_columns::float;
use brisk_columns::numeric::{Decimal, Room};
use brisk_evaluate::{
    Bytes, DAY, Doubt, Evaluator, Host, Item, Lane, License, Operand, Scalar, Set, Truth,
};
use brisk_memory::BigVec;

use super::compile::{Conversion, Program, Term};
use super::kind::Kind;
use super::source::Source;
use crate::pg::data::memory::with_temporary_memory;
use crate::pg::data::time;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::plan::node::{Computation, Node};
use crate::pg::process::session::work_mem;
use crate::stats;

/// A time that is further from the year 2000 is not converted, since that could fail.
const NEAR_DAYS: u64 = 2_000_000;

struct Prepared<'q> {
    calls: BigVec<(Computation<'q>, Kind)>,
    operands: BigVec<(Computation<'q>, Kind, Operand, Conversion)>,
    /// One for each column.
    rooms: Vec<Room>,
}

pub struct Machine<'q> {
    pub evaluator: Evaluator,
    prepared: Prepared<'q>,
}

struct Executor<'m, 'a, 'q> {
    prepared: &'m mut Prepared<'q>,
    source: Source<'a>,
}

impl<'q> Machine<'q> {
    /// This checks the user's rights to all functions, also to those that run on vectors.
    pub fn new<Plan>(node: &Node<'q, Plan>, Program { calls, operands, .. }: Program<'q>) -> Self {
        let evaluator = Evaluator::new(operands.len(), calls.len(), work_mem() / 2);
        let operand = |(expr, operand, conversion)| {
            (node.prepare(expr), Kind::of_result(expr), operand, conversion)
        };
        let prepared = Prepared {
            calls: calls.into_iter().map(|it| (node.prepare(it), Kind::of_result(it))).collect(),
            operands: operands.into_iter().map(operand).collect(),
            rooms: node.own_tuple().map(|_| Room::default()).collect(),
        };
        Self { evaluator, prepared }
    }

    /// Computes the operands that cannot fail. They are the same for the whole query.
    pub fn start(&mut self) {
        for &(.., operand, _) in self.prepared.operands.iter().filter(|it| !it.2.may_fail) {
            self.evaluator.set_operand(operand.number, self.prepared.operand(operand.number));
        }
    }

    /// Drops all that holds for one scan only.
    pub fn forget(&mut self) {
        let operands = self.prepared.operands.iter().map(|it| it.2);
        self.evaluator.forget(operands.filter(|it| it.may_fail).map(|it| it.number));
    }

    /// With a license for all, the executor takes over where the vectors are in doubt.
    pub fn truth(
        &mut self,
        term: &Term,
        (source, rows): (Source, &[u16]),
        license: License,
    ) -> Result<Truth, Doubt> {
        let host = &mut Executor { prepared: &mut self.prepared, source };
        let mut pass = self.evaluator.on(host, rows, license);
        let fallback = term.fallback.as_ref().filter(|_| license == License::All);
        pass.truth(&term.vector, pass.all())
            .or_else(|_| pass.truth(fallback.ok_or(Doubt)?, pass.all()))
    }

    /// For the active rows, or else all. No numeric is toasted, nor is a key. It doubts only if several rows' results take too
    /// much memory.
    pub fn lane<'a>(
        &mut self,
        term: &Term,
        (source, rows): (Source<'a>, &[u16]),
        active: Option<&[u8]>,
        is_key: bool,
    ) -> Result<Lane<'a>, Doubt> {
        let kind = self.prepared.calls[term.whole].1;
        let needs_plain = kind == Kind::Numeric || is_key && kind.storage() == Storage::Varlena;
        let host = &mut Executor { prepared: &mut self.prepared, source };
        let mut pass = self.evaluator.on(host, rows, License::All);
        let active = active.unwrap_or(pass.all());
        match pass.lane(&term.vector, active) {
            Ok(lane) if !needs_plain || lane.is_plain() => Ok(lane),
            _ => pass.lane(term.fallback.as_ref().ok_or(Doubt)?, active),
        }
    }

    /// Has the executor test one row.
    #[inline]
    pub fn holds(&mut self, term: &Term, source: Source, row: u16) -> bool {
        self.prepared.call(term.whole, (source, row), |item| item == Item::Word(1))
    }
}

impl Prepared<'_> {
    #[inline]
    fn call<T>(
        &mut self,
        number: usize,
        (source, row): (Source, u16),
        read: impl FnOnce(Item) -> T,
    ) -> T {
        stats::CACHE_EXECUTOR_CALLS.add(1);
        let ((computation, kind), mut rooms) = (&self.calls[number], self.rooms.iter_mut());
        computation
            .run(|column| source.value(column, row, rooms.next()?), |it| kind.with_item(it, read))
    }

    fn operand(&self, number: usize) -> Scalar {
        let (computation, kind, _, conversion) = &self.operands[number];
        computation
            .run(|_| None, |value| value.map_or(Scalar::Null, |it| convert(it, *kind, *conversion)))
    }
}

impl<'a> Host<'a> for Executor<'_, 'a, '_> {
    #[inline]
    fn column(&self, column: usize, rows: &[u16]) -> Lane<'a> {
        self.source.lane(column, rows)
    }

    fn operand(&mut self, number: usize) -> Scalar {
        self.prepared.operand(number)
    }

    fn call(&mut self, number: usize, row: u16, take: &mut dyn FnMut(Item)) {
        self.prepared.call(number, (self.source, row), take);
    }

    fn zone_at(&self, time: i64) -> Option<(i64, i64)> {
        time::zone_at(time)
    }
}

fn convert(value: Value, kind: Kind, conversion: Conversion) -> Scalar {
    let word = || kind.word(value.word());
    match conversion {
        Conversion::None => kind.with_item(Some(value), |item| match item {
            Item::Image(image) => {
                match (kind == Kind::Numeric).then(|| Decimal::of_image(image)).flatten() {
                    Some(decimal) => Scalar::Decimal(decimal),
                    None => Scalar::Image(image.into()),
                }
            }
            _ => Scalar::Word(word()),
        }),
        Conversion::SingleToDouble => {
            Scalar::Word(float::double_word(float::single(word()).into()))
        }
        Conversion::ToTimestamp { is_date, is_local } => {
            match word().checked_mul(if is_date { DAY } else { 1 }) {
                Some(time) if (time / DAY).unsigned_abs() < NEAR_DAYS => {
                    Scalar::Word(if is_local { time::from_local(time) } else { time })
                }
                _ => Scalar::Unfit,
            }
        }
        Conversion::ToSet { bytes, elements: None } => {
            set_of([Some(value)].into_iter(), kind, bytes)
        }
        Conversion::ToSet { bytes, elements: Some(kind) } => {
            with_temporary_memory(|memory| set_of(Value::all_elements(value, memory), kind, bytes))
        }
    }
}

fn set_of<'v>(values: impl Iterator<Item = Option<Value<'v>>>, kind: Kind, bytes: Bytes) -> Scalar {
    let mut set = Set::default();
    for value in values {
        check_for_interrupts();
        kind.with_item(value, |item| match item {
            Item::Word(word) => set.words.push(word),
            Item::Image(image) => _ = set.texts.number(bytes.of(image).expect("it is not toasted")),
            _ => set.has_null = true,
        });
    }
    set.words.sort_unstable();
    Scalar::Set(set)
}
