//! Serde values as bytes. MessagePack describes itself, so tagged, untagged and flattened types
//! work, and a value that is read as the wrong type is an error.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(|cause| {
        Error::Encoding(format!("cannot encode a {}: {cause}", std::any::type_name::<T>()))
    })
}

pub(crate) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    let error = |cause: &dyn std::fmt::Display| {
        Error::Encoding(format!("the bytes are not a {}: {cause}", std::any::type_name::<T>()))
    };
    let value = rmp_serde::from_read(&mut bytes).map_err(|cause| error(&cause))?;
    if bytes.is_empty() { Ok(value) } else { Err(error(&"some are left over")) }
}
