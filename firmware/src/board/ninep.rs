//! Files on the host, by 9P2000.L. A transfer's bytes go straight between the arena and the device.

use core::pin::pin;
use core::task::{Context, Waker};

use embedded_io::Write;
use gabion_accel::rings::Span;
use gabion_core::io::Fault;
use gabion_core::io::offload::{Access, Name};
use gabion_firmware::{FileKey, Storage};

use super::virtio::Device;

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

/// No file, user or group.
const NONE: [u8; 4] = [0xff; 4];
const ROOT: [u8; 4] = (FileKey::COUNT as u32).to_le_bytes();
const HEADER_BYTES: usize = 7;
const MAX_MESSAGE_BYTES: u32 = 2 << 20;
const MAX_PART_BYTES: usize = 255;

const EIO: u16 = 5;
const ENOTDIR: u16 = 20;
const EINVAL: u16 = 22;
const ENAMETOOLONG: u16 = 36;

/// The bytes of a transfer.
#[derive(Clone, Copy)]
enum Data<'a> {
    None,
    Out(Span<'a>),
    In(Span<'a>),
}

pub(super) struct NineP(Device);

impl NineP {
    pub(super) fn attach() -> Self {
        let this = Self(Device::find());
        let greet = async {
            let version = [&MAX_MESSAGE_BYTES.to_le_bytes()[..], &[8, 0], b"9P2000.L"];
            this.call::<14>(VERSION, &version, Data::None).await?;
            this.call::<13>(ATTACH, &[&ROOT, &NONE, &[0; 4], &NONE], Data::None).await
        };
        {
            let mut greet = pin!(greet);
            let mut poll = || greet.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            while poll().map(|outcome| outcome.expect("the host shares a folder")).is_pending() {}
        }
        this
    }

    /// Sends a message of these `fields`, and returns the first `N` bytes of the reply's.
    async fn call<const N: usize>(
        &self,
        kind: u8,
        fields: &[&[u8]],
        data: Data<'_>,
    ) -> Result<[u8; N], Fault> {
        let (mut message, mut reply) = ([0; 32 + MAX_PART_BYTES], [0; 160]);
        let len = HEADER_BYTES + fields.iter().map(|field| field.len()).sum::<usize>();
        let size = (len + if let Data::Out(span) = data { span.byte_count() } else { 0 }) as u32;
        // A reply finds its caller by its descriptors, so the tag is that of a version message.
        let (header, mut stream) =
            ([&size.to_le_bytes()[..], &[kind, 0xff, 0xff]], &mut message[..]);
        let written = header.iter().chain(fields).try_for_each(|field| stream.write_all(field));
        written.expect("a message with one name fits");
        let message = &message[..len];
        // SAFETY: A storage's futures are polled to their end. Only the device touches a span, of
        // which the queue takes no more than the address.
        unsafe {
            match data {
                Data::None => self.0.call(&[message], &mut [&mut reply]).await,
                Data::Out(span) => {
                    self.0.call(&[message, span.as_ptr().as_ref()], &mut [&mut reply]).await;
                }
                Data::In(span) => {
                    let head = &mut reply[..HEADER_BYTES + 4];
                    self.0.call(&[message], &mut [head, span.as_ptr().as_mut()]).await;
                }
            }
        }
        let body = &reply[HEADER_BYTES..];
        match reply[4] {
            answer if answer == kind + 1 => Ok(field(body, 0)),
            ERROR => Err(Fault::Storage(u16::from_le_bytes(field(body, 0)))),
            _ => Err(Fault::Storage(EIO)),
        }
    }

    /// Moves `fid` to its entry `part`, and returns the kind of that.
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
        key: FileKey,
        offset: u64,
        data: Data<'_>,
    ) -> Result<u64, Fault> {
        let (Data::In(span) | Data::Out(span)) = data else { return Ok(0) };
        let fields =
            [&fid(key)[..], &offset.to_le_bytes(), &(span.byte_count() as u32).to_le_bytes()];
        self.call(kind, &fields, data).await.map(|count| u32::from_le_bytes(count).into())
    }
}

impl Storage for NineP {
    async fn open(&self, key: FileKey, name: Name<'_>, access: Access) -> Result<u64, Fault> {
        self.call::<0>(WALK, &[&ROOT, &fid(key), &[0; 2]], Data::None).await?;
        let opened = self.descend(&fid(key), name, access).await;
        if opened.is_err() {
            self.close(key).await?;
        }
        opened
    }

    async fn close(&self, key: FileKey) -> Result<(), Fault> {
        self.call::<0>(CLUNK, &[&fid(key)], Data::None).await.map(drop)
    }

    async fn read(&self, key: FileKey, offset: u64, into: Span<'_>) -> Result<u64, Fault> {
        self.transfer(READ, key, offset, Data::In(into)).await
    }

    async fn write(&self, key: FileKey, offset: u64, from: Span<'_>) -> Result<u64, Fault> {
        self.transfer(WRITE, key, offset, Data::Out(from)).await
    }

    async fn truncate(&self, key: FileKey, bytes: u64) -> Result<(), Fault> {
        let (only_size, mode_and_owners, times) = (8u32.to_le_bytes(), [0; 12], [0; 32]);
        let fields = [&fid(key)[..], &only_size, &mode_and_owners, &bytes.to_le_bytes(), &times];
        self.call::<0>(SET_ATTRIBUTES, &fields, Data::None).await.map(drop)
    }

    async fn size(&self, key: FileKey) -> Result<u64, Fault> {
        let only_size = 0x200u64.to_le_bytes();
        let found = self.call::<57>(GET_ATTRIBUTES, &[&fid(key), &only_size], Data::None).await?;
        Ok(u64::from_le_bytes(field(&found, 49)))
    }

    async fn sync(&self, key: FileKey) -> Result<(), Fault> {
        self.call::<0>(SYNC, &[&fid(key), &[0; 4]], Data::None).await.map(drop)
    }
}

fn fid(key: FileKey) -> [u8; 4] {
    (key.index() as u32).to_le_bytes()
}

fn len_of(part: &[u8]) -> Result<[u8; 2], Fault> {
    let len = u8::try_from(part.len()).map_err(|_| Fault::Storage(ENAMETOOLONG))?;
    Ok([len, 0])
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("a reply's buffer holds its fields")
}
