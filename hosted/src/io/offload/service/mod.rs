//! The service as a Linux process.

mod listener;
mod root;
mod server;
mod workers;

pub use listener::Listener;
pub use server::Server;
pub(super) use workers::{CLIENT_COUNT, HostEngine, run};
