use std::time::Duration;

use gabion::group::{Event, GroupError, JobId, Mode, ModeRule, Name, Process, Tag};
use gabion::{Error, Result};

use crate::Stage;

const TAG: Tag = Tag(2);
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub(crate) fn refusal<T: std::fmt::Debug>(result: Result<T>) -> GroupError {
    match result {
        Err(Error::Group(error)) => error,
        other => panic!("{other:?}"),
    }
}

pub(crate) fn broadcasts_reach_their_job_in_one_order_in_every_mode(stage: &Stage) {
    let modes = [Mode::Direct, Mode::Chain, Mode::Binomial].map(ModeRule::from);
    for (index, rule) in modes.into_iter().chain([ModeRule::default()]).enumerate() {
        stage.run(|world| {
            let (rank, count) = (world.rank().0, world.rank_count());
            let builder = Process::builder(world).mode(rule).compress(index == 1);
            let process =
                if rank == 4 { builder.tool() } else { builder.job(1 + rank as u16 % 2) }.join()?;
            let payload =
                |rank: u32| vec![rank as u8; [9 << 20, 0, 600_000, 3, 20_000][rank as usize]];
            process.xcast(JobId::ANY, TAG, payload(rank))?;
            process.xcast(process.daemons(), Tag::DAEMON_COMMAND, "go")?;
            process.flush()?;
            let mut order = Vec::new();
            for _ in (0..count).filter(|_| rank != 4) {
                let delivery = process.receive(Name::ANY, TAG)?;
                order.push(process.rank_of(delivery.from).unwrap().0);
                assert!(delivery.bytes == payload(order[order.len() - 1]));
            }
            assert_eq!(process.daemon().is_some(), rank % 2 == 0);
            if let Some(daemon) = process.daemon() {
                (0..count)
                    .try_for_each(|_| daemon.receive(Name::ANY, Tag::DAEMON_COMMAND).map(drop))?;
                assert_eq!(daemon.receive_within(Name::ANY, TAG, Duration::ZERO)?, None);
            }
            let orders = world.all_gather(&order)?;
            assert!(orders.iter().take(4).all(|order| *order == orders[0]));
            Ok(())
        });
    }
}

pub(crate) fn groups_and_contexts_overlap_without_mixing(stage: &Stage) {
    stage.run(|world| {
        let process = Process::builder(world).job(1 + world.rank().0 as u16 % 2).join()?;
        let names = |job: JobId| (0..process.job_size(job).unwrap()).map(move |v| job.process(v));
        let all =
            process.group(Vec::from_iter(process.jobs().flat_map(names)).into_iter().rev())?;
        let half = all.split(process.name().vpid % 2)?;
        assert!(
            half.names().eq(all.names().filter(|name| name.vpid % 2 == process.name().vpid % 2))
        );
        let mut groups = [all.context(1)?, all, half, process.job()?].map(Some);
        let word =
            |name: Name, index: usize| format!("{name} in {index}").repeat(name.vpid as usize % 2);
        let mut pending = Vec::new();
        // Each rank enters in an order of its own.
        for index in (0..4).map(|step| (step + world.rank().index()) % 4) {
            let group = groups[index].take().unwrap();
            drop(group.fence().start()?);
            let fence = group.fence().allgather(word(process.name(), index).as_bytes()).start()?;
            pending.push((group, index, fence));
        }
        for (group, index, mut fence) in pending {
            while index == 0 && !fence.is_done() {
                std::thread::yield_now();
            }
            assert!(
                group.names().map(|name| word(name, index).into_bytes()).eq(fence.wait()?.iter())
            );
        }
        world.barrier()
    });
}

pub(crate) fn attributes_travel_by_modex_and_by_fetch(stage: &Stage) {
    stage.run(|world| {
        let process = Process::builder(world).join()?;
        let (own, job) = (process.name(), process.job()?);
        let peer = own.job.process((own.vpid + 1) % world.rank_count());
        process.set_attribute("name", own.to_string());
        job.modex()?;
        assert!(
            job.names()
                .all(|name| process.attribute(name, "name") == Some(name.to_string().into()))
        );
        let too_early = process.fetch(peer, "blob", Duration::from_millis(1));
        assert_eq!(refusal(too_early), GroupError::TimedOut { missing: peer });
        job.barrier()?;
        process.set_attribute("blob", vec![own.vpid as u8; 40_000]);
        process.commit()?;
        assert_eq!(
            process.fetch(peer, "blob", Duration::MAX)?.unwrap(),
            vec![peer.vpid as u8; 40_000]
        );
        assert_eq!(process.fetch(peer, "none", PATIENCE)?, None);
        job.barrier()?;
        process.purge();
        assert_eq!(process.attribute(peer, "blob"), None);
        Ok(())
    });
}

pub(crate) fn a_deadline_fails_every_participant_alike(stage: &Stage) {
    stage.run(|world| {
        let process = Process::builder(world).join()?;
        let (job, is_late) = (process.job()?, world.rank().0 == 1);
        if is_late {
            world.barrier()?;
        }
        let fence = if world.rank().0 == 0 {
            job.fence().timeout(Duration::from_millis(20))
        } else {
            job.fence()
        };
        let outcome = fence.wait().map(drop).map_err(|error| error.to_string());
        if !is_late {
            world.barrier()?;
        }
        let timed_out = Err("timed out waiting for process 1 of job 1".to_owned());
        assert_eq!(outcome, if world.rank_count() == 1 { Ok(()) } else { timed_out });
        job.barrier()
    });
}

pub(crate) fn a_member_that_is_gone_fails_fences_and_receives_by_name(stage: &Stage) {
    for crashes in [true, false].into_iter().filter(|_| stage.rank_count > 1) {
        stage.run(|world| {
            let process = Process::builder(world).join()?;
            let name = process.name().job.process(1);
            if process.name() == name {
                crashes.then(|| process.crash());
                return Ok(());
            }
            let (event, error) = if crashes {
                (Event::Lost(name), GroupError::Lost { name })
            } else {
                (Event::Left(name), GroupError::Left { name })
            };
            assert_eq!(refusal(process.job()?.barrier()), error);
            assert_eq!(refusal(process.receive(name, TAG)), error);
            assert_eq!(refusal(process.fetch(name, "key", PATIENCE)), error);
            assert_eq!(process.event_within(PATIENCE)?, Some(event));
            process.group(process.job()?.names().filter(|&other| other != name))?.barrier()
        });
    }
}

pub(crate) fn a_member_leaves_when_its_world_closes(stage: &Stage) {
    stage.run(|world| {
        let process = Process::builder(world).join()?;
        let name = process.name().job.process(stage.rank_count - 1);
        if process.name() != name {
            assert_eq!(refusal(process.job()?.barrier()), GroupError::Left { name });
        }
        world.clone().close()
    });
}

pub(crate) fn wrong_calls_are_refused_and_leave_the_launch_standing(stage: &Stage) {
    stage.run(|world| {
        let daemons = JobId::new(0, 0);
        assert_eq!(
            refusal(Process::builder(world).job(0).join()),
            GroupError::BadJob { job: daemons }
        );
        let process = Process::builder(world).join()?;
        let (own, job) = (process.name(), process.job()?);
        let stranger = own.job.process(99);
        assert_eq!(
            refusal(process.xcast(own.job, Tag(14), "")),
            GroupError::ReservedTag { tag: Tag(14) }
        );
        assert_eq!(refusal(process.group([own, own])), GroupError::Repeated { name: own });
        assert_eq!(
            refusal(process.group([own, stranger])),
            GroupError::UnknownProcess { name: stranger }
        );
        assert_eq!(
            refusal(process.receive(stranger, TAG)),
            GroupError::UnknownProcess { name: stranger }
        );
        assert_eq!(refusal(process.group([])), GroupError::Outsider { name: own });
        if world.rank_count() > 1 {
            let outcome = if own.vpid == 0 { job.modex() } else { job.barrier() };
            let text = refusal(outcome).to_string();
            assert!(
                text.ends_with("is in a barrier, while process 0 of job 1 is in a modex"),
                "{text}"
            );
        }
        if world.node_count() > 1 {
            let mode = if own.vpid == 1 { Mode::Chain } else { Mode::Linear };
            let text = Process::builder(world).mode(mode).join().unwrap_err().to_string();
            assert_eq!(
                text,
                "the ranks disagree on the tree: linear on rank 0, and chain on rank 1"
            );
        }
        job.barrier()
    });
}
