//! Every test that needs a server.
//!
//! A `#[pg_test]` runs inside pgrx's server. The others are clients, each with a server of its own,
//! so that they can crash it, and so that no other test's transaction holds back their VACUUM.

#[cfg(test)]
mod btree;
#[cfg(test)]
mod cache;
#[cfg(test)]
mod cases;
mod catalog;
#[cfg(all(test, feature = "core_suites"))]
mod core_suites;
#[cfg(test)]
mod fkey;
#[cfg(test)]
mod gin;
#[cfg(test)]
mod gist;
#[cfg(test)]
mod harness;
#[cfg(test)]
mod hash;
#[cfg(test)]
mod life;
#[cfg(test)]
mod memory;
#[cfg(test)]
mod oracle;
#[cfg(test)]
mod reports;
#[cfg(test)]
mod situations;
#[cfg(test)]
mod soak;
#[cfg(test)]
mod stock;

#[cfg(test)]
pub mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        vec!["fsync = off"]
    }
}
