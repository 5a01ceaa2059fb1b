//! Carries [`Order`]s to many concentrators along a tree, and their answers back.
//!
//! A rank that has orders obeys its own, and cuts the others into a few runs. Each run goes to its
//! first rank, which does the same. The rank that asked therefore has few packets to handle.

use gabion_core::Rank;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::Service;
use super::control::Order;
use super::packet::{self, Label};
use crate::transport::{Buffer, Endpoint};
use crate::{Result, codec};

const MAX_RUN_COUNT: usize = 4;

/// The encoded answers to a run of orders.
type Answers = Vec<Vec<u8>>;

/// One run of an errand, as the rank that has cut it knows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub(super) errand: u64,
    pub(super) index: usize,
}

struct Errand {
    /// Where its answers go, unless a thread of this rank waits for them.
    sender: Option<(Rank, Run)>,
    /// By run.
    answers: Vec<Option<Answers>>,
}

#[derive(Default)]
pub(super) struct Errands(Mutex<State>);

#[derive(Default)]
struct State {
    count: u64,
    open: HashMap<u64, Errand>,
}

impl State {
    /// Ends an errand, if it has all its answers.
    fn finish(&mut self, errand: u64) -> Option<Answers> {
        if self.open.get(&errand)?.answers.contains(&None) {
            return None;
        }
        Some(self.open.remove(&errand)?.answers.into_iter().flatten().flatten().collect())
    }
}

impl Service {
    /// Gives each rank its order, all at once, and returns their answers.
    pub(super) fn command<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        orders: impl Iterator<Item = (Rank, Order)>,
    ) -> Result<Vec<T>> {
        endpoint.check()?;
        let orders = Vec::from_iter(orders.map(|(rank, order)| (rank.0, order)));
        let errand = self.run_errand(endpoint, None, orders).inspect_err(|e| endpoint.fail(e))?;
        let answers = endpoint.wait_for(|| self.errands.0.lock().finish(errand))?;
        answers.iter().map(|answer| codec::decode(answer)).collect()
    }

    /// Starts an errand for these orders and their ranks, and returns its number.
    pub(super) fn run_errand(
        &self,
        endpoint: &Endpoint,
        sender: Option<(Rank, Run)>,
        mut orders: Vec<(u32, Order)>,
    ) -> Result<u64> {
        let is_first_own = orders.first().is_some_and(|&(rank, _)| rank == endpoint.rank().0);
        let own = is_first_own.then(|| orders.remove(0).1);
        let runs = orders.chunks(orders.len().div_ceil(MAX_RUN_COUNT).max(1));
        let first_index = usize::from(is_first_own);

        let mut state = self.errands.0.lock();
        state.count += 1;
        let (errand, answers) = (state.count, vec![None; first_index + runs.len()]);
        state.open.insert(errand, Errand { sender, answers });
        drop(state);

        for (index, run) in (first_index..).zip(runs) {
            let body = Buffer::from_vec(codec::encode(run)?);
            endpoint.send(Rank(run[0].0), Label::Orders(Run { errand, index }).on(body));
        }
        if let Some(order) = own {
            self.put_answers(endpoint, Run { errand, index: 0 }, vec![self.obey(order)?])?;
        }
        Ok(errand)
    }

    /// Takes the answers to one run, and passes on those of its errand if they are whole now.
    pub(super) fn put_answers(
        &self,
        endpoint: &Endpoint,
        run: Run,
        answers: Answers,
    ) -> Result<()> {
        let mut state = self.errands.0.lock();
        let errand = state.open.get_mut(&run.errand).ok_or_else(packet::damaged)?;
        *errand.answers.get_mut(run.index).ok_or_else(packet::damaged)? = Some(answers);
        if let Some((rank, theirs)) = errand.sender
            && let Some(all) = state.finish(run.errand)
        {
            endpoint.send(rank, Label::Answers(theirs).on(Buffer::from_vec(codec::encode(&all)?)));
        }
        Ok(())
    }
}
