//! The decisions that Gabion's own concentrators and clients share. They are for the other crates
//! of the same version, and are no part of the API.

mod admission;
pub mod checksums;
mod client_ring;
mod concentrator;
mod handles;
pub mod status;
mod strided;
pub mod window;

pub use admission::{Account, Admitted, OpenFile};
pub use client_ring::ClientRing;
pub use concentrator::{Concentrator, Running};
pub use handles::{HANDLE_COUNT, Handles};
pub use strided::{Gather, Strided};

pub use super::transfer::share_command_outcome;
pub use crate::wire::{read_words, write_words};
