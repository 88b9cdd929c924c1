//! Lets optional work learn that memory is short while it can still finish what it has begun.

/// The most that a sort works in, beside its records.
const SORT_BYTES: usize = 12 << 20;
/// Lists of fewer bytes are not worth the question.
const FIRST_MARK: usize = 32 << 10;

/// Asks the system each time that some lists have grown by half.
#[derive(Default)]
pub struct Headroom {
    mark: usize,
}

impl Headroom {
    /// Whether lists of this size can grow further, and then be sorted.
    #[inline]
    pub fn allows(&mut self, bytes: usize) -> bool {
        bytes < self.mark.max(FIRST_MARK) || self.advance(bytes + bytes / 2)
    }

    /// Their vectors may double on the way to the mark, and their records take as much as they do.
    #[cold]
    fn advance(&mut self, mark: usize) -> bool {
        let has_room = brisk_memory::is_available(3 * mark + SORT_BYTES.min(6 * mark));
        if has_room {
            self.mark = mark;
        }
        has_room
    }
}
