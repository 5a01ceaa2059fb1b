//! Three public volumes against NumPy's and SciPy's recorded answers.

use gabion_tests::shared;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Sandbox, commas, strides, voxels};

fn for_each_volume(check: impl Fn(&Sandbox, &Value)) {
    let reference: Value =
        serde_json::from_slice(&std::fs::read(shared("volumes/reference.json")).unwrap()).unwrap();
    for name in ["icbm152_gm_u8", "emd3001_f32", "reeber_dens40_f64"] {
        let sandbox = Sandbox::new();
        std::os::unix::fs::symlink(shared(&format!("volumes/{name}.npy")), sandbox.path("in.npy"))
            .unwrap();
        check(&sandbox, &reference[name]);
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().filter(|list| !list.is_empty()).expect("a list with entries")
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn stats_are_numpys() {
    for_each_volume(|sandbox, theirs| {
        let ours = sandbox.in_every_layout(&format!(
            "stats in.npy --quantiles {}",
            commas(list(&theirs["quantiles"]["q"]))
        ));
        for key in ["shape", "dtype", "count", "histogram"] {
            assert_eq!(ours[key], theirs[key], "{key}");
        }
        assert_eq!(ours["quantiles"]["values"], theirs["quantiles"]["linear"]);
        for (key, tolerance) in
            [("min", 0.0), ("max", 0.0), ("sum", 1e-12), ("mean", 1e-12), ("std", 1e-14)]
        {
            assert!(
                (number(&ours[key]) - number(&theirs[key])).abs()
                    <= tolerance * number(&theirs[key]).abs(),
                "{key}"
            );
        }
    });
}

#[test]
#[ignore = "needs ../shared"]
fn labels_are_scipys() {
    for_each_volume(|sandbox, volume| {
        for theirs in list(&volume["components"]) {
            let (threshold, connectivity) = (&theirs["threshold"], &theirs["connectivity"]);
            let ours = sandbox.in_every_layout(&format!(
                "label in.npy out.npy --threshold {threshold} --connectivity {connectivity}"
            ));
            assert_eq!(
                [&ours["count"], &ours["foreground"]],
                [&theirs["count"], &theirs["foreground"]]
            );
            assert!(list(&ours["largest"]).starts_with(list(&theirs["largest"])));
            assert_eq!(
                format!("{:x}", Sha256::digest(voxels(&sandbox.read("out.npy")))),
                theirs["labels_sha256"]
            );
        }
    });
}

#[test]
#[ignore = "needs ../shared"]
fn smoothing_is_scipys() {
    for_each_volume(|sandbox, volume| {
        let shape: Vec<usize> = serde_json::from_value(volume["shape"].clone()).unwrap();
        let is_wide = volume["dtype"] == "float64";
        let tolerance =
            (number(&volume["max"]) - number(&volume["min"])) * if is_wide { 1e-13 } else { 1e-6 };
        for theirs in list(&volume["gaussian"]) {
            let mode = theirs["mode"].as_str().unwrap();
            sandbox.in_every_layout(&format!(
                "smooth in.npy out.npy --sigma {} --mode {mode}",
                theirs["sigma"]
            ));
            let ours: Vec<f64> = if is_wide {
                sandbox.load()
            } else {
                sandbox.load::<f32>().into_iter().map(f64::from).collect()
            };
            let is_close = |ours: f64, theirs: f64| (ours - theirs).abs() <= tolerance;
            for sample in list(&theirs["samples"]) {
                let place = list(&sample["index"]).iter().zip(strides(&shape));
                let index: usize = place.map(|(at, stride)| number(at) as usize * stride).sum();
                assert!(is_close(ours[index], number(&sample["value"])), "{mode} {sample}");
            }
            let count = ours.len() as f64;
            assert!(
                is_close(ours.iter().sum::<f64>() / count, number(&theirs["sum"]) / count),
                "{mode}"
            );
            assert!(
                is_close(ours.iter().copied().fold(f64::NAN, f64::max), number(&theirs["max"])),
                "{mode}"
            );
            assert!(
                is_close(ours.iter().copied().fold(f64::NAN, f64::min), number(&theirs["min"])),
                "{mode}"
            );
        }
    });
}

#[test]
#[ignore = "needs QEMU and ../shared"]
fn smoothing_through_the_firmware_changes_no_byte() {
    for_each_volume(|sandbox, _| {
        let _service = crate::offload::firmware(sandbox);
        let (_, expected) = sandbox.result("smooth in.npy out.npy --sigma 2");
        sandbox.json(
            "smooth in.npy set.npy --sigma 2 --subfiles 4 --stripe-size 64k --offload memory",
        );
        assert!(sandbox.result("fuse set.npy -o out.npy").1 == expected);
    });
}
