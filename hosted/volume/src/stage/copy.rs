//! From one flat array to another, whose type may differ.

use gabion::Result;

use crate::Dtype;
use crate::array::Array;
use crate::dtype::with_sample;
use crate::error::unwritable;
use crate::job::Job;

const PIECE_LEN: u64 = 32 << 10;
pub(crate) const COPY_BYTES: u64 = 24 * PIECE_LEN;
/// Every integer up to this is a float32.
const MAX_EXACT: f64 = (1 << 24) as f64;

/// A float64 is rounded to fit, and an integer that would change is an error.
pub(crate) fn copy(job: &Job<'_>, source: &Array, target: &Array) -> Result<()> {
    let (len, block_count) = (source.frame().len(), job.worker_count());
    job.expect(len);
    job.sweeper(block_count, COPY_BYTES)?.sweep(|id| {
        let (mut words, mut values) = (Vec::<u64>::new(), Vec::new());
        for piece in (u64::from(id.0)..len.div_ceil(PIECE_LEN)).step_by(block_count as usize) {
            let range = piece * PIECE_LEN..len.min((piece + 1) * PIECE_LEN);
            let count = (range.end - range.start) as usize;
            words.resize(count, 0);
            with_sample!(target.dtype, T => {
                let converted: &mut [T] = &mut bytemuck::cast_slice_mut(&mut words)[..count];
                if source.dtype == target.dtype {
                    source.read(range.start, converted)?;
                } else {
                    source.read_reals(job, std::iter::once(range.clone()), &mut values)?;
                    check(source.dtype, &values).map_err(|problem| unwritable(target.file.path(), problem))?;
                    converted.iter_mut().zip(&values).for_each(|(to, &value)| *to = value as T);
                }
                target.write_ranges(std::iter::once(range), converted)?;
            });
            job.advance(count)?;
        }
        Ok(())
    })?;
    job.world.barrier()
}

fn check(dtype: Dtype, values: &[f64]) -> Result<(), String> {
    let limit = if dtype.is_float() { f32::MAX.into() } else { MAX_EXACT };
    let beyond = values.iter().find(|value| value.is_finite() && value.abs() > limit);
    beyond.map_or(Ok(()), |value| {
        Err(format!("its format has float32 for {dtype}, which cannot hold {value}"))
    })
}
