//! Where a box keeps its voxels and its ghosts, and how it tells its neighbours of changes.
//!
//! All boxes of a frame have the layout of a whole one, so a voxel and its ghost in a neighbour are
//! a fixed distance apart. A *place* is an index in that layout.

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::Context;

use crate::engine::{BoxGrid, Direction, directions};
use crate::region::{Region, spatial, strides, voxel_count};

/// A message has at most this many updates.
const MAX_UPDATE_COUNT: usize = 4 << 10;
/// Messages below 16 KiB are loaded together. A box gets one from each of 26 neighbours.
const SMALL_MESSAGE_BYTES: u64 = 16 << 10;

/// A change of one place, as a box tells its neighbour of it. Each step gives `detail` and `value`
/// their meaning.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Update {
    pub(super) place: u32,
    pub(super) detail: u32,
    pub(super) value: u64,
}

/// Sends `updates` to a block, in messages of a bounded size.
pub(super) fn send_updates(
    context: &mut Context<'_>,
    to: gabion::blocks::BlockId,
    mut updates: impl Iterator<Item = Update>,
) -> Result<()> {
    let mut message = Vec::new();
    loop {
        message.clear();
        message.extend(updates.by_ref().take(MAX_UPDATE_COUNT));
        if message.is_empty() {
            return Ok(());
        }
        context.send(to, &message)?;
    }
}

/// Returns the places of the ones in `word`.
pub(super) fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    (0..word.count_ones()).map(move |_| {
        let bit = word.trailing_zeros();
        word &= word - 1;
        bit as usize
    })
}

pub(super) struct Layout {
    /// The voxels of a whole box along z, y and x.
    extent: [usize; 3],
    /// The layers of ghosts on each side: one, or none along an axis that the frame lacks.
    padding: [usize; 3],
    strides: [usize; 3],
    pub(super) len: usize,
    /// The directions in which voxels touch, and in which a box may have a neighbour.
    pub(super) box_directions: Vec<Direction>,
    /// The offsets from a place to each that it touches, in C order.
    pub(super) offsets: Vec<isize>,
}

impl Layout {
    /// Creates the layout for boxes of this `extent` in a frame of this `shape`. Voxels that touch
    /// differ along at most `reach` axes.
    pub(super) fn new(shape: [u64; 3], extent: [u64; 3], reach: u32) -> Self {
        let is_cut = [0, 1, 2].map(|axis| extent[axis] < shape[axis]);
        let extent = extent.map(|len| len as usize);
        let padding = shape.map(|len| usize::from(len > 1));
        let padded = [0, 1, 2].map(|axis| extent[axis] + 2 * padding[axis]);
        let mut layout = Self {
            extent,
            padding,
            strides: strides(padded),
            len: padded.iter().product(),
            box_directions: directions(reach, is_cut).collect(),
            offsets: Vec::new(),
        };
        let steps = directions(reach, padding.map(|count| count > 0));
        layout.offsets = steps.map(|step| layout.offset(step, [1; 3])).collect();
        layout
    }

    /// Returns how far it is to go these `lengths` in a `direction`.
    fn offset(&self, direction: Direction, lengths: [usize; 3]) -> isize {
        let along = |axis: usize| {
            isize::from(direction[axis]) * (lengths[axis] * self.strides[axis]) as isize
        };
        along(0) + along(1) + along(2)
    }

    /// Returns the most voxels that a box has on faces with a neighbour. It has as many ghosts
    /// there.
    pub(super) fn face_len(&self) -> u64 {
        let len_of = |direction: &Direction| {
            let along =
                |axis: usize| if direction[axis] == 0 { self.extent[axis] as u64 } else { 1 };
            voxel_count(&[0, 1, 2].map(along))
        };
        self.box_directions.iter().map(len_of).sum()
    }

    /// Returns the memory for a box's messages, as it takes and sends them.
    pub(super) fn messages_bytes(&self) -> u64 {
        let update_bytes = size_of::<Update>() as u64;
        let all_bytes = update_bytes * self.face_len();
        let small_bytes = SMALL_MESSAGE_BYTES * self.box_directions.len() as u64;
        let largest_bytes = update_bytes * MAX_UPDATE_COUNT as u64;
        // Small messages are held as they come and as they go. A large one is also being built.
        let (small_copy_count, large_copy_count) = (2, 3);
        small_copy_count * all_bytes.min(small_bytes)
            + large_copy_count * all_bytes.min(largest_bytes)
    }

    /// Returns where each row of `part` starts, in C order. It is some planes of the box `task`.
    pub(super) fn rows(&self, task: &Region, part: &Region) -> impl Iterator<Item = usize> + use<> {
        let padding = self.padding;
        let strides = self.strides;
        let [depth, height, _] = spatial(&part.shape());
        let first_z = (spatial(&part.corner())[0] - spatial(&task.corner())[0]) as usize;
        (first_z..first_z + depth).flat_map(move |z| {
            let plane = (z + padding[0]) * strides[0] + padding[2];
            (0..height).map(move |y| plane + (y + padding[1]) * strides[1])
        })
    }

    /// Returns the places of the box `task` that lie on its side in `direction`.
    pub(super) fn side(
        &self,
        task: &Region,
        direction: Direction,
    ) -> impl Iterator<Item = usize> + use<> {
        let shape = spatial(&task.shape());
        let strides = self.strides;
        let [zs, ys, xs] = [0, 1, 2].map(|axis| {
            let own = self.padding[axis]..self.padding[axis] + shape[axis];
            match direction[axis] {
                0 => own,
                1.. => own.end - 1..own.end,
                _ => own.start..own.start + 1,
            }
        });
        let rows = zs.flat_map(move |z| ys.clone().map(move |y| z * strides[0] + y * strides[1]));
        rows.flat_map(move |row| xs.clone().map(move |x| row + x))
    }

    /// Returns where the neighbour in `direction` has the ghost of a `place` on that side.
    pub(super) fn ghost_of(&self, place: usize, direction: Direction) -> u32 {
        place.wrapping_add_signed(-self.offset(direction, self.extent)) as u32
    }

    /// Returns a bit for each side that a `place` lies on, if its box is whole along that axis.
    fn sides_of(&self, place: u32) -> u8 {
        let mut rest = place;
        let mut sides = 0;
        for axis in 0..3 {
            let coordinate = (rest / self.strides[axis] as u32) as usize;
            rest %= self.strides[axis] as u32;
            sides |= u8::from(coordinate == self.padding[axis]) << (2 * axis);
            sides |= u8::from(coordinate + 1 == self.padding[axis] + self.extent[axis])
                << (2 * axis + 1);
        }
        sides
    }
}

/// Returns the bits of [`Layout::sides_of`] that a place must have to border the box in
/// `direction`.
fn sides_towards(direction: Direction) -> u8 {
    let along = |axis: usize| match direction[axis] {
        0 => 0,
        1.. => 2 << (2 * axis),
        _ => 1 << (2 * axis),
    };
    along(0) | along(1) | along(2)
}

/// The voxels on the faces of a box that have changed since they were last sent.
#[derive(Default)]
pub(super) struct Changes {
    /// A bit for each place that is on a face with a neighbour, and is not yet listed.
    pub(super) unlisted: Vec<u64>,
    listed: Vec<u32>,
}

impl Changes {
    /// Returns the memory that the changes take while a box runs.
    pub(super) fn bytes(layout: &Layout) -> u64 {
        let bitmap_bytes = layout.len as u64 / u64::from(u8::BITS);
        // A listed voxel has a place in a vector that may be half empty, and a byte for its sides.
        let listed_voxel_bytes = 2 * size_of::<u32>() + size_of::<u8>();
        bitmap_bytes + listed_voxel_bytes as u64 * layout.face_len()
    }

    pub(super) fn new(layout: &Layout, grid: &BoxGrid<'_>, index: u32) -> Self {
        let mut changes = Self::of_bits(vec![0; layout.len.div_ceil(64)]);
        let task = grid.task(index);
        for &direction in &layout.box_directions {
            if grid.neighbour(index, direction).is_some() {
                for place in layout.side(&task, direction) {
                    changes.unlist(place);
                }
            }
        }
        changes
    }

    /// Creates the changes of a box that has sent all of them, from its bits.
    pub(super) fn of_bits(unlisted: Vec<u64>) -> Self {
        Self { unlisted, listed: Vec::new() }
    }

    fn unlist(&mut self, place: usize) {
        self.unlisted[place / 64] |= 1 << (place % 64);
    }

    /// Notes that the voxel at `place` has changed.
    #[inline(always)]
    pub(super) fn note(&mut self, place: usize) {
        let word = &mut self.unlisted[place / 64];
        let bit = 1 << (place % 64);
        if *word & bit != 0 {
            *word ^= bit;
            self.listed.push(place as u32);
        }
    }

    /// As [`note`](Self::note), for the 64 places of the word with this `index` that have `bits`.
    pub(super) fn note_word(&mut self, index: usize, bits: u64) {
        let new_bits = self.unlisted[index] & bits;
        self.unlisted[index] ^= new_bits;
        self.listed.extend(set_bits(new_bits).map(|bit| (64 * index + bit) as u32));
    }

    /// Sends each listed voxel to the boxes that have its ghost. `describe` gives the `detail` and
    /// the `value` of its update.
    pub(super) fn send(
        &mut self,
        layout: &Layout,
        grid: &BoxGrid<'_>,
        context: &mut Context<'_>,
        describe: impl Fn(usize) -> (u32, u64),
    ) -> Result<()> {
        let listed = std::mem::take(&mut self.listed);
        let index = grid.ids.index(context.id());
        let sides = Vec::from_iter(listed.iter().map(|&place| layout.sides_of(place)));
        for &direction in &layout.box_directions {
            let Some(neighbour) = grid.neighbour(index, direction) else { continue };
            let wanted = sides_towards(direction);
            let bordering = listed.iter().zip(&sides).filter(|&(_, own)| own & wanted == wanted);
            let updates = bordering.map(|(&place, _)| {
                let (detail, value) = describe(place as usize);
                Update { place: layout.ghost_of(place as usize, direction), detail, value }
            });
            send_updates(context, grid.ids.id(0, neighbour), updates)?;
        }
        for place in listed {
            self.unlist(place as usize);
        }
        Ok(())
    }
}
