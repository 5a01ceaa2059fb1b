//! One rank's handle on all ranks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gabion_core::Rank;
use gabion_core::group::{Mode, Topology};
use parking_lot::Mutex;

use crate::background::BackgroundWriter;
use crate::collective::{Call, Team, take_census};
use crate::error::catch;
use crate::group::Overlay;
use crate::transport::{Channel, Endpoint};
use crate::{Error, Result, WorldBuilder, io};

/// The ranks of one job, as one of them sees it.
///
/// A call that is marked *collective* must be made by every rank, in the same order, and by one
/// thread of a rank at a time. Ranks that disagree get an error that says so.
///
/// Clones share the world, and every [`Master`](crate::blocks::Master) and [`File`](io::File) holds
/// one. Dropping the last of them waits for the other ranks, as [`World::close`] does.
#[derive(Clone)]
pub struct World(Handle);

#[derive(Clone)]
struct Handle {
    shared: Arc<Shared>,
    /// The team in which this handle's collectives run, if that is not the shared team.
    own_team: Option<Arc<Team>>,
}

struct Shared {
    endpoint: Arc<Endpoint>,
    /// The team of the program's collectives. An I/O server has none.
    team: Option<Arc<Team>>,
    /// The team that includes the I/O servers, which wait in it until the world closes.
    everyone: Arc<Team>,
    launches: Mutex<Vec<Arc<Overlay>>>,
    background_writer: BackgroundWriter,
    io: Arc<io::RankIo>,
    topology: Arc<Topology>,
    options: WorldBuilder,
    host_count: u32,
    core_count: usize,
    host_rank_count: u32,
    is_closed: AtomicBool,
    has_shrunk: AtomicBool,
}

impl World {
    /// Joins the MPI job that started this process, or else makes a world of one rank.
    ///
    /// # Errors
    /// As for [`WorldBuilder::build`].
    pub fn from_env() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts to describe a world.
    pub fn builder() -> WorldBuilder {
        WorldBuilder::default()
    }

    /// Meets the other ranks. After an error the caller must close `endpoint`.
    pub(crate) fn join(endpoint: Arc<Endpoint>, options: &WorldBuilder) -> Result<Self> {
        let client_count = endpoint.rank_count() - options.server_count;
        let meet = || take_census(&endpoint, options.ranks_per_node, client_count);
        let census = catch(meet).inspect_err(|error| endpoint.fail(error))?;
        endpoint.handle_join();
        // A server's handle is only good for closing.
        let is_server = endpoint.rank().0 >= client_count;
        let mut team = None;
        if !is_server {
            team = Some(Team::open(&endpoint, Some(Channel::COLLECTIVES), client_count));
        }
        let shared = Arc::new(Shared {
            io: io::RankIo::open(&endpoint, is_server),
            endpoint,
            team,
            launches: Mutex::default(),
            background_writer: BackgroundWriter::default(),
            options: options.clone(),
            host_count: census.host_count,
            everyone: census.everyone,
            topology: census.topology,
            core_count: census.core_count,
            host_rank_count: census.host_rank_count,
            is_closed: AtomicBool::new(false),
            has_shrunk: AtomicBool::new(false),
        });
        Ok(Self(Handle { shared, own_team: None }))
    }

    /// Returns this rank.
    pub fn rank(&self) -> Rank {
        self.0.shared.endpoint.rank()
    }

    /// Returns the number of ranks, without any [I/O servers](WorldBuilder::io_servers).
    pub fn rank_count(&self) -> u32 {
        self.0.shared.topology.rank_count()
    }

    /// Returns the number of nodes: hosts, or the groups that [`WorldBuilder::ranks_per_node`]
    /// makes.
    pub fn node_count(&self) -> u32 {
        self.0.shared.topology.node_count()
    }

    /// Returns the number of ranks, this one included, that share this host and so its memory.
    pub fn host_rank_count(&self) -> u32 {
        self.0.shared.host_rank_count
    }

    /// Returns the number of ranks in this process: all of them for threads, and one under MPI.
    pub fn process_rank_count(&self) -> u32 {
        self.0.shared.endpoint.process_rank_count().min(self.rank_count())
    }

    /// Returns how many threads this rank should compute on: its share of the cores that it may
    /// use, or one if MPI allows no threads.
    pub fn thread_share(&self) -> usize {
        self.0.shared.core_count
    }

    /// Ends the world because of `error`. Every rank's calls fail with its message from now on.
    pub fn abort(&self, error: &Error) {
        self.0.shared.endpoint.fail(error);
    }

    /// Passes `outcome` on, and first [aborts](Self::abort) the world if it is an error.
    pub(crate) fn abort_on_error<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            self.abort(error);
        }
        outcome
    }

    /// Fails if any rank has failed, and so ended the world. Call it now and then during long work
    /// of your own.
    ///
    /// # Errors
    /// If a rank has failed, the world is closed, or the interrupt flag is raised.
    pub fn check(&self) -> Result<()> {
        self.0.shared.endpoint.progress();
        self.0.shared.endpoint.check()
    }

    /// Waits for all ranks to finish, and ends the world for every clone. *Collective.*
    ///
    /// # Errors
    /// If any rank has failed, or has died and the world has not [shrunk](Self::shrink). A drop
    /// cannot report that.
    pub fn close(self) -> Result<()> {
        self.0.shared.background_writer.wait();
        self.0.shared.close()
    }

    /// Returns the ranks that this one knows to have died, in ascending order. Only Open MPI 5,
    /// with `mpirun --with-ft ulfm`, lets a rank outlive another.
    pub fn lost_ranks(&self) -> Vec<Rank> {
        self.0.shared.endpoint.progress();
        self.0.shared.endpoint.lost_ranks()
    }

    /// After an [`Error::RankLost`], closes this world for every clone, and makes a new one of the
    /// ranks that live. They keep their order, and are numbered from 0 again. Masters, files and
    /// launches stay with the old world, so drop them, and
    /// [restore](crate::blocks::Master::restore) a checkpoint. *Collective* among the ranks that
    /// live.
    ///
    /// # Errors
    /// If no rank is lost or the world has I/O servers, which leaves it as it was. Also if another
    /// rank closes the world in place of this call.
    pub fn shrink(&self) -> Result<Self> {
        let shared = &self.0.shared;
        if shared.options.server_count > 0 {
            return Err(Error::usage("a world with I/O servers cannot shrink"));
        }
        if self.lost_ranks().is_empty() {
            return Err(Error::usage("no rank is lost, so the world cannot shrink"));
        }
        shared.background_writer.wait();
        if shared.is_closed.swap(true, Ordering::AcqRel) {
            return Err(Error::usage("the world is closed"));
        }
        shared.leave_launches();
        shared.stop_threads();
        shared.has_shrunk.store(true, Ordering::Release);
        let mut old = shared.endpoint.clone();
        // Another rank may die before the new world is complete.
        loop {
            let endpoint = Endpoint::new(old.shrink()?, shared.options.interrupt.clone());
            match Self::join(endpoint.clone(), &shared.options) {
                Err(Error::RankLost { .. }) => old = endpoint,
                outcome => return outcome.inspect_err(|_| endpoint.close()),
            }
        }
    }

    /// Returns how many packets this rank has sent and received. The benchmarks report it.
    #[doc(hidden)]
    pub fn packet_count(&self) -> u64 {
        self.0.shared.endpoint.packet_count()
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.shared.endpoint
    }

    #[inline]
    pub(crate) fn team(&self) -> &Team {
        let team = self.0.own_team.as_ref().or(self.0.shared.team.as_ref());
        team.expect("an I/O server makes no collective call")
    }

    /// Returns a clone whose collectives run in `team`, apart from those of the program.
    pub(crate) fn with_team(&self, team: Arc<Team>) -> Self {
        Self(Handle { shared: self.0.shared.clone(), own_team: Some(team) })
    }

    pub(crate) fn background_writer(&self) -> &BackgroundWriter {
        &self.0.shared.background_writer
    }

    pub(crate) fn add_launch(&self, overlay: Arc<Overlay>) {
        self.0.shared.launches.lock().push(overlay);
    }

    pub(crate) fn radix(&self) -> u32 {
        self.0.shared.options.radix.unwrap_or(Mode::DEFAULT_RADIX)
    }

    pub(crate) fn spans_hosts(&self) -> bool {
        self.0.shared.host_count > 1
    }

    pub(crate) fn topology(&self) -> &Arc<Topology> {
        &self.0.shared.topology
    }

    pub(crate) fn io(&self) -> &Arc<io::RankIo> {
        &self.0.shared.io
    }
}

impl Shared {
    fn close(&self) -> Result<()> {
        if self.is_closed.swap(true, Ordering::AcqRel) {
            let has_shrunk = self.has_shrunk.load(Ordering::Acquire);
            return match self.endpoint.failure() {
                Some(error) if !has_shrunk => Err(error),
                _ => Ok(()),
            };
        }
        self.leave_launches();
        let meet = |ranks: &Team| ranks.meet(&self.endpoint, Call::Close, 0);
        let client_count = self.topology.rank_count();
        let mut outcome = self.team.as_deref().map_or(Ok(()), meet);
        if client_count < self.endpoint.rank_count() {
            outcome = outcome.and_then(|()| meet(&self.everyone));
        }
        self.stop_threads();
        self.endpoint.close();
        outcome
    }

    /// Leaves all launches, because other ranks may wait in a fence for a process whose handle is
    /// still held.
    fn leave_launches(&self) {
        let launches = std::mem::take(&mut *self.launches.lock());
        for overlay in launches {
            overlay.leave_all(&self.endpoint);
        }
    }

    /// Stops the world's threads. The helper may start the others, so it stops first.
    fn stop_threads(&self) {
        self.endpoint.stop_helper();
        self.endpoint.stop_listener();
        self.io.stop();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.endpoint.fail(&Error::Panicked("its message is on that rank's stderr".into()));
        }
        // Only `World::close` has a caller to tell.
        let _ = self.close();
    }
}

impl fmt::Debug for World {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "World(rank {} of {})", self.rank(), self.rank_count())
    }
}
