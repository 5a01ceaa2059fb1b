//! The result of a scan, and its form on the wire.
//!
//! The totals come first. The counters follow from the first that is not zero to the last, each in
//! as many groups of 7 bits as it needs.

use gabion_core::driver::io::{read_words, write_words};
use gabion_core::io::v2::Command;

use crate::kernels::Sum;

const HEAD_WORD_COUNT: usize = 7;
/// This bit of a counter's byte says that another byte follows.
const MORE: u8 = 0x80;

/// What a scan has found besides its counters. Adding totals does not depend on their order.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    /// The values that are neither NaN nor infinite. Only they count in what follows.
    pub finite_count: u64,
    /// The values that are NaN.
    pub nan_count: u64,
    /// The values that are infinite: negative, and positive.
    pub infinite_counts: [u64; 2],
    /// The [keys](crate::Sample::to_key) of the least and the greatest value, if there is one.
    pub extreme_keys: [u64; 2],
    /// The sum of the finite values.
    pub sum: Sum,
    /// The sum of the squared distances from the center.
    pub squares: Sum,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            finite_count: 0,
            nan_count: 0,
            infinite_counts: [0; 2],
            extreme_keys: [u64::MAX, 0],
            sum: Sum::default(),
            squares: Sum::default(),
        }
    }
}

impl Totals {
    /// The bytes before the counters.
    pub(super) const WIRE_BYTES: usize = 8 * (HEAD_WORD_COUNT + 2 * Sum::WORD_COUNT);

    /// Returns the longest result of one command with `counter_count` counters.
    pub fn result_bytes(counter_count: usize) -> usize {
        // A counter needs a third byte from 2^14 on, and a fourth from 2^21 on.
        let large_count = (Command::MAX_LONG_BYTES >> 14) as usize;
        Self::WIRE_BYTES + 2 * counter_count + 2 * large_count.min(counter_count)
    }

    /// Widens the extremes to include these keys.
    pub(super) fn widen(&mut self, [least, greatest]: [u64; 2]) {
        self.extreme_keys = [self.extreme_keys[0].min(least), self.extreme_keys[1].max(greatest)];
    }

    /// Adds the totals of another scan.
    pub fn add(&mut self, other: &Self) {
        self.finite_count += other.finite_count;
        self.nan_count += other.nan_count;
        self.infinite_counts[0] += other.infinite_counts[0];
        self.infinite_counts[1] += other.infinite_counts[1];
        self.widen(other.extreme_keys);
        self.sum.absorb(other.sum);
        self.squares.absorb(other.squares);
    }

    /// Encodes the totals and the counters in place in `result`, and returns their length. `result`
    /// holds `counter_count` counters of 32 bits after its first [`Self::WIRE_BYTES`]. No counter
    /// grows by being encoded.
    pub(super) fn encode(&self, result: &mut [u8], counter_count: usize) -> usize {
        let (head, counters) = result.split_at_mut(Self::WIRE_BYTES);
        let slots = &counters.as_chunks::<4>().0[..counter_count];
        let end = slots.iter().rposition(|slot| *slot != [0; 4]).map_or(0, |last| last + 1);
        let first = slots[..end].iter().position(|slot| *slot != [0; 4]).unwrap_or(0);
        let mut len = 0;
        for index in first..end {
            let mut count = u32::from_ne_bytes(counters.as_chunks().0[index]);
            while count >= MORE.into() {
                counters[len] = count as u8 | MORE;
                count >>= 7;
                len += 1;
            }
            counters[len] = count as u8;
            len += 1;
        }
        let Self { finite_count, nan_count, infinite_counts: [low, high], .. } = *self;
        let [least, greatest] = self.extreme_keys;
        let (counts, sums) = head.split_at_mut(8 * HEAD_WORD_COUNT);
        write_words(&[finite_count, nan_count, low, high, least, greatest, first as u64], counts);
        write_words([self.sum.to_words(), self.squares.to_words()].as_flattened(), sums);
        Self::WIRE_BYTES + len
    }

    /// Reads the result of one command, and adds its counters to `counts`. `None` if it is damaged.
    pub fn decode(result: &[u8], counts: &mut [u64]) -> Option<Self> {
        let (head, counters) = result.split_at_checked(Self::WIRE_BYTES)?;
        let (numbers, sums) = head.split_at(8 * HEAD_WORD_COUNT);
        let [finite_count, nan_count, low, high, least, greatest, first] = read_words(numbers);
        if [finite_count, nan_count, low, high].iter().any(|&count| count > Command::MAX_LONG_BYTES)
        {
            return None;
        }
        let mut counts = counts.get_mut(usize::try_from(first).ok()?..)?.iter_mut();
        let (mut count, mut shift) = (0, 0);
        for &byte in counters {
            count |= u32::from(byte & !MORE).checked_shl(shift)?;
            shift += 7;
            if byte & MORE == 0 {
                *counts.next()? += u64::from(count);
                (count, shift) = (0, 0);
            }
        }
        let (sum, squares) = sums.split_at(8 * Sum::WORD_COUNT);
        Some(Self {
            finite_count,
            nan_count,
            infinite_counts: [low, high],
            extreme_keys: [least, greatest],
            sum: Sum::from_words(read_words(sum))?,
            squares: Sum::from_words(read_words(squares))?,
        })
    }
}
