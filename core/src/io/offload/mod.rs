//! What a client says to an IOC that has its own storage and shares only memory with it.

mod command;
mod name;
mod watchdog;

pub use command::{Access, Action, Command, Place};
pub use name::Name;
pub use watchdog::{Outage, Watchdog};
