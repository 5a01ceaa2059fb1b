//! Runs a step of a collective call on the head alone, and gives all ranks its result.

use gabion_core::driver::io::FileId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::collective::Call;
use crate::error::RemoteError;
use crate::{Result, World};

/// Runs `step` on the head, once all ranks have entered `call` for the file `id`. An error of
/// `step` reaches every rank, and leaves the world standing.
pub(super) fn run_at_head<T: Serialize + DeserializeOwned>(
    world: &World,
    call: Call,
    id: FileId,
    step: impl FnOnce() -> Result<T>,
) -> Result<T> {
    combine_at_head(world, call, id, (), |(), ()| (), |()| step())
}

/// Runs `step` on the head as [`run_at_head`] does, with the combination of every rank's `value`.
pub(super) fn combine_at_head<V, T>(
    world: &World,
    call: Call,
    id: FileId,
    value: V,
    combine: impl FnMut(V, V) -> V,
    step: impl FnOnce(V) -> Result<T>,
) -> Result<T>
where
    V: Serialize + DeserializeOwned,
    T: Serialize + DeserializeOwned,
{
    // The head returns the error itself, which keeps its source. The others get a copy.
    let mut head_error = None;
    let outcome = world.decide(call.about(id.0), value, combine, |all| match step(all) {
        Ok(result) => Ok(Ok(result)),
        Err(error) => {
            let copy = RemoteError::of(&error);
            head_error = Some(error);
            Ok(Err(copy))
        }
    })?;
    outcome.map_err(|copy| head_error.unwrap_or_else(|| copy.into()))
}
