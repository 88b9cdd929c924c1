//! The operators on networks.
//!
//! A network's subnets are the stretch of the order that it starts. Its supernets are scattered
//! before it, and each of those starts a stretch that reaches it. So an operand takes one span, and
//! a key that lies before the operands need only be tested against the first one after it.

use super::Operator;
use crate::domain::shared_prefix;
use crate::encode::Inet;
use crate::{Bytes, Domain, Place, Point, Span, SpanSet};

/// The element of `network` with its host part set to `fill`, and `bits` for a prefix length.
fn element(network: Inet, fill: u8, bits: u8) -> Bytes {
    let mut bytes = Bytes::new();
    network.network(&mut bytes, fill);
    bytes.push(bits);
    bytes
}

/// Adds the span of an operand: its subnets, or else the longest network that matches.
pub(super) fn add(near: &mut SpanSet, operator: Operator, network: Inet) {
    let bits = match operator {
        Operator::Subnet => network.bits + 1,
        Operator::Supernet if network.bits == 0 => return,
        Operator::Supernet => network.bits - 1,
        Operator::SubnetEqual | Operator::SupernetEqual | Operator::Overlaps => network.bits,
        _ => panic!("{operator:?} does not apply to scalars"),
    };
    if matches!(operator, Operator::Supernet | Operator::SupernetEqual) {
        return near.push(Span::point(Point::at(&element(Inet { bits, ..network }, 0, bits))));
    }
    let (lo, hi) = (element(network, 0, bits), element(network, u8::MAX, u8::MAX));
    near.push(Span { lo: Point::at(&lo), hi: Point::at(&hi).moved(Place::Before) });
}

/// The network of a bound, unless the bound is infinite or was cut short of it.
fn network_of(bound: Point<'_>) -> Option<Inet<'_>> {
    let (&length, rest) = bound.value.split_first().filter(|_| bound.is_finite())?;
    let (address, rest) = rest.split_at_checked(length.into())?;
    Some(Inet { address, bits: *rest.first()? })
}

/// Whether `keys` touches a span of `near`, or has room for a supernet of one.
pub(super) fn reaches(domain: &Domain, near: &SpanSet, keys: Span) -> bool {
    // A host part does not count.
    let lo = network_of(keys.lo)
        .map_or(keys.lo, |network| Point::at(&keys.lo.value[..network.address.len() + 2]));
    let Some(next) = near.reaching(domain, lo) else { return false };
    if domain.order(next.lo, keys.hi).is_le() {
        return true;
    }
    // A supernet among the keys reaches past the last of them, and so holds that one too.
    let Some((last, operand)) = network_of(keys.hi).zip(network_of(next.lo)) else { return true };
    if last.address.len() != operand.address.len() {
        return false;
    }
    let bytes = shared_prefix(last.address, operand.address);
    let differences = last.address.get(bytes).map_or(u8::MAX, |byte| byte ^ operand.address[bytes]);
    let bits =
        (8 * bytes as u8 + differences.leading_zeros() as u8).min(last.bits.min(operand.bits));
    domain.order(lo, Point::at(&element(Inet { bits, ..operand }, 0, bits))).is_le()
}
