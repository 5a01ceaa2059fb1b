//! A client's end of an offload service.

mod connection;
mod files;
mod finder;
mod first_version;
mod lent;
mod link;
mod ring;
mod socket;
mod status;

pub(crate) use connection::Connection;
pub(super) use connection::name_below;
pub(crate) use files::{Listing, Offload};
pub use lent::LentBuffer;
pub(super) use link::{Link, commands_between, nap};
pub use status::{ClientStatus, ServiceStatus, Traffic};
