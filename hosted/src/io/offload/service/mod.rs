//! The service as a Linux process.

mod crew;
mod folder;
mod listener;
mod server;

pub(super) use crew::{CLIENT_COUNT, HostEngine, run};
pub use listener::Listener;
pub use server::Server;
