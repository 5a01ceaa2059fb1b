//! Floods the summits of one box.
//!
//! A flood *claims* the voxels that reach its level, also from floods of a lower level. It is
//! *beaten* once it meets a voxel whose own level is higher, a flood of a higher level, or a beaten
//! flood of its own level. It then claims no more. When nothing changes any longer, the voxels of
//! the floods that are not beaten are the maxima.
//!
//! A claim on a face is always sent to the neighbour. A defeat is sent only once the neighbour has
//! a flood there that it would beat, which spares most boxes a round.

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::{Context, Loader, Saver, Spill};
use gabion_accel::Kernels;
use gabion_accel::steps::{self, Float};

use crate::buffer::{filled_vec, is_zero};
use crate::engine::BoxGrid;
use crate::flood::layout::{Changes, Layout, Update};
use crate::region::{Region, X};

/// The states of a voxel.
const UNCLAIMED: u8 = 0;
const UNBEATEN: u8 = 1;
const BEATEN: u8 = 2;
/// The claims are spilled in pieces of this many places.
const PIECE_LEN: usize = 4 << 10;

pub(super) struct Rules<'a> {
    pub(super) layout: &'a Layout,
    pub(super) grid: &'a BoxGrid<'a>,
    pub(super) height: f64,
}

impl Rules<'_> {
    #[inline(always)]
    fn level<H: Float>(&self, peak: H) -> f64 {
        peak.to_f64() - self.height
    }
}

#[derive(Default)]
pub(super) struct Terrain<H> {
    /// The value of each voxel. Ghosts have minus infinity, so no flood of this box claims them.
    heights: Vec<H>,
    states: Vec<u8>,
    /// For a claimed voxel, the value of the peak whose flood holds it.
    peaks: Vec<H>,
    changes: Changes,
    /// Whether the box is so flat that its own peaks have to wait for the least value of the frame.
    is_flat: bool,
}

fn lowest<H: Float>() -> H {
    H::default() - H::INFINITY
}

impl<H: Float + Pod> Terrain<H> {
    pub(super) fn new(layout: &Layout, changes: Changes) -> Self {
        Self::unclaimed(filled_vec(layout.len, lowest()), changes)
    }

    fn unclaimed(heights: Vec<H>, changes: Changes) -> Self {
        let len = heights.len();
        Self {
            heights,
            states: vec![UNCLAIMED; len],
            peaks: bytemuck::zeroed_vec(len),
            changes,
            is_flat: false,
        }
    }

    /// Takes the values of the row that starts at the place `start`. `extremes` are the least and
    /// the greatest so far.
    pub(super) fn fill(&mut self, start: usize, values: &[H], extremes: &mut [f64; 2]) {
        let row = &mut self.heights[start..][..values.len()];
        for (height, &value) in row.iter_mut().zip(values) {
            *height = if value > lowest() { value } else { lowest() };
        }
        let (least, greatest) = Kernels::best().extremes(row).expect("a row has a voxel");
        *extremes = [extremes[0].min(least.to_f64()), extremes[1].max(greatest.to_f64())];
    }

    /// Sets `marks` to the mask of the maxima, from the place `start` on.
    pub(super) fn mark(&self, start: usize, marks: &mut [u8]) {
        for (mark, &state) in marks.iter_mut().zip(&self.states[start..]) {
            *mark = u8::from(state == UNBEATEN);
        }
    }

    /// Returns the places of the box `task` that have no higher neighbour in it, and a level above
    /// `floor`.
    fn find_peaks(&self, rules: &Rules<'_>, task: &Region, floor: f64) -> Vec<u32> {
        let mut peaks = Vec::with_capacity(task.len());
        let mut marks = vec![0; task.shape()[X]];
        for start in rules.layout.rows(task, task) {
            let offsets = &rules.layout.offsets;
            let least = H::from_sample(floor);
            steps::mark_peaks(Kernels::best(), &self.heights, start, offsets, least, &mut marks);
            for (first, marks) in (start..).step_by(16).zip(marks.chunks(16)) {
                if is_zero(marks) {
                    continue;
                }
                for (place, &mark) in (first..).zip(marks) {
                    if mark == 1 && rules.level(self.heights[place]) > floor {
                        peaks.push(place as u32);
                    }
                }
            }
        }
        peaks
    }

    /// Starts the floods of the box `task`, which has these least and greatest values.
    ///
    /// A flood whose level is not above the least would cover the box, and be beaten by the
    /// greatest. If that holds for the greatest too, the box has to [wait](Self::start_if_flat).
    pub(super) fn start(&mut self, rules: &Rules<'_>, task: &Region, [least, greatest]: [f64; 2]) {
        self.is_flat = rules.level(greatest) <= least;
        if !self.is_flat {
            self.flood_from_peaks(rules, task, least);
        }
    }

    /// Starts the floods that have waited. One whose level is not above the `least` value of the
    /// frame would cover all of that.
    pub(super) fn start_if_flat(&mut self, rules: &Rules<'_>, task: &Region, least: f64) {
        if self.is_flat {
            self.flood_from_peaks(rules, task, least);
        }
    }

    /// Floods from each peak whose level is above `floor`.
    fn flood_from_peaks(&mut self, rules: &Rules<'_>, task: &Region, floor: f64) {
        // The highest go first, so that no voxel is claimed twice.
        let mut starts = self.find_peaks(rules, task, floor);
        starts.sort_unstable_by_key(|&place| !self.heights[place as usize].to_key());
        let mut stack = Vec::with_capacity(2 * task.len());
        for start in starts {
            let place = start as usize;
            if self.states[place] == UNCLAIMED {
                self.claim(place, self.heights[place], &mut stack);
                self.flood(rules, &mut stack);
            }
        }
    }

    /// Floods from the ghosts that the neighbours have changed, and tells them in turn.
    pub(super) fn flood_from_ghosts(
        &mut self,
        rules: &Rules<'_>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let mut starts = Vec::new();
        context.receive(|_, updates: &[Update]| {
            for &Update { place, detail, value } in updates {
                self.states[place as usize] = detail as u8;
                self.peaks[place as usize] = H::from_key(value);
                starts.push(place);
            }
        })?;
        starts.sort_unstable_by_key(|&place| !self.peaks[place as usize].to_key());
        let mut stack = Vec::new();
        for start in starts {
            self.spread(rules, start as usize, &mut stack);
            self.flood(rules, &mut stack);
        }
        self.send_changes(rules, context)
    }

    pub(super) fn send_changes(
        &mut self,
        rules: &Rules<'_>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let describe = |place: usize| (self.states[place].into(), self.peaks[place].to_key());
        self.changes.send(rules.layout, rules.grid, context, describe)
    }

    #[inline(always)]
    fn claim(&mut self, place: usize, peak: H, stack: &mut Vec<u32>) {
        self.states[place] = UNBEATEN;
        self.peaks[place] = peak;
        self.changes.note(place);
        stack.push(place as u32);
    }

    /// Returns whether a `place` that has been claimed is a ghost.
    fn is_ghost(&self, place: usize) -> bool {
        self.heights[place] == lowest()
    }

    /// Works off the `stack`. Its top comes first, so a defeat overtakes the flood that it ends.
    fn flood(&mut self, rules: &Rules<'_>, stack: &mut Vec<u32>) {
        while let Some(place) = stack.pop() {
            let place = place as usize;
            let is_higher = rules.level(self.heights[place]) > rules.level(self.peaks[place]);
            if self.states[place] == UNBEATEN && (is_higher || self.spread(rules, place, stack)) {
                self.states[place] = BEATEN;
            }
            if self.states[place] == BEATEN {
                self.spread(rules, place, stack);
            }
        }
    }

    /// Has the flood that holds a `place` claim or beat its neighbours. The place may be a ghost.
    /// Returns whether one of them beats it.
    fn spread(&mut self, rules: &Rules<'_>, place: usize, stack: &mut Vec<u32>) -> bool {
        let (peak, own_state) = (self.peaks[place], self.states[place]);
        let level = rules.level(peak);
        let mut is_outdone = false;
        for &offset in &rules.layout.offsets {
            let other = place.wrapping_add_signed(offset);
            let Some(&state) = self.states.get(other) else { continue };
            if state == own_state && self.peaks[other] == peak {
                continue;
            }
            let height = self.heights[other];
            let can_claim = own_state == UNBEATEN && height.to_f64() >= level;
            if state == UNCLAIMED && !can_claim {
                continue;
            }
            // Of two floods of one level, a beaten one is the stronger.
            let strength = (level, own_state);
            let other_strength = (rules.level(self.peaks[other]), state);
            if can_claim && (state == UNCLAIMED || other_strength < strength) {
                self.claim(other, peak, stack);
            } else if other_strength > strength {
                is_outdone = true;
                if own_state == UNBEATEN && self.is_ghost(place) {
                    self.changes.note(other);
                }
            } else if state == UNBEATEN && other_strength < strength {
                if self.is_ghost(other) {
                    self.changes.note(place);
                } else {
                    self.states[other] = BEATEN;
                    stack.push(other as u32);
                }
            }
        }
        is_outdone
    }
}

/// Only the claimed voxels have their peaks spilled.
impl<H: Float + Pod> Spill for Terrain<H> {
    fn memory_bytes(&self) -> u64 {
        let of_values = self.heights.memory_bytes() + self.peaks.memory_bytes();
        of_values + self.states.memory_bytes() + self.changes.unlisted.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.heights)?;
        out.put_slice(&self.changes.unlisted)?;
        out.put_value(&self.is_flat)?;
        let mut claims = Vec::new();
        for (first, states) in (0..).step_by(PIECE_LEN).zip(self.states.chunks(PIECE_LEN)) {
            claims.clear();
            for (start, states) in (first..).step_by(64).zip(states.chunks(64)) {
                if is_zero(states) {
                    continue;
                }
                let claimed = (start..).zip(states).filter(|&(_, &state)| state != UNCLAIMED);
                claims.extend(claimed.map(|(place, &state)| Update {
                    place: place as u32,
                    detail: state.into(),
                    value: self.peaks[place].to_key(),
                }));
            }
            out.put_slice(&claims)?;
        }
        Ok(())
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Self::load_over(Self::default(), input)
    }

    fn load_over(spare: Self, input: &mut Loader<'_>) -> Result<Self> {
        let Self { heights, mut states, peaks, .. } = spare;
        let heights = input.take_vec_over(heights)?;
        let changes = Changes::of_bits(input.take_vec()?);
        states.fill(UNCLAIMED);
        let mut terrain = if states.len() == heights.len() {
            Self { heights, states, peaks, changes, is_flat: false }
        } else {
            Self::unclaimed(heights, changes)
        };
        terrain.is_flat = input.take_value()?;
        for _ in 0..terrain.states.len().div_ceil(PIECE_LEN) {
            for Update { place, detail, value } in input.take_vec()? {
                terrain.states[place as usize] = detail as u8;
                terrain.peaks[place as usize] = H::from_key(value);
            }
        }
        Ok(terrain)
    }
}
