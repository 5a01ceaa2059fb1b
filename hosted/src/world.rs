//! One rank's handle on all ranks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gabion_core::Rank;
use gabion_core::group::Topology;
use parking_lot::Mutex;

use crate::background::BackgroundWriter;
use crate::error::catch;
use crate::group::{self, Assembly, Call, Overlay};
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
    /// Where its collectives run, if not in the shared assembly.
    own_assembly: Option<Arc<Assembly>>,
}

struct Shared {
    endpoint: Arc<Endpoint>,
    assembly: Assembly,
    /// With the I/O servers, which wait in it until the world closes.
    everyone: Assembly,
    launches: Mutex<Vec<Arc<Overlay>>>,
    background_writer: BackgroundWriter,
    io: Arc<io::Service>,
    topology: Arc<Topology>,
    radix: u32,
    host_count: u32,
    core_count: usize,
    host_rank_count: u32,
    is_closed: AtomicBool,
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

    /// The ranks from `client_count` on are I/O servers. Their handle is only good for closing.
    pub(crate) fn join(
        endpoint: Endpoint,
        ranks_per_node: Option<u32>,
        radix: u32,
        client_count: u32,
    ) -> Result<Self> {
        let endpoint = Arc::new(endpoint);
        let meet = || {
            let census = group::take_census(&endpoint, ranks_per_node, client_count)?;
            let topology = census.topology.clone();
            Ok((census, Assembly::open(&endpoint, Some(Channel::GROUP), topology, radix)?))
        };
        let (census, assembly) = catch(meet).inspect_err(|error| {
            endpoint.fail(error);
            endpoint.close();
        })?;
        let shared = Arc::new(Shared {
            io: io::Service::open(&endpoint, endpoint.rank().0 >= client_count),
            endpoint,
            assembly,
            launches: Mutex::default(),
            background_writer: BackgroundWriter::default(),
            radix,
            host_count: census.host_count,
            everyone: census.everyone,
            topology: census.topology,
            core_count: census.core_count,
            host_rank_count: census.host_rank_count,
            is_closed: AtomicBool::new(false),
        });
        Ok(Self(Handle { shared, own_assembly: None }))
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.0.shared.endpoint.rank()
    }

    /// The number of ranks, without any [I/O servers](WorldBuilder::io_servers).
    pub fn rank_count(&self) -> u32 {
        self.0.shared.topology.rank_count()
    }

    /// The number of nodes: hosts, or the groups that [`WorldBuilder::ranks_per_node`] makes.
    pub fn node_count(&self) -> u32 {
        self.0.shared.topology.node_count()
    }

    /// The number of ranks, this one included, that share this host and so its memory.
    pub fn host_rank_count(&self) -> u32 {
        self.0.shared.host_rank_count
    }

    /// The number of ranks in this process: all of them for threads, and one under MPI.
    pub fn process_rank_count(&self) -> u32 {
        self.0.shared.endpoint.process_rank_count().min(self.rank_count())
    }

    /// How many threads this rank should compute on: its share of the cores that it may use, or
    /// one if MPI allows no threads.
    pub fn thread_share(&self) -> usize {
        self.0.shared.core_count
    }

    /// Ends the world because of `error`. Every rank's calls fail with its message from now on.
    pub fn abort(&self, error: &Error) {
        self.0.shared.endpoint.fail(error);
    }

    /// Says whether the world still stands. Call it now and then during long work of your own.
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
    /// If any rank has failed. A drop cannot report that.
    pub fn close(self) -> Result<()> {
        self.0.shared.background_writer.wait();
        self.0.shared.close()
    }

    pub(crate) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.shared.endpoint
    }

    pub(crate) fn assembly(&self) -> &Assembly {
        self.0.own_assembly.as_deref().unwrap_or(&self.0.shared.assembly)
    }

    /// A clone whose collectives run in `assembly`, apart from those of the program.
    pub(crate) fn with_assembly(&self, assembly: Arc<Assembly>) -> Self {
        Self(Handle { shared: self.0.shared.clone(), own_assembly: Some(assembly) })
    }

    pub(crate) fn background_writer(&self) -> &BackgroundWriter {
        &self.0.shared.background_writer
    }

    pub(crate) fn add_launch(&self, overlay: Arc<Overlay>) {
        self.0.shared.launches.lock().push(overlay);
    }

    pub(crate) fn radix(&self) -> u32 {
        self.0.shared.radix
    }

    pub(crate) fn spans_hosts(&self) -> bool {
        self.0.shared.host_count > 1
    }

    pub(crate) fn topology(&self) -> &Arc<Topology> {
        &self.0.shared.topology
    }

    pub(crate) fn io(&self) -> &Arc<io::Service> {
        &self.0.shared.io
    }
}

impl Shared {
    fn close(&self) -> Result<()> {
        if self.is_closed.swap(true, Ordering::AcqRel) {
            return self.endpoint.failure().map_or(Ok(()), Err);
        }
        // Others may wait in a fence for a process whose handle is still held.
        let launches = std::mem::take(&mut *self.launches.lock());
        launches.iter().for_each(|overlay| overlay.leave_all(&self.endpoint));
        let meet = |ranks: &Assembly| ranks.meet(&self.endpoint, Call::Close, 0);
        let client_count = self.topology.rank_count();
        let mut outcome =
            if self.endpoint.rank().0 < client_count { meet(&self.assembly) } else { Ok(()) };
        if client_count < self.endpoint.rank_count() {
            outcome = outcome.and_then(|()| meet(&self.everyone));
        }
        self.endpoint.stop_listener();
        self.io.stop();
        self.endpoint.close();
        outcome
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
