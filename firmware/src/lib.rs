//! The service loop for version 1 of the link, which needs memory that is coherent and atomic on
//! both sides. A new port uses [`gabion_accel::service`] instead, as the image in this package
//! does.
//!
//! A [`Service`] takes commands from the rings of a [`Region`](gabion_accel::rings::Region), orders
//! them with the core's concentrator, and has a [`Storage`] carry them out. Any number of cores or
//! threads run a [`Worker`] on it. It needs no operating system and no allocator.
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

#[doc(hidden)]
pub mod dma;
mod lanes;
mod port;
mod service;
mod session;
mod worker;

pub use port::{Event, FileKey, Platform, Storage};
pub use service::Service;
pub use worker::Worker;
