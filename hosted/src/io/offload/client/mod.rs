//! A client's end of an offload service.

mod connection;
mod files;
mod finder;
mod first_version;
mod handles;
mod lent;
mod lent_ranges;
mod link;
mod ring;
mod socket;
mod status;

pub(crate) use connection::Connection;
pub(super) use connection::name_below;
pub(crate) use files::{ListedSubfile, Listing, Offload};
pub use lent::LentBuffer;
pub(super) use link::{Link, NAPS, commands_between};
pub use status::{ClientStatus, ServiceStatus, Traffic};
