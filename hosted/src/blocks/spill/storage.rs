//! Where spilled bytes go.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use hashbrown::HashMap;
use parking_lot::Mutex;

/// A place for spilled bytes. Several threads use it at once.
///
/// The master cuts what it spills into pieces of at most 256 KiB, and checks each piece against a
/// checksum when it comes back. What is left when the master is dropped is never asked for again.
pub trait Storage: Send + Sync {
    /// Keeps `bytes`, and returns a key to find them by.
    fn put(&self, bytes: &[u8]) -> io::Result<u64>;

    /// Fills `bytes`, which is as long as what was put.
    fn get(&self, key: u64, bytes: &mut [u8]) -> io::Result<()>;

    /// Forgets the `len` bytes under `key`.
    fn remove(&self, key: u64, len: usize);

    /// Hints that the `len` bytes under `key` will be needed soon. It must not wait for them.
    fn prefetch(&self, key: u64, len: usize) {
        let _ = (key, len);
    }
}

/// Linux lets one thread at a time write to a file, so the pieces are dealt over several.
const FILE_COUNT: usize = 4;
const MIN_EXTENT_BYTES: usize = 512;

/// Storage in files without a name, which vanish with the process however it ends.
///
/// The kernel writes behind and reads ahead, in page cache that it can reclaim. Freed extents are
/// reused, so the files grow only to what is spilled at one time.
#[derive(Debug)]
pub struct FileStorage {
    folder: PathBuf,
    files: [OnceLock<File>; FILE_COUNT],
    space: Mutex<Space>,
}

/// A key is an extent's offset plus the index of its file, which fits in the offset's zero bits.
#[derive(Debug, Default)]
struct Space {
    ends: [u64; FILE_COUNT],
    free_keys: HashMap<usize, Vec<u64>>,
}

impl FileStorage {
    /// Creates a storage in `folder`. No file is made until something is spilled.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), files: Default::default(), space: Mutex::default() }
    }

    fn locate(&self, key: u64) -> io::Result<(&File, u64)> {
        let index = key % FILE_COUNT as u64;
        let cell = &self.files[index as usize];
        let file = match cell.get() {
            Some(file) => file,
            None => {
                crate::io::create_scratch(&self.folder).map(|file| cell.get_or_init(|| file))?
            }
        };
        Ok((file, key - index))
    }

    fn name(&self, cause: &io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("{:?}: {cause}", self.folder))
    }
}

fn extent_bytes(len: usize) -> usize {
    len.next_power_of_two().max(MIN_EXTENT_BYTES)
}

impl Storage for FileStorage {
    fn put(&self, bytes: &[u8]) -> io::Result<u64> {
        let size = extent_bytes(bytes.len());
        let mut space = self.space.lock();
        let key = space.free_keys.get_mut(&size).and_then(Vec::pop).unwrap_or_else(|| {
            let index = (0..FILE_COUNT).min_by_key(|&index| space.ends[index]).unwrap_or(0);
            space.ends[index] += size as u64;
            space.ends[index] - size as u64 + index as u64
        });
        drop(space);
        let written = self.locate(key).and_then(|(file, offset)| file.write_all_at(bytes, offset));
        written.map(|()| key).map_err(|cause| self.name(&cause))
    }

    fn get(&self, key: u64, bytes: &mut [u8]) -> io::Result<()> {
        let read = self.locate(key).and_then(|(file, offset)| file.read_exact_at(bytes, offset));
        read.map_err(|cause| self.name(&cause))
    }

    fn remove(&self, key: u64, len: usize) {
        self.space.lock().free_keys.entry(extent_bytes(len)).or_default().push(key);
    }

    fn prefetch(&self, key: u64, len: usize) {
        if let Ok((file, offset)) = self.locate(key) {
            // A hint that fails costs only time.
            let _ = rustix::fs::fadvise(
                file,
                offset,
                NonZero::new(len as u64),
                rustix::fs::Advice::WillNeed,
            );
        }
    }
}
