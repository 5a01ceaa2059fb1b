//! Finds the costs of one box.
//!
//! No cost is below its voxel's floor. A flood that steps up onto a voxel gives it just that, so
//! the cost is final whatever comes later. Such steps *climb*, in any order and without a queue,
//! and reach nearly all voxels of a smooth relief. The other steps *descend*, or stay level. They
//! are taken in order of cost, as in Dijkstra's algorithm.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use gabion::blocks::{Context, Loader, Saver, Spill};
use gabion::{Error, Result};

use super::cost::{Height, off_floors};
use super::slopes::{self, Climb};
use crate::buffer::filled_vec;
use crate::engine::BoxGrid;
use crate::flood::layout::{Changes, Layout, Update, set_bits};

/// A box adds fewer steps than this to a cost, so they cannot overflow if a ghost has no more.
const MAX_STEP_COUNT: u32 = 1 << 31;
/// The costs are spilled in pieces of this many places.
const PIECE_LEN: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Relief<H: Height> {
    /// Ghosts, markers and what lies outside the mask are walls.
    pub(super) heights: Vec<H>,
    pub(super) costs: Vec<H::Cost>,
    pub(super) marker_places: Vec<u32>,
    /// The bits of each marker's label.
    pub(super) marker_labels: Vec<u64>,
    /// The *ledges*: the places from which a flood may still descend.
    ledges: Vec<u32>,
    changes: Changes,
}

impl<H: Height> Relief<H> {
    /// Creates a relief of walls.
    pub(super) fn new(layout: &Layout, changes: Changes) -> Self {
        Self {
            heights: filled_vec(layout.len, H::WALL),
            costs: filled_vec(layout.len, H::UNREACHED),
            marker_places: Vec::with_capacity(layout.len),
            marker_labels: Vec::with_capacity(layout.len),
            ledges: Vec::new(),
            changes,
        }
    }

    /// Takes the heights of the row that starts at `start`, and its `mask` if it has one.
    #[inline(always)]
    pub(super) fn fill(&mut self, start: usize, values: &[H::Float], mask: Option<&[u8]>) {
        let row = &mut self.heights[start..][..values.len()];
        let Some(mask) = mask else {
            for (height, &value) in row.iter_mut().zip(values) {
                *height = H::of(value);
            }
            return;
        };
        for (height, (&value, &mark)) in row.iter_mut().zip(values.iter().zip(mask)) {
            *height = H::of(value) | if mark == 0 { H::WALL } else { H::default() };
        }
    }

    /// Makes a marker of a `place` that has been filled, unless it lies outside the mask.
    pub(super) fn add_marker(&mut self, place: usize, label: u64) {
        if self.heights[place] != H::WALL {
            self.marker_places.push(place as u32);
            self.marker_labels.push(label);
        }
    }

    /// Climbs from the markers. Descents wait for the next round: until the neighbours have
    /// climbed too, many would flood voxels only to lose them again.
    pub(super) fn start(&mut self, layout: &Layout) {
        self.marker_places.shrink_to_fit();
        self.marker_labels.shrink_to_fit();
        let Climb { reached, rim } =
            slopes::climb(&self.heights, &self.marker_places, &layout.offsets);
        let words = self.heights.chunks(64).zip(self.costs.chunks_mut(64));
        for (index, ((heights, costs), &word)) in words.zip(reached.words()).enumerate() {
            for bit in set_bits(word) {
                costs[bit] = heights[bit].floor();
            }
            self.changes.note_word(index, word);
        }
        for &place in &self.marker_places {
            self.heights[place as usize] = H::WALL;
        }
        let mut queue = Vec::with_capacity(layout.len);
        self.ledges.reserve_exact(layout.len);
        for place in rim {
            self.climb(layout, place, &mut queue);
        }
        let mut ledges = std::mem::take(&mut self.ledges);
        ledges.retain(|&place| self.can_descend(layout, place as usize));
        ledges.shrink_to_fit();
        self.ledges = ledges;
    }

    /// Goes on from the ghosts that the neighbours have lowered, until no cost can fall.
    pub(super) fn resume(&mut self, layout: &Layout, context: &mut Context<'_>) -> Result<()> {
        let mut ghosts = Vec::new();
        context.receive(|_, updates: &[Update]| {
            for &Update { place, detail, value } in updates {
                if detail >= MAX_STEP_COUNT {
                    let problem = "a flood runs for 2^31 steps at one height, which is the limit";
                    return Err(Error::other(problem));
                }
                self.costs[place as usize] = H::join(detail, value);
                ghosts.push(place);
            }
            Ok(())
        })?;
        let mut queue = Vec::new();
        for ghost in ghosts {
            self.climb(layout, ghost, &mut queue);
        }
        self.descend(layout, &mut queue);
        self.ledges = Vec::new();
        Ok(())
    }

    pub(super) fn send_changes(
        &mut self,
        layout: &Layout,
        grid: &BoxGrid<'_>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        self.changes.send(layout, grid, context, |place| H::split(self.costs[place]))
    }

    /// Takes all steps up from `start`, which may be a ghost, and from where they lead. Notes the
    /// ledges on the way.
    fn climb(&mut self, layout: &Layout, start: u32, queue: &mut Vec<u32>) {
        let Self { heights, costs, ledges, changes, .. } = self;
        let costs = &mut costs[..heights.len()];
        queue.push(start);
        while let Some(place) = queue.pop() {
            let (cost, mut is_ledge) = (costs[place as usize], false);
            for &offset in &layout.offsets {
                let other = (place as usize).wrapping_add_signed(offset);
                let Some(height) = heights.get(other) else { continue };
                let floor = height.floor();
                let other_cost = costs[other];
                is_ledge |= (floor <= cost) & (cost + H::STEP < other_cost);
                if (cost < floor) & (floor < other_cost) {
                    costs[other] = floor;
                    changes.note(other);
                    queue.push(other as u32);
                }
            }
            if is_ledge {
                ledges.push(place);
            }
        }
    }

    /// Returns whether a step from `place` that does not climb would lower a cost.
    fn can_descend(&self, layout: &Layout, place: usize) -> bool {
        let cost = self.costs[place];
        layout.offsets.iter().any(|&offset| {
            let other = place.wrapping_add_signed(offset);
            let is_below = self.heights.get(other).is_some_and(|height| height.floor() <= cost);
            is_below && cost + H::STEP < self.costs[other]
        })
    }

    /// Takes all steps that do not climb from the ledges, cheapest first, and climbs from where
    /// they lead.
    fn descend(&mut self, layout: &Layout, queue: &mut Vec<u32>) {
        // The voxels that a descent reaches come in order of cost, so they need no heap.
        let mut waiting = BinaryHeap::new();
        let mut descents = VecDeque::<u32>::new();
        loop {
            while let Some(ledge) = self.ledges.pop() {
                if self.can_descend(layout, ledge as usize) {
                    waiting.push(Reverse((self.costs[ledge as usize], ledge)));
                }
            }
            let place = match (waiting.peek(), descents.front()) {
                (Some(&Reverse((cost, ledge))), next)
                    if next.is_none_or(|&next| cost < self.costs[next as usize]) =>
                {
                    waiting.pop();
                    ledge as usize
                }
                _ => match descents.pop_front() {
                    Some(next) => next as usize,
                    None => return,
                },
            };
            let cost = self.costs[place];
            for &offset in &layout.offsets {
                let other = place.wrapping_add_signed(offset);
                let Some(height) = self.heights.get(other) else { continue };
                let floor = height.floor();
                let descent = cost + H::STEP;
                if floor.max(descent) >= self.costs[other] {
                    continue;
                }
                self.costs[other] = floor.max(descent);
                self.changes.note(other);
                if floor < descent {
                    descents.push_back(other as u32);
                } else {
                    self.climb(layout, other as u32, queue);
                }
            }
        }
    }
}

/// Most costs are the floors of their voxels. Those are spilled as one bit.
impl<H: Height> Spill for Relief<H> {
    fn memory_bytes(&self) -> u64 {
        let of_voxels = self.heights.memory_bytes() + self.costs.memory_bytes();
        let of_markers = self.marker_places.memory_bytes() + self.marker_labels.memory_bytes();
        of_voxels + of_markers + self.ledges.memory_bytes() + self.changes.unlisted.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.heights)?;
        let (mut words, mut others) = (Vec::new(), Vec::new());
        for (heights, costs) in self.heights.chunks(PIECE_LEN).zip(self.costs.chunks(PIECE_LEN)) {
            words.clear();
            others.clear();
            for (heights, costs) in heights.chunks(64).zip(costs.chunks(64)) {
                let word = off_floors(heights, costs);
                others.extend(set_bits(word).map(|bit| costs[bit]));
                words.push(word);
            }
            out.put_slice(&words)?;
            out.put_slice(&others)?;
        }
        out.put_slice(&self.marker_places)?;
        out.put_slice(&self.marker_labels)?;
        out.put_slice(&self.ledges)?;
        out.put_slice(&self.changes.unlisted)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Self::load_over(Self::default(), input)
    }

    fn load_over(spare: Self, input: &mut Loader<'_>) -> Result<Self> {
        let Self { heights, mut costs, .. } = spare;
        let heights = input.take_vec_over(heights)?;
        if costs.len() != heights.len() {
            costs = filled_vec(heights.len(), H::Cost::default());
        }
        for (heights, costs) in heights.chunks(PIECE_LEN).zip(costs.chunks_mut(PIECE_LEN)) {
            for (cost, height) in costs.iter_mut().zip(heights) {
                *cost = height.floor();
            }
            let words = input.take_vec::<u64>()?;
            let others = input.take_vec::<H::Cost>()?;
            let mut others = others.into_iter();
            for (costs, word) in costs.chunks_mut(64).zip(words) {
                for (bit, cost) in set_bits(word).zip(others.by_ref()) {
                    costs[bit] = cost;
                }
            }
        }
        Ok(Self {
            heights,
            costs,
            marker_places: input.take_vec()?,
            marker_labels: input.take_vec()?,
            ledges: input.take_vec()?,
            changes: Changes::of_bits(input.take_vec()?),
        })
    }
}
