//! The rounds that take the parts of one frame to their pages, and the pages to the table.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion::Result;
use gabion::blocks::{Context, Tally};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Space;
use super::line::{Columns, MAX_LINE_BYTES};
use super::part::Part;
use super::scan::{HELD_PART_BYTES, scan, scanning_bytes};
use super::unwrap::{Object, Projection};
use crate::engine::{BlockIds, BoxGrid, Boxes, Demand, Estimate, Round, Stream, Tiling};
use crate::job::Job;
use crate::region::{Region, X, Y, voxel_count};
use crate::table::TableFile;

/// The kinds of block. A box has no state, and a page has its cuts and then its text.
const BOX: u32 = 0;
const PAGE: u32 = 1;
const KIND_COUNT: u32 = 2;
/// A page starts at one sample in this many.
const SAMPLES_PER_PAGE: u64 = 16;
/// The time to set up the tables of a box, and the time to measure a voxel.
const BOX_NS: f64 = 2e6;
const VOXEL_NS: f64 = 3.0;
/// Larger batches fall out of the second-level cache between being read and being measured.
const MAX_CACHED_BATCH_LEN: u64 = 64 << 10;
const CACHE_MISS_NS: f64 = 1.0;

/// How large the tables of a box and of a page are. Larger ones make fewer messages and pages.
#[derive(Clone, Copy)]
struct Sizes {
    /// A box hands on its parts whenever it has this many.
    part_count: u64,
    /// One label in this many is sampled.
    sample_interval: u64,
}

impl Sizes {
    const LEAST: Self = Self { part_count: 1024, sample_interval: 32 };
    /// A box can hold a part for every label of 16 bits, however they are scattered.
    const MOST: Self = Self { part_count: 1 << 16, sample_interval: 1024 };

    /// Creates the sizes that take about half of a worker's memory, if it has more than the least
    /// need.
    fn choose(tiling: &Tiling, reading_bytes: u64, space: &Space) -> Self {
        let worker_bytes = tiling.rank_bytes / tiling.worker_count as u64;
        let spare_bytes = worker_bytes.saturating_sub(reading_bytes);
        let factor = (spare_bytes / 2 / Self::LEAST.bytes(space)).max(1);
        Self {
            part_count: Self::MOST.part_count.min(factor * Self::LEAST.part_count),
            sample_interval: Self::MOST.sample_interval.min(factor * Self::LEAST.sample_interval),
        }
    }

    /// Returns the most objects of a page. A page has more with a chance of less than one in a
    /// billion.
    fn max_object_count(self) -> u64 {
        const MAX_OVER_MEAN: f64 = 3.5;
        let mean_count = self.sample_interval * SAMPLES_PER_PAGE;
        (MAX_OVER_MEAN * mean_count as f64) as u64
    }

    fn message_bytes(self) -> u64 {
        self.part_count * size_of::<Part>() as u64
    }

    /// Returns what a page takes to join and print its objects.
    fn page_bytes(self, space: &Space) -> u64 {
        let projection_bytes =
            if space.periodic.contains(&true) { Projection::bytes(space) } else { 0 };
        self.max_object_count() * projection_bytes.max(size_of::<Object>() as u64 + MAX_LINE_BYTES)
    }

    /// Returns the most that any round takes for its tables. Spilled messages are loaded beside
    /// those.
    fn bytes(self, space: &Space) -> u64 {
        let tables_bytes = self.page_bytes(space).max(self.part_count * HELD_PART_BYTES);
        // One message is being read while another is being sent.
        tables_bytes + 2 * self.message_bytes()
    }

    /// Returns whether the label with this `key` is in the sample. No pattern of labels has a say
    /// in that.
    fn is_sampled(self, key: u64) -> bool {
        // Each round multiplies by 2^64 over the golden ratio, and folds the high half down.
        let scramble = |bits: u64| {
            let product = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ (product >> 32)
        };
        scramble(scramble(key)).is_multiple_of(self.sample_interval)
    }
}

pub(super) fn demand<'a>(inputs: &'a [Stream], space: &'a Space) -> Demand<'a> {
    Demand::of_blocks(1, move |task, batch_depth| {
        let bytes =
            scanning_bytes(inputs, task, batch_depth).saturating_add(Sizes::LEAST.bytes(space));
        let is_cached = voxel_count(&[batch_depth, task[Y], task[X]]) <= MAX_CACHED_BATCH_LEN;
        let voxel_ns = VOXEL_NS + if is_cached { 0.0 } else { CACHE_MISS_NS };
        Estimate::new(bytes, BOX_NS + voxel_ns * voxel_count(&task) as f64)
    })
}

/// Adds the lines of a `frame` to `table`, and returns their number. *Collective.*
pub(super) fn run(
    job: &Job<'_>,
    inputs: &[Stream],
    tiling: &Tiling,
    frame: &Region,
    columns: &Columns,
    table: &mut TableFile,
) -> Result<u64> {
    let ids = BlockIds::new(job, KIND_COUNT);
    let space = &columns.space;
    let grid = BoxGrid::new(tiling, frame, ids);
    let sent_bytes = Part::sent_bytes(columns.has_intensity);
    let mut boxes = Boxes::<Vec<u8>>::new(job, &grid)?;
    boxes.add(BOX, grid.box_count(), Vec::new)?;

    let samples = Mutex::new(BTreeSet::new());
    let reading_bytes =
        tiling.reader_bytes + scanning_bytes(inputs, tiling.task, tiling.batch_depth);
    let sizes = Sizes::choose(tiling, reading_bytes, space);
    let own_bytes = reading_bytes + sizes.part_count * HELD_PART_BYTES;
    boxes.relay(Round::of_all(BOX).scratch_bytes(own_bytes), |index, context| {
        scan(
            job,
            inputs,
            tiling,
            &grid.task(index),
            space,
            sizes.part_count as usize,
            &mut |parts| {
                let keys = parts.iter().map(|part| part.geometry.key);
                samples.lock().extend(keys.filter(|&key| sizes.is_sampled(key)));
                send_sorted(parts, sent_bytes, context)
            },
        )
    })?;
    let page_starts = page_starts(job, samples.into_inner())?;
    let page_count = page_starts.len() as u32 + 1;
    boxes.add(PAGE, page_count, Vec::new)?;
    boxes.relay(Round::of_addressed(BOX).scratch_bytes(sizes.message_bytes()), |_, context| {
        send_to_pages(ids, &page_starts, sent_bytes, context)
    })?;

    let joining = Round::of_addressed(PAGE).scratch_bytes(sizes.page_bytes(space));
    if space.periodic.contains(&true) {
        boxes.run(joining, |_, all_cuts, context| {
            *all_cuts = find_cuts(space, sent_bytes, context)?;
            Ok(())
        })?;
    }
    let lengths = Tally::new();
    let object_count = AtomicU64::new(0);
    let prefix = table.prefix(frame);
    boxes.run(joining, |_, text, context| {
        let objects = join(space, &std::mem::take(text), sent_bytes, context)?;
        for object in &objects {
            text.extend(prefix.as_bytes());
            columns.print(object, text)?;
        }
        text.shrink_to_fit();
        object_count.fetch_add(objects.len() as u64, Relaxed);
        lengths.add(context.id(), text.len() as u64);
        Ok(())
    })?;
    let offsets = table.reserve(job, lengths)?;
    boxes.run(Round::of_all(PAGE), |_, text, context| {
        table.write(&offsets, context.id(), &std::mem::take(text))
    })?;
    job.world.all_reduce_pairwise(object_count.into_inner(), |a, b| a + b)
}

/// Has a box keep `parts` as a message to itself, in order of their keys.
fn send_sorted(parts: &[Part], sent_bytes: usize, context: &mut Context<'_>) -> Result<()> {
    let mut sorted = Vec::from_iter(parts);
    sorted.sort_unstable_by_key(|part| part.geometry.key);
    context.send_with(context.id(), parts.len() * sent_bytes, |message: &mut [u8]| {
        for (bytes, part) in message.chunks_mut(sent_bytes).zip(sorted) {
            bytes.copy_from_slice(&bytemuck::bytes_of(part)[..sent_bytes]);
        }
    })
}

/// Returns the keys at which the pages after the first start. *Collective.*
fn page_starts(job: &Job<'_>, samples: BTreeSet<u64>) -> Result<Vec<u64>> {
    let all = job.world.all_reduce_pairwise(samples, |mut all, others| {
        all.extend(others);
        all
    })?;
    // Few objects make smaller pages, so that several workers print them.
    let step = (all.len() / SAMPLES_PER_PAGE as usize).clamp(1, SAMPLES_PER_PAGE as usize);
    Ok(all.into_iter().step_by(step).skip(1).collect())
}

fn send_to_pages(
    ids: BlockIds,
    page_starts: &[u64],
    sent_bytes: usize,
    context: &mut Context<'_>,
) -> Result<()> {
    let page_of =
        |part: &[u8]| page_starts.partition_point(|&start| start <= Part::key_of_sent(part));
    for message in context.messages()? {
        let message = message?;
        let mut rest: &[u8] = message.as_slice()?;
        while !rest.is_empty() {
            let page = page_of(rest);
            let count = rest.chunks(sent_bytes).take_while(|part| page_of(part) == page).count();
            let (own, later) = rest.split_at(count * sent_bytes);
            context.send(ids.id(PAGE, page as u32), own)?;
            rest = later;
        }
    }
    Ok(())
}

/// The key of an object, and its [cuts](Projection::cuts).
type Cuts = [u64; 4];

/// Finds where the objects of a page are cut, which it then keeps. It sends itself its parts again.
fn find_cuts(space: &Space, sent_bytes: usize, context: &mut Context<'_>) -> Result<Vec<u8>> {
    let mut projections = HashMap::new();
    for message in context.messages()? {
        let message = message?;
        let bytes: &[u8] = message.as_slice()?;
        for Part { geometry, .. } in bytes.chunks(sent_bytes).map(Part::from_sent) {
            projections
                .entry(geometry.key)
                .or_insert_with(|| Projection::new(space))
                .add(space, &geometry);
        }
        context.send(context.id(), bytes)?;
    }
    let mut all_cuts = Vec::new();
    for (key, projection) in projections {
        let [z, y, x] = projection.cuts(space);
        all_cuts.extend_from_slice(bytemuck::bytes_of::<Cuts>(&[key, z, y, x]));
    }
    Ok(all_cuts)
}

/// Returns the objects of a page, in order of their keys. `all_cuts` is from [`find_cuts`], or
/// empty.
fn join(
    space: &Space,
    all_cuts: &[u8],
    sent_bytes: usize,
    context: &mut Context<'_>,
) -> Result<Vec<Object>> {
    let all_cuts = all_cuts.chunks(size_of::<Cuts>()).map(bytemuck::pod_read_unaligned::<Cuts>);
    let cuts: HashMap<_, _> = all_cuts.map(|[key, z, y, x]| (key, [z, y, x])).collect();
    let mut objects = Vec::new();
    let mut indices = HashMap::new();
    context.receive(|_, bytes: &[u8]| {
        for part in bytes.chunks(sent_bytes).map(Part::from_sent) {
            let key = part.geometry.key;
            let index = *indices.entry(key).or_insert(objects.len());
            if index == objects.len() {
                objects.push(Object::new(key));
            }
            objects[index].add(space, cuts.get(&key).copied().unwrap_or_default(), part);
        }
    })?;
    objects.sort_by_cached_key(|object| object.whole.geometry.key);
    Ok(objects)
}
