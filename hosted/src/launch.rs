//! How a world comes to be: as threads, from a launcher, or from a caller's communicator.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use crate::error::catch;
use crate::launcher::Launch;
use crate::transport::{self, Endpoint, Transport};
use crate::{Error, Result, World};

const MAX_THREAD_RANKS: u32 = 4096;

/// The description of a [`World`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WorldBuilder {
    rank_count: Option<u32>,
    pub(crate) ranks_per_node: Option<u32>,
    pub(crate) radix: Option<u32>,
    pub(crate) server_count: u32,
    is_local: bool,
    pub(crate) interrupt: Option<Arc<AtomicBool>>,
}

impl WorldBuilder {
    /// Makes [`run`](Self::run) start this many ranks as threads; at most 4,096. Under an MPI
    /// launcher the ranks are MPI's, unless the world is [local](Self::local).
    pub fn ranks(self, rank_count: u32) -> Self {
        Self { rank_count: Some(rank_count), ..self }
    }

    /// Keeps the world within this process, whether or not MPI or a launcher is there.
    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// Treats each run of this many ranks as a node, in place of the ranks of each host.
    pub fn ranks_per_node(self, rank_count: u32) -> Self {
        Self { ranks_per_node: Some(rank_count), ..self }
    }

    /// Sets the fan-out of the tree that joins the nodes of a [launch](crate::group). The default
    /// is 64.
    pub fn radix(self, radix: u32) -> Self {
        Self { radix: Some(radix), ..self }
    }

    /// Makes the last `server_count` ranks concentrators that only serve. They are not part of the
    /// world that [`run`](Self::run) gives to its closure, and they host every set by default.
    pub fn io_servers(self, server_count: u32) -> Self {
        Self { server_count, ..self }
    }

    /// Ends the world with [`Error::Interrupted`] once `flag` is true. A signal handler may set it.
    pub fn interrupt(self, flag: Arc<AtomicBool>) -> Self {
        Self { interrupt: Some(flag), ..self }
    }

    /// Joins the MPI job that started this process, or else makes a world of one rank.
    /// *Collective.*
    ///
    /// MPI is started if it is not running, and then finalized when the process exits. A program
    /// that calls MPI itself should start it first. The launcher is guessed from the environment,
    /// unless `GABION_LAUNCHER` is `none` or `mpi`.
    ///
    /// # Errors
    /// If a launcher started several ranks and the `mpi` feature is off, if MPI fails, or if
    /// several thread ranks were asked for, which need [`run`](Self::run).
    pub fn build(self) -> Result<World> {
        match <[_; 1]>::try_from(self.transports()?) {
            Ok([transport]) => self.join_alone(transport),
            Err(_) => Err(Error::Usage("ranks as threads are started by `run`".into())),
        }
    }

    /// Makes a world of the ranks of `communicator`. *Collective.*
    ///
    /// Ranks of `MPI_COMM_WORLD` that are [offload services](crate::io::Server::serve_job) are left
    /// out. Gabion talks on a duplicate, and leaves MPI running. It keeps to the thread level that
    /// MPI was started with: at `SINGLE` it starts no thread, at `FUNNELED` only the calling thread
    /// calls MPI, and only at `MULTIPLE` does it call MPI while the program is outside Gabion.
    ///
    /// # Errors
    /// If MPI is not running or fails, or the communicator joins two groups.
    #[cfg(feature = "mpi")]
    pub fn adopt(self, communicator: &impl mpi::traits::Communicator) -> Result<World> {
        self.validate()?;
        self.join_alone(transport::mpi::adopt(communicator.as_raw())?)
    }

    /// Makes a world as [`adopt`](Self::adopt) does, from the integer that names a communicator in
    /// Fortran. Every MPI has the same type for it, and C gets it from `MPI_Comm_c2f`.
    ///
    /// # Safety
    /// MPI may crash on a `handle` that it never gave out.
    #[cfg(feature = "mpi")]
    pub unsafe fn adopt_fortran(self, handle: i32) -> Result<World> {
        self.validate()?;
        // SAFETY: The caller's promise.
        self.join_alone(unsafe { transport::mpi::adopt_fortran(handle) }?)
    }

    /// Runs `work` on every rank, and returns the results of this process's ranks in rank order:
    /// all of them for threads, and one under MPI. An I/O server has none.
    ///
    /// # Errors
    /// If `work` fails or panics on any rank. Every process then gets that rank's message.
    pub fn run<T: Send>(self, work: impl Fn(&World) -> Result<T> + Sync) -> Result<Vec<T>> {
        let rank = |transport| self.run_rank(transport, &work);
        let mut transports = self.transports()?.into_iter();
        let head = transports.next().expect("a world has a rank");
        thread::scope(|scope| {
            let start = |transport: Box<dyn Transport>| {
                let name = format!("gabion-rank-{}", transport.rank());
                thread::Builder::new().name(name).spawn_scoped(scope, || rank(transport))
            };
            let (others, mut outcome) = match transports.map(start).collect() {
                Ok(others) => (others, rank(head).map(Vec::from_iter)),
                Err(cause) => {
                    // The ranks that did start wait for the others, until the head calls it off.
                    let error = Error::Transport(format!("cannot start a rank's thread: {cause}"));
                    Endpoint::new(head, None).fail(&error);
                    (Vec::new(), Err(error))
                }
            };
            for other in others {
                let result = other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                outcome = match (outcome, result) {
                    (Ok(mut values), Ok(value)) => {
                        values.extend(value);
                        Ok(values)
                    }
                    (Err(first), Err(error)) => Err(first.or_cause(error)),
                    (Err(error), Ok(_)) | (Ok(_), Err(error)) => Err(error),
                };
            }
            outcome
        })
    }

    /// Runs `work` on one rank, unless that is an I/O server.
    pub(crate) fn run_rank<T>(
        &self,
        transport: Box<dyn Transport>,
        work: impl FnOnce(&World) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.join(transport)? {
            server if server.rank().0 >= server.rank_count() => server.close().map(|()| None),
            world => world.run(work).map(Some),
        }
    }

    fn validate(&self) -> Result<()> {
        let problem = if !(1..=MAX_THREAD_RANKS).contains(&self.rank_count.unwrap_or(1)) {
            format!("the number of ranks as threads must be between 1 and {MAX_THREAD_RANKS}")
        } else if self.ranks_per_node == Some(0) {
            "a node needs at least one rank".into()
        } else if self.radix.is_some_and(|radix| radix < 2) {
            "the tree's radix must be at least 2".into()
        } else {
            return Ok(());
        };
        Err(Error::Usage(problem))
    }

    /// Returns one transport for each rank of this process.
    fn transports(&self) -> Result<Vec<Box<dyn Transport>>> {
        self.validate()?;
        let threads = || transport::threads::connect(self.rank_count.unwrap_or(1));
        if self.is_local {
            return Ok(threads());
        }
        let launch = Launch::detect()?;
        let may_be_alone = launch.is_none_or(|launch| launch.may_be_alone(self.rank_count));
        #[cfg(feature = "mpi")]
        if launch.is_some() || (transport::mpi::is_running() && self.rank_count.is_none()) {
            let transport = transport::mpi::launch()?;
            let has_services = transport::Services::get().is_some();
            let is_whole = (may_be_alone || has_services) && self.rank_count.is_none();
            if transport.rank_count() > 1 || is_whole {
                return Ok(vec![transport]);
            }
            transport.close(false);
            if has_services {
                return Ok(threads());
            }
        }
        match launch {
            Some(launch) if !may_be_alone => Err(launch.refusal()),
            _ => Ok(threads()),
        }
    }

    fn join_alone(&self, transport: Box<dyn Transport>) -> Result<World> {
        if self.server_count > 0 {
            transport.close(false);
            return Err(Error::Usage("I/O servers are started by `run`".into()));
        }
        self.join(transport)
    }

    fn join(&self, transport: Box<dyn Transport>) -> Result<World> {
        if transport.rank_count() <= self.server_count {
            transport.close(false);
            return Err(Error::Usage("not all ranks can be I/O servers".into()));
        }
        let endpoint = Endpoint::new(transport, self.interrupt.clone());
        let joined = World::join(endpoint.clone(), self);
        if joined.is_err() {
            endpoint.close();
        }
        joined
    }
}

impl World {
    /// Runs `work` on this rank, tells the other ranks if it fails or panics, and closes the
    /// world. *Collective.*
    ///
    /// # Errors
    /// If `work` fails or panics on any rank.
    pub fn run<T>(self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let result = self.abort_on_error(catch(|| work(&self)));
        let closed = self.close();
        result.and_then(|value| closed.map(|()| value))
    }
}
