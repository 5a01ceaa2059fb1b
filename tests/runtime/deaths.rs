//! Real deaths, under Open MPI 5 with ULFM. Each test starts its own binary again, as the ranks.

#[expect(dead_code, reason = "the tests take the place of its `main`")]
#[path = "../../hosted/examples/survivor.rs"]
mod survivor;

use std::path::Path;
use std::time::Duration;

use gabion::group::{Event, GroupError, Process, Tag};
use gabion::{Error, Rank, World};
use gabion_tests::{Mpi, mix};
use rustix::process::{Signal, getpid, kill_process};

/// Is set in the ranks, to the number of the case.
const CASE: &str = "GABION_TEST_CASE";

fn own_case() -> Option<u64> {
    Some(std::env::var(CASE).ok()?.parse().unwrap())
}

fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

/// Runs `test` on four ranks in `folder`, and returns what they print.
fn launch(test: &str, case: u64, folder: &Path) -> String {
    let mut command = Mpi::OpenMpi5WithUlfm.launch(4, std::env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", "--exact", &format!("deaths::{test}")]);
    let output = command.env(CASE, case.to_string()).current_dir(folder).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("FAILED"), "case {case}:\n{report}");
    report.into_owned()
}

fn plate_without_a_death() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    survivor::survive(&World::builder().local().build().unwrap(), folder.path(), None).unwrap();
    std::fs::read(folder.path().join("plate.raw")).unwrap()
}

#[test]
#[ignore = "needs Open MPI 5 and the `mpi` feature"]
fn under_mpi_the_example_loses_a_rank_and_ends_with_the_same_bytes() {
    if let Some(victim) = own_case() {
        let survive =
            |world: &World| survivor::survive(world, ".".as_ref(), Some(Rank(victim as u32)));
        return World::from_env().unwrap().run(survive).unwrap();
    }
    let expected = plate_without_a_death();
    for victim in [0, 2] {
        let folder = tempfile::tempdir().unwrap();
        let test = "under_mpi_the_example_loses_a_rank_and_ends_with_the_same_bytes";
        let report = launch(test, victim, folder.path());
        assert!(report.contains(&format!("rank {victim} has died, and 3 ranks go on")), "{report}");
        assert_eq!(report.matches("1 passed").count(), 3, "{report}");
        assert!(std::fs::read(folder.path().join("plate.raw")).unwrap() == expected);
    }
}

#[test]
#[ignore = "needs Open MPI 5 and the `mpi` feature"]
fn under_mpi_two_deaths_at_any_moment_change_no_byte() {
    if let Some(seed) = own_case() {
        let world = World::from_env().unwrap();
        let place = (u64::from(world.rank().0) + seed) % 4;
        if place < 2 {
            // The second death falls into the recovery from the first, or soon after it.
            let delay = Duration::from_millis(mix(seed) % 100 + place * (mix(!seed) % 100));
            std::thread::spawn(move || (std::thread::sleep(delay), die()));
        }
        return world.run(|world| survivor::survive(world, ".".as_ref(), None)).unwrap();
    }
    let expected = plate_without_a_death();
    for seed in 0..4 {
        let folder = tempfile::tempdir().unwrap();
        let report =
            launch("under_mpi_two_deaths_at_any_moment_change_no_byte", seed, folder.path());
        assert_eq!(report.matches("1 passed").count(), 2, "{report}");
        assert!(std::fs::read(folder.path().join("plate.raw")).unwrap() == expected);
    }
}

#[test]
#[ignore = "needs Open MPI 5 and the `mpi` feature"]
fn under_mpi_a_death_is_an_event_of_a_launch_and_an_error_of_the_world() {
    if own_case().is_none() {
        let test = "under_mpi_a_death_is_an_event_of_a_launch_and_an_error_of_the_world";
        let report = launch(test, 0, &std::env::temp_dir());
        return assert_eq!(report.matches("1 passed").count(), 3, "{report}");
    }
    let world = World::builder().ranks_per_node(2).build().unwrap();
    assert!(world.shrink().unwrap_err().to_string().contains("no rank is lost"));
    let process = Process::builder(&world).join().unwrap();
    let job = process.name().job;
    process.job().unwrap().barrier().unwrap();
    if world.rank() == Rank(3) {
        die();
    }
    let (lost, event) = (job.process(3), process.event_within(Duration::from_secs(60)).unwrap());
    assert_eq!(event, Some(Event::Lost(lost)));
    let fence = process.job().unwrap().barrier();
    assert!(matches!(fence, Err(Error::Group(GroupError::Lost { name })) if name == lost));
    assert_eq!(world.barrier().unwrap_err().to_string(), "rank 3 has died");
    assert_eq!(world.lost_ranks(), [Rank(3)]);

    // The launch goes on without it.
    if world.rank() == Rank(2) {
        process.xcast(job, Tag(2), vec![7; 1 << 20]).unwrap();
    }
    assert_eq!(process.receive(job.process(2), Tag(2)).unwrap().bytes.len(), 1 << 20);
    process.group((0..3).map(|vpid| job.process(vpid))).unwrap().barrier().unwrap();
    assert_eq!(world.close().unwrap_err().to_string(), "rank 3 has died");
}
