//! The files of a set, and checkpoints.

use std::time::Duration;

use gabion::World;
use gabion::blocks::{Loader, Master, Saver, Spill};
use gabion::io::{Collector, Copier, File, Options, inspect};

use crate::{accepts, folder, write};

const JOURNAL_NAME: &str = ".gabion-partial-node7-1-2-3-4.journal";

pub(crate) fn data(name: &str) -> Vec<u8> {
    std::fs::read(gabion_tests::workspace().join("tests/data").join(name)).expect("it is committed")
}

pub(crate) fn config_samples() -> Vec<Vec<u8>> {
    vec![
        data("set_v1/data.subfile_42.config"),
        data("subfiling/two_midstripe/out.h5.subfile_14155784.config"),
    ]
}

pub(crate) fn config(input: &[u8]) -> bool {
    let folder = folder();
    write(folder.path().join("set.subfile_1_1_of_2"), &[1; 100]);
    accepts(inspect(write(folder.path().join("set.subfile_1.config"), input), &Options::new()))
}

pub(crate) fn hdf5_samples() -> Vec<Vec<u8>> {
    ["ten_tiny_stripe", "superblock_v3", "chunked_gzip"]
        .map(|name| data(&format!("subfiling/{name}/expected.h5")))
        .into()
}

/// Fuzzes an HDF5 superblock. Splitting rewrites the note of the layout, and inspecting reads it.
pub(crate) fn superblock(input: &[u8]) -> bool {
    let folder = folder();
    let plain = write(folder.path().join("plain"), input);
    let stub = folder.path().join("set");
    let split = |world: &World| {
        Copier::new(world).threads(1).options(Options::new().subfiles(2)).split(&plain, &stub)
    };
    accepts(World::builder().run(split).and_then(|_| inspect(&stub, &Options::new())))
}

pub(crate) fn journal_samples() -> Vec<Vec<u8>> {
    vec![data("journal_v1"), data(&format!("journal_v2/{JOURNAL_NAME}"))]
}

/// Fuzzes a draft's journal. Only a journal that names its own inode is obeyed, so this one removes
/// nothing.
pub(crate) fn journal(input: &[u8]) -> bool {
    let folder = folder();
    write(folder.path().join(".set.gabion-journal"), input);
    write(folder.path().join(JOURNAL_NAME), input);
    let collector = Collector::new().remove(true).dead_after(Duration::ZERO);
    collector.run(folder.path()).is_ok_and(|found| found.iter().any(|draft| draft.is_removed))
}

/// Takes whatever was saved.
struct Anything;

impl Spill for Anything {
    fn memory_bytes(&self) -> u64 {
        0
    }

    fn save(&self, _: &mut Saver<'_>) -> gabion::Result<()> {
        Ok(())
    }

    fn load(input: &mut Loader<'_>) -> gabion::Result<Self> {
        Ok(std::io::copy(input, &mut std::io::sink()).map(|_| Self)?)
    }
}

/// Renews the checksum of the extent at `at`, and returns its range.
fn seal(file: &mut [u8], at: usize) -> Option<std::ops::Range<usize>> {
    let [offset, bytes] =
        [at, at + 8].map(|at| Some(u64::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize));
    let range = offset?..offset?.checked_add(bytes?)?;
    let checksum = u64::from(crc32fast::hash(file.get(range.clone())?));
    file.get_mut(at + 16..at + 24)?.copy_from_slice(&checksum.to_le_bytes());
    Some(range)
}

/// Fuzzes a checkpoint. All checksums are renewed first, so that damage gets past them.
pub(crate) fn checkpoint(input: &[u8]) -> bool {
    const VERSION: usize = 16;
    const INDEX: usize = 24;
    const STATE: usize = 48;
    const HEADER_SUM: usize = 72;
    const GRID_BYTES: usize = 216;
    const ENTRY_BYTES: usize = 112;
    let folder = folder();
    let mut file = input.to_vec();
    let grid_bytes = if file.get(VERSION) == Some(&2) { GRID_BYTES } else { 0 };
    for entry in seal(&mut file, INDEX).unwrap_or_default().skip(grid_bytes).step_by(ENTRY_BYTES) {
        (0..4).for_each(|section| _ = seal(&mut file, entry + 16 + 24 * section));
    }
    for at in [INDEX, STATE] {
        _ = seal(&mut file, at);
    }
    if let Some((header, [sum @ .., _])) =
        file.get_mut(..HEADER_SUM + 9).map(|all| all.split_at_mut(HEADER_SUM))
    {
        sum.copy_from_slice(&u64::from(crc32fast::hash(header)).to_le_bytes());
    }
    let path = write(folder.path().join("saved"), &file);
    accepts(World::builder().run(|world| {
        let mut blocks = Master::<Anything>::builder(world).threads(1).build()?;
        blocks.restore::<serde::de::IgnoredAny>(File::open(world, &path)?)?;
        blocks.for_each(|_, link| {
            // These fail without a grid that suits them, and must not panic with any.
            _ = link.cell::<f64, 2>();
            _ = link.send_halo::<u8, 0>([]);
            link.concatenate::<u8>().map(drop)
        })?;
        blocks.exchange()
    }))
}
