//! MPI's own collectives, for `bench group` to take turns with in the same processes.

#[cfg(feature = "mpi")]
pub(crate) use with_mpi::{repeat, start};

use super::group::{Arguments, Collective};

#[cfg(feature = "mpi")]
mod with_mpi {
    use gabion::mpi::environment::Universe;
    use gabion::mpi::topology::SimpleCommunicator;
    use gabion::mpi::traits::{Communicator, CommunicatorCollectives, Root};
    use gabion::mpi::{Threading, initialize_with_threading};

    use super::{Arguments, Collective};

    /// Starts MPI as a program that calls it must: before Gabion, which then adopts it.
    pub(crate) fn start(arguments: &Arguments) -> Option<Universe> {
        let started = arguments.wants_mpi().then(|| initialize_with_threading(Threading::Funneled));
        started.flatten().map(|(universe, _)| universe)
    }

    pub(crate) fn repeat(collective: Collective, bytes: &mut [u8], count: u32) {
        let world = SimpleCommunicator::world();
        let root = world.process_at_rank(0);
        let mut all = vec![0u8; bytes.len().min(1 << 10) * world.size() as usize];
        for _ in 0..count {
            match collective {
                Collective::Barrier => world.barrier(),
                Collective::Broadcast => root.broadcast_into(bytes),
                Collective::Allgather => world.all_gather_into(&*bytes, &mut all[..]),
            }
        }
    }
}

#[cfg(not(feature = "mpi"))]
pub(crate) fn start(_: &Arguments) -> Option<()> {
    None
}

#[cfg(not(feature = "mpi"))]
pub(crate) fn repeat(_: Collective, _: &mut [u8], _: u32) {
    unreachable!("only a build with MPI wants it")
}
