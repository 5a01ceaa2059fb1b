//! Files as other programs write them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use crate::{GABION, Sandbox};

/// An entry of `cases.json`. A pattern is a list of texts, separated by `|`.
#[derive(Deserialize)]
struct Case {
    #[serde(default)]
    arguments: Vec<String>,
    /// The name of a `.npy` file.
    values: Option<String>,
    warning: Option<String>,
    refusal: Option<String>,
}

fn path_of(name: &str) -> PathBuf {
    gabion_tests::workspace().join("tests/data/cases").join(name)
}

fn matches(pattern: &str, text: &str) -> bool {
    pattern.split('|').any(|choice| text.contains(choice))
}

fn check(name: &str, case: &Case, layout: &str) {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&format!("convert --json {layout}"));
    let output = command.arg(path_of(name)).arg("out.npy").args(&case.arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    if let Some(pattern) = &case.refusal {
        assert!(output.status.code() == Some(1) && matches(pattern, &message), "{name}: {message}");
        return;
    }
    assert!(output.status.success(), "{name}: {message}");

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    match (&case.warning, &report["warnings"].as_array().unwrap()[..]) {
        (None, []) => assert_eq!(message, ""),
        (Some(pattern), [Value::String(warning)]) => {
            assert!(matches(pattern, &warning.replace(name, "")), "{name}: {warning}");
            assert_eq!(message, format!("gabion: warning: {warning}\n"));
        }
        _ => panic!("{name} has the wrong warnings: {message}"),
    }

    if let Some(values) = &case.values {
        // A conversion gives both files the same form of header.
        std::fs::copy(path_of(values), sandbox.path("in.npy")).unwrap();
        sandbox.json("convert in.npy expected.npy");
        assert!(sandbox.read("out.npy") == sandbox.read("expected.npy"), "{name} is misread");
    }
}

#[test]
fn each_case_is_read_as_its_writer_means_it() {
    let list = std::fs::read(path_of("cases.json")).unwrap();
    let cases: BTreeMap<String, Case> = serde_json::from_slice(&list).unwrap();
    assert_eq!(cases.len(), 24);
    for (name, case) in &cases {
        check(name, case, "--threads 1");
        check(name, case, "--ranks 3 --threads 2 --memory 8MiB");
    }
}

#[test]
#[ignore = "needs ../shared and Python, and fetches its libraries"]
fn other_projects_files_are_read_as_their_libraries_read_them() {
    let sandbox = Sandbox::new();
    let mut compare = Command::new(gabion_tests::python_tools().join("python"));
    compare.arg("-B").arg(gabion_tests::shared("peers/compare_readers.py"));
    compare.arg(gabion_tests::shared("volumes/public")).arg(GABION);
    assert!(compare.arg("--json").arg(sandbox.path("outcomes")).status().unwrap().success());

    let outcomes: Vec<Value> = serde_json::from_slice(&sandbox.read("outcomes")).unwrap();
    assert!(outcomes.len() > 100);
    for outcome in outcomes {
        let is_fax = outcome["detail"].as_str().unwrap().contains("the compression Fax");
        assert!(outcome["verdict"] == "equal" || is_fax, "{outcome}");
    }
}
