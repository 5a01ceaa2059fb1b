//! The CRC of a range, combined from the CRCs of its stripes.

use std::ops::Range;

use gabion_accel::near::{CASTAGNOLI, IEEE};
use gabion_core::io::v2::{Command, Operation};

use super::pipeline::{Outcome, Pipeline, checked_range, slices};
use crate::Result;
use crate::io::File;

const ACTION: &str = "sum up";

impl File {
    /// Returns the CRC-32C of `bytes` from `offset` on, which the concentrators compute. What lies
    /// past the end counts as zeros.
    pub fn crc32c(&self, offset: u64, bytes: u64) -> Result<u32> {
        let range = checked_range(&self.route, ACTION, offset, bytes)?;
        Ok(self.crcs(Operation::Crc32c, &[range])?[0])
    }

    /// Returns the CRC-32 of each of `ranges`, as zlib computes it. They must lie within a file.
    pub(crate) fn zlib_crcs(&self, ranges: &[Range<u64>]) -> Result<Vec<u32>> {
        self.crcs(Operation::Crc32, ranges)
    }

    fn crcs(&self, operation: Operation, ranges: &[Range<u64>]) -> Result<Vec<u32>> {
        let route = &self.route;
        let polynomial = if operation == Operation::Crc32c { CASTAGNOLI } else { IEEE };
        let mut crcs = vec![0; ranges.len()];
        let mut pipeline = Pipeline::new(route, |(index, bytes), outcome: Outcome<'_>| {
            let (crc, _) = outcome.map_err(|fault| route.error(ACTION, fault))?;
            let all: &mut u32 = &mut crcs[index];
            *all = polynomial.concatenate(*all, crc as u32, bytes);
            Ok(())
        });
        for (index, range) in ranges.iter().enumerate() {
            let slices = slices(range.clone(), Command::MAX_LONG_BYTES);
            for extent in slices.flat_map(|slice| route.layout.extents(slice)) {
                let target = route.target(extent.subfile);
                let command = Command::new(operation, target, extent.offset, extent.bytes);
                pipeline.push(command, &[], 0, (index, extent.bytes))?;
            }
        }
        pipeline.finish().map(|()| crcs)
    }
}
