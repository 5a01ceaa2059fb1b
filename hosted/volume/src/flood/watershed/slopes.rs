//! Climbs from all markers of a box at once, 64 voxels at a time.
//!
//! For each direction, a bit says whether a voxel lies above its neighbour there. A sweep through
//! the box then carries the bits of the reached voxels along those slopes. A few sweeps, forward
//! and backward, reach nearly all of an object that is round. They need not reach everything,
//! because the flood goes on from their rim.

use gabion_accel::Kernels;
use gabion_accel::steps::pack;

use super::cost::Height;
use crate::flood::layout::set_bits;

const WORD_LEN: usize = u64::BITS as usize;
const SWEEP_COUNT: usize = 4;

/// A bit for each place of a box. Words of zeros on both sides let any offset be read.
pub(super) struct Places {
    words: Vec<u64>,
    margin_len: usize,
}

impl Places {
    fn new(len: usize, offsets: &[isize]) -> Self {
        let reach = offsets.iter().map(|offset| offset.unsigned_abs()).max().unwrap_or(0);
        let margin_len = reach / WORD_LEN + 2;
        Self { words: vec![0; len.div_ceil(WORD_LEN) + 2 * margin_len], margin_len }
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words[self.margin_len..self.words.len() - self.margin_len]
    }

    fn word_mut(&mut self, index: usize) -> &mut u64 {
        &mut self.words[self.margin_len + index]
    }

    /// Returns the bits of the places that lie `offset` from those of the word with this `index`.
    #[inline(always)]
    fn shifted(&self, index: usize, offset: isize) -> u64 {
        let first = ((self.margin_len + index) * WORD_LEN).wrapping_add_signed(offset);
        let (low, high) = (self.words[first / WORD_LEN], self.words[first / WORD_LEN + 1]);
        ((u128::from(high) << WORD_LEN | u128::from(low)) >> (first % WORD_LEN)) as u64
    }
}

/// Returns a bit for each of 64 `heights` that is above its place in `others`.
#[inline(always)]
fn above<H: Height>(heights: &[H; WORD_LEN], others: &[H; WORD_LEN]) -> u64 {
    let mut marks = [0; WORD_LEN];
    for lane in 0..WORD_LEN {
        marks[lane] = u8::from(heights[lane] > others[lane]);
    }
    pack(&marks)
}

/// Returns the 64 heights from the place `first` on. What lies outside the box is a wall.
#[inline(always)]
fn word_at<H: Height>(heights: &[H], first: isize) -> [H; WORD_LEN] {
    if let Some(own) = heights.get(first as usize..).and_then(<[H]>::first_chunk) {
        return *own;
    }
    std::array::from_fn(|lane| *heights.get(lane.wrapping_add_signed(first)).unwrap_or(&H::WALL))
}

/// What the sweeps have found.
pub(super) struct Climb {
    /// The markers, and the places whose costs are their floors.
    pub(super) reached: Places,
    /// The reached places that touch a place which is neither reached nor a wall.
    pub(super) rim: Vec<u32>,
}

/// Climbs from the `markers` along these `offsets`. The markers still have their `heights`.
pub(super) fn climb<H: Height>(heights: &[H], markers: &[u32], offsets: &[isize]) -> Climb {
    let mut reached = Places::new(heights.len(), offsets);
    let mut open = Places::new(heights.len(), offsets);
    let word_count = reached.words().len();
    let slope_count = offsets.len();
    let mut slopes = vec![0; word_count * slope_count];
    for &marker in markers {
        *reached.word_mut(marker as usize / WORD_LEN) |= 1 << (marker as usize % WORD_LEN);
    }
    let mut rim = Vec::with_capacity(heights.len());
    Kernels::best().vectorize(
        #[inline(always)]
        || {
            for index in 0..word_count {
                let first = (index * WORD_LEN) as isize;
                let own = word_at(heights, first);
                let unreached = above(&[H::WALL; WORD_LEN], &own) & !reached.words()[index];
                *open.word_mut(index) = unreached;
                if unreached == 0 {
                    continue;
                }
                for (slope, &offset) in offsets.iter().enumerate() {
                    slopes[index * slope_count + slope] =
                        above(&own, &word_at(heights, first + offset));
                }
            }
            for sweep in 0..SWEEP_COUNT {
                for step in 0..word_count {
                    let index = if sweep % 2 == 0 { step } else { word_count - 1 - step };
                    let slopes = &slopes[index * slope_count..][..slope_count];
                    climb_word(index, slopes, offsets, &mut reached, &mut open);
                }
            }
            for (index, &word) in reached.words().iter().enumerate().filter(|&(_, &word)| word != 0)
            {
                let near_open =
                    offsets.iter().fold(0, |bits, &offset| bits | open.shifted(index, offset));
                rim.extend(set_bits(word & near_open).map(|bit| (index * WORD_LEN + bit) as u32));
            }
        },
    );
    Climb { reached, rim }
}

/// Moves the places of one word that can be climbed to from `open` to `reached`.
#[inline(always)]
fn climb_word(
    index: usize,
    slopes: &[u64],
    offsets: &[isize],
    reached: &mut Places,
    open: &mut Places,
) {
    let open_bits = open.word_mut(index);
    if *open_bits == 0 {
        return;
    }
    let (mut climbed, mut from_before, mut from_after) = (0, 0, 0);
    for (slope, &offset) in offsets.iter().enumerate() {
        climbed |= slopes[slope] & reached.shifted(index, offset);
        from_before |= if offset == -1 { slopes[slope] } else { 0 };
        from_after |= if offset == 1 { slopes[slope] } else { 0 };
    }
    // Along the row, each round of these doubles the length of the slopes that are climbed.
    climbed &= *open_bits;
    let (mut from_before, mut from_after) = (from_before & *open_bits, from_after & *open_bits);
    for distance in [1, 2, 4, 8, 16, 32] {
        climbed |= (climbed << distance & from_before) | (climbed >> distance & from_after);
        from_before &= from_before << distance;
        from_after &= from_after >> distance;
    }
    *open_bits &= !climbed;
    *reached.word_mut(index) |= climbed;
}
