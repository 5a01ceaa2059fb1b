//! The scenarios under `mpirun`. Each test starts its own binary again, as ranks that run just it.

/// Is set in the ranks.
const RANK_MARK: &str = "GABION_TEST_IS_RANK";

fn launch(test: &str, rank_counts: &[u32]) {
    let program = std::env::current_exe().unwrap();
    for &rank_count in rank_counts {
        let hosts = test.contains("four_hosts").then(|| gabion_tests::Hosts::new(4, "2gbit"));
        let mut command = match &hosts {
            Some(hosts) => hosts.mpirun(rank_count / 4, &program),
            None => gabion_tests::mpirun(rank_count, &program),
        };
        if test.contains("without_a_window") {
            command.env("GABION_SHARED_MEMORY", "off");
        }
        command.env(RANK_MARK, rank_count.to_string()).args(["--ignored", "--exact", test]);
        let output = command.output().expect("mpirun starts");
        let report =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "on {rank_count} ranks:\n{report}");
        assert_eq!(report.matches("1 passed").count(), rank_count as usize, "{report}");
    }
}

macro_rules! mpi_tests {
    ($($name:ident on $rank_counts:expr => $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs mpirun and the `mpi` feature, and for several hosts root and iproute2"]
        fn $name() {
            match std::env::var(RANK_MARK) {
                Err(_) => launch(concat!("mpi::", stringify!($name)), &$rank_counts),
                #[cfg(feature = "mpi")]
                Ok(rank_count) => $body(rank_count.parse().unwrap()),
                #[cfg(not(feature = "mpi"))]
                Ok(_) => panic!("build with `--features mpi`"),
            }
        }
    )*};
}

mpi_tests! {
    all_scenarios_pass_when_gabion_starts_mpi on [1, 2, 5] => ranks::launched;
    all_scenarios_pass_on_four_hosts_over_tcp on [4] => ranks::launched;
    all_scenarios_pass_at_level_single on [1, 4] => |n| ranks::adopted(n, ranks::Threading::Single);
    all_scenarios_pass_at_level_funneled on [3] =>
        |n| ranks::adopted(n, ranks::Threading::Funneled);
    all_scenarios_pass_at_level_serialized on [3] =>
        |n| ranks::adopted(n, ranks::Threading::Serialized);
    all_scenarios_pass_at_level_multiple on [3] =>
        |n| ranks::adopted(n, ranks::Threading::Multiple);
    slow_a_message_above_two_gibibytes_arrives_whole on [2] => ranks::huge;
    ranks_of_their_own_only_serve on [3, 5] => crate::sets::with_servers;
    two_processes_share_a_service on [2] =>
        |n| crate::offload::with_processes(n, crate::offload::on_threads);
    two_processes_share_the_firmware on [2] =>
        |n| crate::offload::with_processes(n, crate::offload::on_firmware);
    long_messages_pass_through_a_window_within_the_budget on [2] => ranks::window;
    all_scenarios_pass_without_a_window on [2] => ranks::launched;
    a_part_of_the_job_can_be_a_world on [5] => ranks::split;
    a_panic_that_drops_the_world_ends_every_rank on [2, 5] => ranks::unwinding;
    a_rank_serves_a_file_while_it_waits_to_make_a_second_world on [2] => ranks::second_world;
}

#[cfg(feature = "mpi")]
mod ranks {
    use gabion::World;
    use gabion::blocks::{BlockId, Link, Master};
    pub(super) use gabion::mpi::Threading;
    use gabion::mpi::topology::{Color, SimpleCommunicator};
    use gabion::mpi::traits::{Communicator, CommunicatorCollectives};

    use crate::{SCENARIOS, Stage};

    fn run_all(stage: &Stage) {
        for (name, scenario) in SCENARIOS {
            println!("{name}");
            scenario(stage);
        }
    }

    fn thread_count() -> usize {
        std::fs::read_dir("/proc/self/task").unwrap().count()
    }

    pub(super) fn launched(rank_count: u32) {
        run_all(&Stage::new(rank_count));
    }

    pub(super) fn adopted(rank_count: u32, level: Threading) {
        let (universe, provided) = gabion::mpi::initialize_with_threading(level).unwrap();
        assert_eq!(provided, level);
        let adopt = |builder: gabion::WorldBuilder| builder.adopt(&SimpleCommunicator::world());
        let stage = Stage { adopt: Some(adopt), ..Stage::new(rank_count) };
        run_all(&stage);
        let before = thread_count();
        stage.run(|world| {
            let _file = gabion::io::File::scratch(world, std::env::temp_dir())?;
            let _blocks = Master::<()>::builder(world).threads(4).build()?;
            assert_eq!(thread_count() > before, level != Threading::Single);
            Ok(())
        });
        // MPI is still running, and the caller's communicator still works.
        universe.world().barrier();
    }

    /// Returns the shared memory that this process has touched.
    fn shared_mib() -> u64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    }

    pub(super) fn window(_: u32) {
        let world = World::from_env().unwrap();
        let before_mib = shared_mib();
        // Each of two blocks sends the other 40 MiB.
        let send = |budget_bytes| {
            let mut blocks = Master::builder(&world).memory_bytes(budget_bytes).build().unwrap();
            blocks.add_all(2, |_| Link::new(), |_| Ok(0u8)).unwrap();
            let to_other = |link: &mut gabion::blocks::Context<'_>, byte| {
                link.send(BlockId(1 - link.id().0), vec![byte; 1 << 20].as_slice())
            };
            blocks
                .for_each(|_, link| (0..40).try_for_each(|byte: u8| to_other(link, byte)))
                .unwrap();
            blocks.exchange().map(|()| blocks).unwrap()
        };
        for (budget_bytes, expected_mib) in [(u64::MAX, 80..=90), (256 << 20, 4..=10)] {
            let mut blocks = send(budget_bytes);
            let check = |count: &mut u8, bytes: &[u8]| {
                assert!(bytes == vec![*count; 1 << 20]);
                *count += 1;
            };
            blocks.for_each(|count, link| link.receive(|_, bytes| check(count, bytes))).unwrap();
            let grown_mib = shared_mib() - before_mib;
            assert!(expected_mib.contains(&grown_mib), "{grown_mib} MiB");
            world.barrier().unwrap();
            drop(blocks);
            world.barrier().unwrap();
            assert!(shared_mib() - before_mib <= 2, "a master has not given its pages back");
        }
        // These messages outlive the world.
        let blocks = send(u64::MAX);
        world.close().unwrap();
        drop(blocks);
    }

    pub(super) fn huge(rank_count: u32) {
        crate::messages::a_message_above_two_gibibytes_arrives_whole(&Stage::new(rank_count));
    }

    pub(super) fn split(_: u32) {
        let universe = gabion::mpi::initialize().unwrap();
        let rank = universe.world().rank();
        let half = universe.world().split_by_color(Color::with_value(rank % 2)).unwrap();
        let world = World::builder().adopt(&half).unwrap();
        drop(half);
        let same_parity: Vec<_> = (rank % 2..5).step_by(2).collect();
        assert_eq!(world.all_gather(&rank).unwrap(), same_parity);
        // The world is dropped after MPI has been finalized.
        drop(universe);
    }

    pub(super) fn second_world(_: u32) {
        let first = World::from_env().unwrap();
        let file = gabion::io::File::scratch(&first, std::env::temp_dir()).unwrap();
        if first.rank().0 == 1 {
            // Rank 0 hosts the file, and is waiting for this rank by now.
            std::thread::sleep(std::time::Duration::from_millis(300));
            file.write_at(0, b"served").unwrap();
        }
        World::from_env().unwrap().close().unwrap();
        assert_eq!(file.size().unwrap(), 6);
        file.close().unwrap();
    }

    pub(super) fn unwinding(_: u32) {
        let outcome = std::panic::catch_unwind(|| {
            let world = World::from_env().unwrap();
            let mut blocks = Master::<()>::builder(&world).build().unwrap();
            // Rank 1 may leave this barrier, and fail, while others are still in it.
            let _ = world.barrier();
            assert!(world.rank().0 != 1, "on purpose");
            drop(world);
            blocks.exchange().unwrap_err().to_string()
        });
        assert!(
            outcome.as_ref().is_ok_and(|text| text.starts_with("rank 1: panicked"))
                || outcome.is_err()
        );
        let failed_count =
            World::from_env().unwrap().all_reduce(u32::from(outcome.is_err()), |a, b| a + b);
        assert_eq!(failed_count.unwrap(), 1);
    }
}
