//! The command under `mpirun`.

use std::process::Command;

use crate::{GABION, Sandbox, json_of, without_run};

pub(crate) fn mpirun(sandbox: &Sandbox, rank_count: u32, line: &str) -> Command {
    let mut command = gabion_tests::mpirun(rank_count, GABION);
    command.current_dir(sandbox.0.path()).args(line.split_whitespace());
    command
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn mpi_gives_the_bytes_and_figures_of_one_process() {
    let sandbox = Sandbox::with_brain();
    json_of(&mut mpirun(
        &sandbox,
        5,
        "split in.npy set --ranks-per-node 2 --stripe-size 10k --json",
    ));
    for line in [
        "stats in.npy",
        "smooth in.npy out.npy --sigma 1.5",
        "fuse set -o out.npy",
        "label in.npy out.npy --threshold 200 --periodic",
        "label in.npy out.npy --threshold 150 --sigma 1 --connectivity 26 --memory 2MiB",
        "run in.npy out.npy median --size 3 ! tophat --size 9 ! gradient --sigma 1 ! mean --size 4",
        "run in.npy out.npy threshold --above 190 ! closing --radius 2 ! fill-holes ! clear-border \
            ! separate --height 1 --blocks 30 --memory 6MiB",
    ] {
        let alone = sandbox.result(line);
        for rank_count in [1, 2, 5] {
            drop(std::fs::remove_file(sandbox.path("out.npy")));
            let json =
                json_of(mpirun(&sandbox, rank_count, line).args(["--json", "--threads", "2"]));
            assert!(json["run"]["ranks"] == rank_count || line.starts_with("fuse"));
            assert!(
                (without_run(json), std::fs::read(sandbox.path("out.npy")).ok()) == alone,
                "{line} on {rank_count}"
            );
        }
    }
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn mpi_gives_the_table_and_the_preview_of_one_process() {
    let sandbox = Sandbox::with_brain();
    let line = "run in.npy out.csv label --by-value --min-size 2 ! measure --intensity in.npy \
        --periodic --preview out.png --json";
    json_of(&mut sandbox.command(line));
    let alone = ["out.csv", "out.png"].map(|name| sandbox.read(name));
    json_of(&mut mpirun(&sandbox, 3, line));
    assert!(["out.csv", "out.png"].map(|name| sandbox.read(name)) == alone);
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn one_trace_holds_all_processes() {
    let sandbox = Sandbox::with_brain();
    json_of(&mut mpirun(
        &sandbox,
        2,
        "label in.npy out.npy --threshold 100 --memory 400k --trace trace.json --json",
    ));
    crate::reports::check_trace(&sandbox, 2);
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn one_failing_process_ends_the_job_with_one_message() {
    let sandbox = Sandbox::with_brain();
    sandbox.write("out.npy", "old");
    let line = "label in.npy out.npy --threshold 100";
    let output = mpirun(&sandbox, 4, line)
        .args([":", "-n", "1", GABION])
        .args(line.split(' '))
        .args(["--spill-dir", "no"])
        .output()
        .unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    let ours: Vec<_> = errors.lines().filter(|line| line.starts_with("gabion: ")).collect();
    assert_eq!(
        ours,
        ["gabion: rank 4: cannot spill to \"no\": No such file or directory (os error 2)"]
    );
    assert!(output.status.code() == Some(1) && sandbox.read("out.npy") == b"old");
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn each_mpi_process_reads_and_writes_its_own_part_of_a_plain_file() {
    const FILE_BYTES: usize = 32 << 20;
    let sandbox = Sandbox::new();
    sandbox.save("<f4", &[128, 256, 256], &vec![2f32; FILE_BYTES / 4]);
    for job in ["smooth in.npy out.npy --sigma 0.5", "label in.npy out.npy --threshold 1"] {
        let script = format!("\"$0\" {job} --json && cat /proc/$$/io > $OMPI_COMM_WORLD_RANK.txt");
        let mut command = gabion_tests::mpirun(4, "sh");
        json_of(command.args(["-c", &script, GABION]).current_dir(&sandbox.0));
        for rank in 0..4 {
            let counts = String::from_utf8(sandbox.read(&format!("{rank}.txt"))).unwrap();
            for name in ["rchar: ", "wchar: "] {
                let count = counts.lines().find_map(|line| line.strip_prefix(name)).unwrap();
                let share = count.parse::<f64>().unwrap() / FILE_BYTES as f64;
                assert!((0.1..0.5).contains(&share), "{job}, rank {rank}: {name}{share}");
            }
        }
    }
}

#[test]
#[ignore = "needs Open MPI 5 and the `mpi` feature"]
fn under_ulfm_the_lowest_rank_that_lives_reports_the_death_of_rank_0() {
    // A workload that would take hours, in which rank 0 is killed after three seconds.
    let script =
        r#"if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then (sleep 3; kill -9 $$) & fi; exec "$@""#;
    let mut command = gabion_tests::Mpi::OpenMpi5WithUlfm.launch(3, "sh");
    command.args([
        "-c",
        script,
        "sh",
        GABION,
        "bench",
        "blocks",
        "halo-small",
        "--rounds",
        "9999999",
    ]);
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(errors.matches("gabion: rank 0 has died").count(), 1, "{errors}");
    assert!(!output.status.success(), "{errors}");
}
