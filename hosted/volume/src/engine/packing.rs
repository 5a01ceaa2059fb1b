//! How a chunk of a scratch array is stored: as runs of equal voxels, or else as it is.
//!
//! Masks and labels are a few long runs, which are found and filled far faster than a compressor
//! would do it. Measured values have none, and no compressor gains much on them.
//!
//! A packed chunk is the value of each run, and then where each ends. It is shorter than the chunk.

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};
use gabion_accel::steps::find_run_ends;
use gabion_accel::{Kernels, Sample};

use crate::Dtype;
use crate::dtype::with_bits;

/// The end of a run. A chunk must be short enough for that.
type End = u16;
/// Runs are used if they have this many voxels on average.
const MIN_RUN_LEN: usize = 6;

#[derive(Default)]
pub(super) struct Packer {
    ends: Vec<u32>,
    packed: Vec<u8>,
}

impl Packer {
    /// Returns what is stored of a `chunk` of voxels of this `dtype`.
    pub(super) fn pack<'a>(&'a mut self, chunk: &'a [u8], dtype: Dtype) -> &'a [u8] {
        let has_runs = with_bits!(dtype, B => self.pack_runs::<B>(cast_slice(chunk)));
        if has_runs { &self.packed } else { chunk }
    }

    fn pack_runs<B: Sample + Pod>(&mut self, voxels: &[B]) -> bool {
        self.ends.resize(voxels.len(), 0);
        let count = find_run_ends(Kernels::best(), voxels, &mut self.ends);
        if count * MIN_RUN_LEN > voxels.len() {
            return false;
        }
        self.packed.clear();
        for &end in &self.ends[..count] {
            self.packed.extend_from_slice(bytemuck::bytes_of(&voxels[end as usize - 1]));
        }
        for &end in &self.ends[..count] {
            let end = End::try_from(end).expect("a chunk is short");
            self.packed.extend_from_slice(&end.to_ne_bytes());
        }
        true
    }
}

/// Fills `chunk` from the runs that a [`Packer`] has made of it.
pub(super) fn unpack(packed: &[u8], dtype: Dtype, chunk: &mut [u8]) {
    with_bits!(dtype, B => unpack_runs::<B>(packed, cast_slice_mut(chunk)));
}

fn unpack_runs<B: Pod>(packed: &[u8], voxels: &mut [B]) {
    /// Filling this many voxels at once costs less than a loop whose length the processor cannot
    /// predict.
    const FILL_LEN: usize = 16;
    let count = packed.len() / (size_of::<B>() + size_of::<End>());
    let (values, ends) = packed.split_at(count * size_of::<B>());
    let mut start = 0;
    for (index, &end) in ends.as_chunks().0.iter().enumerate() {
        let value = pod_read_unaligned(&values[index * size_of::<B>()..][..size_of::<B>()]);
        let end = usize::from(End::from_ne_bytes(end));
        match voxels[start..].first_chunk_mut::<FILL_LEN>() {
            Some(filled) if end - start <= FILL_LEN => *filled = [value; FILL_LEN],
            _ => voxels[start..end].fill(value),
        }
        start = end;
    }
}

#[cfg(test)]
mod tests {
    use super::{Packer, unpack};
    use crate::Dtype;

    #[test]
    fn runs_come_back_and_noise_is_stored_as_it_is() {
        let mut packer = Packer::default();
        let runs = Vec::from_iter((0..1000u32).map(|place| (place * place / 9000) << 20));
        let packed = packer.pack(bytemuck::cast_slice(&runs), Dtype::F32).to_vec();
        assert!(packed.len() < 1000);
        let mut unpacked = vec![7u32; 1000];
        unpack(&packed, Dtype::F32, bytemuck::cast_slice_mut(&mut unpacked));
        assert_eq!(unpacked, runs);
        let noise = Vec::from_iter(0..=u8::MAX);
        assert_eq!(packer.pack(&noise, Dtype::U8), noise);
    }
}
