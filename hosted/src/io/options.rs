//! How a file is laid out and served, and HDF5's environment variables for the same.

use std::path::PathBuf;

use gabion_core::Rank;
use gabion_core::io::{Layout, Placement};

use crate::{Error, Result, World};

const DEFAULT_STRIPE_BYTES: u64 = 32 << 20;
const DEFAULT_WORKER_COUNT: u32 = 4;
const MAX_WORKER_COUNT: u32 = 1024;
pub(super) const MAX_SUBFILE_COUNT: u32 = 1_000_000;

/// The options of a file. One that is not set comes from HDF5's variable for it, on rank 0, and
/// else has HDF5's default.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    stripe_bytes: Option<u64>,
    subfile_count: Option<u32>,
    placement: Option<Placement>,
    subfile_dir: Option<PathBuf>,
    config_dir: Option<PathBuf>,
    worker_count: Option<u32>,
    pub(super) offload: Option<PathBuf>,
    pub(super) syncs_each_write: bool,
    pub(super) is_writable: bool,
    pub(super) is_watched: bool,
    pub(super) has_checksums: bool,
    pub(super) is_in_place: bool,
}

impl Options {
    /// Creates options of which none is set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the stripe size of a new set. The default is `H5FD_SUBFILING_STRIPE_SIZE`, or 32 MiB.
    pub fn stripe_bytes(self, bytes: u64) -> Self {
        Self { stripe_bytes: Some(bytes), ..self }
    }

    /// Sets the subfiles of a new set; at most a million. The default is one for each concentrator.
    pub fn subfiles(self, count: u32) -> Self {
        Self { subfile_count: Some(count), ..self }
    }

    /// Sets whether a new set keeps a CRC-32C for every 4 KiB, in a file beside each subfile. A set
    /// that has them keeps them true and checks each read, whatever it is opened with.
    pub fn checksums(self, has_checksums: bool) -> Self {
        Self { has_checksums, ..self }
    }

    /// Sets the ranks that host a set's concentrators. The default is the world's
    /// [I/O servers](crate::WorldBuilder::io_servers), or `H5FD_SUBFILING_IOC_SELECTION_CRITERIA`
    /// and `H5FD_SUBFILING_IOC_PER_NODE`, or one on each node. Rank 0 serves a plain file, unless
    /// this is [`Placement::Direct`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    /// Places the concentrator in the [service](super::Server) that is at `path`, in
    /// place of any rank. The file must lie below the service's root. Only a plain file that is
    /// opened for reading may lie elsewhere, and is then served by rank 0.
    pub fn offload(self, path: impl Into<PathBuf>) -> Self {
        Self { offload: Some(path.into()), ..self }
    }

    /// Sets the folder of the subfiles. The default is `H5FD_SUBFILING_SUBFILE_PREFIX`, or the
    /// stub's.
    pub fn subfile_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { subfile_dir: Some(folder.into()), ..self }
    }

    /// Sets the folder of the config. The default is `H5FD_SUBFILING_CONFIG_FILE_PREFIX`, or the
    /// subfiles'.
    pub fn config_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { config_dir: Some(folder.into()), ..self }
    }

    /// Sets the worker threads of a concentrator; at most 1,024. A rank's files share one pool, of
    /// the largest size asked for. The default is `H5FD_IOC_THREAD_POOL_SIZE`, or 4.
    pub fn workers(self, count: u32) -> Self {
        Self { worker_count: Some(count), ..self }
    }

    /// Sets whether a write is answered only after an `fdatasync`.
    pub fn sync_each_write(self, syncs_each_write: bool) -> Self {
        Self { syncs_each_write, ..self }
    }

    /// Sets whether [`open`](Self::open) allows writes. They change the file in place.
    pub fn writable(self, is_writable: bool) -> Self {
        Self { is_writable, ..self }
    }

    /// Sets whether [`create`](Self::create) and [`create_set`](Self::create_set) take the name at
    /// once, as `O_TRUNC` does. The older file is then gone, and what is written outlives a crash
    /// of the program.
    pub fn in_place(self, is_in_place: bool) -> Self {
        Self { is_in_place, ..self }
    }

    /// Sets whether [`File::close`](super::File::close) fails if a file that was opened for reading
    /// has been written, moved or removed meanwhile. Close it before you publish what was made from
    /// it.
    pub fn watch(self, is_watched: bool) -> Self {
        Self { is_watched, ..self }
    }

    pub(super) fn chosen_layout(&self, concentrator_count: usize) -> Result<Layout> {
        let stripe_bytes = or_variable(self.stripe_bytes, "H5FD_SUBFILING_STRIPE_SIZE")?;
        let subfile_count = self.subfile_count.unwrap_or(concentrator_count.max(1) as u32);
        if subfile_count > MAX_SUBFILE_COUNT {
            return Err(Error::Usage(format!("a set has at most {MAX_SUBFILE_COUNT} subfiles")));
        }
        let layout = Layout::new(stripe_bytes.unwrap_or(DEFAULT_STRIPE_BYTES), subfile_count);
        layout.map_err(|cause| Error::Usage(cause.to_string()))
    }

    pub(super) fn is_direct(&self) -> bool {
        self.offload.is_none() && self.placement == Some(Placement::Direct)
    }

    pub(super) fn chosen_ranks(&self, world: &World) -> Result<Vec<Rank>> {
        if self.offload.is_some() {
            return Ok(Vec::new());
        }
        let servers = world.rank_count()..world.endpoint().rank_count();
        let placement = match &self.placement {
            Some(placement) => placement.clone(),
            None if !servers.is_empty() => return Ok(servers.map(Rank).collect()),
            None => placement_from_variables()?,
        };
        let refusal =
            || Error::Usage(format!("{placement:?} picks no rank, or one that does not exist"));
        placement.ranks(world.topology()).ok_or_else(refusal)
    }

    pub(super) fn chosen_worker_count(&self) -> Result<u32> {
        match or_variable(self.worker_count, "H5FD_IOC_THREAD_POOL_SIZE")?
            .unwrap_or(DEFAULT_WORKER_COUNT)
        {
            count @ 1..=MAX_WORKER_COUNT => Ok(count),
            _ => Err(Error::Usage(format!("a concentrator has 1 to {MAX_WORKER_COUNT} workers"))),
        }
    }

    pub(super) fn chosen_subfile_dir(&self) -> Option<PathBuf> {
        self.subfile_dir
            .clone()
            .or_else(|| variable("H5FD_SUBFILING_SUBFILE_PREFIX").map(PathBuf::from))
    }

    pub(super) fn chosen_config_dir(&self) -> Option<PathBuf> {
        self.config_dir
            .clone()
            .or_else(|| variable("H5FD_SUBFILING_CONFIG_FILE_PREFIX").map(PathBuf::from))
    }
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn or_variable<T: TryFrom<u64>>(explicit: Option<T>, name: &str) -> Result<Option<T>> {
    match (explicit, variable(name)) {
        (None, Some(text)) => c_integer(name, &text.to_string_lossy()).map(Some),
        (explicit, _) => Ok(explicit),
    }
}

/// Reads a number as C does. HDF5 would read `4k` as 4, which nobody means, so that is refused.
fn c_integer<T: TryFrom<u64>>(name: &str, text: &str) -> Result<T> {
    let digits = text.trim();
    let number = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let refusal = || {
        Error::Usage(format!("{name} needs a plain number such as 4096 or 0x1000, not {text:?}"))
    };
    number.ok().and_then(|number| number.try_into().ok()).ok_or_else(refusal)
}

fn placement_from_variables() -> Result<Placement> {
    const CRITERIA: &str = "H5FD_SUBFILING_IOC_SELECTION_CRITERIA";
    let criteria = variable(CRITERIA).unwrap_or("1".into());
    let criteria = criteria.to_string_lossy();
    let (mode, count) = criteria.split_once(':').unwrap_or(("0", &criteria));
    match (c_integer(CRITERIA, mode)?, c_integer(CRITERIA, count)?) {
        (0u32, count) => Ok(Placement::PerNode(
            or_variable(None, "H5FD_SUBFILING_IOC_PER_NODE")?.unwrap_or(count),
        )),
        (1, step) => Ok(Placement::EveryNth(step)),
        (3, count) => Ok(Placement::Total(count)),
        _ => Err(Error::Usage(format!(
            "the modes of {CRITERIA} are 0, 1 and 3, so {criteria:?} is none"
        ))),
    }
}
