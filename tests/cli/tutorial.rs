//! The commands of the tutorial work, and print what it shows.

use std::process::Command;

use gabion_tests::{cargo, workspace};

use crate::{GABION, Sandbox};

const EXAMPLE: &str = "cargo run --release --example scan --";

/// Returns what the shell prints for a `script` of the tutorial.
fn output_of(sandbox: &Sandbox, script: &str) -> String {
    let mut command = if let Some(path) = script.strip_prefix(EXAMPLE) {
        let mut command = cargo("run --locked --quiet --example scan --");
        command.arg(sandbox.path(path.trim()));
        command
    } else {
        let mut command = Command::new("sh");
        let script = format!("gabion() {{ \"$0\" \"$@\"; }}\n{script}");
        command.args(["-ec", &script, GABION]).current_dir(&sandbox.0);
        command
    };
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs cargo, to run an example"]
fn the_tutorial_prints_what_it_shows() {
    let page = std::fs::read_to_string(workspace().join("docs/tutorial.md")).unwrap();
    let (sandbox, mut printed, mut shown_count) = (Sandbox::new(), String::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => printed = output_of(&sandbox, script),
            (_, shown) => {
                assert!(printed.contains(shown), "the tutorial shows\n{shown}and not\n{printed}");
                shown_count += 1;
            }
        }
    }
    assert!(shown_count >= 4);
    for name in ["scan.png", "touching.png", "grains.png"] {
        assert!(page.contains(&format!("](tutorial/{name})")) && sandbox.path(name).exists());
    }
}
