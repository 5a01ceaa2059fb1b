//! Stripe arithmetic: RAID-0 over subfiles without headers, as HDF5's Subfiling driver lays it out.

use core::ops::Range;

/// No byte of a file lies at or past this offset.
pub const MAX_FILE_BYTES: u64 = 1 << 63;

/// One subfile of a set, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SubfileIndex(pub u32);

/// How a logical file is spread over its subfiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Layout {
    stripe_bytes: u64,
    subfile_count: u32,
}

/// Why two numbers are no layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LayoutError {
    /// The stripe size is zero or beyond any file.
    #[error("a stripe must have between 1 and 2^63 bytes")]
    StripeSize,
    /// The subfile count is zero.
    #[error("a set needs at least one subfile")]
    NoSubfiles,
}

/// A part of a logical range that is contiguous in one subfile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Extent {
    /// The subfile that holds it.
    pub subfile: SubfileIndex,
    /// Where the extent starts in that subfile.
    pub offset: u64,
    /// The length of the extent.
    pub bytes: u64,
}

impl Layout {
    /// An ordinary file: one subfile, and one stripe that holds it all.
    pub const PLAIN: Self = Self { stripe_bytes: MAX_FILE_BYTES, subfile_count: 1 };

    /// Creates a layout with stripes of `stripe_bytes`, which go to `subfile_count` subfiles in
    /// turn.
    ///
    /// # Errors
    /// If either number is zero, or a stripe is larger than any file.
    pub fn new(stripe_bytes: u64, subfile_count: u32) -> Result<Self, LayoutError> {
        match (stripe_bytes, subfile_count) {
            (_, 0) => Err(LayoutError::NoSubfiles),
            (1..=MAX_FILE_BYTES, _) => Ok(Self { stripe_bytes, subfile_count }),
            _ => Err(LayoutError::StripeSize),
        }
    }

    /// Returns the size of one stripe.
    pub fn stripe_bytes(&self) -> u64 {
        self.stripe_bytes
    }

    /// Returns the number of subfiles.
    pub fn subfile_count(&self) -> u32 {
        self.subfile_count
    }

    /// Returns the subfile that holds the logical `offset`, and the offset there.
    #[inline]
    pub fn locate(&self, offset: u64) -> (SubfileIndex, u64) {
        let stripe = offset / self.stripe_bytes;
        let count = u64::from(self.subfile_count);
        let inner = stripe / count * self.stripe_bytes + offset % self.stripe_bytes;
        (SubfileIndex((stripe % count) as u32), inner)
    }

    /// Returns the logical offset of a subfile's byte, or `None` if no file is that large.
    pub fn logical_offset(&self, subfile: SubfileIndex, offset: u64) -> Option<u64> {
        let row = u128::from(offset / self.stripe_bytes);
        let stripe = row * u128::from(self.subfile_count) + u128::from(subfile.0);
        let logical =
            stripe * u128::from(self.stripe_bytes) + u128::from(offset % self.stripe_bytes);
        u64::try_from(logical).ok().filter(|&logical| logical < MAX_FILE_BYTES)
    }

    /// Cuts a logical range into extents, in logical order.
    #[inline]
    pub fn extents(self, mut range: Range<u64>) -> impl Iterator<Item = Extent> {
        core::iter::from_fn(move || {
            let mut bytes = range.end.checked_sub(range.start).filter(|&bytes| bytes > 0)?;
            if self.subfile_count > 1 {
                bytes = bytes.min(self.stripe_bytes - range.start % self.stripe_bytes);
            }
            let (subfile, offset) = self.locate(range.start);
            range.start += bytes;
            Some(Extent { subfile, offset, bytes })
        })
    }

    /// Returns the length of `subfile` in a set whose logical length is `logical_bytes`.
    pub fn subfile_bytes(&self, subfile: SubfileIndex, logical_bytes: u64) -> u64 {
        let (last, offset) = self.locate(logical_bytes);
        let row_start = offset - offset % self.stripe_bytes;
        match subfile.cmp(&last) {
            core::cmp::Ordering::Less => row_start + self.stripe_bytes,
            core::cmp::Ordering::Equal => offset,
            core::cmp::Ordering::Greater => row_start,
        }
    }

    /// Returns the least logical length that gives `subfile` a length of `bytes`; `None` if none
    /// does.
    pub fn logical_bytes(&self, subfile: SubfileIndex, bytes: u64) -> Option<u64> {
        match bytes.checked_sub(1) {
            Some(last) => self.logical_offset(subfile, last).map(|offset| offset + 1),
            None => Some(0),
        }
    }
}
