//! Errors for users.

pub use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::panic::ErrorReport;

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
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self(self.0.set_detail(detail))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self(self.0.set_hint(hint))
    }

    #[cold]
    pub fn raise(self) -> ! {
        self.0.report(pgrx::PgLogLevel::ERROR);
        unreachable!("an ERROR does not return")
    }
}
