//! What the command prints and traces.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Sandbox;

/// Checks that the trace has each kind of span on each of the ranks.
pub(crate) fn check_trace(sandbox: &Sandbox, rank_count: u64) {
    let trace: Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    assert!(
        spans
            .clone()
            .all(|span| span["ts"].as_f64() >= Some(0.0) && span["dur"].as_f64() >= Some(0.0))
    );
    let seen: BTreeSet<_> =
        spans.map(|span| (span["pid"].as_u64().unwrap(), span["name"].as_str().unwrap())).collect();
    let names = ["compute", "exchange", "io", "load", "spill"];
    assert_eq!(seen, (0..rank_count).flat_map(|rank| names.map(|name| (rank, name))).collect());
}

#[test]
fn a_trace_shows_every_kind_of_span_on_every_rank() {
    let sandbox = Sandbox::with_brain();
    sandbox.json("label in.npy out.npy --threshold 100 --ranks 2 --memory 800k --trace trace.json");
    check_trace(&sandbox, 2);
}

#[test]
fn the_run_is_reported_as_it_was_asked_for() {
    let run = &Sandbox::with_brain()
        .json("smooth in.npy out.npy --sigma 1 --ranks 2 --threads 3 --blocks 5")["run"];
    assert_eq!(
        ["ranks", "threads", "blocks", "spilled_bytes"].map(|key| run[key].as_u64()),
        [2, 3, 5, 0].map(Some)
    );
    assert!(run["seconds"].as_f64() > Some(0.0));
}

#[test]
fn people_get_the_same_figures_as_programs() {
    let sandbox = Sandbox::new();
    sandbox.save("<f4", &[1, 5], &[0.1f32, 0.0, 2.5, 2.5, f32::NAN]);
    let text = |line| String::from_utf8(sandbox.command(line).output().unwrap().stdout).unwrap();
    let stats = text("stats in.npy --bins 2");
    for line in [
        "shape       1 x 5 float32",
        "NaN         1",
        "mean        1.275",
        "q 0.5       1.3",
        "1.25 █",
    ] {
        assert!(stats.contains(line), "{stats} lacks {line}");
    }
    let label = text("label in.npy out.npy --threshold 0");
    assert!(
        label.starts_with("components  2\nforeground  3 voxels\nlargest     2  1\nrun "),
        "{label}"
    );
}
