//! PostgreSQL's temporary files, which obey `temp_tablespaces` and `temp_file_limit`.

use super::sys;

/// Lives in the current memory context.
pub struct TempFile(*mut sys::BufFile);

impl TempFile {
    pub fn new() -> Self {
        // SAFETY: there is a transaction, whose end removes the file if we do not.
        Self(unsafe { sys::BufFileCreateTemp(false) })
    }

    fn seek(&mut self, offset: u64) {
        const FROM_START: i32 = 0;
        // SAFETY: the file is open. The server carries an offset over into later segments.
        let status = unsafe { sys::BufFileSeek(self.0, 0, offset as _, FROM_START) };
        assert_eq!(status, 0, "could not seek in a temporary file");
    }
}

impl brisk_sort::Spill for TempFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) {
        self.seek(offset);
        // SAFETY: the file is open, and the bytes are only read.
        unsafe { sys::BufFileWrite(self.0, bytes.as_ptr() as _, bytes.len()) };
    }

    fn read_at(&mut self, offset: u64, bytes: &mut [u8]) {
        self.seek(offset);
        // SAFETY: the file is open, and the buffer has the length given.
        unsafe { sys::brisk_file_read(self.0, bytes.as_mut_ptr(), bytes.len()) };
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the file is open.
            unsafe { sys::BufFileClose(self.0) }
        }
    }
}
