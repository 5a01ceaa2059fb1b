//! Follows each voxel of a box down its costs, to a marker or to a ghost.
//!
//! The voxels that end at the same one are a *basin*. That of a marker has its label at once. That
//! of a ghost gets its label from the box that owns the ghost.

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::{Context, Loader, Saver, Spill};
use gabion_accel::Kernels;
use gabion_accel::steps::choose_least;

use super::cost::Height;
use super::relay::{Forward, RELAY};
use super::relief::Relief;
use crate::buffer::filled_vec;
use crate::engine::BoxGrid;
use crate::flood::layout::{Layout, Update, send_updates};
use crate::region::{Region, X};

/// The basin of what lies outside the mask. It also marks a place that has no basin yet.
const OUTSIDE: u32 = 0;
/// The basin of the voxels at which no flood has arrived.
const UNREACHED: u32 = 1;

#[derive(Default)]
pub(super) struct Basins {
    /// The basin of each place.
    basins: Vec<u32>,
    /// The bits of each basin's label.
    labels: Vec<u64>,
}

/// The choice of a place that has no parent: a wall, or a voxel at which no flood has arrived. The
/// choice of any other is the index of the offset to its parent.
const WALL_CHOICE: u8 = u8::MAX;
const UNREACHED_CHOICE: u8 = WALL_CHOICE - 1;

/// Returns the choice of each place of the box `task`.
fn choose_parents<H: Height>(relief: &Relief<H>, layout: &Layout, task: &Region) -> Vec<u8> {
    let kernels = Kernels::best();
    let mut choices = filled_vec(layout.len, WALL_CHOICE);
    for start in layout.rows(task, task) {
        let row = start..start + task.shape()[X];
        let heights = &relief.heights[row.clone()];
        let costs = &relief.costs[row.clone()];
        let choices = &mut choices[row];
        if !layout.offsets.is_empty() {
            choose_least(kernels, &relief.costs, start, &layout.offsets, choices);
        }
        kernels.vectorize(
            #[inline(always)]
            move || {
                for (choice, (&height, &cost)) in choices.iter_mut().zip(heights.iter().zip(costs))
                {
                    let unreached = if cost == H::UNREACHED { UNREACHED_CHOICE } else { 0 };
                    *choice =
                        unreached.max(*choice) | if height == H::WALL { WALL_CHOICE } else { 0 };
                }
            },
        );
    }
    choices
}

/// The search for the basins of a box.
struct Descent<'a, H: Height> {
    layout: &'a Layout,
    costs: Vec<H::Cost>,
    choices: Vec<u8>,
    found: Basins,
    /// The basins from this one on are those of ghosts.
    first_ghost_basin: usize,
    ghosts: Vec<u32>,
}

impl<H: Height> Descent<'_, H> {
    /// Finds the basin of each place that is no wall.
    fn follow_all(&mut self) {
        let Self { layout, choices, first_ghost_basin, ghosts, .. } = self;
        let basins = &mut self.found.basins[..];
        let mut path = Vec::with_capacity(layout.len);
        for (start, &choice) in choices.iter().enumerate() {
            if (choice == WALL_CHOICE) | (basins[start] != OUTSIDE) {
                continue;
            }
            if choice == UNREACHED_CHOICE {
                basins[start] = UNREACHED;
                continue;
            }
            let mut place = start.wrapping_add_signed(layout.offsets[usize::from(choice)]);
            while basins[place] == OUTSIDE {
                // The markers have their basins already, so a parent that is a wall is a ghost.
                let Some(&offset) = layout.offsets.get(usize::from(choices[place])) else {
                    basins[place] = (*first_ghost_basin + ghosts.len()) as u32;
                    ghosts.push(place as u32);
                    break;
                };
                path.push(place as u32);
                place = place.wrapping_add_signed(offset);
            }
            let basin = basins[place];
            basins[start] = basin;
            while let Some(place) = path.pop() {
                basins[place as usize] = basin;
            }
        }
    }

    /// Tells the relays about each voxel of a face that one across it may take its label from.
    fn announce(&self, grid: &BoxGrid<'_>, index: u32, context: &mut Context<'_>) -> Result<()> {
        let Self { layout, costs, choices, found, .. } = self;
        let task = grid.task(index);
        for &direction in &layout.box_directions {
            let Some(neighbour) = grid.neighbour(index, direction) else { continue };
            let is_parent = |&place: &usize| {
                let is_dearer_ghost = |&offset: &isize| {
                    let other = place.wrapping_add_signed(offset);
                    let is_reached_wall =
                        choices[other] == WALL_CHOICE && costs[other] < H::UNREACHED;
                    is_reached_wall && costs[other] > costs[place]
                };
                found.basins[place] > UNREACHED && layout.offsets.iter().any(is_dearer_ghost)
            };
            let (mut labelled, mut forwards) = (Vec::new(), Vec::new());
            for place in layout.side(&task, direction).filter(is_parent) {
                let basin = found.basins[place] as usize;
                let place = layout.ghost_of(place, direction);
                match basin.checked_sub(self.first_ghost_basin) {
                    None => labelled.push(Update { place, detail: 0, value: found.labels[basin] }),
                    Some(ghost) => {
                        forwards.push(Forward { ghost: self.ghosts[ghost], neighbour, place });
                    }
                }
            }
            send_updates(context, grid.ids.id(RELAY, neighbour), labelled.into_iter())?;
            if !forwards.is_empty() {
                context.send(grid.ids.id(RELAY, index), forwards)?;
            }
        }
        Ok(())
    }
}

impl Basins {
    /// Finds the basins of the box with this `index`, and sends the relays what they need.
    pub(super) fn of<H: Height>(
        relief: Relief<H>,
        layout: &Layout,
        grid: &BoxGrid<'_>,
        index: u32,
        unreached_label: u64,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        let choices = choose_parents(&relief, layout, &grid.task(index));
        let Relief { heights, costs, marker_places, marker_labels, .. } = relief;
        // Fresh memory is slow, so the basins reuse the memory of the heights if it suits them.
        let mut basins = bytemuck::allocation::try_cast_vec(heights).unwrap_or_default();
        basins.clear();
        basins.resize(layout.len, OUTSIDE);
        let mut found = Self { basins, labels: Vec::with_capacity(marker_labels.len() + 2) };
        found.labels.extend([0, unreached_label]);
        for (place, label) in marker_places.into_iter().zip(marker_labels) {
            found.basins[place as usize] = found.labels.len() as u32;
            found.labels.push(label);
        }
        let first_ghost_basin = found.labels.len();
        let ghosts = Vec::new();
        let mut descent = Descent::<H> { layout, costs, choices, found, first_ghost_basin, ghosts };
        descent.follow_all();
        descent.announce(grid, index, context)?;
        let Descent { mut found, ghosts, .. } = descent;
        found.labels.reserve_exact(ghosts.len());
        found.labels.resize(first_ghost_basin + ghosts.len(), 0);
        Ok(found)
    }

    /// Takes the labels of some ghosts.
    pub(super) fn label_ghosts(&mut self, updates: &[Update]) {
        for update in updates {
            let basin = self.basins[update.place as usize];
            if basin != OUTSIDE {
                self.labels[basin as usize] = update.value;
            }
        }
    }

    /// Sets `row` to the labels from the place `start` on. `narrow` drops their upper bits.
    pub(super) fn paint<B: Pod>(&self, start: usize, row: &mut [B], narrow: impl Fn(u64) -> B) {
        for (label, &basin) in row.iter_mut().zip(&self.basins[start..]) {
            *label = narrow(self.labels[basin as usize]);
        }
    }
}

impl Spill for Basins {
    fn memory_bytes(&self) -> u64 {
        self.basins.memory_bytes() + self.labels.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.basins)?;
        out.put_slice(&self.labels)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self { basins: input.take_vec()?, labels: input.take_vec()? })
    }
}
