//! Leaves an operation on whole files to the service that alone sees them.

use std::path::Path;

use gabion_core::Rank;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::io::Options;
use crate::io::offload::{Call, Catalog};
use crate::transport::Services;
use crate::{Error, Result, World};

/// Returns the result of `call`, if the job's service has all of `paths`. *Collective.*
pub(crate) fn at_service<T: Serialize + DeserializeOwned>(
    world: &World,
    options: &Options,
    call: Call,
    paths: &[&Path],
) -> Result<Option<T>> {
    if Services::get().is_none() {
        return Ok(None);
    }
    world.broadcast(Rank::HEAD, || {
        let served_count = paths.iter().filter_map(|path| Catalog::serving(path, options)).count();
        let may_cross = matches!(call, Call::Split { .. } | Call::Fuse { removes: false, .. });
        match Catalog::serving(paths[0], options) {
            Some(catalog) if served_count == paths.len() => catalog.call(call, paths).map(Some),
            _ if served_count == 0 || may_cross => Ok(None),
            _ => Err(Error::usage(format!(
                "only one of {paths:?} lies below the root of the job's offload service; `split`, \
                 `convert`, and `fuse` without --remove carry data to and from there"
            ))),
        }
    })
}
