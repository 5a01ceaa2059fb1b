//! One entry of a submission ring: a [`Request`] or a call about a handle, and where its bytes are.

use crate::io::{Fault, Request};
use crate::wire;

const OPEN: u32 = 16;
const CLOSE: u32 = 17;
const STATISTICS: u32 = 18;
// The flags of an open.
const WRITABLE: u64 = 1;
const SYNCS_EACH_WRITE: u64 = 1 << 1;
const NEW: u64 = 1 << 2;

/// A range of the client's data arena. It has not been checked against the arena's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The first byte.
    pub offset: u32,
    /// The length.
    pub bytes: u32,
}

/// How a file is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// Whether the file may be written and truncated.
    pub is_writable: bool,
    /// Whether a write is answered only once it is on the medium.
    pub syncs_each_write: bool,
    /// If this is set, the file must not exist yet, and is created with these permission bits.
    pub new_mode: Option<u16>,
}

/// What a command asks for. A client numbers its own handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// A request whose file is a handle. The place holds the bytes of a transfer.
    Request(Request),
    /// Opens the name in the place as a handle. The answer is a number that identifies the file.
    Open(u32, Access),
    /// Closes a handle on which no request is unanswered.
    Close(u32),
    /// Puts the IOC's counters into the place.
    Statistics,
}

/// An action, under the id that its reply will have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// The number that the client has given the command.
    pub id: u32,
    /// What to do.
    pub action: Action,
    /// Where the command's bytes lie.
    pub place: Place,
}

impl Command {
    /// The 64-bit words of a command.
    pub const WORD_COUNT: usize = 5;

    /// Returns the command as it travels.
    #[inline]
    pub fn encode(&self) -> [u64; Self::WORD_COUNT] {
        let head = |code| wire::join(self.id, code);
        let [a, b, c, d] = match self.action {
            Action::Request(request) => wire::to_words(&request.with_id(self.id).encode()),
            Action::Open(handle, Access { is_writable, syncs_each_write, new_mode }) => {
                let flag = |bit: u64, is_set: bool| if is_set { bit } else { 0 };
                let flags = flag(WRITABLE, is_writable)
                    | flag(SYNCS_EACH_WRITE, syncs_each_write)
                    | flag(NEW, new_mode.is_some());
                [head(OPEN), handle.into(), flags, new_mode.unwrap_or(0).into()]
            }
            Action::Close(handle) => [head(CLOSE), handle.into(), 0, 0],
            Action::Statistics => [head(STATISTICS), 0, 0, 0],
        };
        [a, b, c, d, wire::join(self.place.offset, self.place.bytes)]
    }

    /// Reads a command from a peer.
    ///
    /// # Errors
    /// The id and the fault to answer with, as for [`Request::decode`].
    #[inline]
    pub fn decode([a, b, c, d, place]: [u64; Self::WORD_COUNT]) -> Result<Self, (u32, Fault)> {
        let ((id, code), (handle, _)) = (wire::split(a), wire::split(b));
        let (offset, bytes) = wire::split(place);
        let action = match code {
            OPEN => {
                // A client must not make a set-user-id file in the service's name.
                let new_mode = (c & NEW != 0).then_some(d as u16 & 0o666);
                let is_writable = c & WRITABLE != 0;
                let syncs_each_write = c & SYNCS_EACH_WRITE != 0;
                Action::Open(handle, Access { is_writable, syncs_each_write, new_mode })
            }
            CLOSE => Action::Close(handle),
            STATISTICS => Action::Statistics,
            _ => match Request::decode(&wire::to_bytes([a, b, c, d]))? {
                request if request.transfer_bytes() == bytes.into() => Action::Request(request),
                _ => return Err((id, Fault::BadPlace)),
            },
        };
        Ok(Self { id, action, place: Place { offset, bytes } })
    }
}
