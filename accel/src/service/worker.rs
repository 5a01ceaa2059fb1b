//! The steps of a service: fetch commands, carry them out, and store their answers.

use core::fmt;
use core::task::Poll;

use gabion_core::driver::io::Fault;
use gabion_core::driver::io::checksums::PIECE_BYTES;
use gabion_core::driver::io::window::{self, ANSWER_BYTES, COMMAND_BYTES};
use gabion_core::io::v2::{Answer, Operation};
use heapless::Vec;
use lock_api::{MutexGuard, RawMutex};

use super::port::{Board, CopyEngine, Event, Storage};
use super::state::{ClientCommand, Intake, Service, State, Task};
use crate::near::Workspace;

const MAX_BATCH_COUNT: usize = 32;

/// A service with its engine, its storage and its board. All cores or threads may share one.
pub struct Worker<'a, R: RawMutex, E, S, B, const CLIENTS: usize> {
    service: &'a Service<R, CLIENTS>,
    pub(super) engine: &'a E,
    pub(super) storage: &'a S,
    board: &'a B,
}

impl<'a, R, E, S, B, const CLIENTS: usize> Worker<'a, R, E, S, B, CLIENTS>
where
    R: RawMutex,
    E: CopyEngine,
    S: Storage,
    B: Board,
{
    /// Creates a worker from the parts of a service.
    pub fn new(
        service: &'a Service<R, CLIENTS>,
        engine: &'a E,
        storage: &'a S,
        board: &'a B,
    ) -> Self {
        Self { service, engine, storage, board }
    }

    /// Fetches some commands, and serves a batch of short ones. It says whether there was anything
    /// to do, and must be polled to its end. Transfers pass through `buffer`.
    ///
    /// # Panics
    /// Unless the buffer's length is a multiple of 4 KiB, from 4 KiB to 256 KiB.
    pub async fn step(&self, buffer: &mut [u8]) -> bool {
        let fits = (1..=window::MAX_TRANSFER_BYTES as usize).contains(&buffer.len());
        assert!(fits && buffer.len().is_multiple_of(PIECE_BYTES));
        let intake = self.state().poll_intake(self.engine, self.board);
        let has_intake = intake.is_some();
        match intake {
            Some(Intake::Fetch { client, offset, count }) => {
                self.fetch(client, offset, count, buffer).await;
            }
            Some(Intake::Close(taken)) => {
                let outcome = self.close(&taken).await;
                self.state().end(Task { taken, running: None, outcome }, self.board.now_ns());
            }
            None => {}
        }
        self.serve_batch(buffer).await || has_intake
    }

    /// Carries out one command of work near storage, and says whether there was one. It must be
    /// polled to its end. Short commands never wait for a worker that runs this.
    pub async fn step_long(&self, workspace: &mut Workspace) -> bool {
        let started = self.state().concentrator.poll_long(u32::MAX, self.board.now_ns());
        let Some((running, taken)) = started else { return false };
        let outcome = self.run_long(&taken, workspace).await;
        let task = Task { taken, running: Some(running), outcome };
        self.answer(core::slice::from_ref(&task)).await;
        self.state().end(task, self.board.now_ns());
        true
    }

    /// Returns whether [`Self::step_long`] would find a command. Only [`Self::step`] makes this
    /// true.
    pub fn has_long_work(&self) -> bool {
        self.state().concentrator.has_long_work(u32::MAX)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, R, State<CLIENTS>> {
        self.service.0.lock()
    }

    async fn fetch(&self, client: usize, offset: u32, count: usize, buffer: &mut [u8]) {
        let mut len = count * COMMAND_BYTES;
        if self.engine.fetch(client, offset, &mut buffer[..len]).await.is_err() {
            // The client has gone, which its doorbell will show.
            len = 0;
        }
        let direct = self.state().accept(client, &buffer[..len], self.board.now_ns());
        let Some(mut task) = direct else { return };
        if task.outcome.is_ok() {
            task.outcome = match task.taken.command.operation {
                Operation::Open => self.open(&task.taken, buffer).await,
                Operation::Close => self.close(&task.taken).await,
                _ => self.report(&task.taken, buffer).await,
            };
        }
        self.answer(core::slice::from_ref(&task)).await;
        self.state().end(task, self.board.now_ns());
    }

    async fn report(&self, taken: &ClientCommand, buffer: &mut [u8]) -> Result<u64, Fault> {
        let room = buffer.len().min(taken.command.data.bytes as usize);
        let len = self.state().report(&mut buffer[..room], self.board.now_ns())?;
        self.engine.store(taken.client, taken.command.data.offset, &buffer[..len]).await?;
        Ok(len as u64)
    }

    async fn serve_batch(&self, buffer: &mut [u8]) -> bool {
        let mut batch = Vec::<Task, MAX_BATCH_COUNT>::new();
        let start_ns = self.board.now_ns();
        self.state().concentrator.poll_batch(MAX_BATCH_COUNT, start_ns, |running, taken| {
            assert!(batch.push(Task { taken, running: Some(running), outcome: Ok(0) }).is_ok());
        });
        if batch.is_empty() {
            return false;
        }
        for tasks in batch.chunk_by_mut(|a, b| a.taken.client == b.taken.client) {
            self.serve(tasks, buffer).await;
            self.answer(tasks).await;
        }
        let mut state = self.state();
        let now_ns = self.board.now_ns();
        state.concentrator.handle_batch_time(now_ns - start_ns);
        for task in batch {
            state.end(task, now_ns);
        }
        true
    }

    async fn run_long(
        &self,
        taken: &ClientCommand,
        workspace: &mut Workspace,
    ) -> Result<u64, Fault> {
        let ClientCommand { client, command, file, .. } = *taken;
        let arguments = workspace.arguments.get_mut(..command.extra.bytes as usize);
        let arguments = arguments.ok_or(Fault::BadArguments)?;
        if !arguments.is_empty() {
            self.engine.fetch(client, command.extra.offset, arguments).await?;
        }
        let mut destination = None;
        let mut syncs = false;
        if command.operation == Operation::Copy {
            let file = self.state().session(client).handles.file(command.destination.file)?;
            destination = Some(self.subfile(client, command.destination.file, file));
            syncs = file.syncs_each_write;
        }
        let subfile = self.subfile(client, command.target.file, file);
        let (value, result) = workspace.run(&command, &subfile, destination.as_ref()).await?;
        if syncs && let Some(destination) = destination {
            destination.sync().await?;
        }
        if !result.is_empty() {
            self.engine.store(client, command.data.offset, result).await?;
        }
        Ok(value)
    }

    /// Stores the answers to `tasks`, which are one client's, and tells the client of them.
    async fn answer(&self, tasks: &[Task]) {
        let client = tasks[0].taken.client;
        let mut slots = [[0; ANSWER_BYTES]; MAX_BATCH_COUNT];
        for (slot, Task { taken, outcome, .. }) in slots.iter_mut().zip(tasks) {
            Answer::new(taken.command.id, *outcome).encode(slot);
            if let Err(fault) = *outcome {
                self.board.log(client, Event::Failed(taken.command.operation, fault));
            }
        }
        let first = self.reserve_answers(client, tasks);
        let end = first.wrapping_add(tasks.len() as u32);
        let (to_end, wrapped) =
            slots[..tasks.len()].split_at(window::slots_to_end(first).min(tasks.len()));
        let mut is_stored = true;
        for (index, part) in [(first, to_end), (0, wrapped)] {
            if !part.is_empty() {
                let offset = window::answer_offset(index);
                is_stored &= self.engine.store(client, offset, part.as_flattened()).await.is_ok();
            }
        }
        // Copies complete in any order, but a count stands for all the answers before it.
        core::future::poll_fn(|_| {
            let is_next = self.state().session(client).notified_count == first;
            if is_next { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        if is_stored {
            self.engine.notify(client, end).await;
        }
        self.state().session(client).notified_count = end;
    }

    /// Reserves one slot in the ring of answers for each of `tasks`, and returns the index of the
    /// first.
    fn reserve_answers(&self, client: usize, tasks: &[Task]) -> u32 {
        let mut state = self.state();
        let now_ns = self.board.now_ns();
        for task in tasks {
            state.settle(task, now_ns);
        }
        let session = state.session(client);
        let first = session.reserved_count;
        session.reserved_count = first.wrapping_add(tasks.len() as u32);
        first
    }
}

impl<R: RawMutex, E, S, B, const CLIENTS: usize> fmt::Debug for Worker<'_, R, E, S, B, CLIENTS> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Worker").finish_non_exhaustive()
    }
}
