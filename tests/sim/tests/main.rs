//! The real drivers and state machines on a simulated network. Each run follows from its seed.

mod copies;
mod group;
mod job;
mod network;
mod offload;
mod slow_disks;
