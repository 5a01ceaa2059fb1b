//! The I/O scenarios with the concentrator in a service: on threads of this process, or as
//! firmware.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gabion::io::{File, Kind, Options, Server};
use gabion::{Result, World};
use gabion_tests::{Service, mix};

use crate::{Stage, files, near, sets};

/// The scenarios that also run through each kind of service.
const SUITE: &[fn(&Stage)] = &[
    files::every_rank_reads_what_any_rank_wrote,
    files::overlapping_writes_keep_their_order,
    files::a_file_appears_only_when_committed,
    files::file_errors_reach_the_caller_and_leave_the_world_standing,
    files::a_file_outlives_the_handle_of_its_host,
    sets::every_placement_gives_the_bytes_of_a_serial_model,
    sets::a_set_can_be_changed_in_place_through_a_cursor,
    sets::a_file_or_set_in_place_has_its_name_at_once_and_keeps_what_was_written,
    sets::close_reports_the_failures_that_nobody_collected,
    sets::many_sets_are_open_at_once_and_each_concentrator_counts,
    sets::a_set_that_is_not_closed_leaves_nothing,
    sets::a_subfile_that_changes_during_fuse_stops_it,
    near::a_crc_and_a_box_are_those_of_the_bytes,
    near::a_scan_has_the_figures_of_a_plain_loop_in_any_layout,
    near::a_copy_follows_earlier_writes_and_reaches_any_layout,
    near::two_handles_on_one_file_keep_their_order,
    near::checksums_stay_true_through_shared_pieces_cuts_and_moves,
    near::every_way_to_read_finds_a_flipped_bit_until_it_is_accepted,
    near::a_checkpoint_is_verified_by_its_own_checksums,
    near::a_lent_buffer_carries_the_same_bytes,
];

/// Runs `work` with the folder that holds a service's `memory` and its `root`.
type Host = fn(&dyn Fn(&Path));

pub(crate) fn home() -> tempfile::TempDir {
    let home = tempfile::Builder::new().prefix("a, b").tempdir().unwrap();
    std::fs::create_dir(home.path().join("root")).unwrap();
    home
}

pub(crate) fn on_threads(work: &dyn Fn(&Path)) {
    let (home, is_over) = (home(), AtomicBool::new(false));
    let server = Server::bind(home.path().join("memory"), home.path().join("root")).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| server.serve(&Options::new(), || is_over.load(SeqCst)).unwrap());
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(home.path())));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}

pub(crate) fn on_firmware(work: &dyn Fn(&Path)) {
    let home = home();
    let mut service =
        Service::firmware(&home.path().join("memory"), &home.path().join("root"), &[]);
    work(home.path());
    service.expect_log("serving on 2 cores");
}

pub(crate) fn stage(rank_count: u32, home: &Path) -> Stage {
    Stage { offload: Some(home.to_owned()), ..Stage::new(rank_count) }
}

fn conforms(home: &Path, rank_counts: &[u32]) {
    for &rank_count in rank_counts {
        for scenario in SUITE {
            scenario(&stage(rank_count, home));
        }
    }
    more_subfiles_than_handles(&stage(2, home));
    stage(2, home).run(|world| overlapping_requests_equal_the_model(world, home, 10_000));
}

#[test]
fn the_service_passes_the_io_scenarios() {
    on_threads(&|home| conforms(home, &[1, 2, 5]));
}

#[test]
#[ignore = "needs QEMU"]
fn the_firmware_passes_the_io_scenarios() {
    // Two ranks meet the firmware under MPI.
    on_firmware(&|home| conforms(home, &[1, 5]));
}

#[test]
#[ignore = "needs QEMU, and is slow"]
fn slow_a_transfer_above_two_gibibytes_through_the_firmware_is_whole() {
    on_firmware(&|home| sets::a_transfer_above_two_gibibytes_is_whole(&stage(2, home)));
}

fn more_subfiles_than_handles(stage: &Stage) {
    let (stub, bytes) =
        (stage.root().join("wide"), Vec::from_iter((0..2000).map(|at| mix(at) as u8)));
    stage.run(|world| {
        let file = stage.options().subfiles(150).stripe_bytes(7).create_set(world, &stub)?;
        file.write_at(0, &bytes).and_then(|()| file.close())?;
        let file = stage.options().open(world, &stub)?;
        assert_eq!(file.start_read(0, vec![0; bytes.len()])?.wait()?, bytes);
        file.close()
    });
}

/// Two ranks make `count` requests that nobody waits for. Within a round each has every other
/// region of the file, in which its requests overlap. In the next round they change places.
fn overlapping_requests_equal_the_model(world: &World, home: &Path, count: u64) -> Result<()> {
    const REGION_BYTES: u64 = 20_000;
    const REGION_COUNT: u64 = 8;
    const ROUND_COUNT: u64 = 500;
    let options = Options::new().offload(home.join("memory")).subfiles(3).stripe_bytes(15_000);
    let (file, path) =
        (options.create_set(world, home.join("root/model"))?, home.join("root/model"));
    let mut model = vec![0; (REGION_COUNT * REGION_BYTES) as usize];
    for round in 0..count / ROUND_COUNT {
        let mut pending = Vec::new();
        for index in round * ROUND_COUNT..(round + 1) * ROUND_COUNT {
            let (region, len) =
                (mix(index) % REGION_COUNT, 1 + mix(!index) % [16, 900, 9000][index as usize % 3]);
            let offset = region * REGION_BYTES + (mix(index) >> 8) % (REGION_BYTES - len);
            let (part, is_write) =
                (&mut model[offset as usize..][..len as usize], mix(index) >> 63 == 0);
            if is_write {
                part.iter_mut()
                    .zip(0..)
                    .for_each(|(byte, at): (_, u64)| *byte = (index + at) as u8);
            }
            if (region + round) % 2 == u64::from(world.rank().0) {
                let transfer = if is_write {
                    file.start_write(offset, part.to_vec())
                } else {
                    file.start_read(offset, vec![0xee; part.len()])
                };
                pending.push((index, transfer?, part.to_vec()));
            }
        }
        for (index, transfer, expected) in pending {
            assert!(transfer.wait()? == expected, "request {index}");
        }
        world.barrier()?;
    }
    let counters = file.statistics()?[0].1;
    assert!(counters.request_count(Kind::Read) + counters.request_count(Kind::Write) >= count);
    file.close()?;
    let mut stored = vec![1; model.len()];
    File::open(world, path)?.read_at(0, &mut stored)?;
    assert!(stored == model);
    Ok(())
}

/// Under `mpirun`, each rank is a client of its own. Rank 0 starts the service.
#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub(crate) fn with_processes(rank_count: u32, host: Host) {
    let work = |home: &Path| {
        let share = |world: &World| world.broadcast(gabion::Rank::HEAD, || Ok(home.to_owned()));
        let home: PathBuf = World::builder().run(share).unwrap().remove(0);
        let stage = stage(rank_count, &home);
        for scenario in SUITE {
            scenario(&stage);
        }
        stage.run(|world| overlapping_requests_equal_the_model(world, &home, 100_000));
    };
    let rank = World::builder().run(|world| Ok(world.rank().0)).unwrap()[0];
    if rank == 0 { host(&work) } else { work(Path::new("")) }
}
