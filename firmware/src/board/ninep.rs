//! Files on the host, by 9P2000.L.

use core::pin::pin;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::task::{Context, Waker};

use embedded_io::Write;
use gabion_accel::service::{FileIndex, Files, Storage};
use gabion_core::driver::io::Fault;
use gabion_core::io::offload::{Access, Name};

use super::virtio::Device;
use super::{clock, until};

const ERROR: u8 = 7;
const OPEN: u8 = 12;
const CREATE: u8 = 14;
const GET_ATTRIBUTES: u8 = 24;
const SET_ATTRIBUTES: u8 = 26;
const SYNC: u8 = 50;
const VERSION: u8 = 100;
const ATTACH: u8 = 104;
const WALK: u8 = 110;
const READ: u8 = 116;
const WRITE: u8 = 118;
const CLUNK: u8 = 120;

const DIALECT: &[u8; 8] = b"9P2000.L";
/// No file, user or group.
const NONE: [u8; 4] = [0xff; 4];
/// The tag of a version message, which no other may have.
const NO_TAG: u16 = u16::MAX;
const ROOT: [u8; 4] = (u32::MAX - 1).to_le_bytes();
const HEADER_BYTES: usize = 7;
/// What a message of a transfer has besides the bytes, at most.
const TRANSFER_HEADER_BYTES: u32 = 24;
/// The longest message that this side asks for. Work near storage reads twice as much at a time,
/// so a short transfer is an everyday path.
const WANTED_MESSAGE_BYTES: u32 = (64 << 10) + TRANSFER_HEADER_BYTES;
const MAX_PART_BYTES: usize = 255;
const MAX_FIELD_BYTES: usize = 32 + MAX_PART_BYTES;

const EIO: u16 = 5;
const ENOTDIR: u16 = 20;
const EINVAL: u16 = 22;
const ENAMETOOLONG: u16 = 36;

/// The bytes of a transfer.
enum Data<'a> {
    None,
    Out(&'a [u8]),
    In(&'a mut [u8]),
}

pub(super) struct NineP {
    device: Device,
    /// The most bytes in one transfer, by the message size that the server has agreed to.
    max_transfer_len: usize,
    /// A bit for each tag that an unanswered message has.
    tags: AtomicU32,
}

impl NineP {
    pub(super) fn attach() -> Self {
        let mut this =
            Self { device: Device::find(), max_transfer_len: 0, tags: AtomicU32::new(0) };
        {
            let mut greeting = pin!(this.greet());
            while greeting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
        }
        this
    }

    async fn greet(&mut self) {
        let version = [&WANTED_MESSAGE_BYTES.to_le_bytes()[..], &[8, 0], DIALECT];
        let agreed = self.exchange::<14>(VERSION, NO_TAG, &version, Data::None).await;
        let agreed = agreed.expect("the host speaks 9P");
        assert!(agreed.ends_with(DIALECT), "the host does not speak 9P2000.L");
        let message_bytes = u32::from_le_bytes(field(&agreed, 0)).min(WANTED_MESSAGE_BYTES);
        assert!(message_bytes as usize >= MAX_FIELD_BYTES, "the host's 9P messages are too short");
        self.max_transfer_len = (message_bytes - TRANSFER_HEADER_BYTES) as usize;
        let attached = self.call::<13>(ATTACH, &[&ROOT, &NONE, &[0; 4], &NONE], Data::None).await;
        attached.expect("the host shares a folder");
        defmt::info!("9P messages have at most {} bytes", message_bytes);
    }

    /// Sends a message of these `fields` under a tag of its own, and returns the first `N` bytes
    /// of the reply's.
    async fn call<const N: usize>(
        &self,
        kind: u8,
        fields: &[&[u8]],
        data: Data<'_>,
    ) -> Result<[u8; N], Fault> {
        let is_free = |tag: &u16| self.tags.fetch_or(1 << tag, Acquire) & 1 << tag == 0;
        let tag = until(|| (0..u32::BITS as u16).find(is_free)).await;
        let reply = self.exchange(kind, tag, fields, data).await;
        self.tags.fetch_and(!(1 << tag), Release);
        reply
    }

    async fn exchange<const N: usize>(
        &self,
        kind: u8,
        tag: u16,
        fields: &[&[u8]],
        data: Data<'_>,
    ) -> Result<[u8; N], Fault> {
        let (mut message, mut reply) = ([0; MAX_FIELD_BYTES], [0; 160]);
        let len = HEADER_BYTES + fields.iter().map(|field| field.len()).sum::<usize>();
        let size = (len + if let Data::Out(bytes) = data { bytes.len() } else { 0 }) as u32;
        let header = [&size.to_le_bytes()[..], &[kind], &tag.to_le_bytes()];
        let mut stream = &mut message[..];
        let written = header.iter().chain(fields).try_for_each(|field| stream.write_all(field));
        written.expect("a message with one name fits");
        let message = &message[..len];
        // SAFETY: A storage's futures are polled to their end.
        unsafe {
            match data {
                Data::None => self.device.call(&[message], &mut [&mut reply]).await,
                Data::Out(bytes) => self.device.call(&[message, bytes], &mut [&mut reply]).await,
                Data::In(bytes) => {
                    let head = &mut reply[..HEADER_BYTES + 4];
                    self.device.call(&[message], &mut [head, bytes]).await;
                }
            }
        }
        let body = &reply[HEADER_BYTES..];
        match reply[4] {
            _ if field(&reply, 5) != tag.to_le_bytes() => Err(Fault::Storage(EIO)),
            answer if answer == kind + 1 => Ok(field(body, 0)),
            ERROR => Err(Fault::Storage(u16::from_le_bytes(field(body, 0)))),
            _ => Err(Fault::Storage(EIO)),
        }
    }

    /// Moves `fid` to the entry `part` of its folder, and returns the kind of that entry.
    async fn walk(&self, fid: &[u8], part: &[u8]) -> Result<u8, Fault> {
        let fields = [fid, fid, &[1, 0], &len_of(part)?, part];
        self.call::<3>(WALK, &fields, Data::None).await.map(|[.., kind]| kind)
    }

    async fn descend(&self, fid: &[u8], name: Name<'_>, access: Access) -> Result<u64, Fault> {
        let (folder, file, read_write, new) = (0x80, 0, 2, 0o300);
        for part in name.folders() {
            if self.walk(fid, part).await? != folder {
                return Err(Fault::Storage(ENOTDIR));
            }
        }
        let flags: u32 = if access.is_writable { read_write } else { 0 };
        let identity: [u8; 13] = if let Some(mode) = access.new_mode {
            let [flags, mode] = [flags | new, mode.into()].map(u32::to_le_bytes);
            let fields = [fid, &len_of(name.file())?, name.file(), &flags, &mode, &NONE];
            self.call(CREATE, &fields, Data::None).await?
        } else if self.walk(fid, name.file()).await? == file {
            self.call(OPEN, &[fid, &flags.to_le_bytes()], Data::None).await?
        } else {
            return Err(Fault::Storage(EINVAL));
        };
        Ok(u64::from_le_bytes(field(&identity, 5)))
    }

    async fn transfer(
        &self,
        kind: u8,
        file: FileIndex,
        (offset, len): (u64, usize),
        data: Data<'_>,
    ) -> Result<u64, Fault> {
        let fields = [&fid(file)[..], &offset.to_le_bytes(), &(len as u32).to_le_bytes()];
        self.call(kind, &fields, data).await.map(|count| u32::from_le_bytes(count).into())
    }
}

impl Storage for NineP {
    async fn open(&self, file: FileIndex, name: Name<'_>, access: Access) -> Result<u64, Fault> {
        self.call::<0>(WALK, &[&ROOT, &fid(file), &[0; 2]], Data::None).await?;
        let opened = self.descend(&fid(file), name, access).await;
        if opened.is_err() {
            self.close(file).await?;
        }
        opened
    }

    async fn close(&self, file: FileIndex) -> Result<(), Fault> {
        self.call::<0>(CLUNK, &[&fid(file)], Data::None).await.map(drop)
    }
}

impl Files for NineP {
    async fn read(&self, file: FileIndex, offset: u64, into: &mut [u8]) -> Result<u64, Fault> {
        let len = into.len().min(self.max_transfer_len);
        self.transfer(READ, file, (offset, len), Data::In(&mut into[..len])).await
    }

    async fn write(&self, file: FileIndex, offset: u64, from: &[u8]) -> Result<u64, Fault> {
        let len = from.len().min(self.max_transfer_len);
        self.transfer(WRITE, file, (offset, len), Data::Out(&from[..len])).await
    }

    async fn truncate(&self, file: FileIndex, bytes: u64) -> Result<(), Fault> {
        let only_size = 8u32.to_le_bytes();
        let mode_and_owners = [0; 12];
        let times = [0; 32];
        let fields = [&fid(file)[..], &only_size, &mode_and_owners, &bytes.to_le_bytes(), &times];
        self.call::<0>(SET_ATTRIBUTES, &fields, Data::None).await.map(drop)
    }

    async fn size(&self, file: FileIndex) -> Result<u64, Fault> {
        let only_size = 0x200u64.to_le_bytes();
        let found = self.call::<57>(GET_ATTRIBUTES, &[&fid(file), &only_size], Data::None).await?;
        Ok(u64::from_le_bytes(field(&found, 49)))
    }

    async fn sync(&self, file: FileIndex) -> Result<(), Fault> {
        self.call::<0>(SYNC, &[&fid(file), &[0; 4]], Data::None).await.map(drop)
    }

    async fn pause(&self, wait_us: u64) {
        let end_ns = clock::now_ns() + 1000 * wait_us;
        until(|| (clock::now_ns() >= end_ns).then_some(())).await;
    }
}

fn fid(file: FileIndex) -> [u8; 4] {
    file.0.to_le_bytes()
}

fn len_of(part: &[u8]) -> Result<[u8; 2], Fault> {
    let len = u8::try_from(part.len()).map_err(|_| Fault::Storage(ENAMETOOLONG))?;
    Ok([len, 0])
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("a reply's buffer holds its fields")
}
