//! Short messages of collectives, from one rank to another that shares its memory.
//!
//! A message starts on a cache line of its own, so the shortest cost one transfer of a line. The
//! first word of a line is never payload. It holds the number of the last message that started
//! there, and a reader waits for that word alone.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A longer message travels as a packet.
pub(crate) const MAX_RING_BYTES: usize = 1 << 10;

const LINE_COUNT: u64 = 128;
const WORDS_PER_LINE: usize = 7;
const WORD_BYTES: usize = size_of::<u64>();
/// The sender's three words, and the payload's length.
const HEADER_WORDS: usize = 4;

#[repr(C, align(64))]
struct Line {
    number: AtomicU64,
    words: [AtomicU64; WORDS_PER_LINE],
}

/// An empty ring is all zeros.
#[repr(C, align(128))]
pub(crate) struct Ring {
    lines: [Line; LINE_COUNT as usize],
    /// How many lines the reader is done with.
    read_count: AtomicU64,
}

/// The writer's place in a ring.
#[derive(Default)]
pub(crate) struct RingWriter {
    written_count: u64,
    /// The reader's count, when this writer last looked.
    read_count: u64,
}

/// The reader's place in a ring.
#[derive(Default)]
pub(crate) struct RingReader {
    read_count: u64,
}

impl Default for Ring {
    fn default() -> Self {
        let line = |_| Line { number: AtomicU64::new(0), words: Default::default() };
        Self { lines: std::array::from_fn(line), read_count: AtomicU64::new(0) }
    }
}

impl Ring {
    #[inline]
    fn line(&self, count: u64) -> &Line {
        &self.lines[(count % LINE_COUNT) as usize]
    }

    /// Returns word `index` of the message that starts at line `start`.
    #[inline]
    fn word(&self, start: u64, index: usize) -> &AtomicU64 {
        &self.line(start + (index / WORDS_PER_LINE) as u64).words[index % WORDS_PER_LINE]
    }
}

fn line_count(payload_bytes: usize) -> u64 {
    (HEADER_WORDS + payload_bytes.div_ceil(WORD_BYTES)).div_ceil(WORDS_PER_LINE) as u64
}

impl RingWriter {
    /// Writes a message, unless it is too long or the ring is full. Numbers count up from 1.
    #[inline]
    pub(crate) fn try_write(
        &mut self,
        ring: &Ring,
        number: u64,
        header: [u64; 3],
        payload: &[u8],
    ) -> bool {
        let start = self.written_count;
        let end = self.written_count + line_count(payload.len());
        if end - self.read_count > LINE_COUNT {
            self.read_count = ring.read_count.load(Acquire);
        }
        if end - self.read_count > LINE_COUNT || payload.len() > MAX_RING_BYTES {
            return false;
        }
        // The reader spins on the first line, so that one is written last.
        for (index, bytes) in payload.chunks(WORD_BYTES).enumerate().rev() {
            let mut word = [0; WORD_BYTES];
            word[..bytes.len()].copy_from_slice(bytes);
            ring.word(start, HEADER_WORDS + index).store(u64::from_ne_bytes(word), Relaxed);
        }
        for (index, word) in header.into_iter().chain([payload.len() as u64]).enumerate() {
            ring.word(start, index).store(word, Relaxed);
        }
        ring.line(start).number.store(number, Release);
        self.written_count = end;
        true
    }
}

impl RingReader {
    /// Returns the header of the next message, if that has come and has this `number`.
    #[inline]
    pub(crate) fn peek(&self, ring: &Ring, number: u64) -> Option<[u64; 3]> {
        let line = ring.line(self.read_count);
        if line.number.load(Acquire) != number {
            return None;
        }
        Some(std::array::from_fn(|index| line.words[index].load(Relaxed)))
    }

    /// Takes the message that [`Self::peek`] has found, and returns the length of its payload.
    #[inline]
    pub(crate) fn read(&mut self, ring: &Ring, payload: &mut [u8]) -> usize {
        let start = self.read_count;
        let bytes = ring.word(start, HEADER_WORDS - 1).load(Relaxed) as usize;
        let words = &mut payload.as_chunks_mut::<WORD_BYTES>().0[..bytes.div_ceil(WORD_BYTES)];
        for (index, word) in words.iter_mut().enumerate() {
            *word = ring.word(start, HEADER_WORDS + index).load(Relaxed).to_ne_bytes();
        }
        self.read_count += line_count(bytes);
        ring.read_count.store(self.read_count, Release);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ring_refuses_and_old_lines_never_pass_for_new_messages() {
        let ring = Ring::default();
        let mut payload = [0; MAX_RING_BYTES];
        let mut writer = RingWriter::default();
        let mut reader = RingReader::default();
        // Each word of a payload looks like the number of a later message.
        let message = |number: u64| {
            let bytes = (number + 9).to_ne_bytes().repeat(MAX_RING_BYTES / WORD_BYTES);
            bytes[..number as usize * 37 % (MAX_RING_BYTES + 1)].to_vec()
        };
        assert!(!writer.try_write(&ring, 1, [0; 3], &[0; MAX_RING_BYTES + 1]));
        let (mut written, mut read) = (1, 1);
        while read < 2000 {
            while writer.try_write(&ring, written, [written; 3], &message(written)) {
                written += 1;
            }
            while let Some(header) = reader.peek(&ring, read) {
                let bytes = reader.read(&ring, &mut payload);
                assert_eq!((header, &payload[..bytes]), ([read; 3], &message(read)[..]));
                read += 1;
            }
            assert_eq!(read, written);
        }
    }
}
