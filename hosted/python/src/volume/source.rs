//! Volumes whose voxels come from Python.

use std::ops::Range;

use gabion::{Error, Result};
use gabion_volume::{Metadata, Source};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::attached;

/// A box as Python gets it: its start and its end along each axis.
pub(super) type Ends = Vec<(u64, u64)>;

pub(super) fn ends(ranges: &[Range<u64>]) -> Ends {
    ranges.iter().map(|range| (range.start, range.end)).collect()
}

/// A NumPy array, which is read where it lies. It has chunks if its rows are scattered.
pub(super) struct ArraySource {
    pub(super) array: Array,
    pub(super) metadata: Metadata,
}

impl Source for ArraySource {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn read(&self, ranges: &[Range<u64>], bytes: &mut [u8]) -> Result<()> {
        self.array.read(ranges, bytes)
    }

    fn is_in_memory(&self) -> bool {
        self.metadata.chunks().is_none()
    }
}

/// Any other array, which a function reads one chunk at a time.
pub(super) struct TileSource {
    pub(super) read: Py<PyAny>,
    pub(super) metadata: Metadata,
}

impl Source for TileSource {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn read(&self, ranges: &[Range<u64>], bytes: &mut [u8]) -> Result<()> {
        attached(|py| {
            let tile = Array::new(&self.read.bind(py).call1((ends(ranges),))?)?;
            Ok(py.detach(|| tile.read(&tile.whole(), bytes)))
        })?
    }
}

pub(super) struct StandIn(pub(super) Metadata);

impl Source for StandIn {
    fn metadata(&self) -> &Metadata {
        &self.0
    }

    fn read(&self, _: &[Range<u64>], _: &mut [u8]) -> Result<()> {
        Err(Error::other("a stand-in has no voxels"))
    }
}
