//! The sums over some voxels of one object.

use bytemuck::{Pod, Zeroable};

use super::intensity::Intensity;
use super::voxel_run::VoxelRun;

/// The two axes of each second moment.
pub(super) const AXIS_PAIRS: [[usize; 2]; 6] = [[0, 0], [1, 1], [2, 2], [0, 1], [0, 2], [1, 2]];

/// Where some voxels lie. Its arrays are for z, y and x, and count voxels. Its sums wrap, which
/// cancels in the moments about an object's middle.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Geometry {
    /// The sum of the voxels' places, and of the products of two, by [`AXIS_PAIRS`].
    pub(super) first_moments: [i128; 3],
    pub(super) second_moments: [i128; 6],
    /// The sum of the voxels' shares of the surface.
    pub(super) surface: u128,
    /// The [key](gabion_accel::Sample::to_key) of the label.
    pub(super) key: u64,
    pub(super) size: u64,
    pub(super) starts: [u64; 3],
    pub(super) stops: [u64; 3],
}

#[inline(always)]
fn product(a: u64, b: u64) -> i128 {
    (u128::from(a) * u128::from(b)).cast_signed()
}

impl Geometry {
    /// Adds a `run` of at most [`MAX_RUN_LEN`](super::scan::MAX_RUN_LEN) voxels.
    #[inline(always)]
    pub(super) fn add_run(&mut self, run: &VoxelRun, surface: u64) {
        let [z, y, x] = run.starts();
        let len = run.xs.end - run.xs.start;
        // The sums of the places within the run, and of their squares.
        let within = len * (len - 1) / 2;
        let within_squared = (len - 1) * len * (2 * len - 1) / 6;
        let [sum_z, sum_y, sum_x] = [len * z, len * y, len * x + within];
        let square_x = product(sum_x + within, x) + i128::from(within_squared);
        let seconds = [
            product(sum_z, z),
            product(sum_y, y),
            square_x,
            product(sum_z, y),
            product(sum_x, z),
            product(sum_x, y),
        ];
        self.add_moments([sum_z.into(), sum_y.into(), sum_x.into()], seconds);
        self.size += len;
        self.surface += u128::from(surface);
        self.widen(run.starts(), run.stops());
    }

    #[inline(always)]
    fn add_moments(&mut self, firsts: [i128; 3], seconds: [i128; 6]) {
        for (own, added) in self.first_moments.iter_mut().zip(firsts) {
            *own = own.wrapping_add(added);
        }
        for (own, added) in self.second_moments.iter_mut().zip(seconds) {
            *own = own.wrapping_add(added);
        }
    }

    #[inline(always)]
    fn widen(&mut self, starts: [u64; 3], stops: [u64; 3]) {
        for axis in 0..3 {
            self.starts[axis] = self.starts[axis].min(starts[axis]);
            self.stops[axis] = self.stops[axis].max(stops[axis]);
        }
    }

    /// Moves the moments, and not the box, by these `offsets`.
    pub(super) fn shift_moments(&mut self, offsets: [i128; 3]) {
        let size = i128::from(self.size);
        let firsts = self.first_moments;
        let gain = |[a, b]: [usize; 2]| {
            let cross =
                offsets[a].wrapping_mul(firsts[b]).wrapping_add(offsets[b].wrapping_mul(firsts[a]));
            cross.wrapping_add(size.wrapping_mul(offsets[a] * offsets[b]))
        };
        self.add_moments(offsets.map(|offset| offset * size), AXIS_PAIRS.map(gain));
    }
}

/// The sums over some voxels of one object. Without an intensity, only its geometry is sent.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Part {
    pub(super) geometry: Geometry,
    pub(super) intensity: Intensity,
}

impl Part {
    pub(super) fn empty(key: u64) -> Self {
        let geometry = Geometry { key, starts: [u64::MAX; 3], ..Geometry::zeroed() };
        Self { geometry, intensity: Intensity::empty() }
    }

    /// Returns how many bytes of a part are sent.
    pub(super) fn sent_bytes(has_intensity: bool) -> usize {
        if has_intensity { size_of::<Self>() } else { size_of::<Geometry>() }
    }

    /// Reads what was sent of a part.
    pub(super) fn from_sent(bytes: &[u8]) -> Self {
        let mut part = Self::empty(0);
        bytemuck::bytes_of_mut(&mut part)[..bytes.len()].copy_from_slice(bytes);
        part
    }

    /// Reads only the key of what was sent of a part.
    pub(super) fn key_of_sent(bytes: &[u8]) -> u64 {
        bytemuck::pod_read_unaligned(
            &bytes[std::mem::offset_of!(Geometry, key)..][..size_of::<u64>()],
        )
    }

    pub(super) fn add(&mut self, other: &Self) {
        let (own, theirs) = (&mut self.geometry, &other.geometry);
        own.add_moments(theirs.first_moments, theirs.second_moments);
        own.size += theirs.size;
        own.surface += theirs.surface;
        own.widen(theirs.starts, theirs.stops);
        self.intensity.add(&other.intensity);
    }
}
