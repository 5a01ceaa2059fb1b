//! How a client meets a service on its host, over the socket beside the control file.
//!
//! Each side sends one message: the magic number, its oldest and newest version, and one more
//! number, in 32 bits each. The client's has its process id, and carries its window. The service's
//! has a verdict and then the path of its root, and carries the doorbell. Nothing else is ever
//! sent. The socket stays open, so that each side learns when the other has gone.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use gabion_accel::rings::Region;
use gabion_core::io::v2::Versions;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::io::storage::path::folder_of;

const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// The client is served.
pub(super) const WELCOME: u32 = 0;
/// The service has no room for another client.
pub(super) const FULL: u32 = 1;
/// The two share no version, or the client's window could shrink or has a wrong length.
pub(super) const REFUSED: u32 = 2;

/// One side's message.
#[derive(Debug)]
pub(super) struct Greeting {
    pub(super) versions: Versions,
    /// A process id, or a verdict.
    pub(super) number: u32,
    pub(super) root: Vec<u8>,
}

impl Greeting {
    pub(super) fn send(&self, socket: &OwnedFd, carried: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let numbers =
            [self.versions.oldest, self.versions.newest, self.number].map(u32::to_le_bytes);
        let parts = [&Region::SIGNATURE[..8], numbers.as_flattened(), &self.root].map(IoSlice::new);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if carried.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(carried.as_slice()));
        }
        net::sendmsg(socket, &parts, &mut ancillary, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?;
        Ok(())
    }

    /// Takes the message that has come, and the descriptor that it carries. Returns `None` if it is
    /// no greeting.
    pub(super) fn receive(socket: &OwnedFd) -> Option<(Self, Option<OwnedFd>)> {
        let mut message = vec![0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let parts = &mut [IoSliceMut::new(&mut message)];
        let len = net::recvmsg(socket, parts, &mut ancillary, flags).ok()?.bytes;
        let carried = ancillary.drain().find_map(|part| match part {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let rest = message.get(..len)?.strip_prefix(&Region::SIGNATURE[..8])?;
        let (numbers, root) = rest.split_at_checked(3 * size_of::<u32>())?;
        let &[oldest, newest, number] = numbers.as_chunks().0 else { return None };
        let [oldest, newest, number] = [oldest, newest, number].map(u32::from_le_bytes);
        Some((Self { versions: Versions { oldest, newest }, number, root: root.into() }, carried))
    }
}

/// Returns the socket of the service whose control file is at `path`.
pub(super) fn socket_path(path: &Path) -> io::Result<PathBuf> {
    let mut socket: OsString = path.canonicalize()?.into();
    socket.push(".socket");
    Ok(socket.into())
}

/// Makes a socket that never blocks, and has `join` bind or connect it to `path`.
pub(super) fn open_socket(
    path: &Path,
    join: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<OwnedFd> {
    // An address has room for only 108 bytes, so the folder is named by a descriptor.
    let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder_of(path))?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    let address = SocketAddrUnix::new(short.join(path.file_name().unwrap_or_default()))?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    join(&socket, &address)?;
    Ok(socket)
}
