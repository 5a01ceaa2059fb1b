//! The arguments of a scan: where typed values lie in a subfile, and what to count of them.

use core::ops::Range;

use gabion_core::driver::io::{Fault, read_words, write_words};
use gabion_core::io::{Layout, SubfileIndex};

const WORD_COUNT: usize = 11;
const INTERVAL_BYTES: usize = 24;

/// The type of the values in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the Rust type of that name")]
pub enum ValueType {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl ValueType {
    const ALL: [Self; 10] = {
        use ValueType::*;
        [U8, U16, U32, U64, I8, I16, I32, I64, F32, F64]
    };

    /// Returns the size of one value.
    pub fn bytes(self) -> u64 {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// Bins of equal width, with NumPy's edges to the bit. A bin holds its lower edge, and the last
/// bin both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EqualBins {
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) count: u32,
    /// 1, or 2 if `high - low` would overflow. Dividing by it is exact.
    scale: f64,
    scaled_step: f64,
}

impl EqualBins {
    /// Creates `count` bins from `low` to `high`.
    pub fn new(low: f64, high: f64, count: u32) -> Self {
        let scale = if (high - low).is_finite() { 1.0 } else { 2.0 };
        let scaled_step = (high / scale - low / scale) / f64::from(count);
        Self { low, high, count, scale, scaled_step }
    }

    /// Returns where bin `index` starts, or else where the last one ends.
    pub fn edge(&self, index: u32) -> f64 {
        if index == self.count {
            return self.high;
        }
        (f64::from(index) * self.scaled_step + self.low / self.scale) * self.scale
    }

    /// Returns the bin of `value`, if it has one.
    pub(super) fn search(&self, value: f64) -> Option<u32> {
        if !(self.low..=self.high).contains(&value) {
            return None;
        }
        let mut candidates = 0..self.count;
        while candidates.len() > 1 {
            let middle = candidates.start.midpoint(candidates.end);
            if self.edge(middle) <= value {
                candidates.start = middle;
            } else {
                candidates.end = middle;
            }
        }
        Some(candidates.start)
    }
}

/// Some [keys](crate::Sample::to_key), counted in parts of `2^shift` keys each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyInterval {
    /// The first key.
    pub first: u64,
    /// The last key.
    pub last: u64,
    /// The logarithm of a part's width.
    pub shift: u32,
}

impl KeyInterval {
    /// Returns the interval as it travels.
    pub fn encode(&self) -> [u8; INTERVAL_BYTES] {
        let mut bytes = [0; INTERVAL_BYTES];
        write_words(&[self.first, self.last, self.shift.into()], &mut bytes);
        bytes
    }

    #[inline]
    pub(super) fn decode(bytes: &[u8; INTERVAL_BYTES]) -> Self {
        let [first, last, shift] = read_words(bytes);
        Self { first, last, shift: shift as u32 }
    }
}

/// The counters of a scan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Histogram<'a> {
    /// The scan has no counters.
    None,
    /// The scan has one counter for each bin.
    Equal(EqualBins),
    /// The scan has `part_count` counters for each interval, one interval after the other.
    Keys {
        /// Encoded [`KeyInterval`]s that ascend, and do not overlap.
        intervals: &'a [[u8; INTERVAL_BYTES]],
        /// The most parts that any interval has.
        part_count: u32,
    },
}

impl Histogram<'_> {
    /// The most counters of one scan.
    pub const MAX_COUNTER_COUNT: usize = 1 << 16;
    /// The most intervals of one scan.
    pub const MAX_INTERVAL_COUNT: usize = 2048;

    /// Returns the number of counters.
    pub fn counter_count(&self) -> usize {
        match *self {
            Self::None => 0,
            Self::Equal(bins) => bins.count as usize,
            Self::Keys { intervals, part_count } => intervals.len() * part_count as usize,
        }
    }

    /// Returns whether the histogram is within the limits, and gives every value at most one
    /// counter.
    pub fn is_valid(&self) -> bool {
        let is_sound = match *self {
            Self::None => true,
            Self::Equal(EqualBins { low, high, count, .. }) => {
                count > 0 && low.is_finite() && high.is_finite() && low <= high
            }
            Self::Keys { intervals, part_count } => {
                let decoded = intervals.iter().map(KeyInterval::decode);
                let fits = |KeyInterval { first, last, shift }| {
                    let last_part =
                        last.checked_sub(first).and_then(|width| width.checked_shr(shift));
                    last_part.is_some_and(|part| part < part_count.into())
                };
                intervals.len() <= Self::MAX_INTERVAL_COUNT
                    && decoded.clone().all(fits)
                    && decoded.is_sorted_by(|a, b| a.last < b.first)
            }
        };
        is_sound && self.counter_count() <= Self::MAX_COUNTER_COUNT
    }
}

/// What a concentrator must know to scan a range of one subfile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scan<'a> {
    /// How the file is striped.
    pub layout: Layout,
    /// The subfile.
    pub subfile: SubfileIndex,
    /// The logical offset of some value.
    pub origin: u64,
    /// The type of the values.
    pub value_type: ValueType,
    /// Whether the values are stored big-endian.
    pub is_big_endian: bool,
    /// The point from which squared distances are summed, if they are.
    pub center: Option<f64>,
    /// What is counted.
    pub histogram: Histogram<'a>,
}

impl<'a> Scan<'a> {
    pub(super) const MAX_WIRE_BYTES: usize =
        8 * WORD_COUNT + Histogram::MAX_INTERVAL_COUNT * INTERVAL_BYTES;

    /// Returns the arguments as they travel, in two parts.
    pub fn encode(&self) -> ([u8; 8 * WORD_COUNT], &'a [u8]) {
        let (kind, count, [low, high], intervals) = match self.histogram {
            Histogram::None => (0, 0, [0.0; 2], &[][..]),
            Histogram::Equal(bins) => (1, bins.count, [bins.low, bins.high], &[][..]),
            Histogram::Keys { intervals, part_count } => (2, part_count, [0.0; 2], intervals),
        };
        let flags = u64::from(self.is_big_endian) | u64::from(self.center.is_some()) << 1;
        let words: [u64; WORD_COUNT] = [
            self.layout.stripe_bytes(),
            u64::from(self.layout.subfile_count()) | u64::from(self.subfile.0) << 32,
            self.origin,
            self.value_type as u64,
            flags,
            self.center.unwrap_or(0.0).to_bits(),
            kind,
            count.into(),
            low.to_bits(),
            high.to_bits(),
            intervals.len() as u64,
        ];
        let mut head = [0; 8 * WORD_COUNT];
        write_words(&words, &mut head);
        (head, intervals.as_flattened())
    }

    /// Reads the arguments that a peer has sent. Returns `None` if they are not valid.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (head, intervals) = bytes.split_at_checked(8 * WORD_COUNT)?;
        let [stripe_bytes, subfiles, origin, value_type, flags, center, histogram @ ..] =
            read_words::<WORD_COUNT>(head);
        let [kind, count, low, high, interval_count] = histogram;
        let (intervals, []) = intervals.as_chunks() else { return None };
        let count = u32::try_from(count).ok()?;
        let histogram = match kind {
            0 => Histogram::None,
            1 => Histogram::Equal(EqualBins::new(f64::from_bits(low), f64::from_bits(high), count)),
            2 => Histogram::Keys { intervals, part_count: count },
            _ => return None,
        };
        if flags > 3 || intervals.len() as u64 != interval_count || !histogram.is_valid() {
            return None;
        }
        Some(Self {
            layout: Layout::new(stripe_bytes, subfiles as u32).ok()?,
            subfile: SubfileIndex((subfiles >> 32) as u32),
            origin,
            value_type: *ValueType::ALL.get(usize::try_from(value_type).ok()?)?,
            is_big_endian: flags & 1 != 0,
            center: (flags & 2 != 0).then_some(f64::from_bits(center)),
            histogram,
        })
    }

    /// Returns the range of the whole values in the stripe where `range` starts, and the end of
    /// that stripe or of `range`. A value that a stripe's edge cuts in two is left to the client.
    pub(super) fn first_run(&self, range: Range<u64>) -> Result<(Range<u64>, u64), Fault> {
        let stripe_bytes = self.layout.stripe_bytes();
        let value_bytes = self.value_type.bytes();
        let is_aligned = (stripe_bytes | self.origin).is_multiple_of(value_bytes);
        let end = if is_aligned || self.layout.subfile_count() == 1 {
            range.end
        } else {
            range.end.min(range.start - range.start % stripe_bytes + stripe_bytes)
        };
        let logical = self.layout.logical_offset(self.subfile, range.start).ok_or(Fault::Range)?;
        let start = end.min(range.start + self.origin.wrapping_sub(logical) % value_bytes);
        Ok((start..end - (end - start) % value_bytes, end))
    }
}
