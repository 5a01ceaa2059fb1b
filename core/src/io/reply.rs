//! The one answer that every request gets.

use crate::wire;

/// Why an IOC could not serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Fault {
    /// The storage failed with this Linux error number.
    #[error("the storage failed with error {0}")]
    Storage(u16),
    /// The IOC does not know this kind of request.
    #[error("the concentrator does not know this kind of request")]
    UnknownRequest,
    /// The range is empty or ends past the largest file.
    #[error("the range is empty or ends past 2^63 bytes")]
    Range,
    /// The set is not open at this IOC.
    #[error("the file is not open")]
    NotOpen,
    /// The set has no such subfile, or another IOC owns it.
    #[error("the concentrator has no such subfile")]
    NoSubfile,
    /// The client asked for more than its credit covers.
    #[error("the client exceeded its credit")]
    NoCredit,
    /// The storage accepted none of a write, and gave no reason.
    #[error("the storage accepted no bytes")]
    WriteZero,
    /// The reply names a fault that this version does not know.
    #[error("the concentrator answered with an unknown error")]
    Unknown,
    /// A command's bytes do not lie within the client's arena, or are not as many as it needs.
    #[error("the bytes are not where the command can use them")]
    BadPlace,
    /// The handle does not exist, or is in use.
    #[error("the handle does not exist, or is in use")]
    BadHandle,
    /// The name is too long, or might leave the storage's root.
    #[error("the name is over 1024 bytes long, or is no plain path below the root")]
    BadName,
    /// The client has given up on the IOC, which may or may not have served the request.
    #[error("the concentrator is out of service")]
    Outage,
    /// The lengths or the arguments of a command make no sense for its operation and its file.
    #[error("the concentrator cannot use the command's arguments")]
    BadArguments,
    /// A copy would overwrite its own source.
    #[error("the source and the destination of the copy overlap")]
    Overlap,
    /// The checksum file is missing, lacks the magic number, or has an unknown version.
    #[error("its checksum file is missing or damaged, or has a later version")]
    ChecksumFile,
    /// A piece that a copy overwrites in part does not match its checksum.
    #[error("a piece that the copy overwrites in part does not match its checksum")]
    DestinationChecksum,
    /// The piece with the byte at this offset does not match its checksum.
    #[error("the piece at {0} does not match its checksum")]
    Checksum(u64),
}

impl Fault {
    const PLAIN: [Self; 15] = [
        Self::UnknownRequest,
        Self::Range,
        Self::NotOpen,
        Self::NoSubfile,
        Self::NoCredit,
        Self::WriteZero,
        Self::Unknown,
        Self::BadPlace,
        Self::BadHandle,
        Self::BadName,
        Self::Outage,
        Self::BadArguments,
        Self::Overlap,
        Self::ChecksumFile,
        Self::DestinationChecksum,
    ];

    /// The status of a storage fault; those of [`Self::PLAIN`] follow it.
    const STORAGE_STATUS: u32 = 1;
    const CHECKSUM_STATUS: u32 = 256;
}

impl embedded_io::Error for Fault {
    fn kind(&self) -> embedded_io::ErrorKind {
        use embedded_io::ErrorKind;
        const EPERM: u16 = 1;
        const ENOENT: u16 = 2;
        const EINTR: u16 = 4;
        const EACCES: u16 = 13;
        match *self {
            Self::Storage(ENOENT) | Self::NoSubfile => ErrorKind::NotFound,
            Self::Storage(EINTR) => ErrorKind::Interrupted,
            Self::Storage(EPERM | EACCES) => ErrorKind::PermissionDenied,
            Self::UnknownRequest => ErrorKind::Unsupported,
            Self::Range | Self::NotOpen | Self::NoCredit => ErrorKind::InvalidInput,
            Self::BadPlace | Self::BadHandle | Self::BadName => ErrorKind::InvalidInput,
            Self::BadArguments | Self::Overlap => ErrorKind::InvalidInput,
            Self::Checksum(_) | Self::ChecksumFile | Self::DestinationChecksum => {
                ErrorKind::InvalidData
            }
            Self::Outage => ErrorKind::NotConnected,
            Self::WriteZero => ErrorKind::WriteZero,
            Self::Storage(_) | Self::Unknown => ErrorKind::Other,
        }
    }
}

/// The answer to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Reply {
    /// The [id](super::Request::id) of the request.
    pub id: u32,
    /// The bytes transferred, the length for a size request, and else zero.
    pub outcome: Result<u64, Fault>,
}

impl Reply {
    /// The size of a reply on the wire.
    pub const WIRE_BYTES: usize = 16;

    /// Returns the reply as it travels.
    #[inline]
    pub fn encode(&self) -> [u8; Self::WIRE_BYTES] {
        wire::to_bytes(self.to_words())
    }

    /// Returns the reply as the two words that travel.
    #[inline]
    pub fn to_words(&self) -> [u64; 2] {
        let (status, value) = match self.outcome {
            Ok(value) => (0, value),
            Err(Fault::Storage(errno)) => (Fault::STORAGE_STATUS, errno.into()),
            Err(Fault::Checksum(offset)) => (Fault::CHECKSUM_STATUS, offset),
            Err(fault) => {
                let index = Fault::PLAIN.iter().take_while(|&&plain| plain != fault).count();
                (Fault::STORAGE_STATUS + 1 + index as u32, 0)
            }
        };
        [wire::join(self.id, status), value]
    }

    /// Reads a reply from a peer. Any bytes are some reply.
    #[inline]
    pub fn decode(bytes: &[u8; Self::WIRE_BYTES]) -> Self {
        Self::from_words(wire::to_words(bytes))
    }

    /// Reads a reply from the two words that travel. Any words are some reply.
    #[inline]
    pub fn from_words([name, value]: [u64; 2]) -> Self {
        let (id, status) = wire::split(name);
        let outcome = match status {
            0 => Ok(value),
            Fault::STORAGE_STATUS => {
                Err(u16::try_from(value).map_or(Fault::Unknown, Fault::Storage))
            }
            Fault::CHECKSUM_STATUS => Err(Fault::Checksum(value)),
            _ => {
                let plain = Fault::PLAIN.get((status - Fault::STORAGE_STATUS - 1) as usize);
                Err(plain.copied().unwrap_or(Fault::Unknown))
            }
        };
        Self { id, outcome }
    }
}
