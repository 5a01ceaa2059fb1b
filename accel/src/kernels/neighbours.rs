//! Compares the voxels of a box with their neighbours, which lie at fixed offsets in one array.

use super::{Kernels, Sample};

/// Fills `out` group by group with the results of `whole`, which gets the index of the group's
/// start. The last group overlaps the one before. If `out` is shorter than a group, `single`
/// computes each value instead.
#[inline(always)]
fn in_groups<V, const GROUP_LEN: usize>(
    out: &mut [V],
    whole: impl Fn(usize) -> [V; GROUP_LEN],
    single: impl Fn(usize) -> [V; 1],
) {
    let Some(last) = out.len().checked_sub(GROUP_LEN) else {
        for (start, value) in out.iter_mut().enumerate() {
            [*value] = single(start);
        }
        return;
    };
    for start in (0..out.len()).step_by(GROUP_LEN) {
        let start = start.min(last);
        *out[start..].first_chunk_mut().expect("the group lies inside") = whole(start);
    }
}

#[inline(always)]
fn group_at<V, const N: usize>(values: &[V], place: usize, offset: isize) -> &[V; N] {
    values[place.wrapping_add_signed(offset)..].first_chunk().expect("the box is padded")
}

/// Sets each of `marks` to whether its voxel is above `floor`, and no neighbour is higher. The
/// voxel of the first mark is `values[start]`. No value may be NaN.
///
/// # Panics
/// If an offset leads out of `values`.
pub fn mark_peaks<T: Sample>(
    kernels: Kernels,
    values: &[T],
    start: usize,
    offsets: &[isize],
    floor: T,
    marks: &mut [u8],
) {
    #[inline(always)]
    fn of_group<T: Sample, const N: usize>(
        values: &[T],
        place: usize,
        offsets: &[isize],
        floor: T,
    ) -> [u8; N] {
        let own = group_at::<T, N>(values, place, 0);
        let mut highest = *own;
        for &offset in offsets {
            let others = group_at::<T, N>(values, place, offset);
            for lane in 0..N {
                highest[lane] =
                    if highest[lane] > others[lane] { highest[lane] } else { others[lane] };
            }
        }
        let mut marks = [0; N];
        for lane in 0..N {
            marks[lane] = u8::from((own[lane] >= highest[lane]) & (own[lane] > floor));
        }
        marks
    }
    kernels.vectorize(
        #[inline(always)]
        move || {
            in_groups::<_, 32>(
                marks,
                #[inline(always)]
                |first| of_group(values, start + first, offsets, floor),
                |first| of_group(values, start + first, offsets, floor),
            );
        },
    );
}

/// Sets each of `choices` to the index of the first of `offsets` that leads from its voxel to the
/// least cost. The voxel of the first choice is `costs[start]`.
///
/// # Panics
/// If there are no offsets, or one leads out of `costs`.
pub fn choose_least<C: Copy + Ord>(
    kernels: Kernels,
    costs: &[C],
    start: usize,
    offsets: &[isize],
    choices: &mut [u8],
) {
    #[inline(always)]
    fn of_group<C: Copy + Ord, const N: usize>(
        costs: &[C],
        place: usize,
        offsets: &[isize],
    ) -> [u8; N] {
        // The indices are as wide as the costs, so that both share their lanes.
        let mut least = *group_at::<C, N>(costs, place, offsets[0]);
        let mut indices = [0u64; N];
        for (index, &offset) in (1..).zip(&offsets[1..]) {
            let others = group_at::<C, N>(costs, place, offset);
            for lane in 0..N {
                let is_less = others[lane] < least[lane];
                least[lane] = if is_less { others[lane] } else { least[lane] };
                indices[lane] = if is_less { index } else { indices[lane] };
            }
        }
        let mut choices = [0; N];
        for lane in 0..N {
            choices[lane] = indices[lane] as u8;
        }
        choices
    }
    kernels.vectorize(
        #[inline(always)]
        move || {
            in_groups::<_, 16>(
                choices,
                #[inline(always)]
                |first| of_group(costs, start + first, offsets),
                |first| of_group(costs, start + first, offsets),
            );
        },
    );
}

/// A neighbour of a voxel, and the weight that it has in a sum.
#[derive(Clone, Copy, Debug)]
pub struct WeightedOffset {
    /// The distance in the array from a voxel to this neighbour.
    pub offset: isize,
    /// What the neighbour adds to the sum.
    pub weight: u32,
}

/// Sets each of `totals` to the sum of the weights of those `neighbours` of its voxel that have
/// another label. The voxel of the first total is `labels[start]`. The sums must not overflow.
///
/// # Panics
/// If an offset leads out of `labels`.
pub fn weigh_differences<T: Sample>(
    kernels: Kernels,
    labels: &[T],
    start: usize,
    neighbours: &[WeightedOffset],
    totals: &mut [u32],
) {
    #[inline(always)]
    fn of_group<T: Sample, const N: usize>(
        labels: &[T],
        place: usize,
        neighbours: &[WeightedOffset],
    ) -> [u32; N] {
        let own = *group_at::<T, N>(labels, place, 0);
        let mut totals = [0u32; N];
        for &WeightedOffset { offset, weight } in neighbours {
            let others = group_at::<T, N>(labels, place, offset);
            for lane in 0..N {
                let added = if others[lane] == own[lane] { 0 } else { weight };
                totals[lane] = totals[lane].wrapping_add(added);
            }
        }
        totals
    }
    kernels.vectorize(
        #[inline(always)]
        move || {
            in_groups::<_, 32>(
                totals,
                #[inline(always)]
                |first| of_group(labels, start + first, neighbours),
                |first| of_group(labels, start + first, neighbours),
            );
        },
    );
}
