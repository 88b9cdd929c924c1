//! Errors for users.

use std::ffi::CStr;

use pgrx::pg_sys::panic::ErrorReport;

pub use pgrx::PgSqlErrorCode as Code;

#[must_use]
pub struct Error(ErrorReport);

impl Error {
    #[track_caller]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(ErrorReport::new(code, message.into(), "pg_brisk"))
    }

    pub fn out_of_memory(bytes: usize) -> Self {
        Self::new(Code::ERRCODE_OUT_OF_MEMORY, "out of memory")
            .detail(format!("The system refused {bytes} bytes."))
            .hint("Lower work_mem, maintenance_work_mem or brisk.batch_mem.")
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self(self.0.set_detail(detail))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self(self.0.set_hint(hint))
    }

    /// Writes it to the server's log, and goes on.
    pub fn log(self) {
        self.0.report(pgrx::PgLogLevel::LOG);
    }

    /// Tells the client, and goes on.
    pub fn notify(self) {
        self.0.report(pgrx::PgLogLevel::NOTICE);
    }

    /// The same for those who have asked for DEBUG1.
    pub fn debug(self) {
        self.0.report(pgrx::PgLogLevel::DEBUG1);
    }

    #[cold]
    pub fn raise(self) -> ! {
        self.0.report(pgrx::PgLogLevel::ERROR);
        unreachable!("an ERROR does not return")
    }
}

/// Messages pass through Rust strings, so a name that is not UTF-8 is shown with escapes.
pub fn printable(name: &CStr) -> String {
    name.to_str().map_or_else(|_| name.to_bytes().escape_ascii().to_string(), String::from)
}
