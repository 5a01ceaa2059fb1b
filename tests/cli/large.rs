//! Volumes sixteen times their budget.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;

use gabion_tests::{mix, run_measured};

use crate::{GABION, Sandbox, header, npy, without_run};

const BUDGET_BYTES: u64 = 16 << 20;
const ALLOWANCE_BYTES: u64 = crate::ALLOWANCE_MIB << 20;

fn check(shape: [usize; 3], value: impl Fn([usize; 3], usize) -> f32) {
    let sandbox = Sandbox::new();
    let [input, free, bounded] =
        ["in.npy", "free.npy", "bounded.npy"].map(|name| sandbox.path(name));
    let mut file = BufWriter::new(File::create(&input).unwrap());
    file.write_all(&npy(1, &header("<f4", false, &shape), &[])).unwrap();
    for index in 0..shape.iter().product() {
        let place = [index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]];
        file.write_all(&value(place, index).to_le_bytes()).unwrap();
    }
    file.flush().unwrap();
    for line in [
        "stats",
        "smooth --sigma 2",
        "label --threshold 0.8",
        "label --threshold 0.8 --connectivity 26 --periodic",
    ] {
        let run = |output, options: &str| {
            let mut command = Command::new(GABION);
            command.args(line.split(' ')).arg(&input).args((line != "stats").then_some(output));
            let (json, peak_bytes) =
                run_measured(command.arg("--json").args(options.split_whitespace()));
            (without_run(serde_json::from_str(&json).unwrap()), peak_bytes)
        };
        let expected = run(&free, "").0;
        for layout in ["--threads 8", "--ranks 3"] {
            let (figures, peak_bytes) = run(&bounded, &format!("--memory {BUDGET_BYTES} {layout}"));
            assert!(
                peak_bytes <= BUDGET_BYTES + ALLOWANCE_BYTES,
                "{line} {layout} took {peak_bytes} bytes"
            );
            assert_eq!(figures, expected, "{line} {layout}");
            assert!(
                line == "stats"
                    || Command::new("cmp").args([&free, &bounded]).status().unwrap().success()
            );
        }
    }
}

fn noise(_: [usize; 3], index: usize) -> f32 {
    (mix(index as u64) % 1000) as f32 / 1000.0
}

#[test]
#[ignore = "needs GNU time and 2 GiB of disk"]
fn noise_stays_within_the_budget() {
    check([512, 256, 512], noise);
}

#[test]
#[ignore = "needs GNU time and 2 GiB of disk, and is slow"]
fn slow_a_checkerboard_stays_within_the_budget() {
    check([512, 256, 512], |[z, y, x], _| ((z + y + x) % 2) as f32);
}

#[test]
#[ignore = "needs GNU time and 2 GiB of disk, and is slow"]
fn slow_planes_larger_than_the_budget_stay_within_it() {
    check([4, 4096, 4096], noise);
}
