//! The kinds of orders, and how a concentrator carries each out.

use std::ffi::OsString;
use std::sync::Arc;

use gabion_core::driver::io::{Fault, FileId, Target};
use gabion_core::io::SubfileIndex;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::io::RankIo;
use crate::io::draft::create_scratch;
use crate::io::storage::descriptor::{Access, Subfile, SubfilePaths};

use crate::error::Cause;
use crate::io::storage::calls::{self, error_of};
use crate::io::storage::stamp::Stamp;
use crate::{Result, codec};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Opens subfiles. The answer has each subfile's length, or why it cannot be opened.
    Open {
        file: u32,
        subfiles: Vec<(u32, SubfilePaths)>,
        access: Access,
        holder_count: u32,
        worker_count: u32,
    },
    /// Makes a subfile without a name in `folder`. The answer is the cause of a failure, if there
    /// is one.
    Scratch { file: u32, subfile: u32, folder: OsString, holder_count: u32, worker_count: u32 },
    /// Closes a file's subfiles. The answer has the subfiles that reported an error, and those
    /// errors.
    Close { file: u32, removes: bool },
    /// Measures subfiles, after extending each to the length beside it, if it has one. No request
    /// may be under way.
    Measure { file: u32, subfiles: Vec<(u32, Option<u64>)> },
    /// Looks at files. The answer has the stamp of each file that is there.
    Stamp { paths: Vec<OsString> },
    /// Asks for the concentrator's counters.
    Statistics,
}

impl RankIo {
    pub(crate) fn execute(&self, order: Order) -> Result<Vec<u8>> {
        match order {
            Order::Open { file, subfiles, access, holder_count, worker_count } => {
                let mut opened = HashMap::new();
                let open = |(index, paths)| {
                    let (subfile, bytes) =
                        Subfile::at(paths, access).map_err(|e| Cause::from(&e))?;
                    opened.insert(index, subfile);
                    Ok(bytes)
                };
                let lengths: Vec<Result<u64, Cause>> = subfiles.into_iter().map(open).collect();
                self.host(FileId(file), opened, holder_count, worker_count)?;
                codec::encode(&lengths)
            }
            Order::Scratch { file, subfile, folder, holder_count, worker_count } => {
                let created = match create_scratch(folder.as_ref())
                    .and_then(|file| Subfile::pinned(Arc::new(file), Access::default()))
                {
                    Ok(created) => created,
                    Err(cause) => return codec::encode(&Some(Cause::from(&cause))),
                };
                let subfiles = [(subfile, created)].into();
                self.host(FileId(file), subfiles, holder_count, worker_count)?;
                codec::encode(&None::<Cause>)
            }
            Order::Close { file, removes } => {
                let mut errors: Vec<(u32, Cause)> = Vec::new();
                for (index, subfile) in self.concentrator().evict(FileId(file)) {
                    if let Some(cause) = subfile.close() {
                        errors.push((index, cause.into()));
                    }
                    if !removes {
                        continue;
                    }
                    let files = subfile.checksums.iter().chain([&subfile]);
                    for path in files.filter_map(|file| file.path.as_ref()) {
                        // A file that cannot be removed here is in the head's journal, and is
                        // removed later.
                        let _ = std::fs::remove_file(path);
                    }
                }
                codec::encode(&errors)
            }
            Order::Measure { file, subfiles } => {
                let measure = |(index, wanted_bytes)| {
                    let target = Target { file: FileId(file), subfile: SubfileIndex(index) };
                    let bytes = self.measure(target, wanted_bytes);
                    bytes.map_err(|fault| Cause::from(&error_of(fault)))
                };
                codec::encode(&Vec::from_iter(subfiles.into_iter().map(measure)))
            }
            Order::Stamp { paths } => {
                let stamps = paths.iter().map(|path| Stamp::at(path.as_ref()).ok());
                codec::encode(&Vec::from_iter(stamps))
            }
            Order::Statistics => codec::encode(&self.concentrator().statistics().to_bytes()[..]),
        }
    }

    fn measure(&self, target: Target, wanted_bytes: Option<u64>) -> Result<u64, Fault> {
        let subfile = self.concentrator().subfile(target)?;
        let descriptor = subfile.descriptor()?;
        match wanted_bytes {
            Some(bytes) => calls::truncate(&descriptor, bytes).map(|_| bytes),
            None => calls::size(&descriptor),
        }
    }
}
