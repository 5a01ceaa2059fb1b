//! What travels between a service and the ranks that it serves. All numbers have 32 bits, and are
//! little-endian.
//!
//! A message is its kind and a number, and then a body. A service's *info* is the oldest and the
//! newest version that it speaks, and then the names of its root, each with a zero after it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gabion_accel::rings::Span;
use gabion_core::io::v2::Versions;

use crate::io::offload::window::Window;

/// The number is a count of commands or of answers. The body is *segments* of the window: each is
/// an offset, a length and the bytes.
pub(super) const WINDOW: u32 = 1;
/// The number names a call, and the body is that call or its result, in MessagePack.
pub(super) const CALL: u32 = 2;
/// The client has given up.
pub(super) const LEAVE: u32 = 3;

const PAIR_BYTES: usize = 8;

fn encode_pair(first: u32, second: u32) -> [u8; PAIR_BYTES] {
    (u64::from(first) | u64::from(second) << 32).to_le_bytes()
}

/// Returns the two numbers at the start of `bytes`, and the rest.
pub(super) fn split_pair(bytes: &[u8]) -> Option<(u32, u32, &[u8])> {
    let (pair, rest) = bytes.split_first_chunk()?;
    let pair = u64::from_le_bytes(*pair);
    Some((pair as u32, (pair >> 32) as u32, rest))
}

pub(super) fn with_body(kind: u32, number: u32, body: &[u8]) -> Vec<u8> {
    [&encode_pair(kind, number), body].concat()
}

/// A message of the kind [`WINDOW`] that is being put together.
pub(super) struct Segments(Vec<u8>);

impl Default for Segments {
    fn default() -> Self {
        Self(vec![0; PAIR_BYTES])
    }
}

impl Segments {
    pub(super) fn push(&mut self, offset: u32, bytes: &[u8]) {
        self.0.extend(encode_pair(offset, bytes.len() as u32));
        self.0.extend_from_slice(bytes);
    }

    pub(super) fn push_span(&mut self, offset: u32, span: Span<'_>) {
        let len = span.byte_count();
        self.0.extend(encode_pair(offset, len as u32));
        self.0.reserve(len);
        span.copy_to_uninit(&mut self.0.spare_capacity_mut()[..len]);
        // SAFETY: The copy has filled these bytes.
        unsafe { self.0.set_len(self.0.len() + len) };
    }

    pub(super) fn into_message(mut self, count: u32) -> Vec<u8> {
        self.0[..PAIR_BYTES].copy_from_slice(&encode_pair(WINDOW, count));
        self.0
    }
}

/// Copies the segments in `body` into `window`. `None` if one is cut short or lies outside it.
pub(super) fn apply_segments(mut body: &[u8], window: &Window) -> Option<()> {
    while !body.is_empty() {
        let (offset, len, mut rest) = split_pair(body)?;
        let bytes = rest.split_off(..len as usize)?;
        window.span(offset, bytes.len()).ok()?.copy_from(bytes);
        body = rest;
    }
    Some(())
}

/// What a service tells all ranks of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ServiceInfo {
    pub(super) versions: Versions,
    /// The service's root without links, and then as it was given.
    pub(super) roots: Vec<PathBuf>,
}

impl ServiceInfo {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = encode_pair(self.versions.oldest, self.versions.newest).to_vec();
        for root in &self.roots {
            bytes.extend(root.as_os_str().as_bytes().iter().chain(&[0]));
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        let (oldest, newest, roots) = split_pair(bytes).unwrap_or_default();
        let roots = roots.split(|&byte| byte == 0).take_while(|root| !root.is_empty());
        let roots = roots.map(|root| OsStr::from_bytes(root).into()).collect();
        Self { versions: Versions { oldest, newest }, roots }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_have_the_same_bytes_on_every_build() {
        let mut segments = Segments::default();
        segments.push(0x1_0002, b"abc");
        let message = segments.into_message(7);
        assert_eq!(message, b"\x01\0\0\0\x07\0\0\0\x02\0\x01\0\x03\0\0\0abc");
        let window = Window::private().unwrap();
        assert_eq!(apply_segments(&message[8..], &window), Some(()));
        assert_eq!(&window.load::<3>(0x1_0002), b"abc");
        assert_eq!(apply_segments(&message[8..18], &window), None);
        assert_eq!(apply_segments(b"\xff\xff\xff\xff\x01\0\0\0x", &window), None);

        let info =
            ServiceInfo { versions: Versions { oldest: 2, newest: 3 }, roots: vec!["/a".into()] };
        assert_eq!(info.encode(), b"\x02\0\0\0\x03\0\0\0/a\0");
        assert_eq!(ServiceInfo::decode(&[info.encode(), vec![0; 9]].concat()), info);
    }
}
