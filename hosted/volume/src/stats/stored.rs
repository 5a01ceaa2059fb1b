//! Values that an offload service counts where they lie, so that no voxel travels.

use std::ops::Range;

use gabion::Result;
use gabion::io::{File, Scan, ValueType};
use gabion_accel::near::Totals;

use crate::Dtype;
use crate::coding::{Coding, Sample};
use crate::engine::{FlatArray, Stream};
use crate::job::Job;
use crate::region::Region;

/// Progress is reported, and an interrupt noticed, after this many bytes.
const STEP_BYTES: u64 = 512 << 20;

/// One stretch of an offloaded file, whose numbers are the voxels themselves.
pub(super) struct StoredValues<'a> {
    file: &'a File,
    /// Where the array starts.
    offset: u64,
    voxels: Range<u64>,
    value_type: ValueType,
    is_big_endian: bool,
}

impl<'a> StoredValues<'a> {
    /// Creates the voxels of `region` in `stream`, if they are stored so.
    pub(super) fn of(stream: &'a Stream, region: &Region) -> Option<Self> {
        let FlatArray { file, offset, shape, order, coding } = stream.flat_array()?;
        let Coding { sample: Sample::Plain(dtype), is_big_endian, scale: None } = *coding else {
            return None;
        };
        let mut stretches = Region(order.apply(&region.0)).stretches(order.apply(shape));
        let (Some(voxels), None) = (stretches.next(), stretches.next()) else { return None };
        let is_offloaded = file.concentrators().is_empty() && file.works_near_storage();
        if !is_offloaded {
            return None;
        }
        let value_type = value_type(dtype)?;
        Some(Self { file, offset: *offset, voxels, value_type, is_big_endian })
    }

    /// Makes one pass, with what `ask` adds to the scan, and gives every rank the totals and the
    /// counters that `digest` makes something of. *Collective.*
    pub(super) fn scan<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        job: &Job<'_>,
        ask: impl FnOnce(Scan) -> Scan,
        digest: impl FnOnce(Totals, Vec<u64>) -> T,
    ) -> Result<T> {
        let scan = ask(Scan::new(self.value_type).big_endian(self.is_big_endian));
        let value_bytes = self.value_type.bytes();
        job.at_head(|| {
            let mut totals = Totals::default();
            let mut counts = Vec::new();
            for first in self.voxels.clone().step_by((STEP_BYTES / value_bytes) as usize) {
                let count = (self.voxels.end - first).min(STEP_BYTES / value_bytes);
                let summary = self.file.scan(self.offset + first * value_bytes, count, &scan)?;
                let (own_totals, own_counts) = summary.into_parts();
                totals.add(&own_totals);
                counts = if first == self.voxels.start {
                    own_counts
                } else {
                    super::Counters::merge(counts, own_counts)
                };
                job.advance((count / u64::from(job.world.rank_count())) as usize)?;
            }
            Ok(digest(totals, counts))
        })
    }
}

/// Returns the service's type for `dtype`. NumPy takes any byte but zero as true, so a bool is not
/// its stored number and has none.
fn value_type(dtype: Dtype) -> Option<ValueType> {
    Some(match dtype {
        Dtype::Bool => return None,
        Dtype::U8 => ValueType::U8,
        Dtype::I8 => ValueType::I8,
        Dtype::U16 => ValueType::U16,
        Dtype::I16 => ValueType::I16,
        Dtype::U32 => ValueType::U32,
        Dtype::I32 => ValueType::I32,
        Dtype::U64 => ValueType::U64,
        Dtype::I64 => ValueType::I64,
        Dtype::F32 => ValueType::F32,
        Dtype::F64 => ValueType::F64,
    })
}
