//! One set of scenarios for both transports. Each is a test on ranks as threads, and `mpi.rs` runs
//! the same list under `mpirun`.

mod arrays;
mod blocks;
mod checkpoints;
mod collectives;
mod deaths;
mod devices;
mod files;
mod group;
mod losses;
mod messages;
mod migration;
mod mpi;
mod near;
mod offload;
mod points;
mod reductions;
mod sets;
mod spilling;
mod steps;
mod threads;
mod world;

use std::path::PathBuf;

use gabion::blocks::{Master, QueueLoad, Spill, SpillPolicy};
use gabion::io::{File, Options};
use gabion::{Error, Result, World, WorldBuilder};

/// Where a scenario runs.
struct Stage {
    rank_count: u32,
    /// Makes this process's world from a communicator, in place of letting the builder launch.
    adopt: Option<fn(WorldBuilder) -> Result<World>>,
    /// The folder with the `memory` and the `root` of a service that does all I/O.
    offload: Option<PathBuf>,
}

struct Eager;

impl SpillPolicy for Eager {
    fn should_spill(&self, _: &QueueLoad) -> bool {
        true
    }
}

impl Stage {
    fn new(rank_count: u32) -> Self {
        Self { rank_count, adopt: None, offload: None }
    }

    fn options(&self) -> Options {
        self.offload
            .iter()
            .fold(Options::new(), |options, home| options.offload(home.join("memory")))
    }

    /// Returns where files may lie.
    fn root(&self) -> PathBuf {
        self.offload.as_ref().map_or_else(std::env::temp_dir, |home| home.join("root"))
    }

    fn scratch(&self, world: &World) -> Result<File> {
        match self.offload {
            Some(_) => self.options().create(world, self.root().join("scratch")),
            None => File::scratch(world, self.root()),
        }
    }

    /// Makes a world of small nodes under a narrow tree, so that relays have work to do.
    fn try_run(&self, work: impl Fn(&World) -> Result<()> + Sync) -> Result<()> {
        let builder = World::builder().ranks(self.rank_count).ranks_per_node(2).radix(2);
        match self.adopt {
            Some(adopt) => adopt(builder)?.run(work),
            None => builder.run(work).map(drop),
        }
    }

    #[track_caller]
    fn run(&self, work: impl Fn(&World) -> Result<()> + Sync) {
        self.try_run(work).unwrap();
    }

    /// Runs `work` on a master in memory, and on one that must spill blocks and messages.
    #[track_caller]
    fn with_masters<B: Send + Spill>(&self, work: impl Fn(&mut Master<B>) -> Result<()> + Sync) {
        self.run(|world| {
            let builder = || Master::builder(world).threads(2);
            work(&mut builder().build()?)?;
            work(
                &mut builder()
                    .resident_blocks(2)
                    .memory_bytes(1 << 20)
                    .spill_policy(Eager)
                    .build()?,
            )
        });
    }

    /// Checks that `work` fails on every rank, and that each rank's message holds `cause`.
    #[track_caller]
    fn fails_everywhere(&self, cause: &str, work: impl Fn(&World) -> Result<()> + Sync) {
        let messages = parking_lot::Mutex::new(Vec::new());
        let note = |error: &Error| messages.lock().push(error.to_string());
        let outcome =
            self.try_run(|world| work(world).and_then(|()| world.barrier()).inspect_err(note));
        note(&outcome.unwrap_err());
        for message in messages.into_inner() {
            assert!(message.contains(cause), "{message:?} does not say {cause:?}");
        }
    }
}

macro_rules! scenarios {
    ($($module:ident { $($name:ident,)* })*) => {
        #[cfg(feature = "mpi")]
        const SCENARIOS: &[(&str, fn(&Stage))] = &[$($((stringify!($name), $module::$name),)*)*];

        $($(
            #[test]
            fn $name() {
                for rank_count in [1, 2, 5] {
                    $module::$name(&Stage::new(rank_count));
                }
            }
        )*)*
    };
}

scenarios! {
    world {
        collectives_keep_rank_order,
        an_error_on_one_rank_ends_all_with_its_message,
        a_panic_on_one_rank_ends_all_with_its_message,
        a_rank_that_leaves_early_is_named,
        ranks_in_different_collectives_are_named,
    }
    collectives {
        slices_of_any_length_combine_in_the_same_pairs,
        a_root_that_runs_ahead_loses_no_broadcast,
        many_long_values_fold_from_the_left,
        a_rank_that_always_comes_last_to_a_collective_still_serves,
        any_two_different_collectives_are_an_error_and_no_hang,
    }
    steps {
        steps_without_a_barrier_give_the_results_of_exchanges,
        a_reduction_without_a_barrier_gives_the_results_of_one_with,
        a_master_can_be_dropped_right_after_its_last_step_has_sent,
        steps_that_would_hang_or_lose_messages_are_refused,
    }
    group {
        broadcasts_reach_their_job_in_one_order_in_every_mode,
        groups_and_contexts_overlap_without_mixing,
        attributes_travel_by_modex_and_by_fetch,
        a_deadline_fails_every_participant_alike,
        a_member_that_is_gone_fails_fences_and_receives_by_name,
        a_member_leaves_when_its_world_closes,
        wrong_calls_are_refused_and_leave_the_launch_standing,
    }
    blocks {
        blocks_can_be_added_found_relinked_released_and_cleared,
        a_tally_folds_in_block_order,
        no_blocks_at_all_are_ordinary,
        a_panic_in_a_pass_ends_every_rank,
        two_masters_do_not_mix_their_messages,
        grid_halos_arrive_with_their_direction,
    }
    messages {
        messages_arrive_once_in_order_and_in_their_round,
        serde_values_of_any_shape_arrive,
        a_message_read_as_the_wrong_type_is_an_error,
        a_message_to_a_missing_block_is_an_error,
        messages_are_taken_once_and_expire_with_their_round,
        a_large_vector_is_moved_within_a_rank,
    }
    spilling {
        skipped_blocks_are_not_loaded_and_deferred_passes_share_a_load,
        an_unchanged_block_is_not_written_again,
        a_block_is_loaded_over_the_one_that_made_room_for_it,
        the_budget_bounds_the_blocks_in_memory,
        a_block_too_large_says_what_would_fit,
        both_kinds_of_queue_spill_by_the_callers_policy,
        the_callers_policy_chooses_the_blocks_that_stay,
        a_block_may_get_more_small_messages_than_the_budget_holds,
        damaged_spills_and_full_storage_are_errors,
    }
    reductions {
        every_pattern_combines_in_block_order,
        a_swap_leaves_each_block_the_sum_of_its_part,
        an_all_to_all_delivers_as_an_exchange_does,
        a_reduction_that_does_not_fit_the_blocks_is_refused,
        iexchange_runs_until_all_is_quiet_and_no_longer,
        iexchange_keeps_each_senders_order_and_the_budget,
        iexchange_does_not_let_messages_lapse,
    }
    points {
        a_sort_is_stable_and_even_for_any_data,
        a_partition_is_even_and_its_links_are_those_of_its_boxes,
        a_point_outside_the_domain_is_named_and_nothing_moves,
    }
    migration {
        blocks_move_with_their_links_and_pending_messages,
        impossible_moves_are_refused,
        balancing_evens_out_declared_and_measured_work,
    }
    checkpoints {
        a_checkpoint_changes_nothing_and_restores_everything,
        damage_is_reported_by_block,
        a_started_checkpoint_holds_its_own_moment,
        a_started_checkpoint_that_fails_ends_the_world,
    }
    arrays {
        halos_fill_the_ghosts_that_the_links_reach,
        a_grid_and_its_halos_survive_a_move_and_a_checkpoint,
        wrong_halos_and_cells_are_named,
        an_array_is_written_in_order_and_read_by_other_blocks,
        an_array_that_cannot_be_moved_leaves_the_world_standing,
    }
    sets {
        every_placement_gives_the_bytes_of_a_serial_model,
        a_set_can_be_changed_in_place_through_a_cursor,
        a_file_or_set_in_place_has_its_name_at_once_and_keeps_what_was_written,
        close_reports_the_failures_that_nobody_collected,
        many_sets_are_open_at_once_and_each_concentrator_counts,
        a_set_that_is_not_closed_leaves_nothing,
        a_subfile_that_changes_during_fuse_stops_it,
        an_idle_writer_fails_if_its_file_was_removed_and_not_if_it_was_renamed,
        a_new_set_that_has_lost_a_subfile_is_not_published,
    }
    near {
        a_crc_and_a_box_are_those_of_the_bytes,
        a_scan_has_the_figures_of_a_plain_loop_in_any_layout,
        a_copy_follows_earlier_writes_and_reaches_any_layout,
        two_handles_on_one_file_keep_their_order,
        checksums_stay_true_through_shared_pieces_cuts_and_moves,
        every_way_to_read_finds_a_flipped_bit_until_it_is_accepted,
        a_checkpoint_is_verified_by_its_own_checksums,
        a_lent_buffer_carries_the_same_bytes,
    }
    files {
        every_rank_reads_what_any_rank_wrote,
        overlapping_writes_keep_their_order,
        a_file_appears_only_when_committed,
        memory_that_is_not_initialized_is_filled_to_its_end,
        a_folder_appears_only_when_it_is_whole,
        an_adopted_folder_keeps_its_files_until_it_is_closed,
        every_rank_reads_all_of_a_striped_scratch,
        ranks_that_end_a_file_in_different_ways_are_named,
        file_errors_reach_the_caller_and_leave_the_world_standing,
        a_file_outlives_the_handle_of_its_host,
        a_direct_file_is_served_by_each_rank_itself,
        lent_buffers_are_free_again_after_a_wait_even_if_the_world_fails,
    }
}
