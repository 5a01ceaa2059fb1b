//! The memory of a process stays within its budget and 32 MiB, whatever the job and the layout.

use std::process::Command;

use gabion_tests::{mix, run_measured};
use serde_json::Value;

use crate::{ALLOWANCE_MIB, GABION, Sandbox, commas, voxels};

/// Saves noise of which half is above 127.
fn save_noise(sandbox: &Sandbox, shape: &[usize]) {
    let len = shape.iter().product::<usize>() as u64;
    sandbox.save("|u1", shape, &Vec::from_iter((0..len).map(|index| mix(index) as u8)));
}

/// Returns the budget that the command suggests for `line`.
fn suggested_mib(sandbox: &Sandbox, line: &str) -> u64 {
    let output = sandbox.command(line).args(["--memory", "1"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    let number = message.strip_suffix(" MiB would do\n").and_then(|text| text.rsplit(' ').next());
    number.unwrap_or_else(|| panic!("{line}: {message}")).parse().unwrap()
}

#[track_caller]
pub(crate) fn run_within(sandbox: &Sandbox, line: &str, budget_mib: u64) -> Value {
    let mut command = Command::new("env");
    command.arg("--chdir").arg(sandbox.0.path()).arg(GABION).args(line.split_whitespace());
    let (json, peak_bytes) =
        run_measured(command.args(["--json", "--memory", &format!("{budget_mib}MiB")]));
    let peak_mib = peak_bytes.div_ceil(1 << 20);
    assert!(peak_mib <= budget_mib + ALLOWANCE_MIB, "{line} in {budget_mib} MiB: {peak_mib} MiB");
    serde_json::from_str(&json).unwrap()
}

#[test]
#[ignore = "needs GNU time"]
fn many_blocks_ranks_or_threads_keep_the_bound() {
    let sandbox = Sandbox::new();
    save_noise(&sandbox, &[256; 3]);
    let label = "label in.npy out.npy --threshold 127";
    let count = sandbox.json(label)["count"].clone();
    for block_count in [1000, 32_768] {
        let report = run_within(&sandbox, &format!("{label} --blocks {block_count}"), 64);
        assert_eq!(report["count"], count);
    }
    let smooth = "smooth in.npy out.npy --sigma 2";
    for job in [label, smooth, "stats in.npy", "convert in.npy out.zarr"] {
        let line = format!("{job} --ranks 64");
        run_within(&sandbox, &line, suggested_mib(&sandbox, &line));
    }
    let line = format!("{smooth} --threads 192");
    run_within(&sandbox, &line, 16);
    let pass = &sandbox.json(&format!("{line} --memory 16M --dry-run"))["passes"][0];
    assert!(pass["threads"].as_u64() < Some(192) && pass["blocks"].as_u64() < Some(100), "{pass}");
}

#[test]
#[ignore = "needs GNU time"]
fn planes_wider_than_the_budget_spill_less_than_twice_the_labels() {
    let sandbox = Sandbox::new();
    let shape = [2, 4096, 4096];
    save_noise(&sandbox, &shape);
    let output_bytes = 4 * shape.iter().product::<usize>() as u64;
    for options in ["--threshold 127", "--threshold 200 --connectivity 26"] {
        let report = run_within(&sandbox, &format!("label in.npy out.npy {options}"), 16);
        let spilled_bytes = report["run"]["spilled_bytes"].as_u64().unwrap();
        assert!(spilled_bytes < 2 * output_bytes, "{options}: {spilled_bytes}");
    }
}

#[test]
#[ignore = "needs GNU time"]
fn what_spilled_blocks_leave_in_the_heap_keeps_the_bound() {
    let sandbox = Sandbox::new();
    save_noise(&sandbox, &[60, 7, 40_000]);
    sandbox.json("convert in.npy a.zarr --chunks 1,900,900 --shards none");
    let chain = "clear-border ! threshold --above p70";
    run_within(&sandbox, &format!("run a.zarr out.npy {chain} --blocks 3000 --threads 4"), 7);
}

#[test]
#[ignore = "needs GNU time"]
fn what_one_pass_leaves_in_the_heap_keeps_the_bound_in_the_next() {
    let sandbox = Sandbox::new();
    save_noise(&sandbox, &[9000, 40, 50]);
    // `label` fills the budget with small blocks. The pyramid's pass has a few large buffers.
    let chain = "smooth --sigma 3 ! maxima --height 0 ! label ! measure --table p.csv";
    let layout = "--chunks 200,20,30 --levels 4 --blocks 3000 --threads 4";
    run_within(&sandbox, &format!("run in.npy out.ome.zarr {chain} {layout}"), 80);
}

#[test]
#[ignore = "needs GNU time"]
fn batches_that_leave_nearly_empty_keep_the_bound() {
    let sandbox = Sandbox::new();
    save_noise(&sandbox, &[60, 7, 40_000]);
    // The blocks of `label` send short messages to all ranks in turn. A worker's share of so small
    // a budget has no room for a batch for each rank, so it sends its batches before they fill.
    let chain = "cast --to uint16 ! threshold --above 99 ! label --periodic ! threshold --above 0";
    run_within(&sandbox, &format!("run in.npy out.npy {chain} --ranks 7"), 21);
}

/// Seeded choices.
struct Dice(u64);

impl Dice {
    fn pick<V: Clone>(&mut self, choices: &[V]) -> V {
        self.0 = mix(self.0);
        choices[self.0 as usize % choices.len()].clone()
    }

    fn step(&mut self) -> String {
        let sigmas = commas([0; 3].map(|_| self.pick(&[0.0, 0.7, 3.0])));
        let mode = self.pick(&["reflect", "wrap", "constant"]);
        let factors = commas([0; 3].map(|_| self.pick(&[1, 1, 2, 5])));
        let label = self.pick(&["", "--connectivity 26", "--periodic", "--preview p.png"]);
        self.pick(&[
            format!("smooth --sigma {sigmas} --mode {mode}"),
            format!("cast --to float64 ! smooth --sigma {sigmas}"),
            format!("downsample --factor {factors} --method mode"),
            "threshold --above p70".into(),
            format!("cast --to uint16 ! threshold --above triangle ! label {label}"),
            format!("maximum --size {factors} --mode {mode} ! median --size 1,3,3"),
            format!("threshold --above p20 ! closing --radius {sigmas} ! fill-holes"),
            "threshold --above p1 ! distance --spacing 2,1,1".into(),
            "cast --to uint8 ! clear-border".into(),
            "smooth --sigma 3 ! threshold --above p50 ! separate --height 1".into(),
            "smooth --sigma 3 ! maxima --height 0 ! label ! measure --table p.csv".into(),
        ])
    }

    /// Returns the name of a file, and the options with which it is written.
    fn file(&mut self, stem: &str) -> (String, &'static str) {
        let (end, options) = self.pick(&[
            ("npy", ""),
            ("zarr", ""),
            ("zarr", "--chunks 1,900,900 --shards none"),
            ("ome.zarr", "--chunks 200,20,30 --levels 4"),
            ("h5", "--chunks 7,100,100 --compressor zstd"),
            ("tif", "--compressor zstd"),
            ("npy.gz", ""),
        ]);
        (format!("{stem}.{end}"), options)
    }
}

/// Takes a volume to a random format, through a random chain to another, and back.
fn check_random_job(seed: u64) {
    let (sandbox, mut dice) = (Sandbox::new(), Dice(seed));
    let shape = dice.pick(&[[230, 250, 270], [3, 2100, 2500], [9000, 40, 50], [60, 7, 40_000]]);
    save_noise(&sandbox, &shape);
    let first_step = dice.step();
    // The second step must not write the first one's preview `p.png` or table `p.csv`.
    let second_step = dice.step().replace(" p.", " q.");
    let chain = format!("{first_step} ! {second_step}");
    let ((input, input_options), (output, output_options)) = (dice.file("a"), dice.file("b"));
    for job in [
        format!("convert in.npy {input} {input_options}"),
        format!("run {input} {output} {chain} {output_options}"),
        format!("convert {output} out.npy"),
    ] {
        let layout = dice.pick(&["", "--threads 48", "--ranks 7", "--blocks 3000 --threads 4"]);
        let line = format!("{job} {layout}");
        let budget_mib = suggested_mib(&sandbox, &line) + dice.pick(&[0, 3, 40]);
        let seconds = &run_within(&sandbox, &line, budget_mib)["run"]["seconds"];
        println!("seed {seed}, {shape:?}: {line} --memory {budget_mib}MiB: {seconds} s");
    }
    sandbox.json(&format!("run in.npy free.npy {chain}"));
    // The headers may differ: TIFF has no bool, and its single page has two axes.
    assert!(voxels(&sandbox.read("out.npy")) == voxels(&sandbox.read("free.npy")), "seed {seed}");
}

#[test]
#[ignore = "needs GNU time"]
fn random_shapes_chains_and_layouts_keep_the_bound() {
    (0..8).for_each(check_random_job);
}

#[test]
#[ignore = "needs GNU time, and is slow"]
fn slow_more_random_shapes_chains_and_layouts_keep_the_bound() {
    (8..80).for_each(check_random_job);
}
