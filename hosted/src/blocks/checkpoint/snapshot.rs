//! A copy of what one rank writes to a checkpoint.

use std::sync::Arc;

use super::write::Ranges;
use crate::Result;
use crate::blocks::spill::{Blob, Store};
use crate::io::File;

/// This many pieces of a copy in memory are in flight together.
const BATCH_PIECE_COUNT: usize = 16;

/// The pieces of the file, each with its offset.
pub(super) enum Snapshot {
    InMemory(Vec<(u64, Vec<u8>)>),
    Spilled(Vec<(u64, Blob)>, Arc<Store>),
}

impl Snapshot {
    /// Starts an empty copy in `store`, or without one in memory.
    pub(super) fn new(store: Option<&Arc<Store>>) -> Self {
        match store {
            Some(store) => Self::Spilled(Vec::new(), store.clone()),
            None => Self::InMemory(Vec::new()),
        }
    }

    pub(super) fn add(&mut self, ranges: Ranges<'_>) -> Result<()> {
        for (offset, bytes) in ranges.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            match self {
                Self::InMemory(pieces) => pieces.push((offset, bytes.to_vec())),
                Self::Spilled(pieces, store) => {
                    let mut blob = Blob::new(store);
                    blob.append(bytes)?;
                    pieces.push((offset, blob));
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_to(self, file: &File) -> Result<()> {
        match self {
            Self::InMemory(pieces) => {
                for batch in pieces.chunks(BATCH_PIECE_COUNT) {
                    let ranges = batch.iter().map(|(offset, bytes)| (*offset, &bytes[..]));
                    file.write_vectored_at(ranges)?;
                }
            }
            Self::Spilled(pieces, _) => {
                for (mut offset, blob) in pieces {
                    blob.stream(&mut |bytes| {
                        file.write_at(offset, bytes)?;
                        offset += bytes.len() as u64;
                        Ok(())
                    })?;
                }
            }
        }
        Ok(())
    }
}
