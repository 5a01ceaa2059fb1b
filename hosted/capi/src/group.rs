//! Broadcasts, fences and attributes. All ranks are one job, so a process is named by its rank.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use gabion::group::{
    Bytes, Contributions, Event, Fence, GroupError, Mode, Name, Process, ProcessBuilder, Tag,
};
use gabion::{Error, Result};

use crate::argument::{Growable, In, Out, Owned, given, refusal, with};
use crate::bytes::gabion_bytes;
use crate::status::{Failure, GABION_ERROR_TIMEOUT, gabion_status, guard};
use crate::world::gabion_world;

/// One rank's member of a group of all ranks. A failed call leaves the world standing.
pub struct gabion_group(Process);

/// As a sender, stands for any rank.
pub const GABION_ANY_RANK: u32 = 0xffff_ffff;
/// As a timeout, waits until there is an outcome.
pub const GABION_FOREVER: u32 = 0xffff_ffff;

/// No rank has departed.
pub const GABION_DEPARTURE_NONE: u32 = 0;
/// The rank has left in good order.
pub const GABION_DEPARTURE_LEFT: u32 = 1;
/// The rank has died, or has lost its connection to the group.
pub const GABION_DEPARTURE_LOST: u32 = 2;

/// The news that a rank is no longer in the group.
#[repr(C)]
pub struct gabion_departure {
    /// A `GABION_DEPARTURE_` constant.
    pub kind: u32,
    /// The rank.
    pub rank: u32,
}

/// How a group is made.
#[repr(C)]
pub struct gabion_group_options<'a> {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The tree: "direct", "linear", "binomial", "chain" or "radix-N". Default: the world's.
    pub mode: In<'a, c_char>,
}

// SAFETY: It holds only an integer and a pointer, of one size.
unsafe impl Growable for gabion_group_options<'_> {}

/// Who meets in a barrier, an allgather or a fence, and for how long.
#[repr(C)]
pub struct gabion_fence_options<'a> {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The ranks, in an order that all of them give. Default: all ranks.
    pub ranks: In<'a, u32>,
    /// The length of `ranks`.
    pub rank_count: usize,
    /// The call fails for all of the ranks if it has not ended after this time. Default: no limit.
    pub timeout_ms: u32,
    /// Threads or libraries whose calls have no fixed order among each other use different numbers.
    pub context: u32,
}

// SAFETY: It holds only integers and a pointer, and the last two fill a word.
unsafe impl Growable for gabion_fence_options<'_> {}

impl gabion_group {
    fn name(&self, rank: u32) -> Result<Name> {
        let job = self.0.name().job;
        match self.0.job_size(job) {
            Some(size) if rank < size => Ok(job.process(rank)),
            _ => Err(refusal(format!("there is no rank {rank}"))),
        }
    }

    fn meet(
        &self,
        options: &In<'_, gabion_fence_options<'_>>,
        enter: impl FnOnce(Fence<'_, '_>) -> Result<Contributions>,
    ) -> Result<Contributions> {
        let options = options.options("options")?;
        let mut group = match options.ranks.slice(options.rank_count, "ranks")? {
            [] => self.0.job()?,
            ranks => {
                let names = ranks.iter().map(|&rank| self.name(rank));
                self.0.group(names.collect::<Result<Vec<_>>>()?)?
            }
        };
        if options.context != 0 {
            group = group.context(options.context)?;
        }
        enter(with(group.fence(), given(options.timeout_ms).map(timeout), Fence::timeout))
    }
}

fn timeout(milliseconds: u32) -> Duration {
    match milliseconds {
        GABION_FOREVER => Duration::MAX,
        _ => Duration::from_millis(milliseconds.into()),
    }
}

/// Joins a new group of all ranks. The caller owns `*group`, until `gabion_group_leave`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_join(
    world: In<'_, gabion_world>,
    options: In<'_, gabion_group_options<'_>>,
    group: Out<'_, *mut gabion_group>,
) -> gabion_status {
    let join = || {
        let mode = options.options("options")?.mode;
        let mode = mode.optional_path().map(|_| mode.message().parse::<Mode>()).transpose();
        let mode = mode.map_err(|cause| refusal(cause.to_string()))?;
        with(Process::builder(&world.get("world")?.world), mode, ProcessBuilder::mode).join()
    };
    guard(|| group.create("group", || join().map(gabion_group)))
}

/// Waits until this rank's broadcasts are everywhere, leaves and frees the handle. Fences that
/// need this rank fail from then on.
///
/// Any thread may call it, once no other uses the group.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_leave(group: Owned<gabion_group>) -> gabion_status {
    guard(|| group.take("group")?.0.flush())
}

/// Stops this rank's member dead and frees the handle. To the others the rank is lost. It is for a
/// program that cannot go on, and for testing what the others then do.
///
/// Any thread may call it, once no other uses the group.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_crash(group: Owned<gabion_group>) -> gabion_status {
    guard(|| {
        group.take("group")?.0.crash();
        Ok(())
    })
}

/// Waits at most `timeout_ms` for the next departure of another rank, and stores it. All ranks get
/// the same departures, in the same order.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_next_departure(
    group: In<'_, gabion_group>,
    timeout_ms: u32,
    departure: Out<'_, gabion_departure>,
) -> gabion_status {
    let next = || {
        let process = &group.get("group")?.0;
        loop {
            let (kind, name) = match process.event_within(timeout(timeout_ms))? {
                None => return Ok(gabion_departure { kind: GABION_DEPARTURE_NONE, rank: 0 }),
                Some(Event::Left(name)) => (GABION_DEPARTURE_LEFT, name),
                Some(Event::Lost(name)) => (GABION_DEPARTURE_LOST, name),
                Some(_) => continue,
            };
            // The loss of a daemon is followed by that of each of its ranks.
            if name.job == process.name().job {
                return Ok(gabion_departure { kind, rank: name.vpid });
            }
        }
    };
    guard(|| departure.put("departure", next))
}

/// Sends a copy of `data` to every rank, this one too. All get all broadcasts in the same order.
/// The tags 14 to 17 are reserved.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_broadcast(
    group: In<'_, gabion_group>,
    tag: u32,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        let process = &group.get("group")?.0;
        let data = data.bytes(bytes, "data")?;
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes).map_err(|_| GroupError::TooLong { bytes: bytes as u64 })?;
        copy.extend_from_slice(data);
        process.xcast(process.name().job, Tag(tag), copy)
    })
}

/// Waits at most `timeout_ms` for the next broadcast on `tag` from the rank `from`, and stores who
/// sent it. The caller owns `*received`, until `gabion_bytes_free`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_receive(
    group: In<'_, gabion_group>,
    from: u32,
    tag: u32,
    timeout_ms: u32,
    sender: Out<'_, u32>,
    received: Out<'_, *mut gabion_bytes>,
) -> gabion_status {
    let receive = || {
        let group = group.get("group")?;
        let mut bytes = Bytes::new();
        let from = if from == GABION_ANY_RANK { Name::ANY } else { group.name(from)? };
        let late = || Error::other(Failure::new(GABION_ERROR_TIMEOUT, "no broadcast came in time"));
        sender.put("sender", || {
            let delivery =
                group.0.receive_within(from, Tag(tag), timeout(timeout_ms))?.ok_or_else(late)?;
            bytes = delivery.bytes;
            Ok(delivery.from.vpid)
        })?;
        Ok(gabion_bytes::One(bytes))
    };
    guard(|| received.create("received", receive))
}

/// Returns once every rank of `options` has entered. All of them get the same status.
///
/// Collective over those ranks.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_barrier(
    group: In<'_, gabion_group>,
    options: In<'_, gabion_fence_options<'_>>,
) -> gabion_status {
    guard(|| group.get("group")?.meet(&options, |fence| fence.wait()).map(drop))
}

/// As a barrier that gives each rank every rank's `data`, which may differ in length. The caller
/// keeps `data`, and owns `*received` until `gabion_bytes_free`.
///
/// Collective over those ranks.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_allgather(
    group: In<'_, gabion_group>,
    options: In<'_, gabion_fence_options<'_>>,
    data: In<'_, c_void>,
    bytes: usize,
    received: Out<'_, *mut gabion_bytes>,
) -> gabion_status {
    let gather = || {
        let data = data.bytes(bytes, "data")?;
        group.get("group")?.meet(&options, |fence| fence.allgather(data).wait())
    };
    guard(|| received.create("received", || gather().map(gabion_bytes::Each)))
}

/// As a barrier that gives each rank the attributes that every rank has set.
///
/// Collective over those ranks.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_fence(
    group: In<'_, gabion_group>,
    options: In<'_, gabion_fence_options<'_>>,
) -> gabion_status {
    guard(|| group.get("group")?.meet(&options, |fence| fence.modex().wait()).map(drop))
}

/// Keeps copies of the UTF-8 `key` and of `data`, for later fences and commits.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_set_attribute(
    group: In<'_, gabion_group>,
    key: In<'_, c_char>,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        group.get("group")?.0.set_attribute(key.text("key")?, data.bytes(bytes, "data")?);
        Ok(())
    })
}

/// Lets other ranks get the attributes that this rank has set, without a fence.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_commit(group: In<'_, gabion_group>) -> gabion_status {
    guard(|| group.get("group")?.0.commit())
}

/// Stores the attribute `key` of `rank`, or null if there is none. If no fence has brought it and
/// `timeout_ms` is not 0, it waits that long for `rank` to commit. The caller owns `*received`,
/// until `gabion_bytes_free`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_group_get_attribute(
    group: In<'_, gabion_group>,
    rank: u32,
    key: In<'_, c_char>,
    timeout_ms: u32,
    received: Out<'_, *mut gabion_bytes>,
) -> gabion_status {
    let get = || {
        let group = group.get("group")?;
        let key = key.text("key")?;
        match timeout_ms {
            0 => Ok(group.0.attribute(group.name(rank)?, key)),
            _ => group.0.fetch(group.name(rank)?, key, timeout(timeout_ms)),
        }
    };
    guard(|| received.offer("received", || Ok(get()?.map(gabion_bytes::One))))
}
