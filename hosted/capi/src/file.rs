//! Parallel files, and the calls that wait for them.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use gabion::Result;
use gabion::io::{File, Options, Placement};

use crate::argument::{Growable, In, Out, Owned, given, refusal, with};
use crate::status::{gabion_status, guard};
use crate::world::gabion_world;

/// A plain file or a striped set that all ranks have open. A failed call leaves the world standing.
pub struct gabion_file(pub(crate) Arc<File>);

/// Opens a plain file, or a set by its stub, its config or their folder, for reading.
pub const GABION_OPEN_READ: c_int = 1;
/// As `GABION_OPEN_READ`, for changes in place too.
pub const GABION_OPEN_UPDATE: c_int = 2;
/// Starts an empty plain file, which replaces the path only when it is closed.
pub const GABION_OPEN_CREATE: c_int = 3;
/// Starts an empty striped set, which replaces the path only when it is closed.
pub const GABION_OPEN_CREATE_SET: c_int = 4;
/// As `GABION_OPEN_CREATE`, but it replaces the path at once, and what is written outlives a crash.
pub const GABION_OPEN_OVERWRITE: c_int = 5;
/// As `GABION_OPEN_OVERWRITE`, for a set.
pub const GABION_OPEN_OVERWRITE_SET: c_int = 6;

/// Gives a created file its name.
pub const GABION_CLOSE_KEEP: c_int = 0;
/// As `GABION_CLOSE_KEEP`, and puts the bytes and the name on the medium.
pub const GABION_CLOSE_SYNC: c_int = 1;
/// Drops a created file, and leaves an older one as it was.
pub const GABION_CLOSE_DISCARD: c_int = 2;

/// Concentrators on `placement_count` ranks of each node.
pub const GABION_PLACE_PER_NODE: u32 = 1;
/// A concentrator on one rank in every `placement_count`.
pub const GABION_PLACE_EVERY_NTH: u32 = 2;
/// `placement_count` concentrators in all.
pub const GABION_PLACE_TOTAL: u32 = 3;
/// Every rank serves its own requests. All must see the subfiles, on a coherent file system.
pub const GABION_PLACE_DIRECT: u32 = 4;

/// The options for a file's layout and its concentrators. Only those of rank 0 are used. Gabion
/// copies the strings.
#[repr(C)]
pub struct gabion_file_options<'a> {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The stripe size of a new set. Default: `H5FD_SUBFILING_STRIPE_SIZE`, or 32 MiB.
    pub stripe_bytes: u64,
    /// The subfiles of a new set. Default: one for each concentrator.
    pub subfile_count: u32,
    /// The threads of a concentrator. Default: `H5FD_IOC_THREAD_POOL_SIZE`, or 4.
    pub worker_count: u32,
    /// A `GABION_PLACE_` constant. Default: HDF5's variables, or one on each node. Below
    /// `MPI_THREAD_MULTIPLE`, a rank of an adopted world serves others only while it is inside
    /// Gabion.
    pub placement: u32,
    /// The number that goes with `placement`, if that needs one. It has no default.
    pub placement_count: u32,
    /// The folder of the subfiles. Default: `H5FD_SUBFILING_SUBFILE_PREFIX`, or the stub's.
    pub subfile_dir: In<'a, c_char>,
    /// The folder of the config. Default: `H5FD_SUBFILING_CONFIG_FILE_PREFIX`, or the subfiles'.
    pub config_dir: In<'a, c_char>,
    /// The file of the firmware or `gabion serve` that is to do all I/O. Default: none.
    pub offload: In<'a, c_char>,
    /// If not 0, a write is answered only once it is on the medium.
    pub sync_each_write: u64,
    /// If not 0, a new set keeps a CRC-32C for every 4 KiB, and each read checks them.
    pub checksums: u64,
}

// SAFETY: It holds only integers and pointers, and has no padding at its end.
unsafe impl Growable for gabion_file_options<'_> {}

/// One range of a vectored read.
#[repr(C)]
pub struct gabion_read_range<'a> {
    /// The range's start in the file.
    pub offset: u64,
    /// The range's memory, which no other range of the call may overlap.
    pub data: Out<'a, c_void>,
    /// The range's length.
    pub bytes: usize,
}

/// One range of a vectored write.
#[repr(C)]
pub struct gabion_write_range<'a> {
    /// The range's start in the file.
    pub offset: u64,
    /// The range's memory.
    pub data: In<'a, c_void>,
    /// The range's length.
    pub bytes: usize,
}

impl gabion_file {
    /// Returns the number of open requests. Each holds a clone of the `Arc`, as the handle does.
    fn request_count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl gabion_file_options<'_> {
    pub(crate) fn convert(&self) -> Result<Options> {
        let placement = match self.placement {
            0 => None,
            GABION_PLACE_PER_NODE => Some(Placement::PerNode(self.placement_count)),
            GABION_PLACE_EVERY_NTH => Some(Placement::EveryNth(self.placement_count)),
            GABION_PLACE_TOTAL => Some(Placement::Total(self.placement_count)),
            GABION_PLACE_DIRECT => Some(Placement::Direct),
            other => return Err(refusal(format!("{other} is no GABION_PLACE_ constant"))),
        };
        let options = Options::new().sync_each_write(self.sync_each_write != 0);
        let options = options.checksums(self.checksums != 0);
        let options = with(options, placement, Options::placement);
        let options = with(options, given(self.stripe_bytes), Options::stripe_bytes);
        let options = with(options, given(self.subfile_count), Options::subfiles);
        let options = with(options, given(self.worker_count), Options::workers);
        let options = with(options, self.subfile_dir.optional_path(), Options::subfile_dir);
        let options = with(options, self.config_dir.optional_path(), Options::config_dir);
        Ok(with(options, self.offload.optional_path(), Options::offload))
    }
}

/// Takes over a file, unless a request on it is still open.
pub(crate) fn take_idle(file: Owned<gabion_file>) -> Result<File> {
    let file = file.take_if("file", |file| match file.request_count() {
        0 => Ok(()),
        count => Err(refusal(format!("{count} requests have not been waited for"))),
    })?;
    Ok(Arc::into_inner(file.0).expect("no request is left"))
}

/// Opens rank 0's `path` as the `GABION_OPEN_` constant `mode` says. It fails on all ranks or on
/// none. The caller owns `*file`, until `gabion_file_close`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_open(
    world: In<'_, gabion_world>,
    path: In<'_, c_char>,
    mode: c_int,
    options: In<'_, gabion_file_options<'_>>,
    file: Out<'_, *mut gabion_file>,
) -> gabion_status {
    let open = || {
        let world = &world.get("world")?.world;
        let path = path.path("path")?;
        let options = options.options("options")?.convert()?;
        match mode {
            GABION_OPEN_READ => options.open(world, path),
            GABION_OPEN_UPDATE => options.writable(true).open(world, path),
            GABION_OPEN_CREATE => options.create(world, path),
            GABION_OPEN_CREATE_SET => options.create_set(world, path),
            GABION_OPEN_OVERWRITE => options.in_place(true).create(world, path),
            GABION_OPEN_OVERWRITE_SET => options.in_place(true).create_set(world, path),
            _ => Err(refusal(format!("{mode} is no GABION_OPEN_ constant"))),
        }
    };
    guard(|| file.create("file", || Ok(gabion_file(Arc::new(open()?)))))
}

/// Closes the file as the `GABION_CLOSE_` constant `mode` says, and frees the handle, even if
/// closing fails. Only if `mode` is wrong or a request is still open does the caller keep it.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_close(file: Owned<gabion_file>, mode: c_int) -> gabion_status {
    guard(|| {
        let close = match mode {
            GABION_CLOSE_KEEP => File::close,
            GABION_CLOSE_SYNC => File::close_synced,
            GABION_CLOSE_DISCARD => File::discard,
            _ => return Err(refusal(format!("{mode} is no GABION_CLOSE_ constant"))),
        };
        close(take_idle(file)?)
    })
}

/// Frees the handle and waits for no other rank, for a program that is giving up. A file that was
/// created vanishes. Requests that are still open stay valid.
///
/// Any thread may call it, once no other uses the file.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_drop(file: Owned<gabion_file>) -> gabion_status {
    guard(|| file.take("file").map(drop))
}

/// Stores the number of requests on the file that have not been waited for.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_request_count(
    file: In<'_, gabion_file>,
    count: Out<'_, usize>,
) -> gabion_status {
    guard(|| count.put("count", || Ok(file.get("file")?.request_count())))
}

/// Fills the caller's `data` from `offset` on. What lies past the end reads as zeros.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_read(
    file: In<'_, gabion_file>,
    offset: u64,
    data: Out<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| file.get("file")?.0.read_uninit_at([(offset, data.bytes(bytes, "data")?)]))
}

/// Writes `data`, which the caller keeps, from `offset` on. Every rank can then read it.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_write(
    file: In<'_, gabion_file>,
    offset: u64,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| file.get("file")?.0.write_at(offset, data.bytes(bytes, "data")?))
}

/// Checks all `ranges` before it returns any, so that a bad pointer fails a call before any I/O.
fn checked_first<T>(
    ranges: impl Iterator<Item = Result<T>> + Clone,
) -> Result<impl Iterator<Item = T>> {
    for range in ranges.clone() {
        range?;
    }
    // No range is an error, so this drops none.
    Ok(ranges.flatten())
}

/// As `gabion_file_read`, for many ranges, which are in flight together. The caller keeps them.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_read_vectored(
    file: In<'_, gabion_file>,
    ranges: In<'_, gabion_read_range<'_>>,
    count: usize,
) -> gabion_status {
    guard(|| {
        let ranges = ranges.slice(count, "ranges")?.iter();
        let ranges =
            ranges.map(|one| one.data.bytes(one.bytes, "data").map(|data| (one.offset, data)));
        let ranges = checked_first(ranges)?;
        file.get("file")?.0.read_uninit_at(ranges)
    })
}

/// As `gabion_file_write`, for many ranges. Where they overlap, the later one wins. The caller
/// keeps them.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_write_vectored(
    file: In<'_, gabion_file>,
    ranges: In<'_, gabion_write_range<'_>>,
    count: usize,
) -> gabion_status {
    guard(|| {
        let ranges = ranges.slice(count, "ranges")?.iter();
        let ranges =
            ranges.map(|one| one.data.bytes(one.bytes, "data").map(|data| (one.offset, data)));
        let ranges = checked_first(ranges)?;
        file.get("file")?.0.write_vectored_at(ranges)
    })
}

/// Stores the file's length.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_size(
    file: In<'_, gabion_file>,
    bytes: Out<'_, u64>,
) -> gabion_status {
    guard(|| bytes.put("bytes", || file.get("file")?.0.size()))
}

/// Cuts the file, or extends it with zeros.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_set_size(file: In<'_, gabion_file>, bytes: u64) -> gabion_status {
    guard(|| file.get("file")?.0.set_size(bytes))
}

/// Puts every answered write on the medium; with `GABION_PLACE_DIRECT`, those of this host.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_sync(file: In<'_, gabion_file>) -> gabion_status {
    guard(|| file.get("file")?.0.sync())
}
