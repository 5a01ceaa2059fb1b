use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use gabion::io::{self, Copier, File, Kind, Options, Placement};
use gabion::{Rank, Result, World};
use gabion_tests::mix;

use crate::Stage;

/// Runs `work` with the path of a stub that all ranks agree on.
pub(crate) fn with_stub(stage: &Stage, work: impl Fn(&World, PathBuf) -> Result<()> + Sync) {
    stage.run(|world| {
        let own = tempfile::tempdir_in(stage.root())?;
        work(world, world.broadcast(Rank::HEAD, || Ok(own.path().join("set")))?)?;
        world.barrier()
    });
}

fn file_count(stub: &Path) -> usize {
    let entries = std::fs::read_dir(stub.parent().unwrap()).unwrap().flatten();
    entries.filter(|entry| !gabion_tests::is_unlinked(&entry.file_name())).count()
}

pub(crate) fn every_placement_gives_the_bytes_of_a_serial_model(stage: &Stage) {
    const REGION_BYTES: u64 = 60_000;
    let last = Placement::Ranks(vec![Rank(stage.rank_count - 1)]);
    let placements = [
        Placement::PerNode(1),
        Placement::PerNode(2),
        Placement::EveryNth(3),
        Placement::Total(2),
        last,
        Placement::Direct,
    ];
    let writes = |rank: u64| {
        (0..200).map(move |index| {
            let (bits, len) = (mix(rank << 32 | index), [1, 300, 9000][index as usize % 3]);
            (
                rank * REGION_BYTES + bits % (REGION_BYTES - len),
                vec![(bits >> 40) as u8; len as usize],
            )
        })
    };
    let mut model = Vec::new();
    for (offset, bytes) in (0..stage.rank_count.into()).flat_map(writes) {
        model.resize(model.len().max(offset as usize + bytes.len()), 0);
        model[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
    with_stub(stage, |world, stub| {
        for (placement, stripe_bytes) in placements.iter().zip([4096, 37, 1000, 1 << 20, 5000, 777])
        {
            let options =
                stage.options().placement(placement.clone()).subfiles(7).stripe_bytes(stripe_bytes);
            let file = options.create_set(world, &stub)?;
            // Nobody waits for these, and they overlap.
            writes(world.rank().0.into())
                .try_for_each(|(offset, bytes)| file.start_write(offset, bytes).map(drop))?;
            file.close()?;
            assert_eq!(file_count(&stub), 1 + 7 + 1, "the old set is gone");

            let file = stage.options().open(world, &stub)?;
            let read = file.start_read(0, vec![1; model.len() + 9])?.wait()?;
            assert!(read == [&model[..], &[0; 9]].concat() && file.size()? == model.len() as u64);
            file.close()?;
        }
        Ok(())
    });
}

pub(crate) fn a_set_can_be_changed_in_place_through_a_cursor(stage: &Stage) {
    with_stub(stage, |world, stub| {
        stage.options().subfiles(3).stripe_bytes(2).create_set(world, &stub)?.close()?;
        let file = stage.options().writable(true).sync_each_write(true).open(world, &stub)?;
        if world.rank().0 == world.rank_count() - 1 {
            let mut cursor = file.cursor();
            write!(cursor, "hello, world")?;
            file.set_size(5)?;
            assert_eq!(cursor.seek(SeekFrom::End(4))?, 9);
            embedded_io::Write::write_all(&mut cursor, b"!")?;
            assert!(cursor.seek(SeekFrom::Current(-11)).is_err());
        }
        world.barrier()?;
        // A writer that died now would leave a set that opens, although a subfile ends in a hole.
        assert_eq!(io::inspect(&stub, &stage.options())?.problems, [""; 0]);
        let mut text = String::new();
        file.cursor().read_to_string(&mut text)?;
        assert_eq!(text, "hello\0\0\0\0!");
        file.close()?;
        let inspection = io::inspect(&stub, &stage.options())?;
        assert_eq!((inspection.logical_bytes, inspection.problems.len()), (10, 0));
        Ok(())
    });
}

pub(crate) fn close_reports_the_failures_that_nobody_collected(stage: &Stage) {
    with_stub(stage, |world, stub| {
        stage.options().subfiles(2).stripe_bytes(4).create_set(world, &stub)?.close()?;
        let file = stage.options().open(world, &stub)?;
        assert!(file.start_write(0, vec![1])?.wait().is_err());
        if world.rank().0 == world.rank_count() - 1 {
            drop([
                file.start_write(3, vec![1; 2])?,
                file.start_read(0, vec![0])?,
                file.start_write(77, vec![1])?,
            ]);
        }
        let message = file.close().unwrap_err().to_string();
        let parts = ["2 transfers failed", "write at 3: Bad file descriptor", "write at 77"];
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        Ok(())
    });
}

pub(crate) fn many_sets_are_open_at_once_and_each_concentrator_counts(stage: &Stage) {
    with_stub(stage, |world, stub| {
        let (apart, options) = (stub.with_file_name("apart"), stage.options().stripe_bytes(1));
        std::fs::create_dir_all(&apart)?;
        let create = |index: u8| {
            options
                .clone()
                .subfile_dir(&apart)
                .create_set(world, stub.with_extension(index.to_string()))
        };
        let files = (0..20).map(create).collect::<Result<Vec<_>>>()?;
        let hosts = (0..world.rank_count()).step_by(2).map(Rank);
        assert_eq!(
            files[0].concentrators(),
            Vec::from_iter(hosts.filter(|_| stage.offload.is_none()))
        );
        let written = || {
            let all = files[0].statistics()?.into_iter();
            let bytes = all.map(|(_, counters)| counters.bytes(Kind::Write)).sum::<u64>();
            world.barrier().map(|()| bytes)
        };
        let before = written()?;
        (0..)
            .zip(&files)
            .try_for_each(|(index, file)| file.write_at(world.rank().0.into(), &[index]))?;
        world.barrier()?;
        assert_eq!(written()? - before, 20 * u64::from(world.rank_count()));
        files.into_iter().try_for_each(File::close)?;
        let mut bytes = vec![0; world.rank_count() as usize];
        stage.options().open(world, stub.with_extension("13"))?.read_at(0, &mut bytes)?;
        assert!(bytes.iter().all(|&byte| byte == 13) && file_count(&stub) == 21);
        Ok(())
    });
}

pub(crate) fn a_set_that_is_not_closed_leaves_nothing(stage: &Stage) {
    with_stub(stage, |world, stub| {
        let create = || stage.options().subfiles(4).create_set(world, &stub);
        let first = create()?;
        assert!(create().unwrap_err().to_string().contains("another run is changing it"));
        first.discard()?;
        drop(create()?);
        world.barrier()?;
        assert_eq!(file_count(&stub), 0);
        Ok(())
    });
}

pub(crate) fn a_subfile_that_changes_during_fuse_stops_it(stage: &Stage) {
    let folder = tempfile::tempdir_in(stage.root()).unwrap();
    stage.fails_everywhere("_1_of_2\": it changed while it was being read", |world| {
        let stub = world.broadcast(Rank::HEAD, || Ok(folder.path().join("set")))?;
        let file = stage.options().subfiles(2).stripe_bytes(3).create_set(world, &stub)?;
        file.write_at(0, b"abcdef")?;
        file.close()?;
        let subfile = io::inspect(&stub, &stage.options())?
            .config
            .to_str()
            .unwrap()
            .replace(".config", "_1_of_2");
        let meddle = move |_| gabion_tests::set_time(subfile.as_ref(), std::time::UNIX_EPOCH);
        let outcome = Copier::new(world)
            .options(stage.options())
            .progress(meddle)
            .fuse_and_remove(&stub, None);
        assert!(
            world.rank() != Rank::HEAD || (file_count(&stub), stub.metadata()?.len()) == (4, 0)
        );
        outcome.map(drop)
    });
}

pub(crate) fn an_idle_writer_fails_if_its_file_was_removed_and_not_if_it_was_renamed(
    stage: &Stage,
) {
    type Meddle = fn(&Path) -> Result<()>;
    let fuse_and_remove: Meddle = |stub| {
        let other = World::builder().local().build()?;
        Copier::new(&other).fuse_and_remove(stub, Some(&stub.with_file_name("fused"))).map(drop)
    };
    let remove: Meddle = |path| Ok(std::fs::remove_file(path)?);
    let overwrite: Meddle = |path| Ok(std::fs::write(path, "a serial program's")?);
    let rename: Meddle = |path| Ok(std::fs::rename(path, path.with_file_name("renamed"))?);
    for (is_set, meddle, is_lost) in [
        (true, fuse_and_remove, true),
        (true, remove, true),
        (true, overwrite, true),
        (true, rename, false),
        (false, remove, true),
    ] {
        with_stub(stage, |world, stub| {
            let create = if is_set { Options::create_set } else { Options::create };
            create(&stage.options().subfiles(3), world, &stub)?.close()?;
            let file = stage.options().writable(true).open(world, &stub)?;
            let left_count =
                world.broadcast(Rank::HEAD, || meddle(&stub).map(|()| file_count(&stub)))?;
            file.write_at(0, b"late")?;
            let error = file.close().err().map(|error| error.to_string());
            assert_eq!(error.is_some_and(|text| text.contains("removed or replaced")), is_lost);
            assert_eq!(file_count(&stub), left_count, "no config has come back");
            Ok(())
        });
    }
}

pub(crate) fn a_new_set_that_has_lost_a_subfile_is_not_published(stage: &Stage) {
    with_stub(stage, |world, stub| {
        let file = stage.options().subfiles(3).create_set(world, &stub)?;
        world.broadcast(Rank::HEAD, || {
            let mut paths =
                std::fs::read_dir(stub.with_file_name(""))?.flatten().map(|entry| entry.path());
            Ok(std::fs::remove_file(
                paths.find(|path| path.to_string_lossy().ends_with("3_of_3")).unwrap(),
            )?)
        })?;
        assert!(file.close().unwrap_err().to_string().contains("3_of_3\": it was removed"));
        assert_eq!(file_count(&stub), 0);
        Ok(())
    });
}

/// The last two of `rank_count` ranks only serve.
pub(crate) fn with_servers(rank_count: u32) {
    let builder = World::builder().ranks(rank_count).io_servers(2);
    let own = tempfile::tempdir().unwrap();
    let work = |world: &World| {
        let file = Options::new()
            .stripe_bytes(1)
            .create_set(world, world.broadcast(Rank::HEAD, || Ok(own.path().join("set")))?)?;
        assert_eq!(file.concentrators(), [Rank(rank_count - 2), Rank(rank_count - 1)]);
        file.write_at(world.rank().0.into(), &[7])?;
        world.barrier()?;
        assert_eq!((file.size()?, world.rank_count()), (u64::from(rank_count - 2), rank_count - 2));
        file.close()
    };
    builder.clone().run(work).unwrap();
    let failure = builder.run(|_| Err::<(), _>(gabion::Error::other("no luck")));
    assert!(failure.unwrap_err().to_string().contains("no luck"));
}

/// One call of more than 2 GiB, by a rank that hosts the concentrator and by one that does not.
pub(crate) fn a_transfer_above_two_gibibytes_is_whole(stage: &Stage) {
    const BYTES: usize = (1 << 31) + 4097;
    stage.run(|world| {
        let file = stage.scratch(world)?;
        let mut bytes = vec![0; BYTES];
        for writer in [0, 1] {
            if world.rank().0 == writer {
                let page = [writer as u8 + 1; 4096];
                bytes.chunks_mut(4096).for_each(|all| all.copy_from_slice(&page[..all.len()]));
                file.write_at(1, &bytes)?;
            }
            world.barrier()?;
            if world.rank().0 != writer {
                file.read_at(1, &mut bytes)?;
                assert!(
                    bytes.chunks(4096).all(|page| page == &[writer as u8 + 1; 4096][..page.len()])
                );
            }
        }
        file.close()
    });
}

pub(crate) fn a_file_or_set_in_place_has_its_name_at_once_and_keeps_what_was_written(
    stage: &Stage,
) {
    with_stub(stage, |world, stub| {
        let options = stage.options().in_place(true).subfiles(2).stripe_bytes(3);
        for (turn, is_set) in (0..).zip([false, false, true, true, false]) {
            let file = if is_set {
                options.create_set(world, &stub)
            } else {
                options.create(world, &stub)
            }?;
            assert_eq!(file.size()?, 0);
            assert_eq!(io::subfiles(&stub, &options)?.len(), if is_set { 2 } else { 0 });
            world.barrier()?;
            file.write_at(world.rank().0.into(), &[turn])?;
            world.barrier()?;
            file.discard()?;
            let (file, mut bytes) =
                (options.open(world, &stub)?, vec![9; stage.rank_count as usize]);
            file.read_at(0, &mut bytes)?;
            file.close()?;
            assert!(bytes.iter().all(|&byte| byte == turn));
            assert_eq!(file_count(&stub), if is_set { 4 } else { 1 });
            world.barrier()?;
        }
        Ok(())
    });
}
