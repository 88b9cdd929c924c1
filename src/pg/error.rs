//! Errors for users.

pub use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::panic::ErrorReport;

use super::BlockNumber;
use super::relation::Index;
use super::tuple::Tid;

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

    pub fn corrupt_block(index: &Index, block: BlockNumber, detail: impl Into<String>) -> Self {
        Self::corrupt(format!("index {index} is corrupt at block {block}")).detail(detail)
    }

    pub fn missing_row(index: &Index, tid: Tid) -> Self {
        Self::corrupt(format!("index {index} lacks a row of table block {}", tid.block()))
            .detail(format!("No search reaches an entry for row {tid}."))
    }

    fn corrupt(message: String) -> Self {
        Self::new(Code::ERRCODE_INDEX_CORRUPTED, message).hint("Rebuild it with REINDEX.")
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
