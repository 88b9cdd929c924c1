#[cfg(test)]
pub mod pg_test {}
