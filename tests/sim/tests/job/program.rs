//! What each rank runs: an ordinary program on Gabion's public API, which outlives dead ranks.

use std::path::{Path, PathBuf};

use gabion::blocks::{BlockId, Context, Master, Progress, QueueLoad, SpillPolicy, Step, Tally};
use gabion::group::{Mode, Name, Process, Tag};
use gabion::io::{File, Options};
use gabion::{Error, Rank, Result, World};
use gabion_tests::mix;

use super::disk::SpillStorage;
use super::model::{self, Token};
use super::network::Host;
use super::plan::{Phase, Plan};

pub(super) const GIVING_UP: &str = "the program gives up";
const CHECKPOINT: &str = "checkpoint";
const TAG: Tag = Tag(2);

type Blocks = Master<Vec<u64>>;

pub(super) struct Program<'a> {
    pub(super) plan: &'a Plan,
    pub(super) folder: &'a Path,
    pub(super) host: &'a Host,
}

struct Eager;

impl SpillPolicy for Eager {
    fn should_spill(&self, _: &QueueLoad) -> bool {
        true
    }
}

/// Returns each world writes a set of its own. The draft of a dead head names this test's process,
/// so it would keep the next world from using the same name.
pub(super) fn set_path(folder: &Path, rank_count: u32) -> PathBuf {
    folder.join(format!("set-of-{rank_count}"))
}

/// Takes a block's messages, and sends to `targets`.
fn trade(
    block: &mut [u64],
    link: &mut Context<'_>,
    targets: impl Iterator<Item = BlockId>,
) -> Result<()> {
    link.receive(|from, words| model::absorb(&mut block[0], from.block(), words))?;
    model::messages(&mut block[0], targets)
        .into_iter()
        .try_for_each(|(to, words)| link.send(to, words))
}

/// Has the blocks take all messages of both kinds.
fn settle(blocks: &mut Blocks) -> Result<()> {
    blocks.for_each(|block, link| trade(block, link, [].into_iter()))?;
    blocks.exchange()?;
    blocks.for_each(|block, link| trade(block, link, [].into_iter()))
}

impl Program<'_> {
    /// Returns the digests of all blocks.
    pub(super) fn run(&self, world: &World) -> Result<Vec<u64>> {
        match self.attempt(world) {
            Err(Error::RankLost { .. }) if self.plan.server_count == 0 => {
                let survivors = world.shrink()?;
                self.host.note("a shrunk world");
                survivors.run(|survivors| self.run(survivors))
            }
            outcome => outcome,
        }
    }

    fn attempt(&self, world: &World) -> Result<Vec<u64>> {
        let (plan, mut first_phase) = (self.plan, 0);
        let checkpoint = self.folder.join(CHECKPOINT);
        let has_checkpoint = world.broadcast(Rank::HEAD, || Ok(checkpoint.exists()))?;
        // No rank waits for another to build its master, so packets can come early.
        let mut blocks = self.build(world)?;
        if has_checkpoint {
            first_phase = blocks.restore(File::open(world, &checkpoint)?)?;
            self.host.note("a restored checkpoint");
        } else {
            let link = |id| model::ring(plan, id).into_iter().collect();
            blocks.add_all(plan.block_count, link, |id| Ok(model::new_block(id)))?;
        }
        for (index, &phase) in plan.phases.iter().enumerate().skip(first_phase) {
            if plan.faults.failure == Some((world.rank().0, index)) {
                self.host.note("a failing program");
                return Err(Error::other(GIVING_UP));
            }
            self.take(phase, index, &mut blocks)?;
        }
        settle(&mut blocks)?;
        let digests = Tally::new();
        blocks.for_each(|block, link| {
            assert!(
                block[1..] == model::new_block(link.id())[1..],
                "a block's padding has changed"
            );
            digests.add(link.id(), vec![block[0]]);
            Ok(())
        })?;
        Ok(digests.all_reduce(world, |a, b| [a, b].concat())?.expect("there is a block"))
    }

    fn build(&self, world: &World) -> Result<Blocks> {
        let mut builder = Master::builder(world).in_flight_bytes(self.plan.window_bytes);
        if let Some(bytes) = self.plan.budget_bytes {
            builder = builder.memory_bytes(bytes);
        }
        if let Some(count) = self.plan.resident_count {
            builder = builder.resident_blocks(count);
        }
        if self.plan.spills_eagerly {
            builder = builder.spill_policy(Eager);
        }
        builder.storage(SpillStorage::new(self.host, self.plan)).build()
    }

    fn take(&self, phase: Phase, index: usize, blocks: &mut Blocks) -> Result<()> {
        let (plan, world) = (self.plan, blocks.world().clone());
        match phase {
            Phase::Round { is_exchanged } => {
                blocks.for_each(|block, link| {
                    let targets = model::any_targets(plan, block[0]);
                    trade(block, link, targets)
                })?;
                if is_exchanged { blocks.exchange() } else { Ok(()) }
            }
            Phase::Iterate(step_count) => {
                blocks.exchange()?;
                blocks.iterate(step_count, |block, link, _| {
                    trade(block, link, model::ring(plan, link.id()).into_iter())
                })
            }
            Phase::Reduce { pattern, has_barriers } => {
                let work = |block: &mut Vec<u64>, link: &mut Context<'_>, step: &Step<'_>| {
                    trade(block, link, step.outgoing())
                };
                blocks.exchange()?;
                if has_barriers {
                    blocks.reduce(pattern, &model::schedule(plan), work)
                } else {
                    blocks.iterate_reduction(pattern, &model::schedule(plan), work)
                }
            }
            Phase::Tokens => self.pass_tokens(blocks),
            Phase::Move => {
                let rank_of = |id: BlockId| mix(plan.seed ^ mix(index as u64) ^ u64::from(id.0));
                let to = |id| (id, Rank((rank_of(id) % u64::from(world.rank_count())) as u32));
                blocks.move_blocks(Vec::from_iter(blocks.ids().map(to)))
            }
            Phase::Balance => blocks.balance_by(|block| block[0] % 100).map(drop),
            Phase::Checkpoint => {
                blocks.checkpoint(File::create(&world, self.folder.join(CHECKPOINT))?, &(index + 1))
            }
            Phase::Write => self.write(blocks),
            Phase::Collectives => collectives(&world, index),
            Phase::Launch(mode) => match launch(&world, mode) {
                // The launch may hear of a death first, from its own protocol.
                Err(Error::Group(error)) => world.barrier().and(Err(error.into())),
                outcome => outcome.and_then(|()| world.barrier()),
            },
        }
    }

    fn pass_tokens(&self, blocks: &mut Blocks) -> Result<()> {
        settle(blocks)?;
        blocks.for_each(|_, link| link.send(link.id(), &[model::first_token(link.id())]))?;
        blocks.iexchange(|block, link| {
            for token in link.concatenate::<Token>()? {
                if let Some((to, token)) = model::pass_on(self.plan, &mut block[0], token) {
                    link.send(to, &[token])?;
                }
            }
            Ok(Progress::Idle)
        })
    }

    fn write(&self, blocks: &mut Blocks) -> Result<()> {
        let (plan, world) = (self.plan, blocks.world().clone());
        let mut options =
            Options::new().subfiles(plan.subfile_count).stripe_bytes(plan.stripe_bytes);
        if let Some(placement) = &plan.placement {
            options = options.placement(placement.clone());
        }
        let file = options.create_set(&world, set_path(self.folder, world.rank_count()))?;
        let offset_of = |id: BlockId| u64::from(id.0) * plan.part_bytes;
        blocks.for_each(|block, link| {
            // Nobody waits for the first write, which the second must overwrite.
            drop(file.start_write(offset_of(link.id()), vec![0xee; plan.part_bytes as usize])?);
            file.write_at(offset_of(link.id()), &model::part(plan, block[0]))
        })?;
        world.barrier()?;
        blocks.for_each(|block, link| {
            let ([next, _], mut part) =
                (model::ring(plan, link.id()), vec![0; plan.part_bytes as usize]);
            file.read_at(offset_of(next), &mut part)?;
            model::absorb(&mut block[0], next, &[model::checksum(&part)]);
            Ok(())
        })?;
        if world.rank().0 == world.rank_count() - 1 {
            file.write_at(model::end_mark_offset(plan), &[model::END_MARK])?;
        }
        file.close()
    }
}

fn collectives(world: &World, index: usize) -> Result<()> {
    let (rank, count) = (u64::from(world.rank().0), u64::from(world.rank_count()));
    for round in 0..5 {
        let (root, mut value) = ((index as u64 + round) % count, [rank + round]);
        world.broadcast_slice(Rank(root as u32), &mut value)?;
        assert_eq!(value, [root + round]);
    }
    let mut sums = vec![rank + 1; [1, 3000][index % 2]];
    world.all_reduce_slice(&mut sums, |a, b| a + b)?;
    assert!(sums.iter().all(|&sum| sum == count * (count + 1) / 2));
    let in_order = Vec::from_iter(0..count);
    assert_eq!(world.all_gather(&rank)?, in_order);
    assert_eq!(world.all_reduce_pairwise(vec![rank], |a, b| [a, b].concat())?, in_order);
    Ok(())
}

/// Runs a launch. Every process must get all broadcasts in one order, and every attribute.
fn launch(world: &World, mode: Mode) -> Result<()> {
    let process = Process::builder(world).mode(mode).join()?;
    let (own, job) = (process.name(), process.job()?);
    process.set_attribute("vpid", own.vpid.to_le_bytes());
    process.xcast(own.job, TAG, vec![own.vpid as u8; 1 + 3000 * (own.vpid as usize % 2)])?;
    let mut order = Vec::new();
    for _ in 0..world.rank_count() {
        let delivery = process.receive(Name::ANY, TAG)?;
        assert!(delivery.bytes.iter().all(|&byte| u32::from(byte) == delivery.from.vpid));
        order.push(delivery.bytes[0]);
    }
    assert!(job.allgather(&order)?.iter().all(|theirs| theirs == order), "the orders differ");
    job.modex()?;
    for name in job.names() {
        assert_eq!(process.attribute(name, "vpid").unwrap(), &name.vpid.to_le_bytes()[..]);
    }
    Ok(())
}
