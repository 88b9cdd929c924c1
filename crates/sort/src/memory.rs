//! Zeroed memory, aligned for words.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::Host;

/// For less than this, a mapping's system calls cost more than the sort.
const SMALLEST_MAPPING: usize = 128 << 10;

pub(crate) enum Memory {
    Small(Vec<u64>),
    /// Goes back to the operating system when dropped.
    Mapped(MmapMut),
}

impl Memory {
    /// `bytes` is a multiple of eight.
    pub fn new(bytes: usize, host: &impl Host) -> Self {
        if bytes < SMALLEST_MAPPING {
            let mut words = Vec::new();
            words.try_reserve_exact(bytes / 8).unwrap_or_else(|_| host.out_of_memory(bytes));
            words.resize(bytes / 8, 0);
            return Self::Small(words);
        }
        let map = MmapMut::map_anon(bytes).unwrap_or_else(|_| host.out_of_memory(bytes));
        // Only a hint. Page faults and TLB misses are most of what the sort costs without it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Self::Mapped(map)
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(words) => bytemuck::cast_slice(words),
            Self::Mapped(map) => map,
        }
    }
}

impl DerefMut for Memory {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Small(words) => bytemuck::cast_slice_mut(words),
            Self::Mapped(map) => map,
        }
    }
}
