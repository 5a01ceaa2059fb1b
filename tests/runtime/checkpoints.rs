use std::path::{Path, PathBuf};

use gabion::blocks::{BlockId, Link, Master};
use gabion::io::{File, Options};
use gabion::{Error, Rank, Result, World};

use crate::Stage;
use crate::migration::{prepare, verify};

/// Runs `work` with a path in a new folder that all ranks know.
fn with_path(world: &World, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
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
                (vec![17], whole.len(), "it has format version 257, and this Gabion reads 1"),
                (vec![], 0, "it is not a checkpoint"),
            ] {
                let mut bytes = whole[..len].to_vec();
                flips.into_iter().for_each(|at| bytes[at] ^= 1);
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
    [1, 2, 4, 11]
        .into_iter()
        .for_each(|count| restore_on(count, &folder.path().join("saved"), 3000));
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
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        victim.kill().unwrap();
        assert_eq!(victim.wait().unwrap().code(), None);
        restore_on(3, &path, 30_000);
    }
}
