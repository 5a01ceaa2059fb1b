//! Carries out the commands that one thread has taken from a rank's concentrator, and packs their
//! answers.

use std::io::IoSlice;
use std::sync::Arc;

use gabion_accel::near::{self, FileIndex, Files, Workspace};
use gabion_core::Rank;
use gabion_core::io::Fault;
use gabion_core::io::driver::{Running, share_outcome};
use gabion_core::io::v2::{Answer, Command, Operation};

use super::completion::{Completion, Loan};
use super::descriptor::Subfile;
use super::packet::{self, Label};
use super::subfile::{self, Blocking, ReadTarget, ready};
use crate::transport::{Buffer, Endpoint, Packet, Pool};

/// A job's own subfile has this index among its files, and its checksum file the next.
const OWN: u32 = 0;
/// The same, for the destination of a copy.
const DESTINATION: u32 = 2;

/// Who is owed the answer.
pub(super) enum Origin {
    /// A thread of this rank, which has lent its own buffer.
    Local(Arc<Completion>),
    /// Another rank.
    Remote {
        client: Rank,
        is_granted: bool,
        #[expect(dead_code, reason = "it keeps the loans of what was sent alive")]
        packet: Arc<Buffer>,
    },
}

pub(super) struct Job {
    pub(super) command: Command,
    pub(super) origin: Origin,
    pub(super) subfile: Arc<Subfile>,
    /// The subfile that a copy writes.
    pub(super) destination: Option<Arc<Subfile>>,
    /// The command's data. It is exclusive unless it is sent. A remote read has none until its
    /// reply has a buffer.
    pub(super) loan: Loan,
    /// The command's extra, in the same way.
    pub(super) extra: Loan,
}

/// A job that has started.
pub(super) struct Task {
    pub(super) running: Running,
    pub(super) job: Job,
    pub(super) outcome: Result<u64, Fault>,
}

impl Job {
    fn client(&self) -> Option<Rank> {
        match self.origin {
            Origin::Local(_) => None,
            Origin::Remote { client, .. } => Some(client),
        }
    }

    /// The room that a short command's data and extra take in its reply.
    fn returned_bytes(&self) -> usize {
        match self.command.operation {
            Operation::Read => self.command.bytes as usize + packet::extra_bytes(&self.command),
            _ => 0,
        }
    }

    fn files(&self) -> impl Files {
        Blocking(|FileIndex(index)| {
            let subfile =
                if index < DESTINATION { Some(&self.subfile) } else { self.destination.as_ref() };
            let file = if index % 2 == 0 {
                subfile
            } else {
                subfile.and_then(|own| own.checksums.as_ref())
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
pub(super) fn work(
    tasks: &mut [Task],
    endpoint: &Endpoint,
    pool: &Arc<Pool>,
) -> Vec<(Rank, Packet)> {
    let mut packets = Vec::new();
    for tasks in tasks.chunk_by_mut(|a, b| a.job.client() == b.job.client()) {
        let Some(client) = tasks[0].job.client() else {
            serve(tasks);
            continue;
        };
        let header_bytes = packet::data_offset(tasks.len(), Answer::wire_bytes());
        let data_bytes: usize = tasks.iter().map(|task| task.job.returned_bytes()).sum();
        let mut body = endpoint.buffer_to(client, pool, header_bytes + data_bytes);
        let (headers, data) = body.grow(header_bytes + data_bytes).split_at_mut(header_bytes);
        let mut data = Loan::exclusive(data);
        for Task { job, .. } in tasks.iter_mut().filter(|task| task.job.returned_bytes() > 0) {
            let mut own = data.take(job.returned_bytes());
            job.loan = own.take(job.command.bytes as usize);
            job.extra = own.take(job.command.extra.bytes as usize);
        }
        serve(tasks);
        for (slot, task) in headers.chunks_mut(Answer::wire_bytes()).zip(&*tasks) {
            Answer::new(task.job.command.id, task.outcome).encode(slot);
        }
        packets.push((client, Label::Replies(tasks.len()).on(body)));
    }
    packets
}

/// Carries out a long `task` and sets its outcome. Returns the packet that answers a remote one.
pub(super) fn work_long(
    task: &mut Task,
    workspace: &mut Workspace,
    endpoint: &Endpoint,
    pool: &Arc<Pool>,
) -> Option<(Rank, Packet)> {
    let outcome = run_long(&task.job, workspace);
    let result = outcome.map_or(&[][..], |(_, result)| result);
    task.outcome = outcome.map(|(value, _)| value);
    let Some(client) = task.job.client() else {
        // SAFETY: The loan for a result is exclusive, and stands until the task is answered.
        let target = unsafe { task.job.loan.target() };
        target[..result.len()].write_copy_of_slice(result);
        return None;
    };
    let answer = Answer::new(task.job.command.id, task.outcome);
    Some((client, lone_answer(endpoint, client, pool, answer, result)))
}

/// A packet to `client` with one `answer`, and its `result`.
pub(super) fn lone_answer(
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
    Label::Replies(1).on(body)
}

fn run_long<'a>(job: &Job, workspace: &'a mut Workspace) -> Result<(u64, &'a [u8]), Fault> {
    let arguments = workspace.arguments.get_mut(..job.extra.len()).ok_or(Fault::BadArguments)?;
    // SAFETY: A loan stands until its task is answered.
    arguments.copy_from_slice(unsafe { job.extra.bytes() });
    let files = job.files();
    let destination = job.destination.as_ref().map(|own| near_subfile(&files, own, DESTINATION));
    let subfile = near_subfile(&files, &job.subfile, OWN);
    let outcome = ready(workspace.run(&job.command, &subfile, destination.as_ref()))?;
    if let Some(destination) = destination
        && job.destination.as_ref().is_some_and(|own| own.syncs_each_write)
    {
        ready(destination.sync())?;
    }
    Ok(outcome)
}

fn serve(tasks: &mut [Task]) {
    let is_joined = |a: &Task, b: &Task| {
        b.job.command.continues(&a.job.command) && a.job.subfile.checksums.is_none()
    };
    for joined in tasks.chunk_by_mut(is_joined) {
        let result = match joined[0].job.command.operation {
            Operation::Read => read(joined),
            Operation::Write => write(joined),
            _ => call(&joined[0].job).map_err(|fault| (0, fault)),
        };
        let mut outcome_of = share_outcome(result);
        for task in joined {
            task.outcome = outcome_of(&task.job.command);
        }
    }
}

/// Serves adjacent reads with one system call. An error comes with the bytes before it.
fn read(joined: &[Task]) -> Result<u64, (u64, Fault)> {
    let job @ Job { command, subfile, .. } = &joined[0].job;
    let file = subfile.descriptor().map_err(|fault| (0, fault))?;
    // SAFETY: A read's loan is exclusive, and stands until the task is answered.
    let targets = joined.iter().map(|task| ReadTarget::new(unsafe { task.job.loan.target() }));
    subfile::read(&file, command.offset, &mut Vec::from_iter(targets))?;
    if subfile.checksums.is_some() {
        // SAFETY: The read has filled the one loan. The other is empty, or lies in a reply's
        // buffer, which is initialized.
        let (data, list) = unsafe { (job.loan.bytes(), job.extra.target().assume_init_mut()) };
        let checked =
            ready(near_subfile(&job.files(), subfile, OWN).check_read(command.offset, data, list));
        checked.map_err(|fault| (0, fault))?;
    }
    Ok(0)
}

/// Serves adjacent writes with one system call. An error comes with the bytes before it.
fn write(joined: &[Task]) -> Result<u64, (u64, Fault)> {
    let job @ Job { command, subfile, .. } = &joined[0].job;
    let unwritten = |fault| (0, fault);
    if subfile.checksums.is_some() {
        let files = job.files();
        let checked = near_subfile(&files, subfile, OWN);
        // SAFETY: A loan stands until its task is answered.
        ready(unsafe { checked.write(command.offset, job.loan.bytes(), job.extra.bytes()) })?;
        if subfile.syncs_each_write {
            ready(checked.sync()).map_err(unwritten)?;
        }
        return Ok(0);
    }
    let file = subfile.descriptor().map_err(unwritten)?;
    if let Some(preallocation) = &subfile.preallocation {
        let bytes: u64 = joined.iter().map(|task| task.job.command.bytes).sum();
        preallocation.prepare(&file, command.offset..command.offset + bytes);
    }
    // SAFETY: A loan stands until its task is answered.
    let slices = joined.iter().map(|task| IoSlice::new(unsafe { task.job.loan.bytes() }));
    subfile::write(&file, command.offset, &mut Vec::from_iter(slices))?;
    if subfile.syncs_each_write {
        subfile::sync_data(&file).map_err(unwritten)?;
    }
    Ok(0)
}

/// Serves a command without a range.
fn call(job: &Job) -> Result<u64, Fault> {
    let files = job.files();
    let subfile = near_subfile(&files, &job.subfile, OWN);
    match job.command.operation {
        Operation::Truncate => ready(subfile.truncate(job.command.offset)),
        Operation::Size => ready(subfile.size()),
        Operation::Coverage => ready(subfile.coverage()),
        Operation::Sync => ready(subfile.sync()).map(|()| 0),
        _ => Err(Fault::UnknownRequest),
    }
}
