//! A rank's access to the names in a folder that only the job's services see.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

use super::call::{Call, Ending, Opened, Opening, Request};
use super::client::{Client, roots};
use crate::error::RemoteError;
use crate::io::Options;
use crate::io::file::description::Description;
use crate::{Error, Result, codec};

/// Returns whether `path` lies below the root of a service among the ranks of this MPI job. It is
/// no part of the API.
pub fn is_served(path: &Path) -> bool {
    let roots = roots();
    !roots.is_empty()
        && plain_path(path).is_some_and(|path| roots.iter().any(|root| path.starts_with(root)))
}

/// Returns `path` from the root, without `..`. This rank may not see its folders, so no link is
/// followed.
fn plain_path(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path).ok()?.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        plain.push("");
    }
    Some(plain)
}

/// Makes calls to the first service, about files with these options.
pub(crate) struct Catalog(Options);

/// A file that the service holds open. Dropping it discards the file.
pub(crate) struct RemoteFile {
    path: PathBuf,
    /// The service's number for the file, or `None` once the file has ended.
    token: Option<u64>,
    pub(crate) fingerprint: Option<u64>,
}

impl Catalog {
    /// Creates the catalog that has `path`, unless the `options` name another service.
    pub(crate) fn serving(path: &Path, options: &Options) -> Option<Self> {
        (options.offload.is_none() && is_served(path)).then(|| Self(options.clone()))
    }

    pub(in crate::io) fn open(
        &self,
        opening: Opening,
        path: &Path,
    ) -> Result<(Description, RemoteFile)> {
        let Opened { token, description, fingerprint } = self.call(Call::Open(opening), &[path])?;
        Ok((description, RemoteFile { path: path.to_owned(), token: Some(token), fingerprint }))
    }

    /// Has the service carry out `call` on `paths`, of which there is at least one.
    pub(crate) fn call<T: DeserializeOwned>(&self, call: Call, paths: &[&Path]) -> Result<T> {
        let failure = |cause| Error::file("reach", paths[0], cause);
        let client = Client::get().map_err(failure)?;
        let options = &self.0;
        let layout = options.chosen_layout(client.service_count())?;
        let for_service = |path: &Path| OsString::from(plain_path(path).unwrap_or(path.into()));
        let request = Request {
            call,
            paths: paths.iter().copied().map(for_service).collect(),
            stripe_bytes: layout.stripe_bytes(),
            subfile_count: layout.subfile_count(),
            subfile_dir: options.chosen_subfile_dir().as_deref().map(for_service),
            config_dir: options.chosen_config_dir().as_deref().map(for_service),
            syncs_each_write: options.syncs_each_write,
            is_writable: options.is_writable,
            is_watched: options.is_watched,
            has_checksums: options.has_checksums,
        };
        let result = client.call(&codec::encode(&request)?).map_err(failure)?;
        Ok(codec::decode::<Result<T, RemoteError>>(&result)??)
    }
}

impl RemoteFile {
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        self.token.map_or(Ok(()), |token| self.call(Call::Check { token }))
    }

    /// Closes the file at the service. All ranks must have closed their handles on it.
    pub(crate) fn end(mut self, ending: Ending) -> Result<()> {
        self.end_once(ending)
    }

    fn end_once(&mut self, ending: Ending) -> Result<()> {
        self.token.take().map_or(Ok(()), |token| self.call(Call::End { token, ending }))
    }

    fn call(&self, call: Call) -> Result<()> {
        Catalog(Options::new()).call(call, &[&self.path])
    }
}

impl Drop for RemoteFile {
    fn drop(&mut self) {
        // Nobody is left to hear of an error.
        let _ = self.end_once(Ending::Discard);
    }
}
