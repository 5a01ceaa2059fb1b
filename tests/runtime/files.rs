use std::io::ErrorKind;

use gabion::blocks::{Link, Master};
use gabion::io::{File, Kind, Options, Placement};
use gabion::{Error, Rank, Result};
use gabion_tests::mix;

use crate::Stage;

fn pattern(offset: u64, len: u64) -> Vec<u8> {
    (offset..offset + len).map(|at| mix(at / 64) as u8 ^ at as u8).collect()
}

pub(crate) fn every_rank_reads_what_any_rank_wrote(stage: &Stage) {
    const BLOCK_BYTES: u64 = 1_300_001;
    stage.run(|world| {
        let file = stage.scratch(world)?;
        let mut blocks = Master::builder(world).threads(3).build()?;
        blocks.add_all(11, |_| Link::new(), |id| Ok(u64::from(id.0) * BLOCK_BYTES))?;
        blocks.for_each(|&mut offset, _| file.write_at(offset, &pattern(offset, BLOCK_BYTES)))?;
        world.barrier()?;

        // This is more than a client's credit, and ends past the end.
        let mut all = vec![1; 11 * BLOCK_BYTES as usize + 100];
        file.read_at(0, &mut all)?;
        assert!(all == [pattern(0, 11 * BLOCK_BYTES), vec![0; 100]].concat());
        let mut few = [[0; 3]; 2000];
        file.read_vectored_at((0..).step_by(1000).zip(few.iter_mut().map(|bytes| &mut bytes[..])))?;
        assert!(few.iter().zip(all.chunks(1000)).all(|(read, all)| all.starts_with(read)));
        assert_eq!(file.size()?, 11 * BLOCK_BYTES);
        world.barrier()?;

        file.set_size(5)?;
        file.sync()?;
        assert_eq!(file.size()?, 5);
        file.close()
    });
}

pub(crate) fn overlapping_writes_keep_their_order(stage: &Stage) {
    const REGION_BYTES: usize = 200_000;
    stage.run(|world| {
        let file = stage.scratch(world)?;
        let (base, mut model) = (world.rank().index() * REGION_BYTES, vec![0; REGION_BYTES]);
        let write = |index: u64| {
            let len = [1, 100, 5000, 70_000][mix(index) as usize % 4];
            (mix(!index) as usize % (REGION_BYTES - len), vec![index as u8; len])
        };
        let writes: Vec<_> = (0..1000).map(write).collect();
        for (at, bytes) in writes.iter() {
            model[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        file.write_vectored_at(writes.iter().map(|(at, bytes)| ((base + at) as u64, &bytes[..])))?;
        let mut read = vec![0; REGION_BYTES];
        file.read_at(base as u64, &mut read)?;
        assert!(read == model);
        file.close()
    });
}

pub(crate) fn a_file_appears_only_when_committed(stage: &Stage) {
    stage.run(|world| {
        // Only the head's path counts, because only the head touches the file system.
        let folder = tempfile::tempdir_in(stage.root())?;
        let path = folder.path().join("out");
        std::fs::write(&path, "old")?;
        for (is_committed, expected) in [(false, "old"), (true, "new")] {
            let file = stage.options().create(world, &path)?;
            file.write_at(0, b"new")?;
            assert_eq!(std::fs::read_to_string(&path)?, "old");
            if is_committed { file.close_synced() } else { file.discard() }?;
            assert!(world.rank() != Rank::HEAD || std::fs::read_to_string(&path)? == expected);
            assert_eq!(std::fs::read_dir(folder.path())?.count(), 1);
        }
        Ok(())
    });
}

pub(crate) fn ranks_that_end_a_file_in_different_ways_are_named(stage: &Stage) {
    type End = fn(File) -> Result<()>;
    let ends: [(&str, End); 2] =
        [("is discarding file", File::discard), ("is closing and syncing", File::close_synced)];
    for (cause, end) in ends.into_iter().filter(|_| stage.rank_count > 1) {
        let folder = tempfile::tempdir_in(stage.root()).unwrap();
        stage.fails_everywhere(cause, |world| {
            let file = stage.options().create(world, folder.path().join("out"))?;
            if world.rank() == Rank::HEAD { file.close() } else { end(file) }
        });
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

pub(crate) fn file_errors_reach_the_caller_and_leave_the_world_standing(stage: &Stage) {
    let kind = |error: Error| io_kind(&error);
    stage.run(|world| {
        let folder = tempfile::tempdir_in(stage.root())?;
        let path = folder.path().join("in");
        assert_eq!(
            stage.options().open(world, &path).map_err(kind).err(),
            Some(ErrorKind::NotFound)
        );
        assert_eq!(
            stage.options().create(world, path.join("x")).map_err(kind).err(),
            Some(ErrorKind::NotFound)
        );
        assert_eq!(
            stage.options().open(world, folder.path()).map_err(kind).err(),
            Some(ErrorKind::IsADirectory)
        );
        std::fs::write(&path, "abc")?;
        let file = stage.options().open(world, &path)?;
        assert!(file.write_at(0, b"x").is_err() && file.set_size(0).is_err());
        assert_eq!(file.read_at(u64::MAX, &mut [0]).map_err(kind), Err(ErrorKind::InvalidInput));
        let mut bytes = [0; 3];
        file.read_at(0, &mut bytes)?;
        assert_eq!(&bytes, b"abc");
        file.close()
    });
}

fn io_kind(error: &Error) -> ErrorKind {
    match error {
        Error::File { cause, .. } => cause.kind(),
        other => panic!("{other} is not about a file"),
    }
}

pub(crate) fn a_file_outlives_the_handle_of_its_host(stage: &Stage) {
    stage.run(|world| {
        let file = Some(stage.scratch(world)?).filter(|_| world.rank() != Rank::HEAD);
        world.barrier()?;
        file.map_or(Ok(()), |file| file.write_at(0, b"late"))
    });
}

pub(crate) fn a_direct_file_is_served_by_each_rank_itself(stage: &Stage) {
    crate::sets::with_stub(stage, |world, path| {
        let (options, own) = (Options::new().placement(Placement::Direct), world.rank());
        let all = Vec::from_iter(0..world.rank_count() as u8);
        let creators = [Options::create, Options::create_set];
        for (create, write_count) in creators.into_iter().zip([1, 2]) {
            let file = create(&options, world, path.clone())?;
            file.write_at(own.0.into(), &[own.0 as u8])?;
            let [(host, counters)] = file.statistics()?[..] else { panic!("one concentrator") };
            assert_eq!((host, counters.request_count(Kind::Write)), (own, write_count));
            file.close_synced()?;

            let file = options.open(world, &path)?;
            assert_eq!(file.start_read(0, vec![9; all.len()])?.wait()?, all);
            assert!(file.write_at(0, b"x").is_err());
            file.close()?;
        }
        Ok(())
    });
}

pub(crate) fn lent_buffers_are_free_again_after_a_wait_even_if_the_world_fails(stage: &Stage) {
    stage.fails_everywhere("on purpose", |world| {
        let (file, written) = (stage.scratch(world)?, pattern(0, 900_000));
        let mut read = vec![0; written.len()];
        // SAFETY: Here and below, the buffer is left alone until the wait has returned.
        unsafe { file.start_write_lent(0, &written) }?.wait()?;
        // SAFETY: As above.
        unsafe { file.start_read_lent(0, &mut read) }?.wait()?;
        assert!(read == written);
        world.barrier()?;

        // SAFETY: As above.
        let pending = unsafe { file.start_read_lent(0, &mut read) }?;
        world.abort(&Error::other("on purpose"));
        drop(pending.wait());
        read.fill(0);
        std::thread::sleep(std::time::Duration::from_millis(20));
        let outcome = world.check();
        assert!(read.iter().all(|&byte| byte == 0));
        outcome
    });
}

pub(crate) fn a_folder_appears_only_when_it_is_whole(stage: &Stage) {
    crate::sets::with_stub(stage, |world, path| {
        let own = format!("ranks/{}/file", world.rank());
        let fill = |bytes: &[u8]| {
            let folder = gabion::io::Folder::create(world, &path, |_| Ok(()))?;
            assert!(folder.write("../outside", b"").is_err());
            folder.write(&own, bytes)?;
            world.barrier().map(|()| folder)
        };
        fill(b"old")?.close()?;
        let folder = fill(b"new")?;
        world.broadcast(Rank::HEAD, || {
            let mut beside = std::fs::read_dir(path.with_file_name(""))?.flatten();
            let draft = beside.find(|entry| entry.path() != path).unwrap();
            Ok(std::fs::remove_file(draft.path().join(&own))?)
        })?;
        assert!(folder.close().unwrap_err().to_string().contains("draft was removed"));
        assert_eq!(std::fs::read(path.join(&own))?, b"old");
        fill(b"new")?.close_synced()?;
        assert_eq!(std::fs::read(path.join(&own))?, b"new");
        Ok(())
    });
}

pub(crate) fn an_adopted_folder_keeps_its_files_until_it_is_closed(stage: &Stage) {
    crate::sets::with_stub(stage, |world, path| {
        let (own, kept) = (world.rank().to_string(), path.with_file_name("kept"));
        world.broadcast(Rank::HEAD, || Ok(std::fs::create_dir(&kept)?))?;
        let adopt =
            || gabion::io::Folder::create(world, &path, |_| Ok(())).map(|new| new.adopt(&kept));
        adopt()?.write_at(&own, 0, b"first")?;
        world.barrier()?;
        assert!(!path.exists());
        let folder = adopt()?;
        folder.write_at(&own, 5, b", second")?;
        folder.close()?;
        assert_eq!(std::fs::read(path.join(&own))?, b"first, second");
        assert!(!kept.exists());
        Ok(())
    });
}

pub(crate) fn every_rank_reads_all_of_a_striped_scratch(stage: &Stage) {
    const PART_BYTES: usize = 3 << 20;
    stage.run(|world| {
        assert!(File::striped_scratch(world, stage.root().join("none")).is_err());
        let file = File::striped_scratch(world, stage.root())?;
        let rank = world.rank().0;
        file.write_at(u64::from(rank) * PART_BYTES as u64, &vec![rank as u8 + 1; PART_BYTES])?;
        world.barrier()?;
        let mut all = vec![0; world.rank_count() as usize * PART_BYTES];
        file.read_at(0, &mut all)?;
        for (value, part) in (1..).zip(all.chunks(PART_BYTES)) {
            assert!(*part == *vec![value; PART_BYTES]);
        }
        file.close()
    });
}

pub(crate) fn memory_that_is_not_initialized_is_filled_to_its_end(stage: &Stage) {
    stage.run(|world| {
        let file = stage.scratch(world)?;
        world.broadcast(Rank::HEAD, || file.write_at(0, b"abcde"))?;
        let mut bytes = [std::mem::MaybeUninit::new(b'?'); 9];
        file.read_uninit_at((0..).step_by(3).zip(bytes.chunks_mut(3)))?;
        // SAFETY: They were initialized to begin with.
        assert_eq!(unsafe { bytes.assume_init_ref() }, b"abcde\0\0\0\0");
        file.discard()
    });
}
