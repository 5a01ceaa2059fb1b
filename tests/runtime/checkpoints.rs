use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gabion::blocks::{BlockId, Link, Master};
use gabion::io::{File, Options};
use gabion::{Error, Rank, Result, World};

use crate::Stage;
use crate::migration::{prepare, verify};

/// Runs `work` with a path in a new folder that all ranks know.
pub(crate) fn with_path(world: &World, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = (world.rank() == Rank::HEAD).then(tempfile::tempdir).transpose()?;
    let path: PathBuf =
        world.broadcast(Rank::HEAD, || Ok(folder.as_ref().unwrap().path().join("saved")))?;
    work(&path).and_then(|()| world.barrier())
}

pub(crate) fn a_checkpoint_changes_nothing_and_restores_everything(stage: &Stage) {
    stage.with_masters(|blocks| {
        let world = &blocks.world().clone();
        with_path(world, |path| {
            prepare(blocks, 2500)?;
            blocks.checkpoint(File::create(world, path)?, &"first")?;
            // A file that cannot be written costs neither the blocks nor the old checkpoint.
            let failure = blocks.checkpoint(File::open(world, path)?, &"never");
            assert!(matches!(failure, Err(Error::File { .. })), "{failure:?}");
            for state in ["first", "second"] {
                verify(blocks, 2500)?;
                blocks.clear()?;
                assert_eq!(blocks.restore::<String>(File::open(world, path)?)?, state);
                let set =
                    Options::new().subfiles(3).stripe_bytes(10_000).create_set(world, path)?;
                blocks.checkpoint(set, &"second")?;
            }
            verify(blocks, 2500)
        })
    });
}

pub(crate) fn damage_is_reported_by_block(stage: &Stage) {
    stage.with_masters(|blocks| {
        let world = &blocks.world().clone();
        with_path(world, |path| {
            blocks.add_all(9, |_| Link::new(), |id| Ok(vec![100 + id.0 as u8; 50]))?;
            blocks.checkpoint(File::create(world, path)?, &())?;
            let whole = std::fs::read(path)?;
            let problem = blocks.restore::<()>(File::open(world, path)?).unwrap_err().to_string();
            assert_eq!(problem, "a checkpoint can be restored only into an empty master");
            blocks.clear()?;
            let place =
                |id: u8| whole.windows(50).position(|run| run == [100 + id; 50]).unwrap() + 7;
            for (flips, len, text) in [
                (vec![place(8), place(2)], whole.len(), "blocks 2, 8 are damaged"),
                (vec![place(0)], whole.len(), "block 0 is damaged"),
                (vec![], whole.len() - 20, "its index is damaged or cut off"),
                (vec![30], whole.len(), "its header is damaged"),
                (vec![17], whole.len(), "it has format version 257, and this Gabion reads [1, 2]"),
                (vec![], 0, "it is not a checkpoint"),
            ] {
                let mut bytes = whole[..len].to_vec();
                for at in flips {
                    bytes[at] ^= 1;
                }
                world.barrier()?;
                world.broadcast(Rank::HEAD, || Ok(std::fs::write(path, bytes)?))?;
                let error = blocks.restore::<()>(File::open(world, path)?).unwrap_err();
                assert_eq!(
                    (error.to_string(), blocks.len()),
                    (format!("cannot restore {path:?}: {text}"), 0)
                );
            }
            Ok(())
        })
    });
}

/// Restores `path` into a new master, checks the blocks, and returns the state.
fn restored_state(world: &World, path: &Path) -> Result<String> {
    let mut blocks = Master::builder(world).build()?;
    let state = blocks.restore(File::open(world, path)?)?;
    verify(&mut blocks, 2500).map(|()| state)
}

pub(crate) fn a_started_checkpoint_holds_its_own_moment(stage: &Stage) {
    stage.with_masters(|blocks| {
        let world = &blocks.world().clone();
        with_path(world, |path| {
            let new_set =
                || Options::new().subfiles(3).stripe_bytes(10_000).create_set(world, path);
            prepare(blocks, 2500)?;
            // The next one is created while the last is still being written.
            blocks.start_checkpoint(File::create(world, path)?, &"first")?;
            blocks.start_checkpoint(new_set()?, &"second")?;
            blocks.start_checkpoint(new_set()?, &"third")?;
            verify(blocks, 2500)?;
            blocks.clear()?;
            assert_eq!(restored_state(world, path)?, "third");
            blocks.finish_checkpoint()
        })
    });
}

pub(crate) fn a_started_checkpoint_that_fails_ends_the_world(stage: &Stage) {
    stage.fails_everywhere("cannot write", |world| {
        let mut blocks = Master::builder(world).build()?;
        prepare(&mut blocks, 10)?;
        blocks.start_checkpoint(File::open(world, std::env::current_exe()?)?, &())?;
        loop {
            blocks.exchange()?;
        }
    });
}

#[test]
fn a_started_checkpoint_gets_its_name_without_another_call() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("saved");
    let run = |world: &World| {
        let mut blocks = Master::builder(world).build()?;
        prepare(&mut blocks, 2500)?;
        blocks.start_checkpoint(File::create(world, path)?, &(7, 0.5))?;
        let deadline = Instant::now() + Duration::from_secs(60);
        while !path.exists() {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    };
    World::builder().ranks(5).ranks_per_node(2).radix(2).run(run).unwrap();
    restore_on(2, path, 2500);
}

#[test]
fn closing_the_world_or_dropping_the_master_finishes_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    for is_closed_first in [true, false] {
        let path = &folder.path().join(is_closed_first.to_string());
        let run = |can_write: bool| {
            let world = World::builder().build()?;
            let mut blocks = Master::builder(&world).build()?;
            prepare(&mut blocks, 10)?;
            let file =
                if can_write { File::create(&world, path) } else { File::open(&world, path) };
            blocks.start_checkpoint(file?, &(7, 0.5))?;
            if !is_closed_first {
                drop(blocks);
                assert!(path.exists());
            }
            world.close()
        };
        run(true).unwrap();
        assert!(run(false).unwrap_err().to_string().contains("cannot write"));
        restore_on(2, path, 10);
    }
}

#[test]
fn a_started_checkpoint_does_not_replace_a_later_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("saved");
    let run = |world: &World| {
        let (mut large, mut small) =
            (Master::builder(world).build()?, Master::builder(world).build()?);
        prepare(&mut large, 100_000)?;
        prepare(&mut small, 2500)?;
        let (first, second) = (File::create(world, path)?, File::create(world, path)?);
        large.start_checkpoint(first, &"first")?;
        small.checkpoint(second, &"second")?;
        restored_state(world, path)
    };
    assert_eq!(World::builder().ranks(2).run(run).unwrap(), ["second"; 2]);
}

#[test]
fn a_rank_that_gives_up_after_starting_a_checkpoint_keeps_it_and_is_the_cause() {
    for (culprit, panics) in [(0, false), (2, false), (1, true)] {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("saved");
        let run = |world: &World| {
            let mut blocks = Master::builder(world).build()?;
            prepare(&mut blocks, 10)?;
            blocks.start_checkpoint(File::create(world, path)?, &(7, 0.5))?;
            if world.rank() == Rank(culprit) {
                assert!(!panics, "it diverged");
                return Err(Error::other("it diverged"));
            }
            blocks.exchange()
        };
        let message = World::builder().ranks(3).run(run).unwrap_err().to_string();
        assert!(message.ends_with("it diverged"), "{message}");
        restore_on(2, path, 10);
    }
}

fn restore_on(rank_count: u32, path: &Path, scale: usize) {
    let run = |world: &World| {
        let mut blocks = Master::builder(world).resident_blocks(1).build()?;
        assert_eq!(blocks.restore::<(u32, f64)>(File::open(world, path)?)?, (7, 0.5));
        verify(&mut blocks, scale)
    };
    World::builder().ranks(rank_count).run(run).unwrap();
}

fn save_on(rank_count: u32, path: &Path, scale: usize) {
    let run = |world: &World| {
        let mut blocks = Master::builder(world).build()?;
        prepare(&mut blocks, scale)?;
        blocks.move_blocks([(BlockId(0), Rank(1))])?;
        blocks.checkpoint(File::create(world, path)?, &(7, 0.5))
    };
    World::builder().ranks(rank_count).run(run).unwrap();
}

#[test]
fn a_checkpoint_restarts_on_any_number_of_ranks() {
    let folder = tempfile::tempdir().unwrap();
    save_on(3, &folder.path().join("saved"), 3000);
    for count in [1, 2, 4, 11] {
        restore_on(count, &folder.path().join("saved"), 3000);
    }
}

#[test]
fn version_1_of_the_format_stays_readable() {
    restore_on(3, &gabion_tests::workspace().join("tests/data/checkpoint_v1"), 1);
}

#[test]
#[ignore = "needs git's history"]
fn each_releases_own_checkpoint_is_restored() {
    for release in gabion_tests::releases() {
        restore_on(3, &release.join("tests/data/checkpoint_v1"), 1);
    }
}

/// Is set, to the checkpoint's path, in the process that the test kills.
const VICTIM_MARK: &str = "GABION_TEST_CHECKPOINT";

#[test]
fn a_kill_while_writing_leaves_the_previous_checkpoint_whole() {
    if let Some(path) = std::env::var_os(VICTIM_MARK) {
        (0..10_000).for_each(|_| save_on(2, path.as_ref(), 30_000));
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved");
    save_on(2, &path, 30_000);
    for delay_ms in (0..20).map(|index| 10 + 3 * index) {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command
            .env(VICTIM_MARK, &path)
            .arg("a_kill_while_writing")
            .stdout(std::process::Stdio::null());
        let mut victim = command.spawn().unwrap();
        std::thread::sleep(Duration::from_millis(delay_ms));
        victim.kill().unwrap();
        assert_eq!(victim.wait().unwrap().code(), None);
        restore_on(3, &path, 30_000);
    }
}
