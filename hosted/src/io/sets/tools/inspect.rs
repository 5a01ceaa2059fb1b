//! Looking at a set, and making HDF5 able to open it. Both work on this rank's own file system,
//! or on that of the job's offload service.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};

use crate::io::Options;
use crate::io::offload::{Call, Catalog};
use crate::io::sets::{Content, Set};
use crate::{Error, Result};

/// What a set is, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The set's stub, or where that would be.
    #[serde(serialize_with = "as_text")]
    pub stub: PathBuf,
    /// The set's config.
    #[serde(serialize_with = "as_text")]
    pub config: PathBuf,
    /// The size of a stripe.
    pub stripe_bytes: u64,
    /// The number of subfiles.
    pub subfile_count: u32,
    /// The length of the file that the set holds.
    pub logical_bytes: u64,
    /// Whether the set has checksums. Only a [`Verifier`](super::Verifier) and a read compare them.
    pub has_checksums: bool,
    /// Whether the file that the set holds is an HDF5 file.
    pub is_hdf5: bool,
    /// Whether the set's files are named after the stub. HDF5 needs that, and Gabion does not.
    pub is_linked: bool,
    /// Whether the stub stands for other data than the subfiles hold. That is also listed as a
    /// problem.
    pub stub_differs: bool,
    /// The environment that HDF5 needs to find the set's files, as `NAME=VALUE`.
    pub hdf5_environment: Vec<String>,
    /// Each subfile that is missing, short or foreign, and a stub that holds other data. If there
    /// are none, the set is whole.
    pub problems: Vec<String>,
}

pub(crate) fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Inspection {
    pub(crate) fn of(set: &Set) -> Self {
        let (logical_bytes, mut problems) = set.check_here();
        problems.extend(set.missing_checksums());
        let stub_problem = set.stub_problem();
        let stub_differs = stub_problem.is_some();
        problems.extend(stub_problem);
        let layout = set.config.layout;
        let variables = set.hdf5_variables().into_iter();
        Self {
            stub: set.stub.clone(),
            config: set.config_path(),
            stripe_bytes: layout.stripe_bytes(),
            subfile_count: layout.subfile_count(),
            logical_bytes,
            has_checksums: set.config.has_checksums,
            is_hdf5: set.holds_hdf5(logical_bytes),
            is_linked: set.is_linked(),
            stub_differs,
            hdf5_environment: variables
                .map(|(name, folder)| format!("{name}={}", folder.display()))
                .collect(),
            problems,
        }
    }
}

/// Checks the set that `set` names: a stub, a config or their folder. It changes nothing.
///
/// # Errors
/// If there is no such set, or several, or its config cannot be read.
pub fn inspect(set: impl AsRef<Path>, options: &Options) -> Result<Inspection> {
    if let Some(catalog) = Catalog::serving(set.as_ref(), options) {
        return catalog.call(Call::Inspect, &[set.as_ref()]);
    }
    Set::locate(set.as_ref(), options).map(|set| Inspection::of(&set))
}

/// Returns the absolute paths of the subfiles that a reader of `path` gets, in the order of their
/// stripes. A plain file has none.
///
/// # Errors
/// If there is no such file, or it is not clear whether a stub or its set has the data.
pub fn subfiles(path: impl AsRef<Path>, options: &Options) -> Result<Vec<PathBuf>> {
    match Content::of(path.as_ref(), options)? {
        Content::Striped(set) => Ok(set.subfiles().collect()),
        Content::Plain(path) => match path.metadata() {
            Ok(_) => Ok(Vec::new()),
            Err(cause) => Err(Error::file("open", &path, cause)),
        },
    }
}

/// Renames a copied, moved or renamed set's files after its stub, so that HDF5 opens it again.
///
/// # Errors
/// As for [`inspect`], or if the set is not whole. It is then left as it was.
pub fn relink(set: impl AsRef<Path>, options: &Options) -> Result<Inspection> {
    if let Some(catalog) = Catalog::serving(set.as_ref(), options) {
        return catalog.call(Call::Relink, &[set.as_ref()]);
    }
    let mut set = Set::locate(set.as_ref(), options)?;
    let before = Inspection::of(&set);
    set.require_whole(&before.problems)?;
    set.backdate_mirror();
    set.relink()?;
    Ok(Inspection { config: set.config_path(), is_linked: set.is_linked(), ..before })
}
