//! Contributions to a collective, framed so that a relay can join them without reading them.
//!
//! A frame is the contributor's rank and the length, as two little-endian words, then the bytes.
//! An empty contribution has no frame, which makes a barrier an allgather that carries nothing.

use alloc::vec::Vec;

use crate::{Rank, wire};

/// The contributions of some ranks, in the order in which they were gathered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames(pub Vec<u8>);

impl Frames {
    /// Adds the contribution of `rank`.
    pub fn push(&mut self, rank: Rank, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.0.extend(wire::to_bytes::<2, 16>([rank.0.into(), bytes.len() as u64]));
            self.0.extend_from_slice(bytes);
        }
    }

    /// One contribution for each rank, in rank order.
    ///
    /// `None` if a frame is cut short, names an unknown rank or repeats one.
    pub fn by_rank(&self, rank_count: u32) -> Option<Vec<&[u8]>> {
        let mut contributions = alloc::vec![&[][..]; rank_count as usize];
        let mut rest = self.0.as_slice();
        while !rest.is_empty() {
            let (header, tail) = rest.split_first_chunk::<16>()?;
            let [rank, bytes] = wire::to_words(header).map(|word: u64| usize::try_from(word).ok());
            let contribution = contributions.get_mut(rank?).filter(|bytes| bytes.is_empty())?;
            (*contribution, rest) = tail.split_at_checked(bytes?)?;
        }
        Some(contributions)
    }
}
