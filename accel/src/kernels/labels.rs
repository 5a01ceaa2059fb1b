//! The inner loops over rows of labels.

use super::{Kernels, Sample};

/// Packs `marks`, which are 0 or 1, into one bit each.
#[inline(always)]
pub fn pack(marks: &[u8; 64]) -> u64 {
    // The product has the low bit of each byte in its highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut word = 0;
    for (index, eight) in marks.as_chunks::<8>().0.iter().enumerate() {
        word |= u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56 << (8 * index);
    }
    word
}

/// Lists in `ends` where each run of equal values in `row` ends, and returns their number. Each
/// NaN is a run of its own.
///
/// # Panics
/// If `row` is empty, or `ends` is too short.
pub fn find_run_ends<T: Sample>(kernels: Kernels, row: &[T], ends: &mut [u32]) -> usize {
    kernels.vectorize(
        #[inline(always)]
        move || {
            let mut count = 0;
            let pieces = row[..row.len() - 1].chunks(64).zip(row[1..].chunks(64));
            for (start, (values, next_values)) in (1..).step_by(64).zip(pieces) {
                let mut marks = [0; 64];
                for (mark, (value, next)) in marks.iter_mut().zip(values.iter().zip(next_values)) {
                    *mark = u8::from(value != next);
                }
                let mut changes = pack(&marks);
                while changes != 0 {
                    ends[count] = start + changes.trailing_zeros();
                    count += 1;
                    changes &= changes - 1;
                }
            }
            ends[count] = row.len() as u32;
            count + 1
        },
    )
}
