//! The server as the sort's host.

use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::storage::temp_file::TempFile;

#[derive(Clone, Copy)]
pub struct Server;

pub type Sorter = brisk_sort::Sorter<Server>;

impl brisk_sort::Host for Server {
    type File = TempFile;

    #[inline(always)]
    fn poll(self) {
        check_for_interrupts();
    }

    fn create_spill(self) -> TempFile {
        TempFile::new()
    }
}
