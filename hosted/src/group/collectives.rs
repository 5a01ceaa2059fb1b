//! The collectives of a [`World`], on serde values.

use gabion_core::Rank;
use gabion_core::group::Contributions;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Call;
use crate::error::Echo;
use crate::{Error, Result, World, codec};

/// Each of these calls is *collective*, and fails if any rank has failed or is in another call.
impl World {
    /// Returns once every rank has entered.
    pub fn barrier(&self) -> Result<()> {
        self.assembly().meet(self.endpoint(), Call::Barrier, 0)
    }

    /// Gives rank 0 every rank's `value`, in rank order. The other ranks get `None`.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Option<Vec<T>>> {
        let mut gathered = None;
        self.combine(Call::Gather, 0, value, |values| {
            gathered = Some(values);
            Ok(())
        })?;
        Ok(gathered)
    }

    /// Gives every rank every rank's `value`, in rank order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.share(Call::AllGather, value)
    }

    /// Gives every rank all ranks' values, folded from the left in rank order.
    pub fn all_reduce<T: Serialize + DeserializeOwned>(
        &self,
        value: T,
        combine: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        self.combine(Call::AllReduce, 0, &value, |values| {
            Ok(values.into_iter().reduce(combine).expect("a world has a rank"))
        })
    }

    /// Gives every rank the value that `make` returns on `root`, the only rank that calls it.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        root: Rank,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let own = (self.rank() == root).then(|| codec::encode(&make()?)).transpose();
        let own = own.inspect_err(|error| self.abort(error))?.unwrap_or_default();
        let all = self.assembly().share(self.endpoint(), Call::Broadcast, root.0, &own)?;
        let absent = || Error::Usage(format!("there is no rank {root} to broadcast from"));
        codec::decode(all.get(root.index()).ok_or_else(absent)?)
    }

    /// Makes `outcome` an error on every rank if it is one on any. The world stands all the same.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<Result<T>> {
        let own = outcome.as_ref().err().map(Echo::of);
        let first =
            self.combine(Call::Agree, 0, &own, |all| Ok(all.into_iter().flatten().next()))?;
        Ok(outcome.and_then(|value| first.map_or(Ok(value), |echo| Err(echo.into()))))
    }

    /// An allgather on behalf of `call`.
    pub(crate) fn share<T>(&self, call: Call, value: &T) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        codec::encode(value)
            .and_then(|own| self.assembly().share(self.endpoint(), call, 0, &own))
            .and_then(|all| all.iter().map(codec::decode).collect())
            .inspect_err(|error| self.abort(error))
    }

    /// Gives every rank what `verdict` makes, at the head, of all ranks' values in rank order.
    pub(crate) fn combine<T, R>(
        &self,
        call: Call,
        object: u32,
        value: &T,
        verdict: impl FnOnce(Vec<T>) -> Result<R>,
    ) -> Result<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        let decide = |all: Contributions| {
            codec::encode(&verdict(all.iter().map(codec::decode).collect::<Result<_>>()?)?)
        };
        codec::encode(value)
            .and_then(|own| self.assembly().decide(self.endpoint(), call, object, &own, decide))
            .and_then(|verdict| codec::decode(&verdict))
            .inspect_err(|error| self.abort(error))
    }
}
