//! Which processes meet in a fence, and how its rounds are told apart.

use alloc::vec::Vec;
use core::fmt;
use core::hash::{Hash, Hasher};

use bytes::Bytes;
use hashbrown::HashSet;

use super::{GroupError, JobId, MAX_OPEN_FENCES, Name, Roster};

/// The participants of a group, in order: a job's processes by vpid, or a list.
#[derive(Clone, Debug, Eq)]
pub struct Scope {
    /// The job, or [`JobId::INVALID`] for a list.
    pub(super) job: JobId,
    /// A word for each name. Packets carry it whole, so two lists can never be confused.
    pub(super) list: Bytes,
}

/// A job's empty list is left out, because `memcmp` takes a slow path on its dangling address.
impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.job == other.job && (self.job != JobId::INVALID || self.list == other.list)
    }
}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.job {
            JobId::INVALID => self.list.hash(state),
            job => job.hash(state),
        }
    }
}

impl Scope {
    /// Creates the scope of all processes of `job`.
    pub fn job(job: JobId) -> Self {
        Self { job, list: Bytes::new() }
    }

    /// Creates the scope of the processes that are named, which may be of several jobs.
    pub fn list(names: impl IntoIterator<Item = Name>) -> Self {
        let words = names.into_iter().flat_map(|name| name.to_word().to_le_bytes());
        Self { job: JobId::INVALID, list: words.collect() }
    }

    /// Returns the number of participants.
    pub fn len(&self, roster: &Roster) -> u32 {
        roster.job_size(self.job).unwrap_or((self.list.len() / 8) as u32)
    }

    /// Returns the participant at `index`.
    ///
    /// # Panics
    /// If a list is not that long.
    pub fn name(&self, index: u32) -> Name {
        if self.job != JobId::INVALID {
            return self.job.process(index);
        }
        Name::from_word(u64::from_le_bytes(self.list.as_chunks().0[index as usize]))
    }

    /// Returns the place of `name` among the participants.
    pub fn index_of(&self, name: Name) -> Option<u32> {
        if name.job == self.job {
            return Some(name.vpid);
        }
        let word = name.to_word().to_le_bytes();
        let index = self.list.as_chunks().0.iter().position(|&other| other == word)?;
        Some(index as u32)
    }
}

/// A checked [`Scope`] that answers in constant time who is in it.
#[derive(Debug)]
pub(super) struct Participants {
    job: JobId,
    listed: HashSet<Name>,
}

impl Participants {
    pub(super) fn new(scope: &Scope, roster: &Roster) -> Result<Self, GroupError> {
        let job = scope.job;
        let mut listed = HashSet::new();
        if job != JobId::INVALID {
            if roster.job_size(job).is_none() {
                return Err(GroupError::UnknownJob { job });
            }
            return Ok(Self { job, listed });
        }
        for name in (0..scope.len(roster)).map(|index| scope.name(index)) {
            if roster.node_of(name).is_none() {
                return Err(GroupError::UnknownProcess { name });
            }
            if !listed.insert(name) {
                return Err(GroupError::Repeated { name });
            }
        }
        Ok(Self { job, listed })
    }

    pub(super) fn contains(&self, name: Name) -> bool {
        name.job == self.job || self.listed.contains(&name)
    }
}

/// A series of fences. Series that differ in scope or context never mix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    pub(super) scope: Scope,
    pub(super) context: u32,
}

impl Signature {
    /// Returns a copy for keeping, which does not hold on to the packet that the signature came in.
    pub(super) fn detached(&self) -> Self {
        let list = Bytes::copy_from_slice(&self.scope.list);
        Self { scope: Scope { job: self.scope.job, list }, context: self.context }
    }
}

/// What a fence does with the contributions of its participants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FenceKind {
    /// There are no contributions.
    Barrier,
    /// Every participant gets all contributions.
    Allgather,
    /// The first participant gets all contributions.
    Gather,
    /// The contributions are the staged attributes, and every participant stores them all.
    Modex,
}

impl fmt::Display for FenceKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Barrier => "a barrier",
            Self::Allgather => "an allgather",
            Self::Gather => "a gather",
            Self::Modex => "a modex",
        })
    }
}

/// What a participant means a fence to do. All of them must mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Purpose {
    /// What happens to the contributions.
    pub kind: FenceKind,
    /// The call that the fence serves, in the driver's numbering.
    pub call: u16,
    /// What that call is about, such as a file.
    pub object: u32,
}

impl From<FenceKind> for Purpose {
    fn from(kind: FenceKind) -> Self {
        Self { kind, call: 0, object: 0 }
    }
}

/// The rounds of a series that have ended. A deadline can end a round before earlier ones.
#[derive(Debug, Default)]
pub(super) struct Ended {
    floor: u64,
    above: Vec<u64>,
}

impl Ended {
    pub(super) fn contains(&self, round: u64) -> bool {
        round < self.floor || self.above.contains(&round)
    }

    /// Returns whether `round` is so near to the oldest open round that it may have begun.
    pub(super) fn admits(&self, round: u64) -> bool {
        round < self.floor + MAX_OPEN_FENCES
    }

    pub(super) fn insert(&mut self, round: u64) {
        self.above.push(round);
        while let Some(index) = self.above.iter().position(|&round| round == self.floor) {
            self.above.swap_remove(index);
            self.floor += 1;
        }
    }
}
