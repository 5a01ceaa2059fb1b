//! A shift: the requests that one thread takes from the queue at a time, serves and answers.

use std::io::IoSlice;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::{Fault, Kind, Op, Reply, Request, Ticket, share_outcome};

use super::completion::{Completion, Loan};
use super::descriptor::Subfile;
use super::packet::{self, Label};
use super::subfile::{self, ReadTarget};
use crate::transport::{Buffer, Endpoint, Packet, Pool};

/// Who is owed the answer.
pub(super) enum Origin {
    /// A thread of this rank, which has lent its own buffer.
    Local(Arc<Completion>),
    /// Another rank.
    Remote {
        client: Rank,
        is_granted: bool,
        #[expect(dead_code, reason = "it keeps the loan of a write alive")]
        packet: Arc<Buffer>,
    },
}

pub(super) struct Job {
    pub(super) origin: Origin,
    /// Exclusive for a read. A remote read has none until its reply has a buffer.
    pub(super) loan: Loan,
}

/// A job that has started.
pub(super) struct Task {
    pub(super) ticket: Ticket,
    pub(super) job: Job,
    pub(super) subfile: Result<Arc<Subfile>, Fault>,
    pub(super) outcome: Result<u64, Fault>,
}

impl Task {
    fn request(&self) -> Request {
        self.ticket.request()
    }

    fn client(&self) -> Option<Rank> {
        match self.job.origin {
            Origin::Local(_) => None,
            Origin::Remote { client, .. } => Some(client),
        }
    }

    fn read_bytes(&self) -> usize {
        let request = self.request();
        if request.kind() == Kind::Read { request.transfer_bytes() as usize } else { 0 }
    }
}

/// Serves `tasks` and sets their outcomes. Returns the packets that answer the remote ones.
pub(super) fn work(
    tasks: &mut [Task],
    endpoint: &Endpoint,
    pool: &Arc<Pool>,
) -> Vec<(Rank, Packet)> {
    let mut packets = Vec::new();
    for tasks in tasks.chunk_by_mut(|a, b| a.client() == b.client()) {
        let Some(client) = tasks[0].client() else {
            serve(tasks);
            continue;
        };
        let header_bytes = packet::data_offset(tasks.len(), Reply::WIRE_BYTES);
        let body_bytes = header_bytes + tasks.iter().map(Task::read_bytes).sum::<usize>();
        let mut body = endpoint.buffer_to(client, pool, body_bytes);
        let (headers, data) = body.grow(body_bytes).split_at_mut(header_bytes);
        let mut data = Loan::exclusive(data);
        for task in tasks.iter_mut().filter(|task| task.read_bytes() > 0) {
            task.job.loan = data.take(task.read_bytes());
        }
        serve(tasks);
        for (header, task) in headers.as_chunks_mut().0.iter_mut().zip(&*tasks) {
            *header = Reply { id: task.request().id(), outcome: task.outcome }.encode();
        }
        packets.push((client, Label::Replies(tasks.len()).on(body)));
    }
    packets
}

fn serve(tasks: &mut [Task]) {
    for run in tasks.chunk_by_mut(|a, b| b.request().continues(&a.request())) {
        let result =
            run[0].subfile.as_ref().map_err(|&fault| (0, fault)).and_then(|file| call(file, run));
        let mut outcome_of = share_outcome(result);
        run.iter_mut().for_each(|task| task.outcome = outcome_of(&task.request()));
    }
}

/// Serves adjacent transfers, or one request of another kind, with one system call.
fn call(subfile: &Arc<Subfile>, run: &[Task]) -> Result<u64, (u64, Fault)> {
    let loans = run.iter().map(|task| task.job.loan);
    let untransferred = |fault| (0, fault);
    let file = &*subfile.descriptor().map_err(untransferred)?;
    match run[0].request().op() {
        Op::Read { offset, .. } => {
            // SAFETY: A read's loan is exclusive, and stands until the task is answered.
            let slices = loans.map(|loan| ReadTarget::new(unsafe { loan.target() }));
            subfile::read(file, offset, &mut slices.collect::<Vec<_>>()).map(|()| 0)
        }
        Op::Write { offset, .. } => {
            // SAFETY: A loan stands until its task is answered.
            let slices = loans.map(|loan| IoSlice::new(unsafe { loan.bytes() }));
            subfile::write(file, offset, &mut slices.collect::<Vec<_>>())?;
            if subfile.syncs_each_write {
                subfile::sync_data(file).map_err(untransferred)?;
            }
            Ok(0)
        }
        Op::Truncate { bytes } => subfile::truncate(file, bytes).map_err(untransferred),
        Op::Size => subfile::size(file).map_err(untransferred),
        Op::Sync => subfile::sync(file).map_err(untransferred),
        _ => Err(untransferred(Fault::UnknownRequest)),
    }
}
