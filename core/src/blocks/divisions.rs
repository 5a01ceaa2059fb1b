//! Chooses how many blocks lie along each axis.
//!
//! Prime factors go, largest first, to the axis whose blocks are widest. That is DIY's choice, so
//! ported programs keep their layout. Where it runs out of room, every factorization is tried.

use alloc::vec::Vec;

use super::axis::Axis;
use super::coordinate::Coordinate;

type Fits<'a, C> = &'a dyn Fn(&Axis<C>, u32) -> bool;

/// Spreads a factor of `count` over the axes without divisions, so that `fits` holds on all axes.
pub(super) fn choose<C: Coordinate, const D: usize>(
    axes: &[Axis<C>; D],
    count: u32,
    fits: Fits<'_, C>,
) -> Option<[u32; D]> {
    let start = axes.each_ref().map(|axis| axis.division_count.max(1));
    if !(0..D).all(|axis| fits(&axes[axis], start[axis])) {
        return None;
    }
    greedy(axes, start, count, fits).or_else(|| exhaustive(axes, start, 0, count, fits))
}

fn width<C: Coordinate>(axis: &Axis<C>, count: u32) -> f64 {
    axis.span().to_f64() / f64::from(count)
}

fn greedy<C: Coordinate, const D: usize>(
    axes: &[Axis<C>; D],
    mut counts: [u32; D],
    count: u32,
    fits: Fits<'_, C>,
) -> Option<[u32; D]> {
    for factor in prime_factors(count).into_iter().rev() {
        let widest = (0..D)
            .filter(|&a| axes[a].division_count == 0 && fits(&axes[a], counts[a] * factor))
            .min_by(|&a, &b| {
                let by_width = width(&axes[b], counts[b]).total_cmp(&width(&axes[a], counts[a]));
                by_width.then(counts[a].cmp(&counts[b]))
            })?;
        counts[widest] *= factor;
    }
    Some(counts)
}

/// Tries every way to spread `count` over the axes from `first` on, and returns the one that makes
/// the widest side of a block narrowest.
fn exhaustive<C: Coordinate, const D: usize>(
    axes: &[Axis<C>; D],
    counts: [u32; D],
    first: usize,
    count: u32,
    fits: Fits<'_, C>,
) -> Option<[u32; D]> {
    let Some(axis) = (first..D).find(|&axis| axes[axis].division_count == 0) else {
        return (count == 1).then_some(counts);
    };
    let widest = |counts: &[u32; D]| (0..D).map(|a| width(&axes[a], counts[a])).fold(0.0, f64::max);
    (1..=count.isqrt())
        .filter(|&divisor| count.is_multiple_of(divisor))
        .flat_map(|divisor| [divisor, count / divisor])
        .filter(|&divisor| fits(&axes[axis], divisor))
        .filter_map(|divisor| {
            let mut counts = counts;
            counts[axis] = divisor;
            exhaustive(axes, counts, axis + 1, count / divisor, fits)
        })
        .min_by(|a, b| widest(a).total_cmp(&widest(b)))
}

fn prime_factors(mut count: u32) -> Vec<u32> {
    let mut factors = Vec::new();
    let mut factor = 2;
    while count > 1 {
        if factor > count / factor {
            factor = count;
        }
        if count.is_multiple_of(factor) {
            factors.push(factor);
            count /= factor;
        } else {
            factor += 1;
        }
    }
    factors
}
