//! A rank's requests to the concentrators: it cuts ranges, spends credit and checks the answers.

use std::collections::{BTreeMap, VecDeque};

use gabion_core::Rank;
use gabion_core::io::{Credit, Fault, FileId, Kind, Op, Reply, Request, SubfileIndex, Target};

use crate::plan::FileOp;
use crate::stage::{Packet, Stage};

/// The least that a client can get, so that it often runs out.
pub(crate) fn credit() -> Credit {
    Credit::share(0, 1)
}

struct Piece {
    request: Request,
    /// What to write, or what must be read if that is certain.
    bytes: Option<Vec<u8>>,
    /// The value that the reply must have, if that is certain.
    value: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Client {
    /// For each concentrator: the credit there, and what waits for it.
    lanes: BTreeMap<Rank, (Credit, VecDeque<Piece>)>,
    unanswered: BTreeMap<u32, Piece>,
    request_count: u32,
    pub(crate) fault: Option<Fault>,
}

impl Client {
    pub(crate) fn submit(&mut self, op: &FileOp, stage: &mut Stage<'_>) {
        let (plan, layout) = (stage.plan, stage.plan.layout);
        let mut push = |subfile, op, bytes, value| {
            self.request_count += 1;
            let request = Request::new(self.request_count, Target { file: FileId(7), subfile }, op);
            let piece = Piece { request: request.expect("it is in range"), bytes, value };
            self.lanes
                .entry(plan.ioc_of(subfile))
                .or_insert((credit(), VecDeque::new()))
                .1
                .push_back(piece);
        };
        let (start, len) = match *op {
            FileOp::Read(start, len) => (start, len),
            FileOp::Write(start, ref bytes) => (start, bytes.len() as u64),
            _ => (0, 0),
        };
        let owned = stage.file.get_mut(start as usize..(start + len) as usize);
        let mut known = match (op, owned) {
            (FileOp::Write(_, bytes), owned) => {
                owned.into_iter().for_each(|owned| owned.copy_from_slice(bytes));
                Some(&bytes[..])
            }
            (_, owned) => owned.map(|owned| &*owned),
        };
        for extent in layout.extents(start..start + len) {
            let piece_bytes = credit().piece_bytes();
            for done in (0..extent.bytes).step_by(piece_bytes as usize) {
                let (offset, bytes) = (extent.offset + done, piece_bytes.min(extent.bytes - done));
                let part =
                    known.as_mut().and_then(|rest| rest.split_off(..bytes as usize)).map(Vec::from);
                let op = if matches!(op, FileOp::Read(..)) {
                    Op::Read { offset, bytes }
                } else {
                    Op::Write { offset, bytes }
                };
                push(extent.subfile, op, part, Some(bytes));
            }
        }
        for subfile in (0..layout.subfile_count()).map(SubfileIndex) {
            let share = |total| layout.subfile_bytes(subfile, total);
            match *op {
                FileOp::SetSize(total) => {
                    push(subfile, Op::Truncate { bytes: share(total) }, None, Some(0))
                }
                FileOp::Size(total) => push(subfile, Op::Size, None, total.map(share)),
                FileOp::Sync => push(subfile, Op::Sync, None, Some(0)),
                FileOp::Read(..) | FileOp::Write(..) => {}
            }
        }
    }

    /// Sends what credit allows.
    pub(crate) fn flush(&mut self, rank: Rank, stage: &mut Stage<'_>) {
        for (&ioc, (credit, waiting)) in &mut self.lanes {
            let mut body = Vec::new();
            while let Some(piece) =
                waiting.pop_front_if(|next| credit.try_spend(next.request.transfer_bytes()))
            {
                body.extend(piece.request.encode());
                if let (Kind::Write, Some(bytes)) = (piece.request.kind(), &piece.bytes) {
                    body.extend(bytes);
                }
                self.unanswered.insert(piece.request.id(), piece);
            }
            stage.notes.extend(waiting.front().map(|_| "no credit left"));
            if !body.is_empty() {
                stage.send(rank, ioc, Packet::Requests(body));
            }
        }
    }

    pub(crate) fn handle_reply(&mut self, ioc: Rank, body: &[u8], stage: &Stage<'_>) {
        let (header, read) = body.split_first_chunk().expect("a reply has a header");
        let Reply { id, outcome } = Reply::decode(header);
        let Piece { request, bytes, value } =
            self.unanswered.remove(&id).expect("a request is answered once");
        self.lanes.get_mut(&ioc).expect("it was asked").0.refund(request.transfer_bytes());
        self.fault = self.fault.or(outcome.err());
        if !stage.has_lost_writes {
            assert!(
                outcome.is_ok_and(|own| value.is_none_or(|due| due == own)),
                "{request:?} got {outcome:?}"
            );
            let is_right = request.kind() != Kind::Read || bytes.is_none_or(|due| due == read);
            assert!(is_right, "{request:?} read what a serial program would not");
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.unanswered.is_empty() && self.lanes.values().all(|(_, waiting)| waiting.is_empty())
    }

    /// Whether some concentrator that lives has left a request without its answer.
    pub(crate) fn is_neglected(&self, stage: &Stage<'_>) -> bool {
        let is_alive = |piece: &Piece| {
            !stage.dead.contains(&stage.plan.ioc_of(piece.request.target().subfile))
        };
        self.unanswered.values().any(is_alive)
    }
}
