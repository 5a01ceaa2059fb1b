//! Reads the fields of a store's JSON.

use serde::Deserialize;
use serde_json::Value;

use crate::format::Problem;

/// The advice for an array that zarr reads, and Gabion does not.
pub(super) const REWRITE: &str = "copy it with zarr into an array that has the default codecs";

pub(super) fn field<'a, T: Deserialize<'a>>(owner: &'a Value, name: &str) -> Result<T, Problem> {
    T::deserialize(&owner[name])
        .map_err(|cause| format!("its {name:?} is not valid: {cause}").into())
}

pub(super) fn name_of(extension: &Value) -> &str {
    extension["name"]
        .as_str()
        .or(extension["id"].as_str())
        .or(extension.as_str())
        .unwrap_or_default()
}
