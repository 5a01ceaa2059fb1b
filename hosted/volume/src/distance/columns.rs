//! The distances along the first axis. A *seed* is a voxel of the background.
//!
//! A box keeps its seeds as bits. Its planes come in *groups* of 32, and a group has one word for
//! each column, so the nearest seed ahead is a count of zeros.

use gabion_accel::Kernels;
use gabion_accel::steps::{self, Columns, Float};

pub(super) const GROUP_DEPTH: usize = u32::BITS as usize;

/// The seeds of a box.
#[derive(Clone, Copy)]
pub(super) struct Seeds<'a> {
    pub(super) words: &'a [u32],
    pub(super) plane_len: usize,
    /// The place of the box's first plane in the frame.
    pub(super) first_place: u64,
}

fn no_earlier_seed<R: Float>() -> R {
    R::default() - R::INFINITY
}

/// Notes the seeds of the plane `z` of a box, which has these `marks`.
pub(super) fn add_plane(kernels: Kernels, words: &mut [u32], z: usize, marks: &[u8]) {
    let group = &mut words[z / GROUP_DEPTH * marks.len()..][..marks.len()];
    steps::pack_zeros(kernels, marks, (z % GROUP_DEPTH) as u32, group);
}

impl<'a> Seeds<'a> {
    /// Returns the words of each group, with the place of its first plane.
    fn groups(self) -> impl DoubleEndedIterator<Item = (u64, &'a [u32])> {
        let groups = self.words.chunks(self.plane_len).enumerate();
        groups.map(move |(index, words)| (self.first_place + (index * GROUP_DEPTH) as u64, words))
    }

    /// Returns two planes: the place of each column's last seed, and that of its first.
    pub(super) fn ends<R: Float>(self) -> Vec<R> {
        let mut ends = vec![no_earlier_seed(); 2 * self.plane_len];
        let (lasts, firsts) = ends.split_at_mut(self.plane_len);
        firsts.fill(R::INFINITY);
        for (place, words) in self.groups() {
            for (last, &word) in lasts.iter_mut().zip(words) {
                if let Some(bit) = word.checked_ilog2() {
                    *last = R::from_sample((place + u64::from(bit)).cast_signed());
                }
            }
        }
        for (place, words) in self.groups().rev() {
            note_first_seeds(place, words, firsts);
        }
        ends
    }
}

/// Sets those of `places` whose columns have a seed in the group that starts at `group_place`.
fn note_first_seeds<R: Float>(group_place: u64, words: &[u32], places: &mut [R]) {
    for (place, &word) in places.iter_mut().zip(words) {
        if word != 0 {
            *place = R::from_sample((group_place + u64::from(word.trailing_zeros())).cast_signed());
        }
    }
}

/// Takes the [ends](Seeds::ends) that one column has in each box. Replaces them by the place of the
/// last seed before that box, and of the first after it.
pub(super) fn look_beyond<R: Float>(column: &mut [R]) {
    let (boxes, _) = column.as_chunks_mut::<2>();
    let mut earlier = no_earlier_seed();
    for [last, _] in boxes.iter_mut() {
        let own = std::mem::replace(last, earlier);
        earlier = if own > earlier { own } else { earlier };
    }
    let mut later = R::INFINITY;
    for [_, first] in boxes.iter_mut().rev() {
        let own = std::mem::replace(first, later);
        later = if own < later { own } else { later };
    }
}

/// Gives the squared distances of a box, one plane after the other.
pub(super) struct ColumnSweep<'a, R> {
    seeds: Seeds<'a>,
    weight: R,
    next_z: usize,
    /// The place of each column's last seed so far.
    earlier_seeds: Vec<R>,
    /// For each group, the place of each column's first seed after it.
    later_seeds: Vec<R>,
}

impl<'a, R: Float> ColumnSweep<'a, R> {
    /// Creates the sweep of a box. `beyond` has the two planes that [`look_beyond`] has found.
    pub(super) fn new(seeds: Seeds<'a>, mut beyond: Vec<R>, weight: f64) -> Self {
        let mut later_seeds = vec![R::default(); seeds.words.len()];
        let running = &mut beyond[seeds.plane_len..];
        for ((place, words), later) in
            seeds.groups().rev().zip(later_seeds.rchunks_mut(seeds.plane_len))
        {
            later.copy_from_slice(running);
            note_first_seeds(place, words, running);
        }
        beyond.truncate(seeds.plane_len);
        let weight = R::from_sample(weight);
        Self { seeds, weight, next_z: 0, earlier_seeds: beyond, later_seeds }
    }

    pub(super) fn next_plane(&mut self, kernels: Kernels, squares: &mut [R]) {
        let group_start = self.next_z / GROUP_DEPTH * self.seeds.plane_len;
        let columns = Columns {
            words: &self.seeds.words[group_start..],
            bit: (self.next_z % GROUP_DEPTH) as u32,
            place: R::from_sample(self.seeds.first_place + self.next_z as u64),
            later_seeds: &self.later_seeds[group_start..],
            earlier_seeds: &mut self.earlier_seeds,
        };
        steps::square_columns(kernels, columns, self.weight, squares);
        self.next_z += 1;
    }
}
