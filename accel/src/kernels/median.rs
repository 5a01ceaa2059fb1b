//! Medians of the windows along a row. Nothing here branches on a value.
//!
//! The windows of 3 x 3 and 3 x 3 x 3 go through networks of minima and maxima. Each column of a
//! window is sorted once, and serves three windows. Other windows find their median bit by bit.

use core::ops::{Add, BitOr, Shl};

use super::reduction::{Maximum, Minimum, Reduction};
use super::{Kernels, Sample};

/// The networks go along a row in strips of this many windows.
const STRIP_LEN: usize = 128;
/// A window of three values reaches this far beyond its first.
const REACH: usize = 2;
/// The network of 27 takes this many windows at once, which fill whole vectors.
const GROUP_LEN: usize = 32;
/// A strip with its reach, in whole groups.
const PADDED_LEN: usize = STRIP_LEN + GROUP_LEN;

/// Orders the pairs at these places, one after the other.
macro_rules! order {
    ($values:ident; $($low:literal $high:literal),*) => {$(
        let (a, b) = ($values[$low], $values[$high]);
        $values[$low] = Minimum::of(a, b);
        $values[$high] = Maximum::of(a, b);
    )*};
}

#[inline(always)]
fn sort_3<T: Sample>(mut values: [T; 3]) -> [T; 3] {
    order!(values; 0 1, 1 2, 0 1);
    values
}

/// Sorts the rows and the columns of a square, and then the few pairs that this leaves open.
#[inline(always)]
fn sort_9<T: Sample>(mut values: [T; 9]) -> [T; 9] {
    order!(values; 0 1, 1 2, 0 1, 3 4, 4 5, 3 4, 6 7, 7 8, 6 7);
    order!(values; 0 3, 3 6, 0 3, 1 4, 4 7, 1 4, 2 5, 5 8, 2 5);
    order!(values; 1 3, 5 7, 2 6, 4 6, 2 4, 2 3, 5 6);
    values
}

/// Returns the median of a matrix of 9 x 3 values whose rows and columns are sorted.
///
/// Seven of them are known to lie below it and seven above. It is the median of the other 13.
#[inline(always)]
fn median_of_sorted<T: Sample>(matrix: [[T; 3]; 9]) -> T {
    let [r0, r1, r2, r3, r4, r5, r6, r7, r8] = matrix;
    let middle = [r2[1], r3[1], r4[1], r5[1], r6[1]];
    let mut outer = [r5[0], r6[0], r7[0], r8[0], r0[2], r1[2], r2[2], r3[2]];
    // Batcher's merge of two sorted halves.
    order!(outer; 0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
    // The seven least are some first values of each list.
    let mut median = outer[6];
    for (index, value) in middle.into_iter().enumerate() {
        median = Minimum::of(median, Maximum::of(value, outer[5 - index]));
    }
    median
}

/// Fills `medians` from the windows of sorted `columns` that begin at `start`.
///
/// If the loop has any exit but a test at its bottom, the compiler computes its last vector with
/// scalar code. So all lengths are constant, which leaves no bounds check. A `for` loop with so
/// long a body would keep its test at the top.
#[inline(always)]
fn medians_of_group<T: Sample>(
    columns: &[[T; PADDED_LEN]; 9],
    start: usize,
    medians: &mut [T; GROUP_LEN],
) {
    assert!(start <= STRIP_LEN - GROUP_LEN);
    let mut lane = 0;
    loop {
        let mut matrix = [[T::default(); 3]; 9];
        for (across, row) in matrix.iter_mut().zip(columns) {
            let row = &row[start..start + GROUP_LEN + REACH];
            *across = sort_3([row[lane], row[lane + 1], row[lane + 2]]);
        }
        medians[lane] = median_of_sorted(matrix);
        lane += 1;
        if lane == GROUP_LEN {
            break;
        }
    }
}

/// Sets `out[i]` to the median of the values `i..i + 3` of all `rows`, or to NaN if one is NaN.
///
/// # Panics
/// If a row is too short.
pub fn median_of_9<T: Sample>(kernels: Kernels, rows: [&[T]; 3], out: &mut [T]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            let mut sorted = [[T::default(); STRIP_LEN + REACH]; 3];
            for (start, out) in (0..).step_by(STRIP_LEN).zip(out.chunks_mut(STRIP_LEN)) {
                let len = out.len().min(STRIP_LEN);
                let [a, b, c] = rows.map(|row| &row[start..][..len + REACH]);
                for x in 0..len + REACH {
                    [sorted[0][x], sorted[1][x], sorted[2][x]] = sort_3([a[x], b[x], c[x]]);
                }
                for (x, out) in (0..len).zip(out) {
                    let across = |rank: usize| {
                        sort_3([sorted[rank][x], sorted[rank][x + 1], sorted[rank][x + 2]])
                    };
                    *out = sort_3([across(0)[2], across(1)[1], across(2)[0]])[1];
                }
            }
        },
    );
}

/// Sets `out[i]` to the median of the values `i..i + 3` of nine `rows`, or to NaN if one is NaN.
#[expect(clippy::needless_range_loop, reason = "the compiler vectorizes across the nine rows")]
pub fn median_of_27<T: Sample>(kernels: Kernels, rows: [&[T]; 9], out: &mut [T]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            // The rows are copied first, so that both loops run over whole vectors.
            let mut columns = [[T::default(); PADDED_LEN]; 9];
            let mut medians = [T::default(); STRIP_LEN];
            for (start, out) in (0..).step_by(STRIP_LEN).zip(out.chunks_mut(STRIP_LEN)) {
                let len = out.len().min(STRIP_LEN);
                for (copy, row) in columns.iter_mut().zip(rows) {
                    copy[..len + REACH].copy_from_slice(&row[start..][..len + REACH]);
                }
                for x in 0..(len + REACH).next_multiple_of(GROUP_LEN).min(PADDED_LEN) {
                    let mut column = [T::default(); 9];
                    for rank in 0..9 {
                        column[rank] = columns[rank][x];
                    }
                    let column = sort_9(column);
                    for rank in 0..9 {
                        columns[rank][x] = column[rank];
                    }
                }
                let groups = medians.as_chunks_mut::<GROUP_LEN>().0;
                for (x, group) in (0..len).step_by(GROUP_LEN).zip(groups) {
                    medians_of_group(&columns, x, group);
                }
                out.copy_from_slice(&medians[..len]);
            }
        },
    );
}

/// An unsigned integer that holds the [key](Sample::to_key) of a value, or a count of values.
pub trait Key:
    Sample + From<bool> + Add<Output = Self> + BitOr<Output = Self> + Shl<u32, Output = Self>
{
}

impl Key for u16 {}
impl Key for u32 {}
impl Key for u64 {}

/// [`select`] works on this many windows at once.
pub const SELECTION_LEN: usize = 64;

/// The keys of adjacent windows. Each row is as long as all of them together.
#[derive(Clone, Copy, Debug)]
pub struct KeyWindows<'a, K> {
    /// The rows, one after the other.
    pub keys: &'a [K],
    /// The length of one window along a row.
    pub width: usize,
}

impl<K: Key> KeyWindows<'_, K> {
    /// Returns how many keys of each window lie below its limit.
    #[inline(always)]
    fn count_below(self, limits: &[K; SELECTION_LEN]) -> [K; SELECTION_LEN] {
        let mut counts = [K::default(); SELECTION_LEN];
        for row in self.keys.chunks_exact(SELECTION_LEN + self.width - 1) {
            for keys in row.array_windows::<SELECTION_LEN>() {
                for lane in 0..SELECTION_LEN {
                    counts[lane] = counts[lane] + K::from(keys[lane] < limits[lane]);
                }
            }
        }
        counts
    }
}

/// Returns the key of rank `rank` in each window, where the least key has rank 0. Keys have
/// `bit_count` bits, and `K` must be able to count the keys of a window.
pub fn select<K: Key>(
    kernels: Kernels,
    windows: KeyWindows<'_, K>,
    rank: K,
    bit_count: u32,
) -> [K; SELECTION_LEN] {
    kernels.vectorize(
        #[inline(always)]
        move || {
            let mut found = [K::default(); SELECTION_LEN];
            for bit in (0..bit_count).rev() {
                let mut trials = found;
                for trial in &mut trials {
                    *trial = *trial | K::from(true) << bit;
                }
                let counts = windows.count_below(&trials);
                for lane in 0..SELECTION_LEN {
                    found[lane] = if counts[lane] <= rank { trials[lane] } else { found[lane] };
                }
            }
            found
        },
    )
}

/// Returns how many keys of each window lie below `limit`.
pub fn count_below<K: Key>(
    kernels: Kernels,
    windows: KeyWindows<'_, K>,
    limit: K,
) -> [K; SELECTION_LEN] {
    kernels.vectorize(
        #[inline(always)]
        move || windows.count_below(&[limit; SELECTION_LEN]),
    )
}
