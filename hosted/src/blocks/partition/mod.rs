//! A k-d tree decomposition of points.
//!
//! The tree grows a level at a time. The blocks of a node hold its points, and consult its first
//! block about the cut. They then deal the points of each half evenly to that half's blocks, so no
//! block ever holds much more than its share, however the points cluster.

mod cut;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use gabion_core::blocks::{BlockId, Bounds, KdTree};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::cut::{Cut, Extent};
use super::pass::Work;
use super::sort::stagger;
use super::{Context, Master, Pass, Peek, Tally};
use crate::{Error, Result};

const MAX_REFINEMENT_COUNT: usize = 6;
const MAX_RESOLUTION: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Histogram { bin_count: u32 },
    Sampling { sample_count: u32 },
}

/// The description of a k-d tree decomposition, for [`Master::partition`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Partition<const D: usize> {
    domain: Bounds<f64, D>,
    periodic: [bool; D],
    method: Method,
    ghost_width: f64,
}

impl<const D: usize> Partition<D> {
    /// Describes a decomposition of `domain`, by histograms of 256 bins.
    pub fn over(domain: Bounds<f64, D>) -> Self {
        const { assert!(D >= 1 && D <= 4, "a tree has one to four axes") };
        let method = Method::Histogram { bin_count: 256 };
        Self { domain, periodic: [false; D], method, ghost_width: 0.0 }
    }

    /// Joins the two ends of these axes. Points beyond them are placed as if wrapped.
    pub fn periodic(self, periodic: [bool; D]) -> Self {
        Self { periodic, ..self }
    }

    /// Links each block to all within `width`, and not just to those that it touches.
    pub fn ghosts(self, width: f64) -> Self {
        Self { ghost_width: width, ..self }
    }

    /// Finds each cut by a histogram, whose middle bin is looked into again, up to six times, until
    /// the cut is right to 0.2 % of the points.
    pub fn histogram(self, bin_count: u32) -> Self {
        Self { method: Method::Histogram { bin_count }, ..self }
    }

    /// Finds each cut in one look at about this many of a node's points.
    pub fn sampling(self, sample_count: u32) -> Self {
        Self { method: Method::Sampling { sample_count }, ..self }
    }

    fn check(&self) -> Result<()> {
        let Bounds { min, max } = self.domain;
        let (Method::Histogram { bin_count: count } | Method::Sampling { sample_count: count }) =
            self.method;
        if !(self.domain.contains(min) && self.domain.contains(max))
            || (0..D).any(|a| self.periodic[a] && min[a] == max[a])
        {
            return Err(Error::Usage(format!("{:?} is no domain", self.domain)));
        } else if !(0.0..=f64::MAX).contains(&self.ghost_width)
            || (0..D).any(|a| self.periodic[a] && self.ghost_width > max[a] - min[a])
        {
            return Err(Error::usage("ghosts must be from 0 to a periodic axis's length wide"));
        } else if !(2..=MAX_RESOLUTION).contains(&count) {
            return Err(Error::Usage(format!("a cut takes 2 to {MAX_RESOLUTION} bins or samples")));
        }
        Ok(())
    }
}

/// The node of the tree that a block is in.
struct Node<const D: usize> {
    ids: Range<u32>,
    ends: [[f64; 2]; D],
    cut: Cut,
    /// For each half, how many points the blocks before this one have, and how many there are.
    tally: [[u64; 2]; 2],
}

struct Builder<'a, B, T, const D: usize> {
    master: &'a mut Master<B>,
    points: &'a (dyn Fn(&mut B) -> &mut Vec<T> + Sync),
    /// The node of each block, by local index.
    nodes: Vec<Mutex<Node<D>>>,
}

impl<B: Send> Master<B> {
    /// Moves the `points` of all blocks so that each block has about as many, in a box of its own,
    /// and links each block to those that it touches. Any number of blocks will do. Equal points
    /// stay together. *Collective.*
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce), or if a `position` is outside the domain or not a number;
    /// then no point has moved. A block needs room for its points twice.
    pub fn partition<T: Pod + Send + Sync, const D: usize>(
        &mut self,
        partition: &Partition<D>,
        points: impl Fn(&mut B) -> &mut Vec<T> + Sync,
        position: impl Fn(&T) -> [f64; D] + Sync,
    ) -> Result<KdTree<D>> {
        partition.check()?;
        let Partition { domain, periodic, method, ghost_width } = *partition;
        let block_count = self.dense_count()?;
        let whole = KdTree::new(domain, periodic, Vec::new());
        let strays = Tally::new();
        self.run([Pass::unchanging(|block, link| {
            let stray = points(block).iter().map(&position).find(|&at| whole.wrap(at).is_none());
            if let Some(at) = stray {
                strays.add(link.id(), format!("block {} has a point at {at:?}", link.id()));
            }
            Ok(())
        })])?;
        if let Some(stray) = strays.all_reduce(self.world(), |first, _| first)? {
            return Err(Error::Usage(format!("{stray}, outside the domain")));
        }
        let place = |point: &T| whole.wrap(position(point)).unwrap_or(domain.min);
        let ends = std::array::from_fn(|axis| [domain.min[axis], domain.max[axis]]);
        let root = || Node { ids: 0..block_count, ends, cut: Cut::default(), tally: [[0; 2]; 2] };
        let nodes = self.ids().map(|_| Mutex::new(root())).collect();
        let cuts = Tally::new();
        let mut builder = Builder { master: self, points: &points, nodes };
        for _ in 0..u64::from(block_count).next_power_of_two().ilog2() {
            builder.choose_cuts(method, &place)?;
            builder.deal(&place, &cuts)?;
        }
        let cuts = cuts.all_gather(self.world())?.into_iter().map(|(_, cut)| cut);
        let tree = KdTree::new(domain, periodic, cuts.collect()).with_ghosts(ghost_width);
        for slot in &mut self.table.slots {
            slot.link = tree.link(slot.id);
        }
        self.grid = None;
        Ok(tree)
    }
}

impl<B: Send, T: Pod + Send + Sync, const D: usize> Builder<'_, B, T, D> {
    fn choose_cuts(
        &mut self,
        method: Method,
        place: &(impl Fn(&T) -> [f64; D] + Sync),
    ) -> Result<()> {
        let store = |node: &mut Node<D>, cut| node.cut = cut;
        self.consult(
            |points, _, _| Extent::of(points.iter().map(place)),
            |node, all| {
                let lower_part =
                    KdTree::<D>::halves(&node.ids)[0].len() as f64 / node.ids.len() as f64;
                let extent = all.reduce(Extent::join).unwrap_or_default();
                vec![Cut::begin(extent, &node.ends, lower_part)]
            },
            store,
        )?;
        let bin_count = match method {
            Method::Histogram { bin_count } => bin_count as usize,
            Method::Sampling { sample_count } => {
                let sample = |points: &[T], node: &Node<D>, id| {
                    let step = node.cut.count.div_ceil(sample_count.into()).max(1) as usize;
                    let picks =
                        points.iter().skip((stagger(id) * step as f64) as usize).step_by(step);
                    Vec::from_iter(picks.map(|point| place(point)[node.cut.axis]))
                };
                return self.consult(
                    sample,
                    |node, all| vec![node.cut.by_samples(all.flatten().collect())],
                    store,
                );
            }
        };
        for _ in 0..=MAX_REFINEMENT_COUNT {
            let is_open = AtomicBool::new(false);
            self.consult(
                |points, node, _| {
                    node.cut.histogram(bin_count, points.iter().map(|p| place(p)[node.cut.axis]))
                },
                |node, all| {
                    let add =
                        |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a + b).collect();
                    let cut = node.cut.by_histogram(&all.reduce(add).unwrap_or_default());
                    is_open.fetch_or(cut.window.is_some(), Relaxed);
                    vec![cut]
                },
                store,
            )?;
            if !self.master.world().all_reduce_pairwise(is_open.into_inner(), |a, b| a || b)? {
                break;
            }
        }
        Ok(())
    }

    /// Sends each point to a block of its half, and makes each half a node.
    fn deal(
        &mut self,
        place: &(impl Fn(&T) -> [f64; D] + Sync),
        cuts: &Tally<(usize, f64)>,
    ) -> Result<()> {
        let is_lower = |point: &T, cut: &Cut| place(point)[cut.axis] < cut.at;
        self.consult(
            |points, node, _| {
                let lower_count = points.iter().filter(|point| is_lower(point, &node.cut)).count();
                [lower_count as u64, (points.len() - lower_count) as u64]
            },
            |_, all| {
                let mut sums = [0; 2];
                let add = |own: [u64; 2]| {
                    let after = [sums[0] + own[0], sums[1] + own[1]];
                    std::mem::replace(&mut sums, after)
                };
                let befores = Vec::from_iter(all.map(add));
                befores
                    .into_iter()
                    .map(|before| [0, 1].map(|half| [before[half], sums[half]]))
                    .collect()
            },
            |node, tally| node.tally = tally,
        )?;
        let Self { master, points, nodes } = self;
        let is_leaf = |local: usize| nodes[local].lock().ids.len() == 1;
        let send = Pass::new(|block, link| {
            let mut node = nodes[link.local_index()].lock();
            let id = link.id();
            let all = std::mem::take(points(block));
            let halves = KdTree::<D>::halves(&node.ids);
            for half in [0, 1] {
                let is_here = |point: &&T| is_lower(point, &node.cut) == (half == 0);
                spread(link, all.iter().filter(is_here), node.tally[half], &halves[half])?;
            }
            let Cut { axis, at, .. } = node.cut;
            let half = usize::from(id.0 >= halves[1].start);
            if id.0 == halves[1].start {
                cuts.add(id, (axis, at));
            }
            (node.ids, node.ends[axis][1 - half]) = (halves[half].clone(), at);
            Ok(())
        });
        master.run([send
            .skip(|peek| is_leaf(peek.local_index))
            .scratch_bytes(|peek| peek.block_bytes)])?;
        master.exchange()?;
        let receive = Pass::new(|block, link| link.concatenate().map(|all| *points(block) = all));
        master.run([receive.skip(Peek::has_no_messages).scratch_bytes(|peek| peek.message_bytes)])
    }

    /// Has each block of a node `ask` the node's first block. That block makes one `answer` for
    /// all, or one for each, and each block `store`s its answer.
    fn consult<Q: Serialize + DeserializeOwned, A: Serialize + DeserializeOwned>(
        &mut self,
        ask: impl Fn(&[T], &Node<D>, BlockId) -> Q + Sync,
        answer: impl Fn(&Node<D>, &mut dyn Iterator<Item = Q>) -> Vec<A> + Sync,
        store: impl Fn(&mut Node<D>, A) + Sync,
    ) -> Result<()> {
        let Self { master, points, nodes } = self;
        let node = |link: &Context<'_>| nodes[link.local_index()].lock();
        let ask = Pass::unchanging(|block, link| {
            let node = node(link);
            link.send_value(BlockId(node.ids.start), &ask(points(block), &node, link.id()))
        });
        master.run([ask.skip(|peek| nodes[peek.local_index].lock().ids.len() == 1)])?;
        let answer = |link: &mut Context<'_>| {
            let node = node(link);
            let mut outcome = Ok(());
            let questions = link.messages()?.map(|message| message?.value());
            let mut questions =
                questions.map_while(|one| one.map_err(|error| outcome = Err(error)).ok());
            let answers = answer(&node, &mut questions);
            outcome?;
            for (id, one) in node.ids.clone().zip(answers.iter().cycle()) {
                link.send_value(BlockId(id), one)?;
            }
            Ok(())
        };
        let store = |link: &mut Context<'_>| {
            let mut node = node(link);
            link.receive_values(|_, answer| store(&mut node, answer))
        };
        for work in [Work::Mail(&answer), Work::Mail(&store)] {
            master.exchange()?;
            master.run([Pass::of(work).skip(Peek::has_no_messages)])?;
        }
        Ok(())
    }
}

/// Sends `points`, which come after `before` of `total`, in even runs to the blocks `ids`.
fn spread<'a, T: Pod>(
    link: &mut Context<'_>,
    points: impl Iterator<Item = &'a T>,
    [mut before, total]: [u64; 2],
    ids: &Range<u32>,
) -> Result<()> {
    let mut points = points.copied().peekable();
    let share = total.div_ceil(ids.len() as u64).max(1);
    while points.peek().is_some() {
        let run = Vec::from_iter(points.by_ref().take((share - before % share) as usize));
        link.send(BlockId((ids.start + (before / share) as u32).min(ids.end - 1)), &run)?;
        before += run.len() as u64;
    }
    Ok(())
}
