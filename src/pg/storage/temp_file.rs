//! PostgreSQL's temporary files, which obey `temp_tablespaces` and `temp_file_limit`.

use crate::pg::ffi::sys;

/// Belongs to the current resource owner.
pub struct TempFile(pub(in crate::pg) sys::File);

impl TempFile {
    pub fn new() -> Self {
        // SAFETY: there is a transaction, whose end removes the file if we do not.
        unsafe {
            sys::PrepareTempTablespaces();
            Self(sys::OpenTemporaryFile(false))
        }
    }

    /// `temp_file_limit`, which holds for each process, in bytes.
    pub fn limit() -> Option<u64> {
        // SAFETY: settings are only written by this thread.
        u64::try_from(unsafe { sys::temp_file_limit }).ok().map(|kilobytes| kilobytes << 10)
    }
}

impl brisk_sort::Spill for TempFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: the file is open, and the bytes are only read.
        unsafe { sys::brisk_file_write(self.0, offset, bytes.as_ptr(), bytes.len()) };
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: the file is open, and the buffer has the length given.
        unsafe { sys::brisk_file_read(self.0, offset, bytes.as_mut_ptr(), bytes.len()) };
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the file is open.
            unsafe { sys::FileClose(self.0) }
        }
    }
}
