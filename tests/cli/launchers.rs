//! What each launcher exports, and whether Gabion then runs alone. No launcher is started.

use std::process::{Command, Output};

use crate::Sandbox;

/// Runs `line` with the `NAME=VALUE` pairs of `variables`. `$$` stands for the process itself.
fn run(sandbox: &Sandbox, variables: &str, line: &str) -> Output {
    let mut command: Command = sandbox.after(&format!("export {variables}"), line);
    command.output().unwrap()
}

const SMOOTH: &str = "smooth in.npy out.npy --sigma 1";
const SHELL: &str = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=4000";

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_refuses_to_be_one_of_several_ranks() {
    let sandbox = Sandbox::with_brain();
    for variables in [
        "OMPI_COMM_WORLD_SIZE=2",
        "PMI_SIZE=2",
        "MV2_COMM_WORLD_SIZE=2",
        "JSM_NAMESPACE_SIZE=2",
        "FLUX_JOB_SIZE=2",
        "SLURM_STEP_NUM_TASKS=2",
        "PALS_RANKID=1",
        "PALS_RANKID=0 PALS_LOCAL_SIZE=2",
        "PMIX_RANK=3",
        "PMI_RANK=1",
        "ALPS_APP_PE=1",
        "GABION_LAUNCHER=mpi",
        "PMIX_RANK=1 SLURM_STEP_NUM_TASKS=1",
        // These are launchers inside the shell of `srun --pty`, and then that launcher's own task.
        &format!("OMPI_COMM_WORLD_SIZE=2 {SHELL}"),
        &format!("PMI_SIZE=2 MPI_LOCALNRANKS=1 {SHELL}"),
        &format!("PMIX_RANK=1 PMIX_NAMESPACE=prterun-1 {SHELL}"),
        &format!("{SHELL} SLURM_PROCID=1"),
        &format!("{SHELL} SLURM_TASK_PID=$$"),
    ] {
        let name = variables.split('=').next().unwrap();
        sandbox.refuses(2, name, || run(&sandbox, variables, SMOOTH));
        sandbox.refuses(2, "`--features mpi`, or set GABION_LAUNCHER=none", || {
            run(&sandbox, variables, SMOOTH)
        });
    }
}

#[test]
#[cfg(not(feature = "mpi"))]
fn the_first_task_of_an_srun_inside_a_shell_is_no_shell() {
    let sandbox = Sandbox::with_brain();
    let mut task = Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let variables = format!("{SHELL} SLURM_TASK_PID={}", task.id());
    sandbox.refuses(2, "at least 4 ranks", || run(&sandbox, &variables, SMOOTH));
    task.wait().unwrap();
}

#[test]
fn a_process_that_is_alone_runs() {
    let sandbox = Sandbox::with_brain();
    let alone = [
        ("SLURM_NTASKS=8", ""),
        ("OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0", ""),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", ""),
        (SHELL, ""),
        (&format!("{SHELL} PMI_SIZE=4 PMI_RANK=0"), "--ranks 1"),
        (&format!("{SHELL} PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0 PALS_RANKID=0"), ""),
        ("GABION_LAUNCHER=None OMPI_COMM_WORLD_SIZE=4 PALS_RANKID=3", ""),
        ("SLURM_STEP_NUM_TASKS=4", "--ranks 1"),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=1", ""),
    ];
    for (variables, options) in alone {
        let output = run(&sandbox, variables, &format!("stats in.npy --json {options}"));
        assert!(
            output.status.success(),
            "{variables}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        assert!(String::from_utf8(output.stdout).unwrap().contains("\"ranks\":1,"));
    }
    sandbox.refuses(2, "is auto, none or mpi, not \"no\"", || {
        run(&sandbox, "GABION_LAUNCHER=no", SMOOTH)
    });
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn under_mpirun_a_rank_variable_is_enough_and_the_user_has_the_last_word() {
    let sandbox = Sandbox::with_brain();
    let reports = |scene: &str| {
        let mut command = gabion_tests::mpirun(2, "sh");
        command.current_dir(sandbox.0.path());
        command.args(["-c", &format!("{scene}; exec \"$0\" stats in.npy --json"), crate::GABION]);
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        ["\"ranks\":1,", "\"ranks\":2,"].map(|ranks| text.matches(ranks).count())
    };
    assert_eq!(reports("unset OMPI_COMM_WORLD_SIZE"), [0, 1]);
    assert_eq!(reports("export OMPI_COMM_WORLD_SIZE=1 GABION_LAUNCHER=mpi"), [0, 1]);
    assert_eq!(reports("export GABION_LAUNCHER=none"), [2, 0]);
    sandbox.refuses(1, "MPI sees it alone", || run(&sandbox, "PALS_RANKID=1", SMOOTH));
    let output = run(&sandbox, "PALS_RANKID=0", "stats in.npy --ranks 3 --json");
    assert!(String::from_utf8(output.stdout).unwrap().contains("\"ranks\":3,"));
}
