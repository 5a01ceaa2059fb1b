//! Carries out the commands that one thread has taken from a rank's concentrator, and packs their
//! answers.

use std::io::IoSlice;
use std::sync::Arc;

use gabion_accel::near::{self, FileIndex, Files, Workspace};
use gabion_core::Rank;
use gabion_core::driver::io::{Fault, Running, share_command_outcome};
use gabion_core::io::v2::{Answer, Command, Operation};

use crate::io::client::completion::{Completion, Loan};
use crate::io::packet::{self, Header};
use crate::io::storage::calls::{self, Blocking, ReadTarget, ready};
use crate::io::storage::descriptor::Subfile;
use crate::transport::{Buffer, Endpoint, Packet, Pool};

/// The storage code knows a command's files by index. This is the index of its own subfile. Each
/// subfile's checksum file has the index after the subfile's.
const OWN: u32 = 0;
const OWN_CHECKSUMS: u32 = OWN + 1;
/// The index of the subfile that a copy writes.
const DESTINATION: u32 = 2;

/// Who is owed the answer.
pub(crate) enum Origin {
    /// A thread of this rank, which has lent its own buffer.
    Local(Arc<Completion>),
    /// A thread of another rank, which has sent a packet.
    Remote {
        client: Rank,
        is_granted: bool,
        #[expect(dead_code, reason = "it keeps the loans of what was sent alive")]
        packet: Arc<Buffer>,
    },
}

/// A command in the queue, with all that is needed to serve and answer it.
pub(crate) struct QueuedCommand {
    pub(crate) command: Command,
    pub(crate) origin: Origin,
    pub(crate) subfile: Arc<Subfile>,
    /// The subfile that a copy writes.
    pub(crate) destination: Option<Arc<Subfile>>,
    /// The command's data. The loan is exclusive unless the command sends data. A remote read has
    /// none until its reply has a buffer.
    pub(crate) loan: Loan,
    /// The command's checksum list or arguments, lent in the same way as its data.
    pub(crate) extra: Loan,
}

/// A command that has started, and its outcome.
pub(crate) struct Task {
    pub(crate) running: Running,
    pub(crate) queued: QueuedCommand,
    pub(crate) outcome: Result<u64, Fault>,
}

impl QueuedCommand {
    fn client(&self) -> Option<Rank> {
        match self.origin {
            Origin::Local(_) => None,
            Origin::Remote { client, .. } => Some(client),
        }
    }

    /// Returns the room that a short command's data and extra take in its reply.
    fn returned_bytes(&self) -> usize {
        match self.command.operation {
            Operation::Read => self.command.bytes as usize + packet::extra_bytes(&self.command),
            _ => 0,
        }
    }

    fn files(&self) -> impl Files {
        Blocking(|FileIndex(index)| {
            let destination = self.destination.as_ref();
            let file = match index {
                OWN => Some(&self.subfile),
                OWN_CHECKSUMS => self.subfile.checksums.as_ref(),
                DESTINATION => destination,
                _ => destination.and_then(|subfile| subfile.checksums.as_ref()),
            };
            file.ok_or(Fault::NotOpen)?.descriptor()
        })
    }
}

fn near_subfile<'a, F>(files: &'a F, subfile: &Subfile, index: u32) -> near::Subfile<'a, F> {
    let checksums = subfile.checksums.as_ref().map(|_| FileIndex(index + 1));
    near::Subfile { files, data: FileIndex(index), checksums }
}

/// Serves short `tasks` and sets their outcomes. Returns the packets that answer the remote ones.
pub(crate) fn work(
    tasks: &mut [Task],
    endpoint: &Endpoint,
    pool: &Arc<Pool>,
) -> Vec<(Rank, Packet)> {
    let mut packets = Vec::new();
    for tasks in tasks.chunk_by_mut(|a, b| a.queued.client() == b.queued.client()) {
        let Some(client) = tasks[0].queued.client() else {
            serve(tasks);
            continue;
        };
        let header_bytes = packet::data_offset(tasks.len(), Answer::wire_bytes());
        let data_bytes: usize = tasks.iter().map(|task| task.queued.returned_bytes()).sum();
        let mut body = endpoint.buffer_to(client, pool, header_bytes + data_bytes);
        let (headers, data) = body.grow(header_bytes + data_bytes).split_at_mut(header_bytes);
        let mut data = Loan::exclusive(data);
        for Task { queued, .. } in tasks.iter_mut().filter(|task| task.queued.returned_bytes() > 0)
        {
            let mut own = data.take(queued.returned_bytes());
            queued.loan = own.take(queued.command.bytes as usize);
            queued.extra = own.take(queued.command.extra.bytes as usize);
        }
        serve(tasks);
        for (slot, task) in headers.chunks_mut(Answer::wire_bytes()).zip(&*tasks) {
            Answer::new(task.queued.command.id, task.outcome).encode(slot);
        }
        packets.push((client, Header::Replies(tasks.len()).on(body)));
    }
    packets
}

/// Carries out a long `task` and sets its outcome. Returns the packet that answers a remote one.
pub(crate) fn work_long(
    task: &mut Task,
    workspace: &mut Workspace,
    endpoint: &Endpoint,
    pool: &Arc<Pool>,
) -> Option<(Rank, Packet)> {
    let outcome = run_long(&task.queued, workspace);
    let result = outcome.map_or(&[][..], |(_, result)| result);
    task.outcome = outcome.map(|(value, _)| value);
    let Some(client) = task.queued.client() else {
        // SAFETY: The loan for a result is exclusive, and stands until the task is answered.
        let target = unsafe { task.queued.loan.target() };
        target[..result.len()].write_copy_of_slice(result);
        return None;
    };
    let answer = Answer::new(task.queued.command.id, task.outcome);
    Some((client, single_answer(endpoint, client, pool, answer, result)))
}

/// Creates a packet to `client` with one `answer` and its `result`.
pub(crate) fn single_answer(
    endpoint: &Endpoint,
    client: Rank,
    pool: &Arc<Pool>,
    answer: Answer,
    result: &[u8],
) -> Packet {
    let header_bytes = packet::data_offset(1, Answer::wire_bytes());
    let mut body = endpoint.buffer_to(client, pool, header_bytes + result.len());
    answer.encode(body.grow(header_bytes));
    body.extend(result);
    Header::Replies(1).on(body)
}

fn run_long<'a>(
    queued: &QueuedCommand,
    workspace: &'a mut Workspace,
) -> Result<(u64, &'a [u8]), Fault> {
    let arguments = workspace.arguments.get_mut(..queued.extra.len()).ok_or(Fault::BadArguments)?;
    // SAFETY: A loan stands until its task is answered.
    arguments.copy_from_slice(unsafe { queued.extra.bytes() });
    let files = queued.files();
    let destination = queued.destination.as_ref().map(|own| near_subfile(&files, own, DESTINATION));
    let subfile = near_subfile(&files, &queued.subfile, OWN);
    let outcome = ready(workspace.run(&queued.command, &subfile, destination.as_ref()))?;
    if let Some(destination) = destination
        && queued.destination.as_ref().is_some_and(|own| own.syncs_each_write)
    {
        ready(destination.sync())?;
    }
    Ok(outcome)
}

fn serve(tasks: &mut [Task]) {
    let is_joined = |a: &Task, b: &Task| {
        b.queued.command.continues(&a.queued.command) && a.queued.subfile.checksums.is_none()
    };
    for joined in tasks.chunk_by_mut(is_joined) {
        let result = match joined[0].queued.command.operation {
            Operation::Read => read(joined),
            Operation::Write => write(joined),
            _ => call(&joined[0].queued).map_err(|fault| (0, fault)),
        };
        let mut outcome_of = share_command_outcome(result);
        for task in joined {
            task.outcome = outcome_of(&task.queued.command);
        }
    }
}

/// Serves adjacent reads with one system call. An error comes with the number of bytes that were
/// read before it.
fn read(joined: &[Task]) -> Result<u64, (u64, Fault)> {
    let queued @ QueuedCommand { command, subfile, .. } = &joined[0].queued;
    let file = subfile.descriptor().map_err(|fault| (0, fault))?;
    // SAFETY: A read's loan is exclusive, and stands until the task is answered.
    let targets = joined.iter().map(|task| ReadTarget::new(unsafe { task.queued.loan.target() }));
    calls::read(&file, command.offset, &mut Vec::from_iter(targets))?;
    if subfile.checksums.is_some() {
        // SAFETY: The read has filled the one loan. The other is empty, or lies in a reply's
        // buffer, which is initialized.
        let (data, list) =
            unsafe { (queued.loan.bytes(), queued.extra.target().assume_init_mut()) };
        let checked = ready(near_subfile(&queued.files(), subfile, OWN).check_read(
            command.offset,
            data,
            list,
        ));
        checked.map_err(|fault| (0, fault))?;
    }
    Ok(0)
}

/// Serves adjacent writes with one system call. An error comes with the number of bytes that were
/// written before it.
fn write(joined: &[Task]) -> Result<u64, (u64, Fault)> {
    let queued @ QueuedCommand { command, subfile, .. } = &joined[0].queued;
    let unwritten = |fault| (0, fault);
    if subfile.checksums.is_some() {
        let files = queued.files();
        let checked = near_subfile(&files, subfile, OWN);
        // SAFETY: A loan stands until its task is answered.
        ready(unsafe { checked.write(command.offset, queued.loan.bytes(), queued.extra.bytes()) })?;
        if subfile.syncs_each_write {
            ready(checked.sync()).map_err(unwritten)?;
        }
        return Ok(0);
    }
    let file = subfile.descriptor().map_err(unwritten)?;
    if let Some(preallocation) = &subfile.preallocation {
        let bytes: u64 = joined.iter().map(|task| task.queued.command.bytes).sum();
        preallocation.prepare(&file, command.offset..command.offset + bytes);
    }
    // SAFETY: A loan stands until its task is answered.
    let slices = joined.iter().map(|task| IoSlice::new(unsafe { task.queued.loan.bytes() }));
    calls::write(&file, command.offset, &mut Vec::from_iter(slices))?;
    if subfile.syncs_each_write {
        calls::sync_data(&file).map_err(unwritten)?;
    }
    Ok(0)
}

/// Serves a command without a range.
fn call(queued: &QueuedCommand) -> Result<u64, Fault> {
    let files = queued.files();
    let subfile = near_subfile(&files, &queued.subfile, OWN);
    match queued.command.operation {
        Operation::Truncate => ready(subfile.truncate(queued.command.offset)),
        Operation::Size => ready(subfile.size()),
        Operation::Coverage => ready(subfile.coverage()),
        Operation::Sync => ready(subfile.sync()).map(|()| 0),
        _ => Err(Fault::UnknownRequest),
    }
}
