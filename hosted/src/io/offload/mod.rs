//! A concentrator in another process or on a card, reached through shared memory.

mod connection;
mod files;
mod folder;
mod memory;
mod server;

pub(super) use connection::Connection;
pub(super) use files::Offload;
pub use server::Server;
