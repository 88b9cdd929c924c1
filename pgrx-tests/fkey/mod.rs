//! Foreign keys, checked without a query.

mod paths;
mod scenes;

use super::harness::Server;

fn server(settings: &[&str]) -> Server {
    Server::with(&[&["shared_preload_libraries = pg_brisk"], settings].concat())
}
