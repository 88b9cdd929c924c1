//! Values to elements and back. Each writer appends the ordered bytes, then the trailer.

use brisk_memory::BigVec;

use crate::Bytes;

const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// Appends the low `width` bytes of a word, most significant first.
#[inline(always)]
pub fn unsigned(out: &mut Bytes, value: u64, width: usize) {
    out.extend_from_word((value << (64 - 8 * width)).to_be_bytes(), width);
}

/// Reads up to sixteen bytes.
#[inline]
pub fn read_unsigned(bytes: &[u8]) -> u128 {
    match (bytes.try_into(), bytes.try_into()) {
        (Ok(four), _) => u32::from_be_bytes(four).into(),
        (_, Ok(eight)) => u64::from_be_bytes(eight).into(),
        _ => bytes.iter().fold(0, |word, &byte| word << 8 | u128::from(byte)),
    }
}

#[inline(always)]
pub fn signed(out: &mut Bytes, value: i64, width: usize) {
    unsigned(out, value as u64 ^ 1 << (8 * width - 1), width);
}

#[inline]
pub fn read_signed(bytes: &[u8]) -> i128 {
    read_unsigned(bytes) as i128 - (1 << (8 * bytes.len() - 1))
}

/// The bits that stand for an IEEE float of `width` bytes, and for all that equal it. Both zeros are one
/// value, and so are all NaNs.
#[inline(always)]
fn usual_float(bits: u64, width: usize) -> u64 {
    let (infinity, nan) = match width {
        4 => (0x7F80_0000, 0x7FC0_0000),
        _ => (0x7FF0 << 48, 0x7FF8 << 48),
    };
    match bits & !(1 << (8 * width - 1)) {
        0 => 0,
        magnitude if magnitude > infinity => nan,
        _ => bits,
    }
}

/// A number of `width` bytes that orders as the float does. NaN is last.
#[inline(always)]
pub fn ordered_float(bits: u64, width: usize) -> u64 {
    let (usual, sign) = (usual_float(bits, width), 1 << (8 * width - 1));
    if usual & sign == 0 { usual | sign } else { !usual & (sign - 1) }
}

/// Appends the float that has these bits. The trailer keeps bits that differ from the usual ones.
pub fn float(out: &mut Bytes, bits: u64, width: usize) {
    unsigned(out, ordered_float(bits, width), width);
    if usual_float(bits, width) != bits {
        unsigned(out, bits, width);
    }
}

pub fn read_float(element: &[u8], width: usize) -> u64 {
    let (ordered, trailer) = element.split_at(width);
    if !trailer.is_empty() {
        return read_unsigned(trailer) as u64;
    }
    let (word, sign) = (read_unsigned(ordered) as u64, 1 << (8 * width - 1));
    if word & sign != 0 { word ^ sign } else { !word & (sign - 1) | sign }
}

/// Times order by the instant, then by the zone (in seconds west of Greenwich).
pub fn time_tz(out: &mut Bytes, micros: i64, zone: i32) {
    signed(out, micros + i64::from(zone) * MICROS_PER_SECOND, 8);
    signed(out, zone.into(), 4);
}

pub fn read_time_tz(element: &[u8]) -> (i64, i32) {
    let zone = read_signed(&element[8..]) as i32;
    (read_signed(&element[..8]) as i64 - i64::from(zone) * MICROS_PER_SECOND, zone)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const INFINITY: Self = Self { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    pub const NEG_INFINITY: Self = Self { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    /// What intervals compare by: microseconds, with months of thirty days.
    pub const fn length(self) -> i128 {
        (self.months as i128 * 30 + self.days as i128) * MICROS_PER_DAY as i128
            + self.micros as i128
    }
}

pub fn interval(out: &mut Bytes, value: Interval) {
    out.extend_from_slice(&(value.length() + (1 << 79)).to_be_bytes()[6..]);
    if (value.months, value.days) != (0, 0) {
        signed(out, value.months.into(), 4);
        signed(out, value.days.into(), 4);
    }
}

pub fn read_interval(element: &[u8]) -> Interval {
    let (ordered, trailer) = element.split_at(10);
    let field = |at: usize| trailer.get(at..at + 4).map_or(0, read_signed) as i32;
    let whole_days = Interval { months: field(0), days: field(4), micros: 0 };
    Interval { micros: (read_signed(ordered) - whole_days.length()) as i64, ..whole_days }
}

const LONG_PADDING: u8 = u8::MAX;

/// The trailer counts the blanks, and is read from its end.
pub fn padded(out: &mut Bytes, text: &[u8]) {
    let blanks = text.iter().rev().take_while(|&&byte| byte == b' ').count();
    out.extend_from_slice(&text[..text.len() - blanks]);
    if blanks >= LONG_PADDING.into() {
        unsigned(out, blanks as u64, 4);
    }
    out.push(blanks.min(LONG_PADDING.into()) as u8);
}

/// The text, and the number of blanks after it.
#[inline]
pub fn read_padded(element: &[u8]) -> (&[u8], usize) {
    match element.split_last().expect("padded text has a trailer") {
        (&LONG_PADDING, rest) => {
            let (text, blanks) = rest.split_at(rest.len() - 4);
            (text, read_unsigned(blanks) as usize)
        }
        (&blanks, text) => (text, blanks.into()),
    }
}

/// The sign words of the numeric wire format, in the order of their classes: minus infinity,
/// negative, zero, positive, infinity, NaN.
const NUMERIC_SIGNS: [u16; 6] = [0xF000, 0x4000, 0, 0, 0xD000, 0xC000];
const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;
const LARGEST_DIGIT: u16 = 9999;

fn words(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair))
}

/// Takes a numeric in PostgreSQL's binary wire format: the count of digits, the weight, the sign,
/// the scale, and digits in base 10,000 with no zero at either end. The trailer is the scale.
pub fn numeric(out: &mut Bytes, wire: &[u8]) {
    let field = |number: usize| u16::from_be_bytes([wire[2 * number], wire[2 * number + 1]]);
    let class = match field(2) {
        0 if field(0) > 0 => POSITIVE,
        0x4000 if field(0) == 0 => ZERO,
        sign => NUMERIC_SIGNS.iter().position(|&known| known == sign).expect("a sign") as u8,
    };
    out.push(class);
    let weight = field(1) ^ 0x8000;
    if class == POSITIVE {
        out.extend(weight.to_be_bytes());
        out.extend_from_slice(&wire[8..]);
    } else if class == NEGATIVE {
        out.extend((!weight).to_be_bytes());
        out.extend(words(&wire[8..]).flat_map(|digit| (LARGEST_DIGIT - digit).to_be_bytes()));
        // Above any digit, because more digits make a negative number smaller.
        out.push(u8::MAX);
    }
    out.extend(field(3).to_be_bytes());
}

pub fn read_numeric(element: &[u8]) -> BigVec<u8> {
    let (ordered, scale) = element.split_at(element.len() - 2);
    let negative = ordered[0] == NEGATIVE;
    let mut digits = words(&ordered[1..]);
    let weight = digits.next().map_or(0, |word| (if negative { !word } else { word }) ^ 0x8000);
    let digits: BigVec<_> = digits.map(|d| if negative { LARGEST_DIGIT - d } else { d }).collect();
    let sign = NUMERIC_SIGNS[usize::from(ordered[0])];
    let head = [digits.len() as u16, weight, sign, read_unsigned(scale) as u16];
    head.into_iter().chain(digits).flat_map(u16::to_be_bytes).collect()
}

/// How many strings of up to seven bits start with a given one of `depth + 1` bits.
const fn subtree(depth: usize) -> u8 {
    0x7F >> depth
}

/// Seven bits make one byte: their rank among all strings of up to seven bits. So a string sorts
/// before its extensions, even those that only add zeros.
pub fn bits(out: &mut Bytes, packed: &[u8], length: usize) {
    out.extend((0..length).step_by(7).map(|start| {
        let pair = [packed[start / 8], packed.get(start / 8 + 1).copied().unwrap_or(0)];
        let count = (length - start).min(7) as u8;
        let group = (u16::from_be_bytes(pair) << (start % 8) >> 8) as u8 & !(u8::MAX >> count);
        // Each bit counts one, and a set bit also passes a subtree: one less than its value here.
        count + (group - group.count_ones() as u8)
    }));
}

pub fn read_bits(element: &[u8]) -> (BigVec<u8>, usize) {
    let (mut packed, mut length) = (BigVec::new(), 0);
    for mut rank in element.iter().copied() {
        for depth in 0..7 {
            let Some(rest) = rank.checked_sub(1) else { break };
            let bit = u8::from(rest >= subtree(depth));
            rank = rest - bit * subtree(depth);
            packed.resize(length / 8 + 1, 0);
            packed[length / 8] |= bit << (7 - length % 8);
            length += 1;
        }
    }
    (packed, length)
}

/// An address of 4 or 16 bytes, and the length of its network part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inet<'a> {
    pub address: &'a [u8],
    pub bits: u8,
}

impl Inet<'_> {
    /// Appends the address's length, and the address with its host part set to `fill`'s bits.
    pub(crate) fn network(self, out: &mut Bytes, fill: u8) {
        out.push(self.address.len() as u8);
        out.extend(self.address.iter().enumerate().map(|(at, byte)| {
            let host = (0xFF_u16 >> usize::from(self.bits).saturating_sub(8 * at).min(8)) as u8;
            byte & !host | fill & host
        }));
    }
}

/// Family, network, prefix length, and the whole address if it has a host part. Every network's
/// subnets are then one stretch of the order.
pub fn inet(out: &mut Bytes, value: Inet) {
    value.network(out, 0);
    let has_host = !out.ends_with(value.address);
    out.push(value.bits);
    if has_host {
        out.extend_from_slice(value.address);
    }
}

pub fn read_inet(element: &[u8]) -> Inet<'_> {
    let (network, rest) = element[1..].split_at(element[0].into());
    Inet { address: if rest.len() > 1 { &rest[1..] } else { network }, bits: rest[0] }
}
