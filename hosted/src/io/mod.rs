//! Parallel files, served by I/O concentrators (IOCs).
//!
//! All ranks open a [`File`] together, and then read and write it independently, from any thread.
//! A file is plain, or a set that is striped over subfiles as HDF5's Subfiling driver does it.
//! Only the ranks that host its IOCs touch the file system. Requests that overlap run in
//! their order of arrival, and all others at once. Every request is answered, and an answered
//! write is in the file.
//!
//! ```
//! use gabion::{World, io::File};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("ranks");
//! World::builder().ranks(3).run(|world| {
//!     let file = File::create(world, &path)?;
//!     file.write_at(world.rank().0.into(), &[world.rank().0 as u8])?;
//!     file.close()
//! })?;
//! assert_eq!(std::fs::read(&path)?, [0, 1, 2]);
//! # Ok::<(), gabion::Error>(())
//! ```

mod batch;
mod client;
mod completion;
mod concentrator;
mod control;
mod cursor;
mod descriptor;
mod direct;
mod draft;
mod duty;
mod errand;
mod export;
mod file;
mod folder;
mod near;
mod offload;
mod opener;
mod options;
mod overwrite;
mod packet;
mod path;
mod pending;
mod preallocation;
mod route;
mod service;
mod set;
mod stamp;
mod subfile;
#[cfg(test)]
mod tests;
mod tools;
mod watch;

pub use cursor::Cursor;
pub(crate) use draft::{FileDraft, create_scratch};
pub use file::File;
pub use folder::Folder;
pub use gabion_core::io::{Kind, Layout, MAX_FILE_BYTES, Placement, Statistics};
pub use near::{Scan, Summary, ValueType};
pub use offload::{ClientStatus, LentBuffer, Server, ServiceStatus, Traffic};
#[doc(hidden)]
pub use offload::{Listener, is_served};
pub use options::Options;
pub use pending::Pending;
pub(crate) use service::Service;
pub use tools::{
    Collector, Copier, Damage, Garbage, GarbageKind, Inspection, Removal, Verification, Verifier,
    inspect, relink, remove, subfiles,
};
pub use watch::Watch;
