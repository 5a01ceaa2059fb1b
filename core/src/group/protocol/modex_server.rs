//! A daemon's part in direct modex: it holds what its node's processes have committed, so that
//! they need not answer for themselves, and holds each question until there is an answer.

use alloc::collections::BTreeMap;

use bytes::Bytes;

use super::links::Links;
use super::message::Message;
use super::view::View;
use super::{GroupError, JobId, Name};

#[derive(Debug, Default)]
pub(super) struct ModexServer {
    committed: BTreeMap<Name, Bytes>,
    /// The serial number of the latest question, by owner and asker. One answer serves all earlier
    /// questions too.
    questions: BTreeMap<(Name, Name), u64>,
}

impl ModexServer {
    pub(super) fn commit(&mut self, owner: Name, pairs: Option<Bytes>) {
        match pairs {
            Some(pairs) => self.committed.insert(owner, pairs),
            None => self.committed.remove(&owner),
        };
    }

    pub(super) fn ask(&mut self, owner: Name, asker: Name, serial: u64) {
        self.questions.insert((owner, asker), serial);
    }

    /// Answers the questions about `owner`, if it has committed or never will.
    pub(super) fn answer(&mut self, owner: Name, view: &View, links: &mut Links) {
        let outcome = match (self.committed.get(&owner), view.departure(owner)) {
            _ if view.is_lost(owner) => Err(GroupError::Lost { name: owner }),
            (Some(pairs), _) => Ok(pairs.clone()),
            (None, Some(departure)) => Err(departure.error()),
            (None, None) => return,
        };
        let about = (owner, JobId(0).process(0))..=(owner, Name::INVALID);
        for ((_, asker), serial) in self.questions.extract_if(about, |_, _| true) {
            links.send(asker, Message::Fetched { serial, owner, outcome: outcome.clone() });
        }
    }
}
