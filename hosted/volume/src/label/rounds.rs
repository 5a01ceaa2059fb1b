//! The passes and exchanges that find the components of one frame. The module's overview numbers
//! the steps.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use gabion::Result;
use gabion::blocks::{Link, Master, Message, Pass, Peek, Tally};
use parking_lot::Mutex;

use super::Totals;
use super::block::{Block, on_slabs};
use super::face::{Face, Layer, tag};
use super::forest::{Branch, Forest, Name};
use super::grid::{Grid, Role};
use super::mask::Mask;
use super::needs::Needs;
use super::notes::{ANSWER, EDGE, NOTES_BYTES, Notes, QUESTION};
use super::slab::{Rules, Slab};
use super::values::ValueRuns;
use crate::buffer::Buffer;
use crate::dtype::with_sample;
use crate::engine::{Stream, TaskReader, Tiling, direction_of, directions};
use crate::job::Job;
use crate::region::{Region, X, Y};

/// The blocks of one frame.
pub(super) struct Rounds<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) tiling: &'a Tiling,
    pub(super) grid: Grid,
    /// The index of the frame's first task.
    first_task: u64,
    pub(super) blocks: Master<Block>,
    /// By local index: the runs of a slab, or the nodes of a forest. They size a pass's scratch.
    pub(super) counts: Vec<AtomicU64>,
}

/// Which components are kept.
pub(super) struct Choice {
    pub(super) sizes: RangeInclusive<u64>,
    /// If it marks some axes, the size of a component counts only its pieces at their ends.
    pub(super) border_axes: Option<[bool; 3]>,
}

/// Which forests a round visits.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    All,
    WithNotes,
}

impl<'a> Rounds<'a> {
    /// Reads the `frame` of `input` into the slabs.
    pub(super) fn start(
        job: &'a Job<'a>,
        tiling: &'a Tiling,
        grid: Grid,
        frame: &Region,
        input: &Stream,
    ) -> Result<Self> {
        let blocks = job.master(tiling)?;
        let first_task = tiling.tasks_of(frame).start;
        let mut rounds = Self { job, tiling, grid, first_task, blocks, counts: Vec::new() };
        rounds.add(grid.block_count(), &[Role::Slab, Role::Forest])?;

        let Self { blocks, counts, .. } = &mut rounds;
        let read = on_slabs(job, &grid, |index, slab, context| {
            let task = tiling.task_at(first_task + u64::from(index));
            let run_count = read_slab(job, tiling, &task, input, grid.equality.is_some(), slab)?;
            counts[context.local_index()].store(run_count as u64, Relaxed);
            Ok(())
        });
        let batch_len = tiling.batch_depth * tiling.task[Y] * tiling.task[X];
        let batch_bytes = batch_len * input.metadata.dtype.bytes() as u64;
        let scratch_bytes =
            tiling.reader_bytes + batch_bytes + Needs::of(&grid, grid.block).voxels_bytes();
        blocks.run([read.scratch_bytes(|_| scratch_bytes)])?;
        job.end_pass().map(|()| rounds)
    }

    /// Adds this rank's share of the blocks that have one of `roles`, with an index below `count`.
    pub(super) fn add(&mut self, count: u32, roles: &[fn(u32) -> Role]) -> Result<()> {
        for index in (self.job.world.rank().0..count).step_by(self.job.world.rank_count() as usize)
        {
            for role in roles.iter().map(|role| role(index)) {
                self.blocks.add(self.grid.id(role), Block::empty(role), Link::new())?;
                self.counts.push(AtomicU64::new(0));
            }
        }
        Ok(())
    }

    /// Returns a function that finds the box with an index in the frame.
    pub(super) fn tasks(&self) -> impl Fn(u32) -> Region + Sync + use<'a> {
        let (tiling, first_task) = (self.tiling, self.first_task);
        move |index| tiling.task_at(first_task + u64::from(index))
    }

    /// Finds the components, and sends each slab the labels of its nodes and the bases of its
    /// segments. Returns their totals.
    pub(super) fn merge(&mut self, choice: &Choice) -> Result<Totals> {
        let totals = Mutex::new(Totals::default());
        let grid = self.grid;
        self.label_slabs(choice, &totals)?;
        self.join_faces()?;
        self.find_roots()?;
        self.round(Visit::All, |forest, notes| {
            let own =
                forest.settle(&choice.sizes, |forest, root, first| match grid.locate(first) {
                    (block, offset) if block == forest.block => forest.set_leader(offset, root),
                    (block, offset) => notes.push(Name::new(block, offset), [root.0, 0, 0]),
                });
            totals.lock().merge(own);
            Ok(())
        })?;
        self.number_leaders()?;
        self.hand_out_labels()?;
        self.job.world.all_reduce_pairwise(totals.into_inner(), |mut all, other| {
            all.merge(other);
            all
        })
    }

    fn label_slabs(&mut self, choice: &Choice, totals: &Mutex<Totals>) -> Result<()> {
        let Self { job, grid, blocks, counts, .. } = self;
        let label = on_slabs(job, grid, |index, slab, context| {
            let region = grid.region(index);
            let neighbour = |direction| {
                Some((
                    grid.neighbour(index, direction)?,
                    Layer { shape: region.shape(), direction },
                ))
            };
            let (others, layers): (Vec<_>, Vec<_>) =
                grid.directions().filter_map(neighbour).unzip();
            let border = choice.border_axes.map(|axes| {
                let is_outer = |&direction: &_| grid.neighbour(index, direction).is_none();
                let outer = directions(1, axes).filter(is_outer);
                Vec::from_iter(outer.map(|direction| Layer { shape: region.shape(), direction }))
            });
            let rules = Rules {
                shape: region.shape(),
                run_count: counts[context.local_index()].load(Relaxed) as usize,
                segment_row_count: grid.segment_row_count(region.extent()) as usize,
                reach: grid.reach,
                equality: grid.equality.as_ref(),
                sizes: &choice.sizes,
                border: border.as_deref(),
                layers: &layers,
            };
            let findings = slab.label(job.kernels, &rules);
            // The forest reads these as the first two messages from its own slab.
            context.send(grid.id(Role::Forest(index)), &findings.nodes)?;
            context.send(grid.id(Role::Forest(index)), &findings.segments)?;
            counts[context.local_index() + 1].store(findings.nodes.len() as u64, Relaxed);
            for (other, layer) in others.into_iter().zip(&layers) {
                let is_near = (index, layer.direction) > (other, [0; 3]);
                let tag = if is_near {
                    tag(layer.direction, 0)
                } else {
                    tag(layer.direction.map(|step| -step), 1)
                };
                let face = findings.face(slab, layer, tag);
                if !Face::decode(&face).is_empty() {
                    context.send(grid.id(Role::Forest(index.max(other))), face)?;
                }
            }
            totals.lock().merge(findings.totals);
            job.advance(region.len())
        });
        let needs = Needs::of(grid, grid.block);
        blocks.run([label.scratch_bytes(|peek| {
            needs.labelling_bytes(counts[peek.local_index].load(Relaxed))
        })])?;
        blocks.exchange()?;
        job.end_pass()
    }

    /// Runs `step` on forests, and exchanges. Returns whether any forest sent a note.
    fn round(
        &mut self,
        visit: Visit,
        step: impl Fn(&mut Forest, &mut Notes<'_, '_>) -> Result<()> + Sync,
    ) -> Result<bool> {
        let has_sent = AtomicBool::new(false);
        let grid = self.grid;
        let pass = Pass::new(|block, context| {
            let Block::Forest(forest) = block else { unreachable!("the others are skipped") };
            let mut notes = Notes::new(context, grid);
            step(forest, &mut notes)?;
            has_sent.fetch_or(notes.finish()?, Relaxed);
            Ok(())
        });
        self.run_round(visit, pass)?;
        self.job.world.all_reduce_pairwise(has_sent.into_inner(), |a, b| a || b)
    }

    /// As [`round`](Self::round), for a `step` that changes no forest, so that none spills again.
    fn reading_round(
        &mut self,
        visit: Visit,
        step: impl Fn(&Forest, &mut Notes<'_, '_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let grid = self.grid;
        let pass = Pass::read_only(|block, context| {
            let Block::Forest(forest) = block else { unreachable!("the others are skipped") };
            let mut notes = Notes::new(context, grid);
            step(forest, &mut notes)?;
            notes.finish().map(drop)
        });
        self.run_round(visit, pass)
    }

    fn run_round(&mut self, visit: Visit, pass: Pass<'_, Block>) -> Result<()> {
        let Self { job, grid, blocks, counts, .. } = self;
        let is_skipped = |peek: &Peek<'_>| {
            !matches!(grid.role(peek.id), Role::Forest(_))
                || (visit == Visit::WithNotes && peek.message_count == 0)
        };
        let segments_bytes = Needs::of(grid, grid.block).segments_bytes();
        // A forest that is still empty is about to read all its messages at once, and to grow.
        let growth_bytes =
            |peek: &Peek<'_>| match (peek.block_bytes, counts[peek.local_index].load(Relaxed)) {
                (0, node_count) => {
                    (Forest::NODE_BYTES - Forest::LEADER_BYTES) * node_count + peek.message_bytes
                }
                (_, node_count) => Forest::LEADER_BYTES * node_count,
            };
        // A forest has its own half of the segments' memory already.
        let notes_bytes = segments_bytes / 2 + NOTES_BYTES;
        let pass: Pass<'_, Block> = pass.skip(is_skipped);
        blocks.run([pass.scratch_bytes(|peek| growth_bytes(peek) + notes_bytes)])?;
        blocks.exchange()?;
        job.agree(job.check())
    }

    /// Joins the components that meet at faces. An edge moves one parent back in each round, so
    /// where that takes long, the heads shorten its way by pointer jumping meanwhile.
    fn join_faces(&mut self) -> Result<()> {
        const FIRST_JUMP_ROUND: u64 = 6;
        const JUMP_INTERVAL: u64 = 48;
        let grid = self.grid;
        let mut is_busy =
            self.round(Visit::All, |forest, notes| meet_faces(&grid, forest, notes))?;
        let mut round_count = 1;
        while is_busy {
            let starts_jumps = round_count % JUMP_INTERVAL == FIRST_JUMP_ROUND;
            let visit = if starts_jumps { Visit::All } else { Visit::WithNotes };
            is_busy = self.round(visit, |forest, notes| {
                notes.read(|notes, node, words| follow_joining_note(forest, notes, node, words))?;
                if starts_jumps {
                    for (head, parent) in forest.grafts() {
                        notes.push(parent, [forest.name(head).0, QUESTION, 0]);
                    }
                }
                Ok(())
            })?;
            round_count += 1;
        }
        Ok(())
    }

    /// Points each head at its root, and adds its branch there.
    fn find_roots(&mut self) -> Result<()> {
        fn ask(forest: &Forest, notes: &mut Notes<'_, '_>, head: usize, parent: Name) {
            let Branch { size, first } = forest.branch(head);
            notes.push(parent, [forest.name(head).0, size, first]);
        }
        self.reading_round(Visit::All, |forest, notes| {
            for (head, parent) in forest.grafts() {
                ask(forest, notes, head, parent);
            }
            Ok(())
        })?;
        loop {
            self.round(Visit::WithNotes, |forest, notes| {
                notes.read(|notes, node, [asker, size, first]| {
                    let (parent, is_root) = forest.find_root_step(node, Branch { size, first });
                    // A head whose parent is the root has nothing to learn.
                    if !is_root || parent != forest.name(node) {
                        notes.push(Name(asker), [parent.0, is_root.into(), 0]);
                    }
                })
            })?;
            let is_busy = self.round(Visit::WithNotes, |forest, notes| {
                notes.read(|notes, head, [parent, is_root, _]| {
                    forest.regraft(head, Name(parent));
                    if is_root == 0 {
                        ask(forest, notes, head, Name(parent));
                    }
                })
            })?;
            if !is_busy {
                return Ok(());
            }
        }
    }

    /// Numbers the components by a prefix sum over all segments in C order, and tells their roots.
    fn number_leaders(&mut self) -> Result<()> {
        let grid = self.grid;
        self.round(Visit::WithNotes, |forest, notes| {
            notes.read(|_, offset, [root, ..]| forest.set_leader(offset as u32, Name(root)))
        })?;
        self.reading_round(Visit::All, |forest, notes| {
            let region = grid.region(forest.block);
            for (segment, (offset, count)) in forest.segment_counts().enumerate() {
                let position = grid.position(&region, offset.into());
                notes.push(
                    Name::new(grid.counter_of(position), 0),
                    [position, count, forest.name(segment).0],
                );
            }
            Ok(())
        })?;
        let stretch_counts = Tally::new();
        self.reading_round(Visit::WithNotes, |forest, notes| {
            let mut segments = Vec::new();
            notes.read(|_, _, words| segments.push(words))?;
            segments.sort_unstable();
            let mut total = 0;
            for [_, count, segment] in segments {
                notes.push(Name(segment), [forest.block.into(), total, 0]);
                total += count;
            }
            stretch_counts.add(notes.context.id(), total);
            Ok(())
        })?;
        let mut bases = vec![0; grid.block_count() as usize + 1];
        for (id, count) in stretch_counts.all_gather(self.job.world)? {
            bases[grid.index(id) as usize + 1] = count;
        }
        for index in 1..bases.len() {
            bases[index] += bases[index - 1];
        }
        self.round(Visit::All, |forest, notes| {
            let segment_bases = forest.segment_bases_mut();
            notes.read(|_, segment, [counter, within, _]| {
                segment_bases[segment] = bases[counter as usize] + within
            })?;
            forest.number(|root, label| notes.push(root, [label, 0, 0]));
            Ok(())
        })?;
        self.round(Visit::WithNotes, |forest, notes| {
            notes.read(|_, root, [label, ..]| forest.set_label(root, label))
        })
        .map(drop)
    }

    fn hand_out_labels(&mut self) -> Result<()> {
        let grid = self.grid;
        self.reading_round(Visit::All, |forest, notes| {
            for (head, root) in forest.grafts() {
                notes.push(root, [forest.name(head).0, 0, 0]);
            }
            Ok(())
        })?;
        self.reading_round(Visit::WithNotes, |forest, notes| {
            notes.read(|notes, root, [asker, ..]| {
                notes.push(Name(asker), [forest.label(root), 0, 0])
            })
        })?;
        self.round(Visit::All, |forest, notes| {
            notes.read(|_, head, [label, ..]| forest.set_label(head, label))?;
            let slab = grid.id(Role::Slab(forest.block));
            let [labels, segment_bases] = std::mem::take(forest).into_labels();
            notes.context.send(slab, labels)?;
            notes.context.send(slab, segment_bases)
        })
        .map(drop)
    }
}

/// Reads the box `task` of `input` into `slab`, and returns the number of its runs. The input is a
/// mask unless it `has_values`.
fn read_slab(
    job: &Job<'_>,
    tiling: &Tiling,
    task: &Region,
    input: &Stream,
    has_values: bool,
    slab: &mut Slab,
) -> Result<usize> {
    let mut reader = TaskReader::new(job, input, tiling);
    let mut bytes = Buffer::default();
    let dtype = input.metadata.dtype;
    let width = task.shape()[X];
    if has_values {
        slab.value_runs = ValueRuns::new(task.len(), task.len() / width);
    } else {
        slab.mask = Mask::new(task.len());
    }
    let mut start = 0;
    for batch in tiling.batches(task) {
        bytes.resize(batch.len() * dtype.bytes());
        reader.read(&batch, &mut bytes)?;
        if has_values {
            let runs = &mut slab.value_runs;
            with_sample!(dtype, T => {
                runs.add_rows::<T>(job.kernels, bytemuck::cast_slice(&bytes), width);
            });
        } else {
            slab.mask.paste(start, &bytes);
        }
        start += batch.len();
        job.advance(batch.len())?;
    }
    if has_values {
        slab.value_runs.finish();
        return Ok(slab.value_runs.values.len());
    }
    let run_count = slab.mask.run_count(job.kernels, task.len() / width, width);
    if run_count == 0 {
        slab.mask = Mask::default();
    }
    Ok(run_count)
}

/// Acts on a note to `node` while the faces are joined.
fn follow_joining_note(
    forest: &mut Forest,
    notes: &mut Notes<'_, '_>,
    node: usize,
    [other, kind, _]: [u64; 3],
) {
    let other = Name(other);
    match kind {
        EDGE => notes.push_edge(forest.join(node, other)),
        QUESTION => {
            if let Some(ancestor) = forest.earlier_ancestor(node) {
                notes.push(other, [ancestor.0, ANSWER, 0]);
            }
        }
        _ => {
            if forest.jump(node, other) {
                notes.push(other, [forest.name(node).0, QUESTION, 0]);
            }
        }
    }
}

fn meet_faces(grid: &Grid, forest: &mut Forest, notes: &mut Notes<'_, '_>) -> Result<()> {
    let index = grid.index(notes.context.id());
    let mut messages: Vec<Message<'_>> = notes.context.messages()?.collect::<Result<_>>()?;
    let own =
        messages.iter().position(|message| message.sender().block() == grid.id(Role::Slab(index)));
    let own = own.expect("a slab sends its nodes and its segments");
    let nodes = messages.remove(own);
    let segments = messages.remove(own);
    let region = grid.region(index);
    *forest = Forest::new(index, nodes.as_slice()?, segments.as_slice()?, |offset| {
        grid.position(&region, offset.into())
    });
    let faces = messages
        .iter()
        .map(|message| Ok((message.as_slice::<u32>()?, grid.index(message.sender().block()))));
    let mut faces = faces.collect::<Result<Vec<_>>>()?;
    faces.sort_unstable_by_key(|(words, _)| words[0]);
    // A face without runs has not been sent, and the one across from it then meets nothing.
    for pair in faces.chunk_by(|(a, _), (b, _)| a[0] / 2 == b[0] / 2) {
        let &[(near, _), (far, other)] = pair else { continue };
        let direction = direction_of(near[0] / 2);
        Face::decode(near).for_each_touch(
            &Face::decode(far),
            direction,
            grid.reach,
            grid.equality.as_ref(),
            |ours, theirs| {
                notes.push_edge(forest.join(ours as usize, Name::new(other, theirs)));
            },
        );
    }
    Ok(())
}
