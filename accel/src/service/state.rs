//! What all workers share: the core's concentrator, and the clients. One lock guards it, and is
//! never held during a copy or a call to the storage.

use gabion_core::driver::io::status::{BUCKET_COUNT, ClientRow, Summary, Traffic, bucket_of};
use gabion_core::driver::io::window::{self, COMMAND_BYTES};
use gabion_core::driver::io::{Concentrator, Fault, FileId, OpenFile, Running, Target};
use gabion_core::io::v2::{Command, Operation};
use lock_api::{Mutex, RawMutex};

use super::port::{Board, CopyEngine, Doorbell, Event};
use super::session::Session;

const QUEUE_CAPACITY: usize = 512;
/// At most this many commands of one client are fetched before the next client gets a turn.
const MAX_INTAKE_COUNT: usize = 64;

/// The state of a service for up to `CLIENTS` clients at once, behind a lock of kind `R`.
#[derive(Debug)]
pub struct Service<R: RawMutex, const CLIENTS: usize>(pub(super) Mutex<R, State<CLIENTS>>);

impl<R: RawMutex, const CLIENTS: usize> Service<R, CLIENTS> {
    /// Creates a service without clients.
    pub const fn new() -> Self {
        Self(Mutex::new(State {
            concentrator: Concentrator::new(),
            sessions: [const { None }; CLIENTS],
            turn: 0,
            attach_count: 0,
            traffic: Traffic::ZERO,
            latency_counts: [0; BUCKET_COUNT],
        }))
    }
}

impl<R: RawMutex, const CLIENTS: usize> Default for Service<R, CLIENTS> {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Debug)]
pub(super) struct State<const CLIENTS: usize> {
    pub(super) concentrator: Concentrator<ClientCommand, QUEUE_CAPACITY>,
    sessions: [Option<Session>; CLIENTS],
    /// The client that is looked at first.
    turn: usize,
    attach_count: u64,
    traffic: Traffic,
    latency_counts: [u64; BUCKET_COUNT],
}

/// A command that has been taken from a client's ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClientCommand {
    pub(super) client: usize,
    pub(super) command: Command,
    /// The file that the command's handle has open, if the command needs one.
    pub(super) file: OpenFile,
    pub(super) arrival_ns: u64,
}

/// A command that a worker carries out, and its outcome.
#[derive(Debug)]
pub(super) struct Task {
    pub(super) taken: ClientCommand,
    /// The command's place in the queue, or `None` if it does not pass through the queue.
    pub(super) running: Option<Running>,
    pub(super) outcome: Result<u64, Fault>,
}

/// Work on one client that comes before any in the queue.
#[derive(Debug)]
pub(super) enum Intake {
    /// Fetch `count` commands from `offset` on.
    Fetch { client: usize, offset: u32, count: usize },
    /// Close a handle that a client has left open.
    Close(ClientCommand),
}

impl<const CLIENTS: usize> State<CLIENTS> {
    pub(super) fn session(&mut self, client: usize) -> &mut Session {
        self.sessions[client].as_mut().expect("a session outlasts its commands")
    }

    /// Looks at the doorbells, each client in turn. While there is plenty to start, it leaves them
    /// alone, so that commands are fetched in larger batches.
    pub(super) fn poll_intake(
        &mut self,
        engine: &impl CopyEngine,
        board: &impl Board,
    ) -> Option<Intake> {
        if self.concentrator.has_candidates() && self.concentrator.len() > MAX_INTAKE_COUNT {
            return None;
        }
        let limit = engine.client_limit().min(CLIENTS);
        let first = self.turn.min(limit);
        for client in (first..limit).chain(0..first) {
            if let Some(intake) = self.poll_client(client, engine, board) {
                self.turn = client + 1;
                return Some(intake);
            }
        }
        None
    }

    fn poll_client(
        &mut self,
        client: usize,
        engine: &impl CopyEngine,
        board: &impl Board,
    ) -> Option<Intake> {
        let rung_count = match engine.doorbell(client) {
            Doorbell::Vacant => return None,
            Doorbell::Left => return self.detach_client(client, engine, board),
            Doorbell::Rung(count) => count,
        };
        if self.sessions[client].is_none() {
            let process = engine.process(client);
            board.log(client, Event::Attached(process));
            self.sessions[client] = Some(Session::new(self.attach_count, process));
            self.attach_count += 1;
        }
        let session = self.sessions[client].as_mut().expect("the client has a session now");
        if !session.is_garbled && !session.handle_doorbell(rung_count) {
            session.is_garbled = true;
            board.log(client, Event::Garbled);
        }
        let waiting_count = session.waiting_count() as usize;
        let is_due = waiting_count > 0 && !session.is_fetching && !session.is_garbled;
        if !is_due || !self.concentrator.welcomes(&session.account) {
            return None;
        }
        session.is_fetching = true;
        let count = waiting_count.min(window::slots_to_end(session.taken_count));
        let offset = window::command_offset(session.taken_count);
        Some(Intake::Fetch { client, offset, count: count.min(MAX_INTAKE_COUNT) })
    }

    /// Closes the files of a client that has left, one at a time, and then forgets it.
    fn detach_client(
        &mut self,
        client: usize,
        engine: &impl CopyEngine,
        board: &impl Board,
    ) -> Option<Intake> {
        if let Some(session) = &mut self.sessions[client] {
            if let Some((handle, file)) = session.handles.begin_any_close() {
                session.open_count += 1;
                let target = Target { file: handle, ..Target::default() };
                let command = Command::new(Operation::Close, target, 0, 0);
                return Some(Intake::Close(ClientCommand { client, command, file, arrival_ns: 0 }));
            }
            if !session.is_idle() {
                return None;
            }
            board.log(client, Event::Detached);
        }
        self.sessions[client] = None;
        engine.release(client);
        None
    }

    /// Queues the commands that were `fetched`, while the client is within its share. It stops
    /// after one that the caller must carry out or answer itself, and returns that. The others are
    /// fetched again later.
    pub(super) fn accept(&mut self, client: usize, fetched: &[u8], now_ns: u64) -> Option<Task> {
        self.session(client).is_fetching = false;
        for slot in fetched.chunks_exact(COMMAND_BYTES) {
            let account = self.session(client).account;
            if !self.concentrator.welcomes(&account) {
                break;
            }
            let session = self.session(client);
            session.taken_count = session.taken_count.wrapping_add(1);
            session.open_count += 1;
            let (command, refusal) = match Command::decode(slot) {
                Ok(command) => (command, None),
                Err((id, fault)) => (unknown_command(id), Some(fault)),
            };
            let mut taken =
                ClientCommand { client, command, file: OpenFile::default(), arrival_ns: now_ns };
            let admission = match refusal {
                Some(fault) => Err(fault),
                None => self.admit(&mut taken),
            };
            match admission {
                Ok(Admission::Queued) => {}
                Ok(Admission::Direct) => {
                    return Some(Task { taken, running: None, outcome: Ok(0) });
                }
                Err(fault) => return Some(Task { taken, running: None, outcome: Err(fault) }),
            }
        }
        None
    }

    fn admit(&mut self, taken: &mut ClientCommand) -> Result<Admission, Fault> {
        let session = self.sessions[taken.client].as_mut().expect("it is being fetched from");
        let (command, handle) = (&taken.command, taken.command.target.file);
        match command.operation {
            Operation::Status => return Ok(Admission::Direct),
            Operation::Open => {
                return session.handles.begin_open(handle).map(|()| Admission::Direct);
            }
            Operation::Close => {
                taken.file = session.handles.begin_close(handle)?;
                return Ok(Admission::Direct);
            }
            Operation::Read | Operation::Write if command.bytes != command.data.bytes.into() => {
                return Err(Fault::BadPlace);
            }
            _ => {}
        }
        let places = [command.data, command.extra];
        if places.iter().any(|place| place.offset.checked_add(place.bytes).is_none()) {
            return Err(Fault::BadPlace);
        }
        taken.file = session.handles.file(handle)?;
        let destination = destination_of(command).map(|handle| session.handles.file(handle));
        let account = Some(&mut session.account);
        let admitted =
            self.concentrator.admit(command, taken.file, destination.transpose()?, account)?;
        for handle in [handle].into_iter().chain(destination_of(command)) {
            session.handles.hold(handle);
        }
        self.concentrator.enqueue(admitted, *taken, taken.arrival_ns);
        Ok(Admission::Queued)
    }

    /// Counts `task` in the statistics, and releases the handles that it holds. This comes before
    /// the answer, so a client that has the answer may close those handles.
    pub(super) fn settle(&mut self, task: &Task, now_ns: u64) {
        let Task { taken: ClientCommand { client, command, arrival_ns, .. }, outcome, .. } = task;
        let traffic = traffic_of(command, *outcome, now_ns.saturating_sub(*arrival_ns));
        self.traffic.add(&traffic);
        self.latency_counts[bucket_of(traffic.latency_ns)] += 1;
        let session = self.session(*client);
        session.traffic.add(&traffic);
        if task.running.is_some() {
            for handle in [command.target.file].into_iter().chain(destination_of(command)) {
                session.handles.release(handle);
            }
        }
    }

    /// Ends `task`, whose answer the client can see. Commands that conflict with it may now start.
    pub(super) fn end(&mut self, task: Task, now_ns: u64) {
        let session = self.sessions[task.taken.client].as_mut().expect("it has an open command");
        session.open_count -= 1;
        if let Some(running) = task.running {
            self.concentrator.handle_done(running, Some(&mut session.account), now_ns);
        }
    }

    /// Writes the status into `report`, with as many clients as fit, and returns its length.
    pub(super) fn report(&self, report: &mut [u8], now_ns: u64) -> Result<usize, Fault> {
        let (head, rows) =
            report.split_at_mut_checked(Summary::WIRE_BYTES).ok_or(Fault::BadPlace)?;
        let summary = Summary {
            uptime_ns: now_ns,
            queue_depth: self.concentrator.len() as u64,
            attach_count: self.attach_count,
            traffic: self.traffic,
            latency_counts: self.latency_counts,
            statistics: self.concentrator.statistics(),
        };
        summary.encode(head);
        let mut len = Summary::WIRE_BYTES;
        let slots = rows.chunks_exact_mut(ClientRow::WIRE_BYTES);
        for (slot, session) in slots.zip(self.sessions.iter().flatten()) {
            let Session { serial, process, traffic, .. } = *session;
            ClientRow { serial, process, waiting_count: session.unanswered_count(), traffic }
                .encode(slot);
            len += ClientRow::WIRE_BYTES;
        }
        Ok(len)
    }
}

enum Admission {
    Queued,
    /// The command conflicts with no other, so it does not pass through the queue.
    Direct,
}

/// Creates a stand-in for a command that could not be decoded, so that it can be answered.
fn unknown_command(id: u32) -> Command {
    let mut command = Command::new(Operation::Status, Target::default(), 0, 0);
    command.id = id;
    command
}

fn destination_of(command: &Command) -> Option<FileId> {
    (command.operation == Operation::Copy).then_some(command.destination.file)
}

fn traffic_of(command: &Command, outcome: Result<u64, Fault>, latency_ns: u64) -> Traffic {
    let mut traffic = Traffic { command_count: 1, latency_ns, ..Traffic::ZERO };
    let Ok(value) = outcome else { return Traffic { error_count: 1, ..traffic } };
    let both_bytes = u64::from(command.data.bytes) + u64::from(command.extra.bytes);
    match command.operation {
        Operation::Read => traffic.sent_bytes = both_bytes,
        Operation::Write | Operation::Open => traffic.received_bytes = both_bytes,
        Operation::Status | Operation::Scan | Operation::Gather | Operation::Verify => {
            traffic.sent_bytes = value;
            traffic.received_bytes = command.extra.bytes.into();
        }
        _ => {}
    }
    if command.operation.is_long() {
        traffic.scanned_bytes = command.bytes;
    }
    traffic
}
