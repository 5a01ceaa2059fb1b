//! What processes, jobs and receive queues are called.

use core::fmt;

use super::DaemonIndex;

const ANY: u32 = u32::MAX - 1;
const INVALID: u32 = u32::MAX;

/// A job. The high 16 bits name its launch; the low 16 are 0 for that launch's daemons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct JobId(pub u32);

impl JobId {
    /// Stands for every job but the daemons'.
    pub const ANY: Self = Self(ANY);
    /// Stands for no job.
    pub const INVALID: Self = Self(INVALID);

    /// Creates the id of job `number` of `launch`.
    pub const fn new(launch: u16, number: u16) -> Self {
        Self((launch as u32) << 16 | number as u32)
    }

    /// Returns the launch that the job belongs to.
    pub const fn launch(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// Returns the job's number within its launch.
    pub const fn number(self) -> u16 {
        self.0 as u16
    }

    /// Returns whether this is the job of a launch's daemons.
    pub const fn is_daemons(self) -> bool {
        self.number() == 0
    }

    /// Returns the process of this job that has this `vpid`.
    pub const fn process(self, vpid: u32) -> Name {
        Name { job: self, vpid }
    }

    /// Returns whether a broadcast to this job reaches the processes of `job`.
    pub fn covers(self, job: Self) -> bool {
        self == job || (self == Self::ANY && !job.is_daemons())
    }
}

/// A process. Its name is never given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Name {
    /// The job that the process belongs to.
    pub job: JobId,
    /// The number of the process within its job, counted from 0.
    pub vpid: u32,
}

impl Name {
    /// Stands for any process.
    pub const ANY: Self = JobId::ANY.process(ANY);
    /// Stands for no process.
    pub const INVALID: Self = JobId::INVALID.process(INVALID);
    /// As a `vpid`, stands for any process of the job.
    pub const ANY_VPID: u32 = ANY;

    /// Returns whether `name` is this process, or one that its wildcards stand for.
    pub fn matches(self, name: Self) -> bool {
        (self.job == JobId::ANY || self.job == name.job)
            && (self.vpid == ANY || self.vpid == name.vpid)
    }

    /// Returns the name as the word that travels.
    #[cfg(feature = "alloc")]
    pub(super) fn to_word(self) -> u64 {
        crate::wire::join(self.vpid, self.job.0)
    }

    /// Reads what [`Self::to_word`] returned.
    #[cfg(feature = "alloc")]
    pub(super) fn from_word(word: u64) -> Self {
        let (vpid, job) = crate::wire::split(word);
        JobId(job).process(vpid)
    }

    /// Returns the index of the daemon that this name stands for, or `None` if it is not a
    /// daemon's.
    pub fn daemon(self) -> Option<DaemonIndex> {
        self.job.is_daemons().then_some(DaemonIndex(self.vpid))
    }
}

/// Picks a receive queue. It has no say in who gets a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tag(pub u32);

impl Tag {
    /// The tag of commands to daemons.
    pub const DAEMON_COMMAND: Self = Self(1);

    /// Returns whether this is one of the tags 14 to 17, which are kept for allgather and barrier.
    pub const fn is_reserved(self) -> bool {
        matches!(self.0, 14..=17)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, self.launch()) {
            (ANY, _) => formatter.write_str("any job"),
            (_, 0) => write!(formatter, "job {}", self.number()),
            (_, launch) => write!(formatter, "job {} of launch {launch}", self.number()),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.vpid {
            ANY => write!(formatter, "any process of {}", self.job),
            vpid if self.job.is_daemons() => write!(formatter, "daemon {vpid}"),
            vpid => write!(formatter, "process {vpid} of {}", self.job),
        }
    }
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use super::*;

    #[test]
    fn a_name_travels_with_its_job_in_the_high_half() {
        let name = JobId(3).process(5);
        assert_eq!(name.to_word(), 0x3_0000_0005);
        assert_eq!(Name::from_word(name.to_word()), name);
    }
}
