//! Carries [`Order`]s to many concentrators along a tree, and their answers back.
//!
//! A rank that has orders executes its own, and cuts the others into a few *branches*. Each branch
//! goes to its first rank, which does the same. The rank that asked therefore has few packets to
//! handle.

use gabion_core::Rank;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::execute::Order;
use crate::io::RankIo;
use crate::io::packet::{self, Header};
use crate::transport::{Buffer, Endpoint};
use crate::{Result, codec};

const MAX_BRANCH_COUNT: usize = 4;

/// The encoded answers to the orders of one branch.
type Answers = Vec<Vec<u8>>;

/// One branch of a fan-out, as the rank that has cut it knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Branch {
    pub(crate) fanout: u64,
    pub(crate) index: usize,
}

struct Fanout {
    /// Where the answers go, unless a thread of this rank waits for them.
    sender: Option<(Rank, Branch)>,
    /// The answers of each branch, once they have come.
    answers: Vec<Option<Answers>>,
}

#[derive(Default)]
pub(crate) struct Fanouts(Mutex<State>);

#[derive(Default)]
struct State {
    count: u64,
    open: HashMap<u64, Fanout>,
}

impl State {
    /// Ends a fan-out and returns its answers, if it has them all.
    fn finish(&mut self, fanout: u64) -> Option<Answers> {
        if self.open.get(&fanout)?.answers.contains(&None) {
            return None;
        }
        Some(self.open.remove(&fanout)?.answers.into_iter().flatten().flatten().collect())
    }
}

impl RankIo {
    /// Gives each rank its order, all at once, and returns their answers.
    pub(crate) fn command<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        orders: impl Iterator<Item = (Rank, Order)>,
    ) -> Result<Vec<T>> {
        endpoint.check()?;
        let orders = Vec::from_iter(orders.map(|(rank, order)| (rank.0, order)));
        let started = self.start_fanout(endpoint, None, orders);
        if let Err(error) = &started {
            endpoint.fail(error);
        }
        let fanout = started?;
        let answers = endpoint.wait_for(|| self.fanouts.0.lock().finish(fanout))?;
        answers.iter().map(|answer| codec::decode(answer)).collect()
    }

    /// Starts a fan-out of these orders, each of which comes with its rank. Returns its number.
    pub(crate) fn start_fanout(
        &self,
        endpoint: &Endpoint,
        sender: Option<(Rank, Branch)>,
        mut orders: Vec<(u32, Order)>,
    ) -> Result<u64> {
        let is_first_own = orders.first().is_some_and(|&(rank, _)| rank == endpoint.rank().0);
        let own = if is_first_own { Some(orders.remove(0).1) } else { None };
        let branches = orders.chunks(orders.len().div_ceil(MAX_BRANCH_COUNT).max(1));
        let first_index = usize::from(is_first_own);

        let mut state = self.fanouts.0.lock();
        state.count += 1;
        let fanout = state.count;
        let answers = vec![None; first_index + branches.len()];
        state.open.insert(fanout, Fanout { sender, answers });
        drop(state);

        for (index, branch) in (first_index..).zip(branches) {
            let body = Buffer::from_vec(codec::encode(branch)?);
            endpoint.send(Rank(branch[0].0), Header::Orders(Branch { fanout, index }).on(body));
        }
        if let Some(order) = own {
            self.put_answers(endpoint, Branch { fanout, index: 0 }, vec![self.execute(order)?])?;
        }
        Ok(fanout)
    }

    /// Takes the answers of one branch. If that completes its fan-out, all answers go to the
    /// sender.
    pub(crate) fn put_answers(
        &self,
        endpoint: &Endpoint,
        branch: Branch,
        answers: Answers,
    ) -> Result<()> {
        let mut state = self.fanouts.0.lock();
        let fanout = state.open.get_mut(&branch.fanout).ok_or_else(packet::damaged)?;
        *fanout.answers.get_mut(branch.index).ok_or_else(packet::damaged)? = Some(answers);
        if let Some((rank, theirs)) = fanout.sender
            && let Some(all) = state.finish(branch.fanout)
        {
            endpoint.send(rank, Header::Answers(theirs).on(Buffer::from_vec(codec::encode(&all)?)));
        }
        Ok(())
    }
}
