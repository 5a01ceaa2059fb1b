//! Every instruction set of this processor against the scalar reference, and that against plain
//! arithmetic.

use gabion_accel::steps::{Lines, Weights};
use gabion_accel::{Bins, Kernels, Real, Sample, Tap};

fn noise(len: usize) -> impl Iterator<Item = u64> {
    let step = |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
    std::iter::successors(Some(len as u64), step).map(|state| state >> 40).take(len)
}

fn keys<T: Sample>(values: &[T]) -> Vec<Option<u64>> {
    values.iter().map(|value| (!value.to_f64().is_nan()).then(|| value.to_key())).collect()
}

fn filtered<R: Real>(kernels: Kernels, source: &[R], weights: &[f64]) -> Vec<R> {
    let tap = |(offset, &weight)| Tap { offset, weight: R::from_sample::<f64>(weight) };
    let taps: Vec<_> = weights.iter().enumerate().map(tap).collect();
    let mut out = vec![R::default(); source.len() + 1 - taps.len()];
    kernels.filter(source, &taps, &mut out);
    out
}

fn check_filter<R: Real>(tolerance: f64) {
    let weights = [0.1, 0.2, 0.4, 0.2, 0.1];
    for len in 4..300 {
        let mut source: Vec<R> =
            noise(len).map(|bits| R::from_sample(bits as f64 / 1e7 - 0.8)).collect();
        source[len / 2] = R::from_sample([0.0, f64::INFINITY, f64::NAN, -3e38][len % 4]);
        let reference = filtered(Kernels::SCALAR, &source, &weights);
        for (window, ours) in source.windows(5).zip(&reference) {
            let exact: f64 = window.iter().zip(weights).map(|(value, w)| value.to_f64() * w).sum();
            let is_close = (ours.to_f64() - exact).abs() <= tolerance * exact.abs().max(1.0);
            assert!(if exact.is_finite() {
                is_close
            } else {
                keys(&[ours.to_f64()]) == keys(&[exact])
            });
        }
        for kernels in Kernels::available() {
            assert_eq!(
                keys(&filtered(kernels, &source, &weights)),
                keys(&reference),
                "{kernels:?} {len}"
            );
        }
    }
}

#[test]
fn every_filter_gives_the_bits_of_the_scalar_reference() {
    check_filter::<f32>(1e-6);
    check_filter::<f64>(1e-15);
}

#[test]
fn lines_that_are_filtered_together_get_the_bits_that_each_gets_alone() {
    const LINE_COUNT: usize = 4;
    let weights = [0.25f32, 0.5, 0.25];
    for (len, kernels) in (1..150).flat_map(|len| Kernels::available().map(move |k| (len, k))) {
        let source = Vec::from_iter(noise(6 * len).map(|bits| bits as f32));
        let offsets = [2, 1, 0, 5, 5, 3].map(|line| line * len);
        let mut together = vec![0.0; LINE_COUNT * len];
        let out = Lines { values: &mut together, stride: len, len };
        kernels.filter_lines(&source, &offsets, Weights { values: &weights, total: 1.0 }, out);
        for (line, offsets) in together.chunks(len).zip(offsets.windows(weights.len())) {
            let taps = [0, 1, 2].map(|tap| Tap { offset: offsets[tap], weight: weights[tap] });
            let mut alone = vec![0.0; len];
            Kernels::SCALAR.filter(&source, &taps, &mut alone);
            assert_eq!(line, alone, "{kernels:?} {len}");
        }
    }
}

#[test]
fn a_filter_keeps_a_constant_exactly() {
    let out = filtered(Kernels::best(), &[30_000.123f32; 200], &[1.0 / 7.0; 7]);
    assert_eq!(out, [30_000.123; 194]);
}

#[test]
#[should_panic = "out.len()"]
fn a_tap_past_the_end_is_refused() {
    Kernels::best().filter(&[0.0f32; 64], &[Tap { offset: 1, weight: 1.0 }], &mut [0.0; 64]);
}

#[test]
fn the_processor_has_vector_kernels() {
    let expected = cfg!(any(target_arch = "aarch64", target_arch = "x86_64"));
    assert_eq!(Kernels::best() != Kernels::SCALAR, expected);
}

fn check_elementwise<T: Sample + std::fmt::Debug>(make: impl Fn(u64) -> T) {
    for (len, kernels) in (1..200).flat_map(|len| Kernels::available().map(move |k| (len, k))) {
        let values: Vec<T> = noise(len).map(&make).collect();
        let exact: Vec<f64> = values.iter().map(|value| value.to_f64()).collect();
        let mut converted = vec![0.0f64; len];
        kernels.convert(&values, &mut converted);
        assert_eq!(converted, exact);

        let mut words = vec![u64::MAX; len.div_ceil(64)];
        kernels.mark_above(&values, exact[0], &mut words);
        let is_marked = |index: usize| words[index / 64] >> (index % 64) & 1 == 1;
        assert!(
            (0..64 * words.len())
                .all(|i| is_marked(i) == exact.get(i).is_some_and(|&v| v > exact[0]))
        );

        assert_eq!(kernels.sum(&values), Kernels::SCALAR.sum(&values));
        assert!((kernels.sum(&values) - exact.iter().sum::<f64>()).abs() < 1e-6);
        let squares: f64 = exact.iter().map(|value| (value - 3.0).powi(2)).sum();
        assert!((kernels.sum_of_squares(&values, 3.0) - squares).abs() <= 1e-13 * squares);

        let mut sorted = values.clone();
        sorted.sort_by_key(|value| value.to_key());
        assert!(sorted.is_sorted() && sorted.iter().all(|&v| T::from_key(v.to_key()) == v));
        assert_eq!(kernels.extremes(&values), Some((sorted[0], sorted[len - 1])));

        let (low, high) = (sorted[0].to_f64(), sorted[len - 1].to_f64());
        let Some(bins) = Bins::new(low, high, 10) else { continue };
        let mut indices = vec![0; len];
        kernels.find_bins(&values, bins, &mut indices);
        let starts = (1..10).map(|index| f64::from(index) * ((high - low) / 10.0) + low);
        let searched =
            exact.iter().map(|&v| starts.clone().filter(|&start| start <= v).count() as u32);
        assert_eq!(indices, searched.collect::<Vec<_>>());
    }
}

#[test]
fn elementwise_kernels_match_plain_loops() {
    check_elementwise(|bits| bits as u8);
    check_elementwise(|bits| bits as i16);
    check_elementwise(|bits| bits as u32);
    check_elementwise(|bits| bits as i64 - 9_000_000);
    check_elementwise(|bits| bits as f32 / 1e6 - 8.0);
    check_elementwise(|bits| (bits % 11) as f64 / 10.0 - 0.3);
}
