//! The passes and exchanges of `label`. The module's overview numbers the steps.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gabion::Result;
use gabion::blocks::{BlockId, Link, Master, Message, Pass, Peek, Tally};
use parking_lot::Mutex;

use super::block::{Block, assigner, forest_id, index_of, is_slab, on_slabs, slab_id};
use super::face::{Face, Layer, axis_count, direction_of, tag};
use super::forest::{Forest, Name, Totals};
use super::mask::Mask;
use super::notes::{NOTES_BYTES, Notes};
use super::paint::{paint, palette};
use super::plan::{BUFFER_BYTES, Plan};
use crate::Dtype;
use crate::array::Array;
use crate::job::Job;

pub(super) struct Rounds<'a> {
    job: &'a Job<'a>,
    plan: &'a Plan,
    blocks: Master<Block>,
    /// By local index: the runs of a slab, or the nodes of a forest. They size a pass's scratch.
    counts: Vec<AtomicUsize>,
}

/// The whole components of one rank's blocks, and how many of them start in each block.
#[derive(Default)]
struct Census {
    totals: Mutex<Totals>,
    counts: Tally<u64>,
}

impl Census {
    fn add(&self, id: BlockId, totals: Totals) {
        self.counts.add(id, totals.count);
        self.totals.lock().merge(totals);
    }
}

impl<'a> Rounds<'a> {
    /// Thresholds `input`.
    pub(super) fn start(job: &'a Job<'a>, plan: &'a Plan, input: &Array) -> Result<Self> {
        let mut blocks = job
            .master(2 * u64::from(plan.block_count))
            .assigner(assigner(job.world, plan.block_count))
            .build()?;
        blocks.add_all(2 * plan.block_count, |_| Link::new(), |id| Ok(Block::empty(id)))?;
        let counts: Vec<_> = blocks.ids().map(|_| AtomicUsize::new(0)).collect();
        let threshold = on_slabs(|slab, link| {
            let region = plan.region(index_of(link.id()));
            let [depth, height, width] = region.shape();
            slab.mask = Mask::threshold(job, plan, input, &region)?;
            counts[link.local_index()].store(slab.mask.run_count(depth * height, width), Relaxed);
            Ok(())
        });
        blocks.run([threshold.scratch_bytes(|peek| {
            plan.threshold_bytes(plan.region(index_of(peek.id)).len() as u64)
        })])?;
        Ok(Self { job, plan, blocks, counts })
    }

    /// Finds the components, and sends each slab the labels of its nodes. Returns their totals, and
    /// for each block the number of labels before its own.
    pub(super) fn merge(&mut self) -> Result<(Totals, Vec<u64>)> {
        let (census, min_size, reach) = (Census::default(), self.plan.min_size, self.plan.reach);
        self.label_slabs(&census)?;
        let mut is_busy = self.round(true, |forest, notes| meet_faces(forest, notes, reach))?;
        while is_busy {
            is_busy = self.round(false, |forest, notes| {
                notes
                    .read(|notes, node, [other, _]| notes.push_edge(forest.join(node, Name(other))))
            })?;
        }
        self.find_roots()?;
        self.round(true, |forest, notes| {
            census.add(notes.link.id(), forest.totals(min_size));
            Ok(())
        })?;
        let (world, mut bases) = (self.job.world, vec![0; self.plan.block_count as usize + 1]);
        census
            .counts
            .all_gather(world)?
            .into_iter()
            .for_each(|(id, count)| bases[index_of(id) as usize + 1] += count);
        (1..bases.len()).for_each(|index| bases[index] += bases[index - 1]);
        self.hand_out_labels(&bases)?;
        let totals = world.all_reduce(census.totals.into_inner(), |mut all, other| {
            all.merge(other);
            all
        })?;
        Ok((totals, bases))
    }

    fn label_slabs(&mut self, census: &Census) -> Result<()> {
        let Self { job, plan, blocks, counts } = self;
        let label = on_slabs(|slab, link| {
            let (index, run_count) =
                (index_of(link.id()), counts[link.local_index()].load(Relaxed));
            let (shape, neighbors) = (plan.region(index).shape(), plan.grid().link(BlockId(index)));
            let edges = neighbors.neighbors().iter().map(|neighbor| {
                let [x, y, z] = neighbor.direction();
                (neighbor.block().0, Layer { shape, direction: [z, y, x] })
            });
            let (others, layers): (Vec<_>, Vec<_>) =
                edges.filter(|(_, layer)| axis_count(layer.direction) <= plan.reach).unzip();
            let findings =
                slab.label(job.kernels, (shape, run_count), (plan.reach, plan.min_size), &layers);
            // The forest reads the nodes as the first message from its own slab.
            link.send(forest_id(index), &findings.nodes)?;
            counts[link.local_index() + 1].store(findings.nodes.len(), Relaxed);
            for (other, layer) in others.into_iter().zip(&layers) {
                let is_near = (index, layer.direction) > (other, [0; 3]);
                let tag = if is_near {
                    tag(layer.direction, 0)
                } else {
                    tag(layer.direction.map(|step| -step), 1)
                };
                link.send(forest_id(index.max(other)), findings.face(slab, layer, tag))?;
            }
            census.add(link.id(), findings.totals);
            job.advance(shape.iter().product())
        });
        blocks.run([label.scratch_bytes(|peek| {
            let shape = plan.region(index_of(peek.id)).shape().map(|width| width as u64);
            plan.labelling_bytes(shape, counts[peek.local_index].load(Relaxed) as u64)
        })])?;
        blocks.exchange()
    }

    /// Runs `step` on all forests, or on those with messages, and exchanges. Returns whether any
    /// forest sent a note.
    fn round(
        &mut self,
        is_for_all: bool,
        step: impl Fn(&mut Forest, &mut Notes<'_, '_>) -> Result<()> + Sync,
    ) -> Result<bool> {
        let has_sent = AtomicBool::new(false);
        let pass = Pass::new(|block, link| {
            let Block::Forest(forest) = block else { unreachable!("slabs are skipped") };
            let mut notes = Notes::new(link);
            step(forest, &mut notes)?;
            has_sent.fetch_or(notes.finish()?, Relaxed);
            Ok(())
        });
        let pass = pass.skip(|peek| is_slab(peek) || !(is_for_all || peek.message_count > 0));
        // A forest that is still empty is about to read all its messages at once, and to grow.
        let growth =
            |peek: &Peek<'_>| match (peek.block_bytes, self.counts[peek.local_index].load(Relaxed))
            {
                (0, node_count) => Forest::NODE_BYTES * node_count as u64 + peek.message_bytes,
                _ => 0,
            };
        self.blocks.run([pass.scratch_bytes(|peek| growth(peek) + NOTES_BYTES)])?;
        self.blocks.exchange()?;
        self.job.world.all_reduce(has_sent.into_inner(), |a, b| a || b)
    }

    fn find_roots(&mut self) -> Result<()> {
        let mut is_busy = self.round(true, |forest, notes| {
            let asker = |head: usize| Name::new(forest.block, head as u32).0;
            forest
                .branches()
                .for_each(|(parent, head, size)| notes.push(parent, [asker(head), size]));
            Ok(())
        })?;
        while is_busy {
            self.round(false, |forest, notes| {
                notes.read(|notes, node, [asker, size]| {
                    let (parent, is_root) = forest.lift(node, size);
                    notes.push(Name(asker), [parent.0, is_root.into()]);
                })
            })?;
            is_busy = self.round(false, |forest, notes| {
                notes.read(|notes, head, [parent, is_root]| {
                    let size = forest.regraft(head, Name(parent));
                    if is_root == 0 {
                        notes.push(Name(parent), [Name::new(forest.block, head as u32).0, size]);
                    }
                })
            })?;
        }
        Ok(())
    }

    fn hand_out_labels(&mut self, bases: &[u64]) -> Result<()> {
        let min_size = self.plan.min_size;
        self.round(true, |forest, notes| {
            forest.number(bases[forest.block as usize], min_size);
            let asker = |head: usize| Name::new(forest.block, head as u32).0;
            forest.branches().for_each(|(root, head, _)| notes.push(root, [asker(head), 0]));
            Ok(())
        })?;
        self.round(false, |forest, notes| {
            notes.read(|notes, root, [asker, _]| {
                notes.push(Name(asker), [*forest.label_mut(root), 0])
            })
        })?;
        self.round(true, |forest, notes| {
            notes.read(|_, head, [label, _]| *forest.label_mut(head) = label)?;
            notes.link.send(slab_id(forest.block), std::mem::take(forest).into_labels())
        })
        .map(drop)
    }

    pub(super) fn write(mut self, bases: &[u64], output: &Array) -> Result<()> {
        let (job, plan) = (self.job, self.plan);
        let write = on_slabs(|slab, link| {
            let (index, slab) = (index_of(link.id()), std::mem::take(slab));
            let (region, base) = (plan.region(index), bases[index as usize]);
            link.receive(|_, labels| match output.dtype {
                Dtype::U64 => {
                    paint(job, &slab, &palette::<u64>(&slab, base, labels), &region, output)
                }
                _ => paint(job, &slab, &palette::<u32>(&slab, base, labels), &region, output),
            })
        });
        let palette_bytes =
            |local: usize| (self.counts[local].load(Relaxed) * output.dtype.bytes()) as u64;
        self.blocks
            .run([write.scratch_bytes(|peek| palette_bytes(peek.local_index) + BUFFER_BYTES)])?;
        job.count_spill(self.blocks.statistics().spilled_bytes);
        Ok(())
    }
}

fn meet_faces(forest: &mut Forest, notes: &mut Notes<'_, '_>, reach: u32) -> Result<()> {
    let index = index_of(notes.link.id());
    let mut messages: Vec<Message<'_>> = notes.link.messages()?.collect::<Result<_>>()?;
    let own = messages.iter().position(|message| message.sender().block() == slab_id(index));
    *forest =
        Forest::plant(index, messages.remove(own.expect("a slab sends its nodes")).as_slice()?);
    let faces = messages
        .iter()
        .map(|message| Ok((message.as_slice::<u32>()?, index_of(message.sender().block()))));
    let mut faces = faces.collect::<Result<Vec<_>>>()?;
    faces.sort_unstable_by_key(|(words, _)| words[0]);
    for &[(near, _), (far, other)] in faces.as_chunks().0 {
        let direction = direction_of(near[0] / 2);
        Face::decode(near).for_each_touch(&Face::decode(far), direction, reach, |ours, theirs| {
            notes.push_edge(forest.join(ours as usize, Name::new(other, theirs)));
        });
    }
    Ok(())
}
