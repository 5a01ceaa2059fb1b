//! Each step keeps the memory bound on its worst input, which is 16 times its budget.

use crate::bound::run_within;
use crate::{Sandbox, noise};

const BUDGET_MIB: u64 = 8;
/// As float32, it has 16 times the budget.
const SHAPE: [usize; 3] = [256, 256, 512];
const LEN: usize = SHAPE[0] * SHAPE[1] * SHAPE[2];

/// Saves the float32 volume that has the `value` of each place.
fn save(sandbox: &Sandbox, name: &str, shape: [usize; 3], value: impl Fn([usize; 3]) -> f32) {
    let place =
        |index| [index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]];
    sandbox.save("<f4", &shape, &Vec::from_iter((0..LEN).map(place).map(value)));
    std::fs::rename(sandbox.path("in.npy"), sandbox.path(name)).unwrap();
}

/// Runs `line`, and checks that it writes the same file `out` with all memory as within the budget.
#[track_caller]
fn same_within_budget(sandbox: &Sandbox, line: &str, out: &str) {
    sandbox.json(line);
    let free = sandbox.read(out);
    run_within(sandbox, line, BUDGET_MIB);
    assert!(sandbox.read(out) == free, "{line}");
}

/// Returns whether a place lies in the corridor of a square spiral around the z axis. It starts at
/// y and x of one, and ends near the middle.
fn is_in_spiral([_, y, x]: [usize; 3]) -> bool {
    const PITCH: usize = 16;
    let ring = y.min(x).min(SHAPE[1] - 1 - y).min(SHAPE[2] - 1 - x);
    let (turn, is_wall) = (ring / PITCH * PITCH, ring % PITCH == 0);
    let is_barrier = y == turn + PITCH && x <= turn + PITCH;
    let is_gate = turn > 0 && x == turn && y == turn + 1;
    is_gate || !(is_wall || is_barrier)
}

#[test]
#[ignore = "needs GNU time"]
fn local_steps_keep_the_bound() {
    let sandbox = Sandbox::new();
    sandbox.save(
        "<f4",
        &SHAPE,
        &Vec::from_iter(noise(1, LEN).into_iter().map(|value| value as f32)),
    );
    for chain in [
        "median --size 3 ! tophat --size 9",
        "mean --size 15 ! laplace --sigma 1",
        "threshold --above 0.9999 ! closing --radius 12",
    ] {
        same_within_budget(&sandbox, &format!("run in.npy out.npy {chain}"), "out.npy");
    }
}

#[test]
#[ignore = "needs GNU time"]
fn the_distance_from_one_corner_keeps_the_bound() {
    let sandbox = Sandbox::new();
    for shape in [SHAPE, [2, 4096, 4096], [1, 1, LEN]] {
        save(&sandbox, "mask.npy", shape, |place| f32::from(place != [0; 3]));
        run_within(&sandbox, "distance mask.npy out.npy", BUDGET_MIB);
        for (index, distance) in sandbox.load::<f32>().into_iter().enumerate() {
            let place =
                [index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]];
            let square: usize = place.iter().map(|at| at * at).sum();
            assert_eq!(distance, (square as f64).sqrt() as f32, "{shape:?} {place:?}");
        }
    }
}

#[test]
#[ignore = "needs GNU time"]
fn a_spiral_keeps_the_bound() {
    let sandbox = Sandbox::new();
    save(&sandbox, "spiral.npy", SHAPE, |place| f32::from(is_in_spiral(place)));
    save(&sandbox, "markers.npy", SHAPE, |place| if place == [0, 1, 1] { 5.0 } else { 0.0 });
    assert_eq!(sandbox.json("label spiral.npy out.npy")["count"], 1);
    let line = "watershed spiral.npy out.npy --markers markers.npy --mask spiral.npy";
    run_within(&sandbox, line, BUDGET_MIB);
    let labels = sandbox.load::<f32>();
    sandbox.json("cast spiral.npy out.npy --to float32");
    assert!(labels.iter().zip(sandbox.load::<f32>()).all(|(&label, mark)| label == 5.0 * mark));

    // One higher voxel at its start beats the whole plateau.
    save(&sandbox, "ridge.npy", SHAPE, |place| {
        f32::from(is_in_spiral(place)) + f32::from(place == [0, 1, 1])
    });
    run_within(&sandbox, "maxima ridge.npy out.npy --height 0.5", BUDGET_MIB);
    assert_eq!(sandbox.figures("stats out.npy")["sum"], 1.0);
    for step in ["fill-holes", "clear-border"] {
        same_within_budget(&sandbox, &format!("{step} spiral.npy out.npy"), "out.npy");
    }
}

#[test]
#[ignore = "needs GNU time"]
fn one_flat_plateau_keeps_the_bound() {
    let sandbox = Sandbox::new();
    let last = SHAPE.map(|len| len - 1);
    save(&sandbox, "flat.npy", SHAPE, |_| 1.0);
    save(&sandbox, "markers.npy", SHAPE, |place| {
        f32::from(place == [0; 3]) + 2.0 * f32::from(place == last)
    });
    run_within(&sandbox, "watershed flat.npy out.npy --markers markers.npy", BUDGET_MIB);
    // The two markers are an odd number of steps apart, so each gets one half.
    assert_eq!(sandbox.figures("stats out.npy")["mean"], 1.5);
    assert_eq!(
        run_within(&sandbox, "separate flat.npy out.npy --height 1", BUDGET_MIB)["count"],
        1
    );
}

#[test]
#[ignore = "needs GNU time"]
fn millions_of_objects_keep_the_bound() {
    let sandbox = Sandbox::new();
    let is_object = |[z, y, x]: [usize; 3]| z % 2 + y % 2 + x % 4 == 0;
    save(&sandbox, "dots.npy", SHAPE, |place| f32::from(is_object(place)));
    let count =
        run_within(&sandbox, "label dots.npy labels.npy --by-value", BUDGET_MIB)["count"].clone();
    assert_eq!(count, LEN / 16);
    for line in
        ["maxima dots.npy out.npy --height 0", "watershed dots.npy out.npy --markers labels.npy"]
    {
        same_within_budget(&sandbox, line, "out.npy");
    }
    assert_eq!(
        run_within(&sandbox, "separate dots.npy out.npy --height 0.5", BUDGET_MIB)["count"],
        count
    );
    assert_eq!(run_within(&sandbox, "measure labels.npy out.csv", BUDGET_MIB)["objects"], count);
}
