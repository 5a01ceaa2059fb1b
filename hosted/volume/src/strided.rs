//! Copies a box of voxels between two buffers, whatever the order of their axes.

use crate::region::{Region, strides};

/// A square of this width is transposed at a time, so that both of its copies stay in the cache.
const SQUARE_WIDTH: usize = 16;

/// A buffer, and the distance in voxels between neighbours along each axis. Where all distances are
/// zero, one voxel stands for all.
#[derive(Clone, Copy)]
pub(crate) struct Strided<B, const N: usize> {
    pub(crate) bytes: B,
    pub(crate) strides: [usize; N],
}

/// One axis of a copy.
#[derive(Clone, Copy)]
struct Walk {
    len: usize,
    from_stride: usize,
    to_stride: usize,
}

/// Copies the voxels that two regions share. Each buffer holds its region in C order.
pub(crate) fn copy_overlap<const N: usize>(
    (from_region, from): (&Region<N>, &[u8]),
    (to_region, to): (&Region<N>, &mut [u8]),
    voxel_bytes: usize,
) {
    let part = from_region.overlap(to_region);
    let from_strides = strides(from_region.shape());
    let to_strides = strides(to_region.shape());
    let from = &from[from_region.offset_of(part.corner(), from_strides) * voxel_bytes..];
    let to = &mut to[to_region.offset_of(part.corner(), to_strides) * voxel_bytes..];
    let from = Strided { bytes: from, strides: from_strides };
    copy(part.shape(), voxel_bytes, from, Strided { bytes: to, strides: to_strides });
}

/// Copies a box of this `shape`, which starts at the first voxel of both buffers.
pub(crate) fn copy<const N: usize>(
    shape: [usize; N],
    voxel_bytes: usize,
    from: Strided<&[u8], N>,
    to: Strided<&mut [u8], N>,
) {
    if shape.contains(&0) {
        return;
    }
    let mut walks: [Walk; N] = std::array::from_fn(|axis| Walk {
        len: shape[axis],
        from_stride: from.strides[axis],
        to_stride: to.strides[axis],
    });
    let walks = simplify(&mut walks);
    match voxel_bytes {
        1 => copy_as::<1>(walks, from.bytes.as_chunks().0, to.bytes.as_chunks_mut().0),
        2 => copy_as::<2>(walks, from.bytes.as_chunks().0, to.bytes.as_chunks_mut().0),
        4 => copy_as::<4>(walks, from.bytes.as_chunks().0, to.bytes.as_chunks_mut().0),
        8 => copy_as::<8>(walks, from.bytes.as_chunks().0, to.bytes.as_chunks_mut().0),
        _ => unreachable!("no voxel has {voxel_bytes} bytes"),
    }
}

/// Drops axes of length one, and joins those that follow each other in both buffers. The target's
/// fastest axis ends up last, and the source's fastest last or just before it.
fn simplify(walks: &mut [Walk]) -> &[Walk] {
    walks.sort_unstable_by_key(|walk| std::cmp::Reverse(walk.to_stride));
    let mut count = 0;
    for index in 0..walks.len() {
        let inner = walks[index];
        if inner.len == 1 {
            continue;
        }
        match walks[..count].last_mut() {
            Some(outer)
                if outer.from_stride == inner.from_stride * inner.len
                    && outer.to_stride == inner.to_stride * inner.len =>
            {
                *outer = Walk { len: outer.len * inner.len, ..inner };
            }
            _ => {
                walks[count] = inner;
                count += 1;
            }
        }
    }
    let walks = &mut walks[..count];
    if let Some((last, outer)) = walks.split_last_mut()
        && last.from_stride > 1
    {
        outer.sort_unstable_by_key(|walk| std::cmp::Reverse(walk.from_stride));
    }
    walks
}

fn copy_as<const B: usize>(walks: &[Walk], from: &[[u8; B]], to: &mut [[u8; B]]) {
    match *walks {
        [] => to[0] = from[0],
        [Walk { len, from_stride: 1, to_stride: 1 }] => to[..len].copy_from_slice(&from[..len]),
        [Walk { len, from_stride: 0, to_stride: 1 }] => to[..len].fill(from[0]),
        [outer, inner] if inner.from_stride > outer.from_stride => {
            transpose(outer, inner, from, to)
        }
        [only] => {
            for step in 0..only.len {
                to[step * only.to_stride] = from[step * only.from_stride];
            }
        }
        [outer, ref inner @ ..] => {
            for step in 0..outer.len {
                copy_as(
                    inner,
                    &from[step * outer.from_stride..],
                    &mut to[step * outer.to_stride..],
                );
            }
        }
    }
}

fn transpose<V: Copy>(outer: Walk, inner: Walk, from: &[V], to: &mut [V]) {
    for first_row in (0..outer.len).step_by(SQUARE_WIDTH) {
        for first_column in (0..inner.len).step_by(SQUARE_WIDTH) {
            for row in first_row..outer.len.min(first_row + SQUARE_WIDTH) {
                for column in first_column..inner.len.min(first_column + SQUARE_WIDTH) {
                    to[row * outer.to_stride + column * inner.to_stride] =
                        from[row * outer.from_stride + column * inner.from_stride];
                }
            }
        }
    }
}
