//! Byte strings that are framed so that a relay can join them without reading them.
//!
//! A frame is a label and a length, as two little-endian words, and then the bytes. In a fence the
//! label is the contributor's place in the group. An empty contribution has no frame, which makes
//! a barrier an allgather that carries nothing.

use alloc::vec::Vec;
use core::ops::Range;

use bytes::Bytes;

use crate::wire;

pub(super) const HEADER_BYTES: usize = 16;

pub(super) fn push(frames: &mut Vec<u8>, label: u64, parts: &[&[u8]]) {
    let bytes: usize = parts.iter().map(|part| part.len()).sum();
    frames.reserve(HEADER_BYTES + bytes);
    frames.extend_from_slice(&wire::to_bytes::<2, HEADER_BYTES>([label, bytes as u64]));
    parts.iter().for_each(|part| frames.extend_from_slice(part));
}

/// Each frame's label and place. An item is `None` if its frame is cut short.
pub(super) fn split(frames: &[u8]) -> impl Iterator<Item = Option<(usize, Range<usize>)>> {
    let mut next = 0;
    core::iter::from_fn(move || {
        let rest = frames.get(next..).filter(|rest| !rest.is_empty())?;
        let start = core::mem::replace(&mut next, usize::MAX) + HEADER_BYTES;
        Some(rest.split_first_chunk::<HEADER_BYTES>().and_then(|(header, tail)| {
            let [label, bytes] = wire::to_words(header).map(|word: u64| usize::try_from(word).ok());
            next = start + bytes.filter(|&bytes| bytes <= tail.len())?;
            Some((label?, start..next))
        }))
    })
}

/// The contributions to a fence, as they were gathered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames(pub Bytes);

impl Frames {
    /// One contribution for each of `count` participants, in their order.
    ///
    /// `None` if a frame is cut short, names an unknown participant or repeats one.
    pub fn sorted(self, count: u32) -> Option<Contributions> {
        let mut places = alloc::vec![0..0; count as usize];
        for frame in split(&self.0) {
            let (index, place) = frame?;
            *places.get_mut(index).filter(|place| place.end == 0)? = place;
        }
        Some(Contributions { bytes: self.0, places })
    }
}

/// One byte string for each participant of a fence, in the group's order.
#[derive(Clone, Debug, Default)]
pub struct Contributions {
    bytes: Bytes,
    places: Vec<Range<usize>>,
}

impl Contributions {
    /// Their number.
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether there are none, as after a fence that gathers nothing.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// That of the participant at `index`.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.places.get(index).map(|place| &self.bytes[place.clone()])
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.places.iter().map(|place| &self.bytes[place.clone()])
    }
}
