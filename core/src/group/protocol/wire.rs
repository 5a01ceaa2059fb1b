//! Messages as packets.
//!
//! The first word of a head holds a kind (4 bits), flags (4 bits) and a number (54 bits). Its top
//! two bits are left to the driver. Bodies are shared, not copied, wherever that is possible.

use bytes::{Buf, Bytes};

use super::message::{Arrival, Cast, Departure, Entry, Message, Release};
use super::piece::Piece;
use super::scope::Signature;
use super::{FenceKind, GroupError, JobId, Name, Purpose, Scope, Tag};
use crate::Head;
use crate::wire::{join, split, to_words};

const CAST: u64 = 1;
const RELEASE: u64 = 2;
const CHECKPOINT: u64 = 3;
const DEPARTURES: u64 = 4;
const ABORT: u64 = 5;
const ACK: u64 = 6;
const ARRIVAL: u64 = 7;
const CONFIRM: u64 = 8;
const ENDED: u64 = 9;
const COMMIT: u64 = 10;
const FETCH: u64 = 11;
const FETCHED: u64 = 12;
const KIND_MASK: u64 = 15;

const LAST: u64 = 1 << 4;
const PACKED: u64 = 1 << 5;
const FAILED: u64 = 1 << 6;
const FOR_FIRST: u64 = 1 << 7;
const NUMBER_SHIFT: u32 = 8;

const KINDS: [FenceKind; 4] =
    [FenceKind::Barrier, FenceKind::Allgather, FenceKind::Gather, FenceKind::Modex];

pub(super) fn name_word(name: Name) -> u64 {
    join(name.vpid, name.job.0)
}

pub(super) fn name_from(word: u64) -> Name {
    let (vpid, job) = split(word);
    JobId(job).process(vpid)
}

fn purpose_word(Purpose { kind, call, object }: Purpose) -> u64 {
    join(object, u32::from(call) | (kind as u32) << 16)
}

fn purpose_from(word: u64) -> Option<Purpose> {
    let (object, rest) = split(word);
    Some(Purpose { kind: *KINDS.get((rest >> 16) as usize)?, call: rest as u16, object })
}

fn flag(flag: u64, is_set: bool) -> u64 {
    if is_set { flag } else { 0 }
}

fn words(words: impl IntoIterator<Item = u64>) -> Bytes {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// The flags and the body that stand for an outcome.
#[inline(always)]
fn put_outcome(outcome: Result<Bytes, GroupError>) -> (u64, Bytes) {
    let failure = match outcome {
        Ok(bytes) => return (0, bytes),
        Err(GroupError::Lost { name }) => [0, name_word(name), 0, 0, 0],
        Err(GroupError::Left { name }) => [1, name_word(name), 0, 0, 0],
        Err(GroupError::TimedOut { missing }) => [2, name_word(missing), 0, 0, 0],
        Err(GroupError::Mismatch { names, purposes }) => {
            let ([a, b], [c, d]) = (names.map(name_word), purposes.map(purpose_word));
            [3, a, b, c, d]
        }
        Err(other) => unreachable!("\"{other}\" is known where it matters, and never sent"),
    };
    (FAILED, words(failure))
}

#[inline(always)]
fn take_outcome(first: u64, body: Bytes) -> Option<Result<Bytes, GroupError>> {
    if first & FAILED == 0 {
        return Some(Ok(body));
    }
    let [code, a, b, c, d] = to_words::<5, 40>(body[..].try_into().ok()?);
    let name = name_from(a);
    Some(Err(match code {
        0 => GroupError::Lost { name },
        1 => GroupError::Left { name },
        2 => GroupError::TimedOut { missing: name },
        3 => {
            let purposes = [purpose_from(c)?, purpose_from(d)?];
            GroupError::Mismatch { names: [name, name_from(b)], purposes }
        }
        _ => return None,
    }))
}

/// The word that stands for a signature. A list goes in front of the body.
#[inline(always)]
fn put_signature(Signature { scope, context }: Signature, body: Bytes) -> (u64, Bytes) {
    let word = join(context, scope.job.0);
    if scope.job != JobId::INVALID {
        return (word, body);
    }
    (word, [&(scope.list.len() as u64).to_le_bytes()[..], &scope.list, &body].concat().into())
}

#[inline(always)]
fn take_signature(word: u64, body: &mut Bytes) -> Option<Signature> {
    let (context, job) = split(word);
    let mut scope = Scope::job(JobId(job));
    if scope.job == JobId::INVALID {
        let bytes = usize::try_from(body.try_get_u64_le().ok()?).ok()?;
        let is_whole = bytes > 0 && bytes.is_multiple_of(8) && bytes <= body.len();
        scope.list = is_whole.then(|| body.split_to(bytes))?;
    }
    Some(Signature { scope, context })
}

impl Piece {
    fn flags(&self) -> u64 {
        flag(LAST, self.is_last) | flag(PACKED, self.is_packed)
    }

    fn decode(first: u64, total_bytes: u64, bytes: Bytes) -> Self {
        Self { bytes, total_bytes, is_last: first & LAST != 0, is_packed: first & PACKED != 0 }
    }
}

impl Entry {
    /// Entries are numbered from 1. Number 0 is a submission.
    #[inline(always)]
    pub(super) fn encode(self, number: u64) -> (Head, Bytes) {
        let first = number << NUMBER_SHIFT;
        match self {
            Self::Cast(Cast { origin, job, tag, piece }) => {
                let (first, address) = (first | CAST | piece.flags(), join(tag.0, job.0));
                ([first, name_word(origin), piece.total_bytes, address], piece.bytes)
            }
            Self::Release(Release { signature, round, is_for_first, outcome }) => {
                let (flags, total) =
                    outcome.as_ref().map_or((0, 0), |p| (p.flags(), p.total_bytes));
                let (failed, body) = put_outcome(outcome.map(|piece| piece.bytes));
                let (signature, body) = put_signature(signature, body);
                let first = first | RELEASE | flags | failed | flag(FOR_FIRST, is_for_first);
                ([first, round, total, signature], body)
            }
            Self::Checkpoint => ([first | CHECKPOINT, 0, 0, 0], Bytes::new()),
            Self::Departures(all) => {
                let pairs = all.iter().flat_map(|one| [name_word(one.name), one.is_lost.into()]);
                ([first | DEPARTURES, 0, 0, 0], words(pairs))
            }
            Self::Abort(name) => ([first | ABORT, name_word(name), 0, 0], Bytes::new()),
        }
    }

    #[inline(always)]
    fn decode([first, a, b, c]: Head, mut body: Bytes) -> Option<Self> {
        Some(match first & KIND_MASK {
            CAST => {
                let ((tag, job), piece) = (split(c), Piece::decode(first, b, body));
                Self::Cast(Cast { origin: name_from(a), job: JobId(job), tag: Tag(tag), piece })
            }
            RELEASE => Self::Release(Release {
                signature: take_signature(c, &mut body)?,
                round: a,
                is_for_first: first & FOR_FIRST != 0,
                outcome: take_outcome(first, body)?.map(|bytes| Piece::decode(first, b, bytes)),
            }),
            CHECKPOINT => Self::Checkpoint,
            DEPARTURES => {
                let (pairs, []) = body.as_chunks::<16>() else { return None };
                let departure =
                    |[name, how]: [u64; 2]| Departure { name: name_from(name), is_lost: how != 0 };
                Self::Departures(pairs.iter().map(to_words).map(departure).collect())
            }
            ABORT => Self::Abort(name_from(a)),
            _ => return None,
        })
    }
}

impl Message {
    #[inline(always)]
    pub(super) fn encode(self) -> (Head, Bytes) {
        let head = |kind, number: u64, word| [kind | number << NUMBER_SHIFT, word, 0, 0];
        match self {
            Self::Entry(number, entry) => entry.encode(number),
            Self::Submit(entry) => entry.encode(0),
            Self::Ack(number) => (head(ACK, number, 0), Bytes::new()),
            Self::Arrival(Arrival { signature, round, witness, purpose, outcome }) => {
                let (failed, body) = put_outcome(outcome);
                let (signature, body) = put_signature(signature, body);
                let first = ARRIVAL | failed | round << NUMBER_SHIFT;
                ([first, name_word(witness), purpose_word(purpose), signature], body)
            }
            Self::Confirm(count) => (head(CONFIRM, count, 0), Bytes::new()),
            Self::Ended(name) => (head(ENDED, 0, name_word(name)), Bytes::new()),
            Self::Commit(pairs) => {
                (head(COMMIT, pairs.is_some().into(), 0), pairs.unwrap_or_default())
            }
            Self::Fetch(serial, owner) => (head(FETCH, serial, name_word(owner)), Bytes::new()),
            Self::Fetched(serial, owner, outcome) => {
                let (failed, body) = put_outcome(outcome);
                (head(FETCHED | failed, serial, name_word(owner)), body)
            }
        }
    }

    #[inline(always)]
    pub(super) fn decode(head: Head, mut body: Bytes) -> Option<Self> {
        let [first, a, b, c] = head;
        let number = first << 2 >> (NUMBER_SHIFT + 2);
        Some(match first & KIND_MASK {
            ACK => Self::Ack(number),
            ARRIVAL => Self::Arrival(Arrival {
                signature: take_signature(c, &mut body)?,
                round: number,
                witness: name_from(a),
                purpose: purpose_from(b)?,
                outcome: take_outcome(first, body)?,
            }),
            CONFIRM => Self::Confirm(number),
            ENDED => Self::Ended(name_from(a)),
            COMMIT => Self::Commit((number != 0).then_some(body)),
            FETCH => Self::Fetch(number, name_from(a)),
            FETCHED => Self::Fetched(number, name_from(a), take_outcome(first, body)?),
            _ if number == 0 => Self::Submit(Entry::decode(head, body)?),
            _ => Self::Entry(number, Entry::decode(head, body)?),
        })
    }
}
