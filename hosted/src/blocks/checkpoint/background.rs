//! A checkpoint that is written while the blocks go on.

use serde::Serialize;

use super::snapshot::Snapshot;
use super::write::publish;
use crate::blocks::{Master, Spill};
use crate::collective::Call;
use crate::io::File;
use crate::transport::Threading;
use crate::{Result, World};

impl<B: Send + Spill> Master<B> {
    /// Writes a checkpoint as [`checkpoint`](Self::checkpoint) does, but returns once the blocks
    /// have been copied. A thread then writes the copy, and gives the file its name. The copy lies
    /// in the spill storage if the master has a limit, and else in memory. *Collective.*
    ///
    /// A world writes one such file at a time, so this first waits for the last one. Where MPI
    /// allows no calls in the background, it also waits for its own.
    ///
    /// # Errors
    /// If the file cannot be written, that ends the world, and this call or a later one fails. An
    /// older file is then as it was.
    pub fn start_checkpoint(&mut self, file: File, state: &impl Serialize) -> Result<()> {
        let world = self.world().clone();
        world.abort_on_error(self.hand_over(&world, file, state))
    }

    /// Waits until the checkpoint that was [started](Self::start_checkpoint) last has its name.
    ///
    /// Opening or creating a file of that name waits too, as do closing the world and dropping the
    /// master. A drop cannot report a failure.
    ///
    /// # Errors
    /// If the file could not be written, or the world has failed for another reason.
    pub fn finish_checkpoint(&mut self) -> Result<()> {
        self.world().background_writer().wait();
        self.world().check()
    }

    fn hand_over(&mut self, world: &World, file: File, state: &impl Serialize) -> Result<()> {
        self.finish_checkpoint()?;
        let has_thread = world.endpoint().threading() == Threading::Background;
        if !world.decide(Call::Checkpoint.about(0), has_thread, |a, b| a && b, Ok)? {
            return self.checkpoint(file, state);
        }
        let mut snapshot = Snapshot::new(self.has_limits().then_some(&self.router.store));
        let copied = self.save_all(state, &mut |ranges| snapshot.add(ranges))?;
        if copied.is_err() {
            return publish(file, copied);
        }
        self.has_started_checkpoint = true;
        world.background_writer().start(world, file, |world, file| {
            let written = world.agree(snapshot.write_to(&file))?;
            publish(file, written)
        })
    }
}
