//! `stats` against sorting.

use bytemuck::Pod;
use serde_json::{Value, json};

use crate::{Sandbox, commas, noise};

fn check<T: Pod>(code: &str, values: &[T], to_f64: impl Fn(T) -> f64, fractions: &[f64]) {
    let sandbox = Sandbox::new();
    sandbox.save(code, &[values.len()], values);
    let ours = sandbox
        .in_every_layout(&format!("stats in.npy --bins 10 --quantiles {}", commas(fractions)));
    let mut sorted: Vec<f64> =
        values.iter().map(|&value| to_f64(value)).filter(|value| !value.is_nan()).collect();
    sorted.sort_by(f64::total_cmp);
    let (count, min, max) = (sorted.len(), sorted[0], sorted[sorted.len() - 1]);
    assert_eq!(
        [&ours["count"], &ours["nan_count"]],
        [&json!(count), &json!(values.len() - count)],
        "{code}"
    );
    assert_eq!([ours["min"].as_f64(), ours["max"].as_f64()], [Some(min), Some(max)], "{code}");

    let mean = sorted.iter().sum::<f64>() / count as f64;
    let std =
        (sorted.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count as f64).sqrt();
    let is_close = |ours: &Value, exact: f64, tolerance: f64| {
        (ours.as_f64().unwrap() - exact).abs() <= tolerance * (max - min)
    };
    assert!(
        is_close(&ours["mean"], mean, 1e-9) && is_close(&ours["std"], std, 1e-9),
        "{code} {ours}"
    );
    for (fraction, ours) in fractions.iter().zip(ours["quantiles"]["values"].as_array().unwrap()) {
        let place = fraction * (count - 1) as f64;
        let (low, high) = (sorted[place as usize], sorted[place.ceil() as usize]);
        assert!(is_close(ours, low + (high - low) * place.fract(), 1e-14), "{code} {fraction}");
    }
    let edges: Vec<f64> = serde_json::from_value(ours["histogram"]["edges"].clone()).unwrap();
    assert_eq!((edges.len(), edges[0], edges[10]), (11, min, max));
    let below = |bin: usize| {
        if bin == 10 { count } else { sorted.partition_point(|&value| value < edges[bin]) }
    };
    assert_eq!(
        ours["histogram"]["counts"],
        (0..10).map(|bin| below(bin + 1) - below(bin)).collect::<Value>(),
        "{code}"
    );
}

#[test]
fn every_type_matches_a_sorted_copy() {
    fn all<T: Pod>(make: impl Fn(f64) -> T) -> Vec<T> {
        noise(2, 150_001).into_iter().map(|value| make((value - 0.4).powi(3))).collect()
    }
    let fractions = [0.0, 0.05, 0.4, 0.5, 0.123_456, 0.999, 1.0];
    check("|u1", &all(|value| (value * 900.0) as u8), f64::from, &fractions);
    check("|i1", &all(|value| (value * 500.0) as i8), f64::from, &fractions);
    check("<u2", &all(|value| (value * 1e5) as u16), f64::from, &fractions);
    check("<i2", &all(|value| (value * 1e5) as i16), f64::from, &fractions);
    check("<u4", &all(|value| (value * 1e10) as u32), f64::from, &fractions);
    check("<i4", &all(|value| (value * 1e6) as i32), f64::from, &fractions);
    check("<u8", &all(|value| (value * 8e19) as u64), |value| value as f64, &fractions);
    check("<i8", &all(|value| (value * 4e19) as i64), |value| value as f64, &fractions);
    check(
        "<f4",
        &all(|value| if value > 0.2 { f32::NAN } else { value as f32 }),
        f64::from,
        &fractions,
    );
    check("<f8", &all(|value| if value > 0.2 { -f64::NAN } else { value }), f64::from, &fractions);
    check(
        "<f4",
        &all(|value| if value < 0.0 { -0.0 } else { value as f32 }),
        f64::from,
        &fractions,
    );
    let many: Vec<_> = (0..=500).map(|step| f64::from(step) / 500.0).collect();
    check("<f4", &all(|value| value as f32), f64::from, &many);
}

#[test]
fn degenerate_values_give_defined_figures() {
    let sandbox = Sandbox::new();
    let stats = |values: &[f64]| {
        sandbox.save("<f8", &[values.len()], values);
        let all = sandbox.figures("stats in.npy --bins 2 --quantiles 0.25,0.5");
        json!([
            all["count"],
            all["min"],
            all["max"],
            all["mean"],
            all["histogram"],
            all["quantiles"]["values"]
        ])
    };
    let none =
        json!([0, null, null, null, {"counts": [0, 0], "edges": [0.0, 0.5, 1.0]}, [null, null]]);
    assert_eq!([stats(&[]), stats(&[f64::NAN; 3])], [none.clone(), none]);
    assert_eq!(
        stats(&[7.0; 3]),
        json!([3, 7.0, 7.0, 7.0, {"counts": [0, 3], "edges": [6.5, 7.0, 7.5]}, [7.0, 7.0]])
    );
    let infinite =
        json!([3, null, 3.0, null, {"counts": [1, 1], "edges": [1.0, 2.0, 3.0]}, [null, 1.0]]);
    assert_eq!(stats(&[3.0, f64::NEG_INFINITY, 1.0]), infinite);
    let histogram = json!({"counts": [1, 1], "edges": [-1e308, 0.0, 1e308]});
    let widest = json!([2, -1e308, 1e308, 0.0, histogram, [-5e307, 0.0]]);
    assert_eq!(stats(&[1e308, -1e308]), widest);
    assert_eq!(stats(&[1.0, 1.0 + 2.0 * f64::EPSILON])[4]["counts"], json!([1, 1]));
}

#[test]
fn the_extremes_of_64_bit_integers_are_exact() {
    let sandbox = Sandbox::new();
    sandbox.save("<i8", &[2], &[i64::MAX - 1, i64::MIN + 1]);
    let figures = sandbox.figures("stats in.npy");
    assert_eq!([&figures["min"], &figures["max"]], [&json!(i64::MIN + 1), &json!(i64::MAX - 1)]);
}
