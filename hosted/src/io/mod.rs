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

// Each folder has one job:
//
// - `file` is what a program holds: opening, closing, and cutting a range into subrequests.
// - `client` keeps those subrequests until they are answered, and sends them to other ranks.
// - `concentrator` serves them, with the system calls in `storage`.
// - `offload` has both ends of a concentrator that runs outside the program.
// - `orders` opens and closes subfiles at all concentrators.
// - `sets` knows the files of a striped set, and `draft` gives a new output its name.
//
// `rank_io` joins one rank's client, concentrator and threads, and `packet` is their wire.
mod client;
mod concentrator;
mod draft;
mod file;
mod folder;
mod head;
mod offload;
mod options;
mod orders;
mod packet;
mod rank_io;
mod sets;
mod storage;
mod watch;

pub(crate) use draft::{Durability, FileDraft, create_scratch};
pub use file::File;
pub use file::cursor::Cursor;
pub use file::near::{Scan, Summary, ValueType};
pub use file::pending::Pending;
pub use folder::Folder;
pub use gabion_core::io::{Kind, Layout, MAX_FILE_BYTES, Placement, Statistics};
pub use offload::{ClientStatus, LentBuffer, Server, ServiceStatus, Traffic};
#[doc(hidden)]
pub use offload::{Listener, is_served};
pub use options::Options;
pub(crate) use rank_io::RankIo;
pub use sets::tools::{
    Collector, Copier, Damage, Garbage, GarbageKind, Inspection, Removal, Verification, Verifier,
    inspect, relink, remove, subfiles,
};
pub use watch::Watch;
