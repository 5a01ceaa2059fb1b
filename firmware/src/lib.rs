//! The service loop of an offloaded I/O concentrator. It needs no operating system and no allocator.
//!
//! A [`Service`] takes commands from the rings of a [`Region`](gabion_accel::rings::Region), orders
//! them with the core's queue, and has a [`Storage`] carry them out. Any number of cores or threads
//! run a [`Worker`] on it. The image in this package does so on bare metal, and `gabion serve` on
//! Linux.
//!
//! ```
//! use gabion_firmware::{Platform, Storage, Worker};
//!
//! /// What each core of a board runs.
//! async fn serve(worker: &Worker<'_, impl lock_api::RawMutex, impl Storage, impl Platform>) {
//!     loop {
//!         if !worker.step().await {
//!             core::hint::spin_loop();
//!         }
//!     }
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod lanes;
mod port;
mod service;
mod session;
mod worker;

pub use port::{Event, FileKey, Platform, Storage};
pub use service::Service;
pub use worker::Worker;
