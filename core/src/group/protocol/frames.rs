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
    for part in parts {
        frames.extend_from_slice(part);
    }
}

/// Lists each frame's label and place. An item is `None` if its frame is cut short.
pub(super) fn split(frames: &[u8]) -> impl Iterator<Item = Option<(usize, Range<usize>)>> {
    let mut next = 0;
    core::iter::from_fn(move || {
        if next >= frames.len() {
            return None;
        }
        let frame = frame_at(frames, next); // Nothing can be read after a frame that is cut short.
        next = frame.as_ref().map_or(frames.len(), |(_, place)| place.end);
        Some(frame)
    })
}

/// Returns the label and the place of the frame at `offset`, or `None` if it is cut short.
fn frame_at(frames: &[u8], offset: usize) -> Option<(usize, Range<usize>)> {
    let (header, rest) = frames[offset..].split_first_chunk::<HEADER_BYTES>()?;
    let [label, bytes] = wire::to_words(header);
    let label = usize::try_from(label).ok()?;
    let bytes = usize::try_from(bytes).ok()?;
    if bytes > rest.len() {
        return None;
    }
    let start = offset + HEADER_BYTES;
    Some((label, start..start + bytes))
}

/// The contributions to a fence, as they were gathered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames(pub Bytes);

impl Frames {
    /// Returns one contribution for each of `count` participants, in their order.
    ///
    /// `None` if a frame is cut short, names an unknown participant or repeats one.
    pub fn sorted(self, count: u32) -> Option<Contributions> {
        let mut places = alloc::vec![0..0; count as usize];
        for frame in split(&self.0) {
            let (index, place) = frame?;
            let is_repeated = places.get(index)?.end != 0;
            if is_repeated {
                return None;
            }
            places[index] = place;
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
    /// Returns the number of contributions.
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Returns whether there are no contributions, as after a fence that gathers nothing.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Returns the contribution of the participant at `index`.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.places.get(index).map(|place| &self.bytes[place.clone()])
    }

    /// Returns all contributions, in the group's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.places.iter().map(|place| &self.bytes[place.clone()])
    }
}
