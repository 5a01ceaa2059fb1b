//! The collectives in which all ranks trade with a partner in each round.

use std::time::Instant;

use gabion_core::driver::group::{Action, Move};

use super::operation::Operation;
use super::{Call, Team};
use crate::transport::Endpoint;
use crate::{Error, Result};

/// One byte string for each rank, in rank order, each behind its length.
pub(crate) struct Gathered(Vec<u8>);

impl Gathered {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (len, tail) = rest.split_first_chunk()?;
            let bytes;
            (bytes, rest) = tail.split_at_checked(u64::from_le_bytes(*len) as usize)?;
            Some(bytes)
        })
    }
}

impl Operation<'_> {
    #[inline]
    pub(super) fn barrier(&mut self) -> Result<()> {
        for &Move { edge, action, .. } in &self.team.butterfly {
            match action {
                Action::Send => self.send(edge, &[]),
                _ => _ = self.receive(edge)?,
            }
        }
        Ok(())
    }

    /// Gives every rank all ranks' `bytes`, joined in rank order.
    pub(super) fn concatenate(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        for &Move { edge, action, .. } in &self.team.butterfly {
            match action {
                Action::Send => self.send(edge, &bytes),
                Action::CombineLower => bytes = [self.receive(edge)?, &bytes].concat(),
                Action::CombineHigher => bytes.extend_from_slice(self.receive(edge)?),
                Action::Replace => bytes = self.receive(edge)?.to_vec(),
            }
        }
        Ok(bytes)
    }
}

impl Team {
    /// Gives every rank every rank's `contribution`.
    pub(crate) fn share(
        &self,
        endpoint: &Endpoint,
        call: Call,
        contribution: &[u8],
    ) -> Result<Gathered> {
        let own = [&(contribution.len() as u64).to_le_bytes(), contribution].concat();
        self.run_operation(endpoint, call.about(0), |operation| operation.concatenate(own))
            .map(Gathered)
    }

    /// Starts to find out whether any rank's `vote` is true.
    pub(crate) fn start_wave<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        call: Call,
        object: u32,
        vote: bool,
    ) -> Result<Wave<'a>> {
        let operation = self.enter(endpoint, call.about(object))?;
        Ok(Wave {
            probe_time: Some(operation.probe_time()),
            operation,
            moves: &self.butterfly,
            is_any: vote,
        })
    }
}

/// A collective that its rank does not wait for. It advances while it is polled.
pub(crate) struct Wave<'a> {
    operation: Operation<'a>,
    /// The moves that are still to be made.
    moves: &'a [Move],
    is_any: bool,
    /// When the wave must be polled again at the latest. It is `None` once the present move has
    /// sent its probe.
    pub(crate) probe_time: Option<Instant>,
}

impl Wave<'_> {
    /// Yields whether any vote was true.
    pub(crate) fn poll(&mut self) -> Result<Option<bool>> {
        while let [Move { edge, action, .. }, rest @ ..] = self.moves {
            if *action == Action::Send {
                self.operation.send(*edge, &[self.is_any.into()]);
            } else if self.operation.poll(*edge)? {
                let &[vote] = self.operation.received() else {
                    return Err(Error::transport("a vote is damaged"));
                };
                self.is_any |= vote != 0;
                self.probe_time = Some(self.operation.probe_time());
            } else {
                if self.probe_time.is_some_and(|time| time <= Instant::now()) {
                    self.probe_time = None;
                    self.operation.probe(*edge);
                }
                return Ok(None);
            }
            self.moves = rest;
        }
        Ok(Some(self.is_any))
    }
}
