//! Messages as packets.
//!
//! The first word of a head holds a kind (4 bits), flags (4 bits) and a number (54 bits). Its top
//! two bits are left to the driver. Bodies are shared, not copied, wherever that is possible.

use bytes::{Buf, Bytes};

use super::fragment::Fragment;
use super::message::{Arrival, Cast, Departure, Entry, Message, Release};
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
const COMPRESSED: u64 = 1 << 5;
const FAILED: u64 = 1 << 6;
const FOR_FIRST: u64 = 1 << 7;
const NUMBER_SHIFT: u32 = 8;
const DRIVER_BITS: u64 = 0b11 << 62;

const KINDS: [FenceKind; 4] =
    [FenceKind::Barrier, FenceKind::Allgather, FenceKind::Gather, FenceKind::Modex];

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

/// Returns the flags and the body that stand for an outcome.
#[inline(always)]
fn put_outcome(outcome: Result<Bytes, GroupError>) -> (u64, Bytes) {
    let failure = match outcome {
        Ok(bytes) => return (0, bytes),
        Err(GroupError::Lost { name }) => [0, name.to_word(), 0, 0, 0],
        Err(GroupError::Left { name }) => [1, name.to_word(), 0, 0, 0],
        Err(GroupError::TimedOut { missing }) => [2, missing.to_word(), 0, 0, 0],
        Err(GroupError::Mismatch { names, purposes }) => {
            let [a, b] = names.map(Name::to_word);
            let [c, d] = purposes.map(purpose_word);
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
    let name = Name::from_word(a);
    Some(Err(match code {
        0 => GroupError::Lost { name },
        1 => GroupError::Left { name },
        2 => GroupError::TimedOut { missing: name },
        3 => {
            let purposes = [purpose_from(c)?, purpose_from(d)?];
            GroupError::Mismatch { names: [name, Name::from_word(b)], purposes }
        }
        _ => return None,
    }))
}

/// Returns the word that stands for a signature. A list goes in front of the body.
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
        if !is_whole {
            return None;
        }
        scope.list = body.split_to(bytes);
    }
    Some(Signature { scope, context })
}

impl Fragment {
    fn flags(&self) -> u64 {
        flag(LAST, self.is_last) | flag(COMPRESSED, self.is_compressed)
    }

    fn decode(first: u64, total_bytes: u64, bytes: Bytes) -> Self {
        Self {
            bytes,
            total_bytes,
            is_last: first & LAST != 0,
            is_compressed: first & COMPRESSED != 0,
        }
    }
}

impl Entry {
    /// Encodes the entry. Entries are numbered from 1, and `number` 0 marks a submission to the
    /// head.
    #[inline(always)]
    pub(super) fn encode(self, number: u64) -> (Head, Bytes) {
        let first = number << NUMBER_SHIFT;
        match self {
            Self::Cast(Cast { origin, job, tag, fragment }) => {
                let first = first | CAST | fragment.flags();
                let address = join(tag.0, job.0);
                ([first, origin.to_word(), fragment.total_bytes, address], fragment.bytes)
            }
            Self::Release(Release { signature, round, is_for_first, outcome }) => {
                let (flags, total) =
                    outcome.as_ref().map_or((0, 0), |p| (p.flags(), p.total_bytes));
                let (failed, body) = put_outcome(outcome.map(|fragment| fragment.bytes));
                let (signature, body) = put_signature(signature, body);
                let first = first | RELEASE | flags | failed | flag(FOR_FIRST, is_for_first);
                ([first, round, total, signature], body)
            }
            Self::Checkpoint => ([first | CHECKPOINT, 0, 0, 0], Bytes::new()),
            Self::Departures(all) => {
                let pairs = all.iter().flat_map(|one| [one.name.to_word(), one.is_lost.into()]);
                ([first | DEPARTURES, 0, 0, 0], words(pairs))
            }
            Self::Abort(name) => ([first | ABORT, name.to_word(), 0, 0], Bytes::new()),
        }
    }

    #[inline(always)]
    fn decode([first, a, b, c]: Head, mut body: Bytes) -> Option<Self> {
        Some(match first & KIND_MASK {
            CAST => {
                let (tag, job) = split(c);
                let fragment = Fragment::decode(first, b, body);
                Self::Cast(Cast {
                    origin: Name::from_word(a),
                    job: JobId(job),
                    tag: Tag(tag),
                    fragment,
                })
            }
            RELEASE => Self::Release(Release {
                signature: take_signature(c, &mut body)?,
                round: a,
                is_for_first: first & FOR_FIRST != 0,
                outcome: take_outcome(first, body)?.map(|bytes| Fragment::decode(first, b, bytes)),
            }),
            CHECKPOINT => Self::Checkpoint,
            DEPARTURES => {
                let (pairs, []) = body.as_chunks::<16>() else { return None };
                let departure = |[name, how]: [u64; 2]| Departure {
                    name: Name::from_word(name),
                    is_lost: how != 0,
                };
                Self::Departures(pairs.iter().map(to_words).map(departure).collect())
            }
            ABORT => Self::Abort(Name::from_word(a)),
            _ => return None,
        })
    }
}

impl Message {
    #[inline(always)]
    pub(super) fn encode(self) -> (Head, Bytes) {
        let head = |kind, number: u64, word| [kind | number << NUMBER_SHIFT, word, 0, 0];
        match self {
            Self::Entry { number, entry } => entry.encode(number),
            Self::Submit(entry) => entry.encode(0),
            Self::Ack(number) => (head(ACK, number, 0), Bytes::new()),
            Self::Arrival(Arrival { signature, round, witness, purpose, outcome }) => {
                let (failed, body) = put_outcome(outcome);
                let (signature, body) = put_signature(signature, body);
                let first = ARRIVAL | failed | round << NUMBER_SHIFT;
                ([first, witness.to_word(), purpose_word(purpose), signature], body)
            }
            Self::Confirm(count) => (head(CONFIRM, count, 0), Bytes::new()),
            Self::Ended(name) => (head(ENDED, 0, name.to_word()), Bytes::new()),
            Self::Commit(pairs) => {
                (head(COMMIT, pairs.is_some().into(), 0), pairs.unwrap_or_default())
            }
            Self::Fetch { serial, owner } => (head(FETCH, serial, owner.to_word()), Bytes::new()),
            Self::Fetched { serial, owner, outcome } => {
                let (failed, body) = put_outcome(outcome);
                (head(FETCHED | failed, serial, owner.to_word()), body)
            }
        }
    }

    #[inline(always)]
    pub(super) fn decode(head: Head, mut body: Bytes) -> Option<Self> {
        let [first, a, b, c] = head;
        let number = (first & !DRIVER_BITS) >> NUMBER_SHIFT;
        Some(match first & KIND_MASK {
            ACK => Self::Ack(number),
            ARRIVAL => Self::Arrival(Arrival {
                signature: take_signature(c, &mut body)?,
                round: number,
                witness: Name::from_word(a),
                purpose: purpose_from(b)?,
                outcome: take_outcome(first, body)?,
            }),
            CONFIRM => Self::Confirm(number),
            ENDED => Self::Ended(Name::from_word(a)),
            COMMIT => Self::Commit((number != 0).then_some(body)),
            FETCH => Self::Fetch { serial: number, owner: Name::from_word(a) },
            FETCHED => Self::Fetched {
                serial: number,
                owner: Name::from_word(a),
                outcome: take_outcome(first, body)?,
            },
            _ if number == 0 => Self::Submit(Entry::decode(head, body)?),
            _ => Self::Entry { number, entry: Entry::decode(head, body)? },
        })
    }
}
