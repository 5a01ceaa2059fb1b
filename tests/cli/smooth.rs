//! `smooth` against a direct convolution in `f64`.

use gabion_tests::mix;

use crate::{Sandbox, commas, noise, strides};

/// Walks from the edge to `place`, one voxel at a time.
fn beyond(mode: &str, mut place: isize, len: isize) -> Option<usize> {
    while !(0..len).contains(&place) {
        place = match (mode, place < 0) {
            ("constant", _) => return None,
            ("mirror", _) if len == 1 => 0,
            ("nearest", _) => place.clamp(0, len - 1),
            ("wrap", _) => place - place.signum() * len,
            ("reflect", true) => -1 - place,
            ("reflect", false) => 2 * len - 1 - place,
            (_, true) => -place,
            (_, false) => 2 * len - 2 - place,
        };
    }
    Some(place as usize)
}

fn convolve(
    mut values: Vec<f64>,
    shape: &[usize],
    sigmas: &[f64],
    truncate: f64,
    mode: &str,
) -> Vec<f64> {
    for ((&len, stride), &sigma) in
        shape.iter().zip(strides(shape)).zip(sigmas).filter(|(_, sigma)| **sigma > 0.0)
    {
        let radius = (truncate * sigma + 0.5) as isize;
        let taps =
            (-radius..=radius).map(|step| (step, (-0.5 * (step as f64 / sigma).powi(2)).exp()));
        let taps: Vec<_> = taps.collect();
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        let voxel = |index: usize| {
            let place = index / stride % len;
            let value = |step| {
                beyond(mode, place as isize + step, len as isize)
                    .map(|at| values[index - place * stride + at * stride])
            };
            taps.iter().map(|&(step, weight)| weight * value(step).unwrap_or(0.0)).sum::<f64>()
                / total
        };
        values = (0..values.len()).map(voxel).collect();
    }
    values
}

fn worst_error(ours: impl IntoIterator<Item = f64>, exact: &[f64]) -> f64 {
    let errors: Vec<_> =
        ours.into_iter().zip(exact).map(|(ours, exact)| (ours - exact).abs()).collect();
    assert!(errors.len() == exact.len() && errors.iter().all(|error| error.is_finite()));
    errors.into_iter().fold(0.0, f64::max)
}

#[test]
fn random_volumes_match_a_direct_convolution_in_every_mode() {
    let sandbox = Sandbox::new();
    for seed in 0..100 {
        let pick = |salt: u64, count: u64| (mix(seed * 100 + salt) % count) as usize;
        let width = |axis| [1, 2, 3, 7, 20, 37, 150][pick(axis, if axis == 0 { 7 } else { 6 })];
        let shape: Vec<_> = (0..[1, 2, 3, 3, 3][pick(3, 5)]).rev().map(width).collect();
        let sigmas: Vec<_> = (0..shape.len() as u64)
            .map(|axis| [0.0, 0.1, 0.7, 2.0, 9.0][pick(4 + axis, 5)])
            .collect();
        let (mode, truncate) = (
            ["reflect", "nearest", "mirror", "wrap", "constant"][seed as usize % 5],
            [4.0, 2.5][pick(7, 2)],
        );
        let values = noise(seed, shape.iter().product());
        let line = format!(
            "smooth in.npy out.npy --sigma {} --mode {mode} --truncate {truncate}",
            commas(&sigmas)
        );
        let exact = convolve(values.clone(), &shape, &sigmas, truncate, mode);
        if seed % 2 == 0 {
            sandbox.save("<f8", &shape, &values);
            sandbox.in_every_layout(&line);
            assert!(worst_error(sandbox.load::<f64>(), &exact) < 1e-14, "{shape:?} {line}");
        } else {
            sandbox.save(
                "<f4",
                &shape,
                &values.iter().map(|&value| value as f32).collect::<Vec<_>>(),
            );
            sandbox.in_every_layout(&line);
            assert!(
                worst_error(sandbox.load::<f32>().into_iter().map(f64::from), &exact) < 1e-6,
                "{shape:?} {line}"
            );
        }
    }
}

#[test]
fn the_tiles_of_a_tiny_budget_give_the_same_bytes() {
    let sandbox = Sandbox::with_brain();
    for mode in ["wrap", "mirror", "constant"] {
        let line = format!("smooth in.npy out.npy --sigma 2 --mode {mode}");
        assert!(sandbox.result(&line) == sandbox.result(&format!("{line} --memory 64k")));
    }
}

#[test]
fn a_large_offset_costs_no_accuracy() {
    let (sandbox, shape) = (Sandbox::new(), [20, 20, 40]);
    let values: Vec<u16> =
        noise(1, 16_000).iter().map(|value| 30_000 + (value * 400.0) as u16).collect();
    sandbox.save("<u2", &shape, &values);
    sandbox.json("smooth in.npy out.npy --sigma 3");
    let exact =
        convolve(values.into_iter().map(f64::from).collect(), &shape, &[3.0; 3], 4.0, "reflect");
    assert!(worst_error(sandbox.load::<f32>().into_iter().map(f64::from), &exact) < 1e-5 * 400.0);
}
