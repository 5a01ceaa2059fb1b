//! What all workers share: the core's queue, and the clients. One lock guards it, and is never held
//! during a call to the storage.

use gabion_accel::rings::{Region, ServiceEnd};
use gabion_core::io::offload::Place;
use gabion_core::io::{Fault, Queue, Reply, Statistics, Ticket};
use heapless::Vec;
use lock_api::{Mutex, RawMutex};

use crate::session::{Admitted, Chore, Job, Session};
use crate::{Event, Platform};

const QUEUE_CAPACITY: usize = 512;
/// Each client's turn at a queue that is short of room.
const MAX_INTAKE_COUNT: u32 = 64;
const MAX_RUN_COUNT: usize = 64;
const MAX_RUN_BYTES: u32 = 256 << 10;

/// Requests that have started, each of which continues the one before in its file.
pub(crate) type Run = Vec<(Ticket, Job), MAX_RUN_COUNT>;

/// The state of one concentrator, behind a lock of kind `R`.
#[derive(Debug)]
pub struct Service<R: RawMutex>(pub(crate) Mutex<R, State>);

#[derive(Debug)]
pub(crate) struct State {
    queue: Queue<Job, QUEUE_CAPACITY>,
    sessions: [Option<Session>; Region::PAIR_COUNT],
    /// The pair that is looked at first.
    turn: usize,
}

impl<R: RawMutex> Service<R> {
    /// A service without clients.
    pub const fn new() -> Self {
        let sessions = [const { None }; Region::PAIR_COUNT];
        Self(Mutex::new(State { queue: Queue::new(), sessions, turn: 0 }))
    }
}

impl<R: RawMutex> Default for Service<R> {
    fn default() -> Self {
        Self::new()
    }
}

/// The world around the state.
pub(crate) struct Outside<'a, P> {
    pub(crate) region: &'a Region,
    pub(crate) epoch: u32,
    pub(crate) platform: &'a P,
}

impl<P: Platform> Outside<'_, P> {
    fn publish(&self, session: &mut Session) {
        session.end.publish(self.region).inspect(|word| self.platform.wake(word));
    }
}

impl State {
    /// Takes in what the clients have sent, up to the first chore, which the caller must do. While
    /// there is plenty to start, it leaves the rings alone, so that it reads them in larger batches.
    pub(crate) fn take_in(&mut self, outside: &Outside<'_, impl Platform>) -> Option<Chore> {
        if self.queue.has_candidates() && self.queue.len() > MAX_RUN_COUNT {
            return None;
        }
        let first = self.turn;
        (first..Region::PAIR_COUNT).chain(0..first).find_map(|pair| {
            let is_over = |old: &mut Session| old.end.is_left(outside.region) && !old.has_files();
            if self.sessions[pair].take_if(is_over).is_some() {
                outside.platform.log(pair, Event::Detached);
            }
            if self.sessions[pair].is_none() {
                let end = ServiceEnd::accept(outside.region, pair, outside.epoch)?;
                self.sessions[pair] = Some(Session::new(end, pair));
                outside.platform.log(pair, Event::Attached);
            }
            self.attend(outside, pair)
        })
    }

    fn attend(&mut self, outside: &Outside<'_, impl Platform>, pair: usize) -> Option<Chore> {
        let (Outside { region, platform, .. }, session) = (outside, self.sessions[pair].as_mut()?);
        let was_garbled = session.end.is_garbled();
        let waiting = (!session.end.is_left(region)).then(|| session.end.waiting_count(region));
        let Some(Ok(waiting_count)) = waiting else {
            (session.end.is_garbled() && !was_garbled).then(|| platform.log(pair, Event::Garbled));
            return session.close_one();
        };
        let count = waiting_count.min((QUEUE_CAPACITY - self.queue.len()) as u32);
        if count == 0 {
            return None;
        }
        self.turn = (pair + 1) % Region::PAIR_COUNT;
        let (now_ns, mut chore, mut queued_count) = (platform.now_ns(), None, 0);
        for _ in 0..count {
            let (id, outcome) = match session.take(region) {
                Ok(Admitted::Request(request, job)) => {
                    assert!(self.queue.handle_request(request, job, now_ns).is_ok());
                    queued_count += 1;
                    if queued_count == MAX_INTAKE_COUNT { break } else { continue }
                }
                Ok(Admitted::Chore(admitted)) => {
                    chore = Some(admitted);
                    break;
                }
                Ok(Admitted::Statistics(id, place)) => {
                    (id, report(self.queue.statistics(), region, pair, place))
                }
                Err((id, fault)) => (id, Err(fault)),
            };
            session.end.reply(region, Reply { id, outcome });
        }
        outside.publish(session);
        chore
    }

    /// Starts a request that is ready, and those that continue it.
    pub(crate) fn start_run(&mut self, run: &mut Run, platform: &impl Platform) {
        if !self.queue.has_candidates() {
            return;
        }
        let (now_ns, mut bytes) = (platform.now_ns(), 0);
        while !run.is_full() && bytes < MAX_RUN_BYTES {
            let next = match run.last() {
                None => self.queue.poll_ready(now_ns),
                Some((last, _)) => self.queue.poll_adjacent(&last.request(), now_ns),
            };
            let Some(next) = next else { return };
            bytes += next.1.place.bytes;
            assert!(run.push(next).is_ok());
        }
    }

    /// Ends some requests of one client.
    pub(crate) fn end_requests(
        &mut self,
        outside: &Outside<'_, impl Platform>,
        pair: usize,
        ended: impl Iterator<Item = (Ticket, Job, Result<u64, Fault>)>,
    ) {
        let session = self.sessions[pair].as_mut().expect("a session outlasts its requests");
        let now_ns = outside.platform.now_ns();
        for (ticket, job, outcome) in ended {
            session.end_request(outside.region, job, Reply { id: ticket.request().id(), outcome });
            self.queue.handle_done(ticket, now_ns);
        }
        outside.publish(session);
    }

    pub(crate) fn end_chore(
        &mut self,
        outside: &Outside<'_, impl Platform>,
        chore: Chore,
        outcome: Result<u64, Fault>,
    ) {
        let session = self.sessions[chore.key.pair()].as_mut();
        let session = session.expect("a session outlasts its chores");
        session.end_chore(outside.region, chore, outcome);
        outside.publish(session);
    }
}

fn report(counters: Statistics, region: &Region, pair: usize, place: Place) -> Result<u64, Fault> {
    let bytes = counters.to_bytes();
    let span =
        ServiceEnd::span(region, pair, place).filter(|span| span.byte_count() == bytes.len());
    span.ok_or(Fault::BadPlace)?.copy_from(&bytes);
    Ok(0)
}
