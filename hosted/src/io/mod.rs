//! Parallel files, served by I/O concentrators (IOCs).
//!
//! All ranks open a [`File`] together, and then read and write it independently, from any thread.
//! Only the rank that hosts a file's IOC touches the file system. Requests that overlap run in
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
//!     file.commit()
//! })?;
//! assert_eq!(std::fs::read(&path)?, [0, 1, 2]);
//! # Ok::<(), gabion::Error>(())
//! ```

mod client;
mod completion;
mod concentrator;
mod draft;
mod file;
mod packet;
mod service;
mod shift;
mod subfile;

pub use file::File;
pub(crate) use service::Service;
