//! The collectives of a [`World`], on serde values.

use gabion_core::Rank;
use gabion_core::driver::group::Intent;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operation::Operation;
use super::{Call, Item};
use crate::error::RemoteError;
use crate::{Error, Result, World, codec};

/// Each of these calls is *collective*, and fails if any rank has failed or is in another call.
/// None returns before all ranks have entered it.
impl World {
    /// Returns once every rank has entered.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.team().meet(self.endpoint(), Call::Barrier, 0)
    }

    /// Gives rank 0 every rank's `value`, in rank order. The other ranks get `None`.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Option<Vec<T>>> {
        let mut gathered = Vec::new();
        let push = |(): (), bytes: &[u8]| {
            gathered.push(codec::decode(bytes)?);
            Ok(())
        };
        self.fold_at_head(Call::Gather, [self.own_item(value)], (), push, Ok)?;
        Ok((self.rank() == Rank::HEAD).then_some(gathered))
    }

    /// Gives every rank every rank's `value`, in rank order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.share(Call::AllGather, value)
    }

    /// Gives every rank all ranks' values, folded from the left in rank order. Rank 0 folds them
    /// as they arrive, so its work grows with the ranks, but not its memory.
    pub fn all_reduce<T: Serialize + DeserializeOwned>(
        &self,
        value: T,
        combine: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        let all = self.fold_items(Call::AllReduce, [self.own_item(&value)], combine)?;
        Ok(all.expect("a world has a rank"))
    }

    /// Combines all ranks' values as [`all_reduce`](Self::all_reduce) does, in a time that grows
    /// only with the logarithm of the ranks. The values stay in rank order, but combine in pairs,
    /// and on several ranks: four ranks get `combine(combine(a, b), combine(c, d))`. The pairs
    /// depend on the number of ranks alone.
    pub fn all_reduce_pairwise<T: Serialize + DeserializeOwned>(
        &self,
        value: T,
        combine: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        self.decide(Call::AllReducePairwise.about(0), value, combine, Ok)
    }

    /// Gives every rank the value that `make` returns on `root`, the only rank that calls it.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        root: Rank,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut own = Vec::new();
        if self.rank() == root {
            own = self.abort_on_error(make().and_then(|value| codec::encode(&value)))?;
        }
        let bytes = self
            .run_operation(Call::Broadcast.about(root.0), |operation| operation.concatenate(own))?;
        self.require_root(root)?;
        codec::decode(&bytes)
    }

    pub(super) fn require_root(&self, root: Rank) -> Result<()> {
        if root.0 < self.rank_count() {
            return Ok(());
        }
        Err(Error::Usage(format!("there is no rank {root} to broadcast from")))
    }

    /// Makes `outcome` an error on every rank if it is one on any. The world stands all the same.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<Result<T>> {
        let own = outcome.as_ref().err().map(RemoteError::of);
        let first = self.decide(Call::Agree.about(0), own, Option::or, Ok)?;
        Ok(outcome.and_then(|value| first.map_or(Ok(value), |remote| Err(remote.into()))))
    }

    /// Runs an allgather on behalf of `call`.
    pub(crate) fn share<T>(&self, call: Call, value: &T) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let share = || {
            let all = self.team().share(self.endpoint(), call, &codec::encode(value)?)?;
            all.iter().map(codec::decode).collect()
        };
        self.abort_on_error(share())
    }

    /// Combines all ranks' values pairwise, and gives every rank the `verdict` of rank 0 on that.
    pub(crate) fn decide<T, R>(
        &self,
        intent: Intent,
        mut value: T,
        mut combine: impl FnMut(T, T) -> T,
        verdict: impl FnOnce(T) -> Result<R>,
    ) -> Result<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        self.run_operation(intent, |operation| {
            let cube = operation.team.cube;
            let mut own = Vec::new();
            for child in cube.children(Rank::HEAD) {
                value = combine(value, codec::decode(operation.receive(child)?)?);
            }
            match cube.parent(Rank::HEAD) {
                Some(parent) => operation.send(parent, &codec::encode(&value)?),
                None => own = codec::encode(&verdict(value)?)?,
            }
            codec::decode(&operation.announce(own)?)
        })
    }

    /// Gives every rank the values of all ranks' `items`, folded from the left in order of key.
    pub(crate) fn fold_items<T: Serialize + DeserializeOwned>(
        &self,
        call: Call,
        items: impl IntoIterator<Item = Result<Item>>,
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<Option<T>> {
        let fold = |before: Option<T>, bytes: &[u8]| {
            let next = codec::decode(bytes)?;
            Ok(Some(if let Some(before) = before { combine(before, next) } else { next }))
        };
        // The result travels as a list, which tells "no values" from a value that is itself `None`.
        let as_list = |all: Option<T>| Ok(Vec::from_iter(all));
        Ok(self.fold_at_head(call, items, None, fold, as_list)?.pop())
    }

    /// Has rank 0 `fold` all ranks' `items` as they arrive, in order of key, and gives every rank
    /// its `verdict` on the result. Each rank's own items must be in that order.
    pub(crate) fn fold_at_head<S, R: Serialize + DeserializeOwned>(
        &self,
        call: Call,
        items: impl IntoIterator<Item = Result<Item>>,
        start: S,
        mut fold: impl FnMut(S, &[u8]) -> Result<S>,
        verdict: impl FnOnce(S) -> Result<R>,
    ) -> Result<R> {
        self.run_operation(call.about(0), |operation| {
            let mut state = Some(start);
            let mut own = Vec::new();
            operation.stream_to_head(items, |bytes| {
                state = state.take().map(|before| fold(before, bytes)).transpose()?;
                Ok(())
            })?;
            if let Some(state) = state
                && operation.is_head()
            {
                own = codec::encode(&verdict(state)?)?;
            }
            codec::decode(&operation.announce(own)?)
        })
    }

    #[inline]
    pub(super) fn run_operation<T>(
        &self,
        intent: Intent,
        steps: impl FnOnce(&mut Operation<'_>) -> Result<T>,
    ) -> Result<T> {
        self.team().run_operation(self.endpoint(), intent, steps)
    }

    fn own_item(&self, value: &impl Serialize) -> Result<Item> {
        Ok(Item { key: self.rank().0, bytes: codec::encode(value)? })
    }
}
