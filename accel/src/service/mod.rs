//! An offload service that reaches its clients only by copies. It needs no operating system and no
//! allocator.
//!
//! A client writes commands into its own memory, and rings a doorbell. The service has a
//! [`CopyEngine`] fetch them, orders them with the core's concentrator, stages their bytes in
//! buffers of its own, and has the engine store the answers. No word is atomic for both sides, and
//! the service reads each byte of a client once, so a client can harm only itself.
//!
//! Any number of cores or threads run a [`Worker`] on one [`Service`]. The firmware does so on
//! bare metal, and `gabion serve` on Linux.
//!
//! ```
//! use gabion_accel::service::{Board, CopyEngine, Storage, Worker};
//! use lock_api::RawMutex;
//!
//! /// What a core runs for each transfer that it keeps in flight.
//! async fn serve(worker: &Worker<'_, impl RawMutex, impl CopyEngine, impl Storage, impl Board, 8>)
//! {
//!     let mut buffer = [0; 32 << 10];
//!     loop {
//!         if !worker.step(&mut buffer).await {
//!             core::hint::spin_loop();
//!         }
//!     }
//! }
//! ```

mod handles;
mod port;
mod session;
mod state;
mod transfer;
mod worker;

pub use port::{Board, CopyEngine, Doorbell, Event, Storage};
pub use state::Service;
pub use worker::Worker;

pub use crate::near::{FileIndex, Files, Workspace};
