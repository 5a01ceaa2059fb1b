//! The collectives of a [`World`], on serde values.

use gabion_core::Rank;
use gabion_core::group::Frames;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Call, by_rank};
use crate::{Error, Result, World, codec};

/// Each of these calls is *collective*, and fails if any rank has failed or is in another call.
impl World {
    /// Returns once every rank has entered.
    pub fn barrier(&self) -> Result<()> {
        self.group().meet(self.endpoint(), Call::Barrier, 0)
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
        self.combine(Call::AllGather, 0, value, Ok)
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
        let pick = |frames: Frames| match by_rank(&frames, self.rank_count())?.get(root.index()) {
            Some(bytes) => Ok(bytes.to_vec()),
            None => Err(Error::Usage(format!("there is no rank {root} to broadcast from"))),
        };
        codec::decode(&self.group().decide(self.endpoint(), Call::Broadcast, root.0, &own, pick)?)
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
        let decide = |frames: Frames| {
            let values = by_rank(&frames, self.rank_count())?.into_iter().map(codec::decode);
            codec::encode(&verdict(values.collect::<Result<_>>()?)?)
        };
        codec::encode(value)
            .and_then(|own| self.group().decide(self.endpoint(), call, object, &own, decide))
            .and_then(|verdict| codec::decode(&verdict))
            .inspect_err(|error| self.abort(error))
    }
}
