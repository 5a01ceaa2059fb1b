//! What a client says to an IOC that has its own storage and shares only memory with it.
//!
//! ```
//! use gabion_core::io::offload::Name;
//!
//! assert_eq!(Name::new(b"run/out.h5")?.file(), b"out.h5");
//! assert!(Name::new(b"../out.h5").is_err(), "it would leave the storage's root");
//! # Ok::<(), gabion_core::io::Fault>(())
//! ```

mod command;
mod name;
mod watchdog;

pub use command::{Access, Action, Command, Place};
pub use name::Name;
pub use watchdog::{Outage, Watchdog};
