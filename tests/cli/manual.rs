//! What the command says about itself.

use crate::Sandbox;

fn printed(sandbox: &Sandbox, line: &str) -> String {
    let output = sandbox.command(line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_version_says_whether_mpi_is_built_in() {
    let expected = if cfg!(feature = "mpi") { "(with MPI)" } else { "(without MPI)" };
    assert!(printed(&Sandbox::new(), "--version").trim_end().ends_with(expected));
}

#[test]
fn every_command_has_a_man_page_a_completion_and_examples_that_parse() {
    let sandbox = Sandbox::new();
    printed(&sandbox, "man .");
    let (pages, script) = (sandbox.names(), printed(&sandbox, "completions bash"));
    assert!(pages.len() > 12 && script.contains("--min-size"));
    for page in pages.iter().filter(|page| *page != "gabion-bench.1") {
        assert!(String::from_utf8(sandbox.read(page)).unwrap().contains("Examples:"), "{page}");
        let name = page["gabion".len()..page.len() - ".1".len()].trim_start_matches('-');
        let command = name.replace("bench-", "bench ");
        let help = printed(&sandbox, &format!("{command} --help"));
        for example in help.split_once("Examples:\n").unwrap().1.lines() {
            let Some((_, line)) = example.split_once("gabion ") else { continue };
            // A wrong option or value is refused before the request for help is seen.
            printed(&sandbox, &format!("{} --help", line.split('>').next().unwrap()));
        }
    }
}
