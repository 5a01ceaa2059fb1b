//! MPI's own collectives, for `bench group` to take turns with in the same processes.

#[cfg(feature = "mpi")]
pub(crate) use with_mpi::start;

#[derive(Debug, Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Collective {
    Barrier,
    Broadcast,
    Allgather,
    Sum,
}

#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only a build with MPI runs it"))]
pub(crate) struct Rival {
    collective: Collective,
    values: Vec<f64>,
    results: Vec<f64>,
}

impl Rival {
    pub(crate) fn new(collective: Collective, bytes: usize) -> Self {
        Self { collective, values: vec![1.0; bytes / size_of::<f64>()], results: Vec::new() }
    }
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use gabion::mpi::environment::{Universe, library_version};
    use gabion::mpi::topology::SimpleCommunicator;
    use gabion::mpi::traits::{Communicator, CommunicatorCollectives, Root};
    use gabion::mpi::{Threading, ffi, initialize_with_threading};
    use gabion::{Error, Result};

    use super::{Collective, Rival};

    /// Starts MPI as a program that calls it must: before Gabion, which then adopts it.
    pub(crate) fn start() -> Option<Universe> {
        initialize_with_threading(Threading::Funneled).map(|(universe, _)| universe)
    }

    fn sum_in_place(values: &mut [f64], in_place: usize) {
        let source = std::ptr::without_provenance(in_place);
        let count = values.len() as i32;
        // SAFETY: MPI is running, and `count` is the number of values.
        unsafe {
            let values = values.as_mut_ptr().cast();
            let world = ffi::RSMPI_COMM_WORLD;
            ffi::MPI_Allreduce(source, values, count, ffi::RSMPI_DOUBLE, ffi::RSMPI_SUM, world);
        }
    }

    impl Rival {
        pub(crate) fn repeat(&mut self, count: u32) -> Result<()> {
            let world = SimpleCommunicator::world();
            let Self { collective, values, results } = self;
            let root = world.process_at_rank(0);
            if let Collective::Allgather = collective {
                results.resize(values.len() * world.size() as usize, 0.0);
            }
            // The bindings lack `MPI_IN_PLACE`. It is 1 in Open MPI, and -1 in MPICH and its kin.
            let is_open_mpi = library_version().map_err(Error::other)?.starts_with("Open MPI");
            let in_place = if is_open_mpi { 1 } else { usize::MAX };
            for _ in 0..count {
                match collective {
                    Collective::Barrier => world.barrier(),
                    Collective::Broadcast => root.broadcast_into(&mut values[..]),
                    Collective::Allgather => world.all_gather_into(&values[..], &mut results[..]),
                    Collective::Sum => sum_in_place(values, in_place),
                }
            }
            Ok(())
        }
    }
}

#[cfg(not(feature = "mpi"))]
pub(crate) fn start() -> Option<()> {
    None
}

#[cfg(not(feature = "mpi"))]
impl Rival {
    pub(crate) fn repeat(&mut self, _: u32) -> gabion::Result<()> {
        unreachable!("only a build with MPI wants it")
    }
}
