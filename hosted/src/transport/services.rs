//! The ranks of an MPI job that are offload services, and the way to them.
//!
//! They are in no world. Before the first world of all the job's processes is made, every process
//! says which kind it is, and each service publishes an *info* that describes it.

use std::sync::OnceLock;

use gabion_core::Rank;

use crate::Result;

pub(super) static SERVICES: OnceLock<Option<Services>> = OnceLock::new();

/// Messages between the processes of a job. Those from one rank to another arrive in order.
pub(crate) trait Mailbox: Send + Sync {
    fn send(&self, to: Rank, message: Vec<u8>) -> Result<()>;

    /// Advances transfers, and gives `take` each message that has arrived. Returns whether one is
    /// under way, and needs more polls.
    fn poll(&self, take: &mut dyn FnMut(Rank, Vec<u8>)) -> Result<bool>;

    /// Says that this process sends nothing more unless it is asked. Returns whether all have said
    /// so.
    fn poll_end(&self) -> Result<bool>;

    /// Has this process exit without finalizing MPI, so that the launcher ends the job.
    fn abandon(&self);
}

/// The services of this job, as one process sees them.
pub(crate) struct Services {
    pub(crate) mailbox: Box<dyn Mailbox>,
    /// This process's rank in the whole job.
    pub(crate) own_rank: Rank,
    /// The ranks of the services, in ascending order.
    pub(crate) ranks: Vec<Rank>,
    /// The info of each service, in the same order. Each ends in zeros.
    pub(crate) infos: Vec<Vec<u8>>,
    /// Whether any thread may use the mailbox.
    pub(crate) is_thread_safe: bool,
}

impl Services {
    /// Returns the job's services. There are none before the first world is made.
    pub(crate) fn get() -> Option<&'static Self> {
        SERVICES.get()?.as_ref()
    }

    /// Joins the MPI job that started this process, as a service with this `info`.
    pub(crate) fn join_as_service(info: &[u8]) -> Result<&'static Self> {
        let problem = "there is no MPI job to serve; name a PATH to serve this host, or \
            start it as \
                       in `mpirun -n 8 app : -n 1 gabion serve --root DIR`";
        let Some(launch) = crate::launcher::Launch::detect()? else {
            return Err(crate::Error::usage(problem));
        };
        #[cfg(feature = "mpi")]
        super::mpi::join_as_service(info)?;
        #[cfg(not(feature = "mpi"))]
        let _ = info;
        Self::get().ok_or_else(|| launch.refusal())
    }

    pub(crate) fn is_service(&self) -> bool {
        self.ranks.contains(&self.own_rank)
    }

    /// Returns the number of processes before `rank` that are no services.
    pub(crate) fn client_index(&self, rank: Rank) -> usize {
        rank.index() - self.ranks.partition_point(|&service| service < rank)
    }
}
