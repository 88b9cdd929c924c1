//! The addresses of rows.

use std::fmt;

use bytemuck::pod_read_unaligned as read;

use crate::pg::ffi::sys;
use crate::pg::{BlockNumber, OffsetNumber};

pub const TID_BYTES: usize = size_of::<sys::ItemPointerData>();

/// The address of a row, or of a child page. Orders as the heap does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u64);

impl Tid {
    #[inline]
    pub fn new(block: BlockNumber, offset: OffsetNumber) -> Self {
        Self(u64::from(block) << 16 | u64::from(offset))
    }

    pub fn downlink(block: BlockNumber) -> Self {
        Self::new(block, 0xFFFF)
    }

    #[inline]
    pub fn offset(self) -> OffsetNumber {
        self.0 as OffsetNumber
    }

    /// As a page stores it.
    #[inline]
    pub fn bytes(self) -> [u8; TID_BYTES] {
        bytemuck::cast(self.halves())
    }

    #[inline]
    pub fn block(self) -> BlockNumber {
        (self.0 >> 16) as BlockNumber
    }

    #[inline]
    fn from_halves([high, low, offset]: [u16; 3]) -> Self {
        Self(u64::from(high) << 32 | u64::from(low) << 16 | u64::from(offset))
    }

    #[inline]
    pub(in crate::pg) fn halves(self) -> [u16; 3] {
        [(self.0 >> 32) as u16, (self.0 >> 16) as u16, self.0 as u16]
    }

    #[inline]
    pub(in crate::pg) fn from_raw(tid: sys::ItemPointerData) -> Self {
        Self::from_halves([tid.ip_blkid.bi_hi, tid.ip_blkid.bi_lo, tid.ip_posid])
    }

    #[inline]
    pub(in crate::pg) fn raw(self) -> sys::ItemPointerData {
        let [bi_hi, bi_lo, ip_posid] = self.halves();
        sys::ItemPointerData { ip_blkid: sys::BlockIdData { bi_hi, bi_lo }, ip_posid }
    }

    #[inline]
    pub(in crate::pg) fn load(bytes: &[u8]) -> Self {
        Self::from_halves(read(&bytes[..TID_BYTES]))
    }

    #[inline]
    pub(in crate::pg) fn store(self, tuple: &mut [u8]) {
        tuple[..TID_BYTES].copy_from_slice(&self.bytes());
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "({},{})", self.block(), self.offset())
    }
}
