//! Work near storage and checksums, against plain loops over the same bytes.

use std::os::unix::fs::FileExt;
use std::path::Path;

use gabion::blocks::{Link, Master};
use gabion::io::{self, Copier, File, Options, Placement, Scan, ValueType, Verifier};
use gabion::{Rank, Result, World};
use gabion_tests::mix;

use crate::Stage;
use crate::sets::with_stub;

const FILE_BYTES: u64 = 300_000;

fn noise(seed: u64, bytes: u64) -> Vec<u8> {
    let words = (0..bytes.div_ceil(8)).flat_map(|index| mix(seed << 32 | index).to_le_bytes());
    Vec::from_iter(words.take(bytes as usize))
}

/// Runs `work` on sets of several layouts that hold `bytes`. The first has checksums.
fn with_sets(
    stage: &Stage,
    bytes: &[u8],
    work: impl Fn(&World, &File, &Path) -> Result<()> + Sync,
) {
    with_stub(stage, |world, stub| {
        for (subfile_count, stripe_bytes) in [(3, 10_003), (2, 65_536), (1, 7)] {
            let options = stage.options().subfiles(subfile_count).stripe_bytes(stripe_bytes);
            let file = options.checksums(subfile_count == 3).create_set(world, &stub)?;
            world.broadcast(Rank::HEAD, || file.write_at(0, bytes))?;
            work(world, &file, &stub)?;
            file.close()?;
        }
        Ok(())
    });
}

pub(crate) fn a_crc_and_a_box_are_those_of_the_bytes(stage: &Stage) {
    let bytes = noise(1, FILE_BYTES);
    with_sets(stage, &bytes, |world, file, _| {
        let start = 5 + 1000 * u64::from(world.rank().0);
        assert_eq!(
            file.crc32c(start, FILE_BYTES - start)?,
            crc32c::crc32c(&bytes[start as usize..])
        );
        assert_eq!((file.crc32c(FILE_BYTES, 32)?, file.crc32c(9, 0)?), (0x8a91_36aa, 0));
        for ranges in
            [[2..9, 3..40, 7..8], [0..20, 0..50, 0..98], [19..20, 4..6, 0..98], [1..1, 0..9, 0..9]]
        {
            let mut expected = Vec::<u8>::new();
            for (z, y) in ranges[0].clone().flat_map(|z| ranges[1].clone().map(move |y| (z, y))) {
                let at = |x| (start + 3 * ((z * 50 + y) * 98 + x)) as usize;
                expected.extend(&bytes[at(ranges[2].start)..at(ranges[2].end)]);
            }
            let mut read = vec![0xee; expected.len()];
            file.read_box(start, 3, &[20, 50, 98], &ranges, &mut read)?;
            assert!(read == expected, "{ranges:?}");
        }
        for (ranges, cause) in [([0..1, 0..4], "is no box"), ([0..1, 0..2], "its buffer 1")] {
            let error = file.read_box(0, 1, &[3, 3], &ranges, &mut [0]).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        Ok(())
    });
}

pub(crate) fn a_scan_has_the_figures_of_a_plain_loop_in_any_layout(stage: &Stage) {
    let bytes = noise(2, FILE_BYTES);
    let values = |width| bytes[1..].chunks_exact(width);
    let shorts = Vec::from_iter(values(2).map(|own| i16::from_be_bytes([own[0], own[1]])));
    let longs = Vec::from_iter(values(8).map(|own| u64::from_le_bytes(own.try_into().unwrap())));
    let floats = Vec::from_iter(values(4).map(|own| f32::from_le_bytes(own.try_into().unwrap())));
    let finite = Vec::from_iter(floats.iter().copied().filter(|value| value.is_finite()));
    let mut histogram = [0; 10];
    for value in shorts.iter().filter(|value| (-1000..=1000).contains(*value)) {
        histogram[((value + 1000) as usize / 200).min(9)] += 1;
    }
    let first_sum = std::sync::OnceLock::new();
    with_sets(stage, &bytes, |world, file, _| {
        if world.rank().0 + 1 < world.rank_count() {
            return Ok(());
        }
        let scan = Scan::new(ValueType::I16).big_endian(true).squares_about(3.0);
        let summary = file.scan(1, shorts.len() as u64, &scan.bins(-1000.0, 1000.0, 10))?;
        let wide = shorts.iter().map(|&value| i64::from(value));
        assert_eq!((summary.count(), summary.histogram()), (shorts.len() as u64, &histogram[..]));
        assert_eq!(summary.sum(), wide.clone().sum::<i64>() as f64);
        assert_eq!(
            summary.sum_of_squares(),
            wide.clone().map(|value| (value - 3).pow(2)).sum::<i64>() as f64
        );
        let extremes = [wide.clone().min(), wide.max()].map(|value| value.unwrap().into());
        assert_eq!(summary.integer_extremes(), Some(extremes));

        let summary = file.scan(1, longs.len() as u64, &Scan::new(ValueType::U64))?;
        let extremes =
            [longs.iter().min(), longs.iter().max()].map(|value| (*value.unwrap()).into());
        assert_eq!(summary.integer_extremes(), Some(extremes));

        let summary = file.scan(1, floats.len() as u64, &Scan::new(ValueType::F32))?;
        assert_eq!(
            summary.nan_count(),
            floats.iter().filter(|value| value.is_nan()).count() as u64
        );
        let extremes =
            [f32::min, f32::max].map(|pick| finite.iter().copied().reduce(pick).unwrap());
        assert_eq!(
            (summary.count(), summary.extremes()),
            (finite.len() as u64, Some(extremes.map(f64::from)))
        );
        let sum: f64 = finite.iter().copied().map(f64::from).sum();
        assert!((summary.sum() / sum - 1.0).abs() < 1e-9);
        assert_eq!(summary.sum(), *first_sum.get_or_init(|| summary.sum()));

        assert_eq!(file.scan(1, 0, &Scan::new(ValueType::F64))?.extremes(), None);
        for (high, count) in [(1.0, 0), (1.0, 65_537), (-1.0, 1), (f64::NAN, 1)] {
            assert!(file.scan(0, 1, &Scan::new(ValueType::U8).bins(0.0, high, count)).is_err());
        }
        assert!(file.scan(1, u64::MAX, &Scan::new(ValueType::U16)).is_err());
        Ok(())
    });
}

pub(crate) fn a_copy_follows_earlier_writes_and_reaches_any_layout(stage: &Stage) {
    const SHARE_BYTES: u64 = 50_000;
    let bytes = noise(3, FILE_BYTES);
    with_sets(stage, &bytes, |world, file, stub| {
        let options = stage.options().subfiles(2).stripe_bytes(7777).checksums(true);
        let copy = options.create_set(world, stub.with_extension("copy"))?;
        let start = SHARE_BYTES * u64::from(world.rank().0);
        let mut expected = bytes[start as usize..][..SHARE_BYTES as usize].to_vec();
        expected[20_000..21_000].fill(0);
        // Nobody waits for these.
        file.start_write(start + 20_000, vec![0; 1000])?;
        copy.start_write(start + 9, vec![1; SHARE_BYTES as usize])?;
        file.copy_to(start, SHARE_BYTES, &copy, start + 9)?;
        file.copy_to(start, 20_000, file, start + 30_000)?;
        let mut read = vec![0; SHARE_BYTES as usize];
        copy.read_at(start + 9, &mut read)?;
        assert!(read == expected);
        expected.copy_within(..20_000, 30_000);
        file.read_at(start, &mut read)?;
        assert!(read == expected);
        assert!(file.copy_to(0, 10, file, 9).unwrap_err().to_string().contains("overlap"));
        copy.discard()
    });
}

pub(crate) fn two_handles_on_one_file_keep_their_order(stage: &Stage) {
    with_stub(stage, |world, path| {
        stage.options().create(world, &path)?.close()?;
        let open = || stage.options().writable(true).open(world, &path);
        let (files, start) = ([open()?, open()?], u64::from(world.rank().0) << 18);
        for round in 0..20 {
            let long = files[0].start_write(start, vec![round; 1 << 18])?;
            let short = files[1].start_read(start + (1 << 18) - 1, vec![0xee])?;
            assert_eq!(short.wait()?, [round]);
            long.wait()?;
        }
        files.into_iter().try_for_each(File::close)?;

        // No single command of this copy would overlap itself.
        stage.options().subfiles(2).stripe_bytes(10).create_set(world, &path)?.close()?;
        let files = [open()?, open()?];
        assert!(
            files[0].copy_to(0, 40, &files[1], 10).unwrap_err().to_string().contains("overlap")
        );
        files.into_iter().try_for_each(File::close)
    });
}

fn flip(path: &Path, offset: u64, bit: u64) -> Result<()> {
    let (file, mut byte) =
        (std::fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    Ok(file.write_all_at(&[byte[0] ^ 1 << bit], offset)?)
}

/// Returns the subfile with this `number`, counted from 1, of a set of three.
fn subfile(stub: &Path, number: u64) -> std::path::PathBuf {
    let config = io::inspect(stub, &Options::new()).unwrap().config;
    config.to_str().unwrap().replace(".config", &format!("_{number}_of_3")).into()
}

pub(crate) fn checksums_stay_true_through_shared_pieces_cuts_and_moves(stage: &Stage) {
    with_stub(stage, |world, stub| {
        let options = stage.options().subfiles(3).stripe_bytes(10_003).checksums(true);
        let (file, mut model) = (options.create_set(world, &stub)?, noise(4, 60_000));
        // All ranks write into each piece at once.
        let own = model.chunks(250).enumerate().skip(world.rank().index());
        let own = own.step_by(world.rank_count() as usize);
        file.write_vectored_at(own.map(|(index, bytes)| (250 * index as u64, bytes)))?;
        file.close()?;

        let file = stage.options().writable(true).open(world, &stub)?;
        world.broadcast(Rank::HEAD, || {
            file.set_size(41_111).and_then(|()| file.write_at(90_000, b"end"))
        })?;
        model.truncate(41_111);
        model.resize(90_000, 0);
        model.extend(b"end");
        file.close()?;
        let copier = Copier::new(world).options(stage.options());
        let copy = copier.copy(&stub, stub.with_extension("copy"))?;
        let moved = copier.rename(copy, stub.with_extension("moved"))?;
        for path in [&stub, &moved] {
            let found = Verifier::new(world).options(stage.options()).run(path)?;
            assert_eq!((found.problems, found.checked_bytes), (vec![], 90_003));
            let (file, mut read) = (stage.options().open(world, path)?, vec![1; model.len()]);
            file.read_at(0, &mut read)?;
            assert!(read == model && file.has_checksums());
            file.close()?;
        }
        let direct = Options::new().placement(Placement::Direct).writable(true).open(world, &stub);
        assert_eq!(direct.and_then(File::close).is_ok(), world.rank_count() == 1);
        Ok(())
    });
}

pub(crate) fn every_way_to_read_finds_a_flipped_bit_until_it_is_accepted(stage: &Stage) {
    with_stub(stage, |world, stub| {
        let options = stage.options().subfiles(3).stripe_bytes(10_000).checksums(true);
        let file = options.create_set(world, &stub)?;
        world.broadcast(Rank::HEAD, || file.write_at(0, &noise(5, 60_000)))?;
        file.close()?;
        // That is byte 45,000 of the file.
        world.broadcast(Rank::HEAD, || flip(&subfile(&stub, 2), 15_000, 3))?;
        let (file, scratch) = (stage.options().open(world, &stub)?, stage.scratch(world)?);
        for outcome in [
            file.read_at(0, &mut [0; 60_000]),
            file.read_at(45_001, &mut [0]),
            file.read_box(45_001, 1, &[2, 2], &[0..2, 0..1], &mut [0; 2]),
            file.crc32c(45_001, 1).map(drop),
            file.scan(0, 60_000, &Scan::new(ValueType::U8)).map(drop),
            file.copy_to(45_001, 1, &scratch, 0),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains("bytes 12288 to 16384 of subfile 2 of 3"), "{message}");
        }
        file.read_at(0, &mut [0; 40_000])?;
        scratch.discard().and_then(|()| file.close())?;

        let verifier = Verifier::new(world).options(stage.options());
        let found = verifier.run(&stub)?;
        let damage =
            Vec::from_iter(found.damage.into_iter().map(|one| (one.file, one.offset, one.bytes)));
        assert_eq!((damage, found.problems.len()), (vec![(subfile(&stub, 2), 12_288, 4096)], 1));
        assert!(verifier.clone().renew(true).run(&stub)?.is_renewed);
        assert_eq!(verifier.run(&stub)?.problems, [""; 0]);
        Ok(())
    });
}

pub(crate) fn a_checkpoint_is_verified_by_its_own_checksums(stage: &Stage) {
    with_stub(stage, |world, stub| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add_all(3, |_| Link::new(), |id| Ok(noise(id.0.into(), 30_000)))?;
        let file = stage.options().subfiles(3).stripe_bytes(1 << 20).create_set(world, &stub)?;
        blocks.checkpoint(file, &"state")?;
        let verifier = Verifier::new(world).options(stage.options());
        let found = verifier.run(&stub)?;
        assert!(found.problems.is_empty() && found.checked_bytes > 90_000, "{found:?}");
        world.broadcast(Rank::HEAD, || {
            let (path, wanted) = (subfile(&stub, 1), noise(1, 16));
            let at = std::fs::read(&path)?.windows(16).position(|bytes| bytes == wanted).unwrap();
            flip(&path, at as u64 + 777, 0)
        })?;
        let problems = verifier.run(&stub)?.problems;
        assert!(
            problems.len() == 1
                && problems[0].ends_with("_1_of_3\" do not match the checksum of block 1"),
            "{problems:?}"
        );
        Ok(())
    });
}

pub(crate) fn a_lent_buffer_carries_the_same_bytes(stage: &Stage) {
    let bytes = noise(6, 700_000);
    with_sets(stage, &[], |world, file, _| {
        let start = u64::from(world.rank().0) * bytes.len() as u64;
        let [mut written, mut read] = [file.lend_buffer(700_001)?, file.lend_buffer(700_000)?];
        assert!(written.iter().chain(&read[..]).all(|&byte| byte == 0));
        written[1..].copy_from_slice(&bytes);
        file.write_at(start, &written[1..])?;
        file.read_at(start, &mut read)?;
        assert!(*read == *bytes && file.lend_buffer(0)?.is_empty());
        Ok(())
    });
}

#[test]
fn each_of_a_thousand_flipped_bits_is_found() {
    with_stub(&Stage::new(1), |world, stub| {
        let file = Options::new()
            .subfiles(3)
            .stripe_bytes(5000)
            .checksums(true)
            .create_set(world, &stub)?;
        file.write_at(0, &noise(7, 45_000)).and_then(|()| file.close())?;
        let (file, subfiles) =
            (File::open(world, &stub)?, [1, 2, 3].map(|number| subfile(&stub, number)));
        for seed in 0..1000 {
            let (offset, bit) = (mix(seed) % 45_000, mix(!seed) % 8);
            let (index, inner) = file.layout().locate(offset);
            flip(&subfiles[index.0 as usize], inner, bit)?;
            assert!(file.read_at(offset, &mut [0]).is_err(), "seed {seed}");
            assert!(file.read_at(0, &mut [0; 45_000]).is_err(), "seed {seed}");
            flip(&subfiles[index.0 as usize], inner, bit)?;
        }
        file.read_at(0, &mut [0; 45_000])
    });
}

#[test]
fn values_narrower_or_wider_than_a_stripe_are_each_counted_once() {
    with_stub(&Stage::new(1), |world, stub| {
        for (stripe_bytes, offset) in [(1, 0), (3, 2), (8, 4), (9, 0), (16, 8)] {
            let file =
                Options::new().subfiles(3).stripe_bytes(stripe_bytes).create_set(world, &stub)?;
            file.write_at(offset, bytemuck::cast_slice(&Vec::from_iter(1..=100u64)))?;
            let summary = file.scan(offset, 100, &Scan::new(ValueType::U64))?;
            assert_eq!((summary.count(), summary.sum()), (100, 5050.0), "{stripe_bytes}");
        }
        Ok(())
    });
}

#[test]
fn a_long_cut_is_made_whole_and_a_long_hole_costs_nothing() {
    with_stub(&Stage::new(1), |world, stub| {
        let file = Options::new().checksums(true).create_set(world, &stub)?;
        file.write_at(0, b"kept, and cut")?;
        file.set_size(1 << 43).and_then(|()| file.set_size(1 << 42))?;
        file.write_at(3 << 30, b"far")?;
        file.set_size(4)?;
        assert_eq!(file.size()?, 4);
        file.close()?;
        assert_eq!(Verifier::new(world).run(&stub)?.problems, [""; 0]);
        Ok(())
    });
}

#[test]
fn version_1_of_the_checksum_file_is_read() {
    let stub = gabion_tests::workspace().join("tests/data/checksums_v1/data");
    let found = Verifier::new(&World::builder().local().build().unwrap()).run(stub).unwrap();
    assert_eq!((found.problems, found.checked_bytes), (vec![], 11_000));
}
