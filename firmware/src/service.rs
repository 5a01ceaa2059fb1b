//! What all workers share: the core's concentrator, and the clients. One lock guards it, and is
//! never held during a call to the storage.

use gabion_accel::rings::{Region, ServiceEnd};
use gabion_core::driver::io::{Concentrator, Fault, Reply, Running};
use gabion_core::io::Statistics;
use gabion_core::io::offload::Place;
use heapless::Vec;
use lock_api::{Mutex, RawMutex};

use crate::session::{Change, ClientRequest, Session, Taken};
use crate::{Event, Platform};

const QUEUE_CAPACITY: usize = 512;
/// At most this many commands of one client are taken before the next client gets a turn.
const MAX_INTAKE_COUNT: u32 = 64;
const MAX_BATCH_COUNT: usize = 64;

/// Requests that have started.
pub(crate) type Batch = Vec<(Running, ClientRequest), MAX_BATCH_COUNT>;

/// The state of one concentrator, behind a lock of kind `R`.
#[derive(Debug)]
pub struct Service<R: RawMutex>(pub(crate) Mutex<R, State>);

#[derive(Debug)]
pub(crate) struct State {
    concentrator: Concentrator<ClientRequest, QUEUE_CAPACITY>,
    sessions: [Option<Session>; Region::PAIR_COUNT],
    /// The pair that is looked at first.
    turn: usize,
}

impl<R: RawMutex> Service<R> {
    /// Creates a service without clients.
    pub const fn new() -> Self {
        let sessions = [const { None }; Region::PAIR_COUNT];
        Self(Mutex::new(State { concentrator: Concentrator::new(), sessions, turn: 0 }))
    }
}

impl<R: RawMutex> Default for Service<R> {
    fn default() -> Self {
        Self::new()
    }
}

/// What the state needs to reach its clients: the shared memory and the platform.
pub(crate) struct Outside<'a, P> {
    pub(crate) region: &'a Region,
    pub(crate) epoch: u32,
    pub(crate) platform: &'a P,
}

impl<P: Platform> Outside<'_, P> {
    fn publish(&self, session: &mut Session) {
        if let Some(word) = session.end.publish(self.region) {
            self.platform.wake(word);
        }
    }
}

impl State {
    /// Takes in what the clients have sent, up to the first change of a handle, which the caller
    /// must do. While there is plenty to start, it leaves the rings alone, so that it reads them in
    /// larger batches.
    pub(crate) fn take_in(&mut self, outside: &Outside<'_, impl Platform>) -> Option<Change> {
        if self.concentrator.has_candidates() && self.concentrator.len() > MAX_BATCH_COUNT {
            return None;
        }
        let first = self.turn;
        for pair in (first..Region::PAIR_COUNT).chain(0..first) {
            let is_over =
                |old: &mut Session| old.end.is_left(outside.region) && old.handles.are_closed();
            if self.sessions[pair].take_if(is_over).is_some() {
                outside.platform.log(pair, Event::Detached);
            }
            if self.sessions[pair].is_none() {
                let Some(end) = ServiceEnd::accept(outside.region, pair, outside.epoch) else {
                    continue;
                };
                self.sessions[pair] = Some(Session::new(end, pair));
                outside.platform.log(pair, Event::Attached);
            }
            if let Some(change) = self.take_from(outside, pair) {
                return Some(change);
            }
        }
        None
    }

    fn take_from(&mut self, outside: &Outside<'_, impl Platform>, pair: usize) -> Option<Change> {
        let Outside { region, platform, .. } = outside;
        let session = self.sessions[pair].as_mut()?;
        let was_garbled = session.end.is_garbled();
        if session.end.is_left(region) {
            return session.close_one();
        }
        let Ok(waiting_count) = session.end.waiting_count(region) else {
            if !was_garbled {
                platform.log(pair, Event::Garbled);
            }
            return session.close_one();
        };
        if waiting_count == 0 || !self.concentrator.has_room() {
            return None;
        }
        self.turn = (pair + 1) % Region::PAIR_COUNT;
        let now_ns = platform.now_ns();
        let mut change = None;
        for _ in 0..waiting_count.min(MAX_INTAKE_COUNT) {
            if !self.concentrator.has_room() {
                break;
            }
            let (id, outcome) = match session.take(region) {
                Ok(Taken::Request(taken)) => {
                    let command = taken.request.into();
                    let account = Some(&mut session.account);
                    match self.concentrator.admit(&command, taken.file, None, account) {
                        Ok(admitted) => {
                            session.handles.hold(taken.key.handle());
                            self.concentrator.enqueue(admitted, taken, now_ns);
                            continue;
                        }
                        Err(fault) => (taken.request.id(), Err(fault)),
                    }
                }
                Ok(Taken::Change(taken)) => {
                    change = Some(taken);
                    break;
                }
                Ok(Taken::Statistics(id, place)) => {
                    (id, report(self.concentrator.statistics(), region, pair, place))
                }
                Err((id, fault)) => (id, Err(fault)),
            };
            session.end.reply(region, Reply { id, outcome });
        }
        outside.publish(session);
        change
    }

    pub(crate) fn start_batch(&mut self, batch: &mut Batch, now_ns: u64) {
        self.concentrator.poll_batch(MAX_BATCH_COUNT, now_ns, |running, taken| {
            assert!(batch.push((running, taken)).is_ok());
        });
    }

    /// Ends some requests of one client, from a batch that started at `start_ns`.
    pub(crate) fn end_requests(
        &mut self,
        outside: &Outside<'_, impl Platform>,
        pair: usize,
        start_ns: u64,
        ended: impl Iterator<Item = (Running, ClientRequest, Result<u64, Fault>)>,
    ) {
        let session = self.sessions[pair].as_mut().expect("a session outlasts its requests");
        let now_ns = outside.platform.now_ns();
        for (running, taken, outcome) in ended {
            session.handles.release(taken.key.handle());
            session.end.reply(outside.region, Reply { id: taken.request.id(), outcome });
            self.concentrator.handle_done(running, Some(&mut session.account), now_ns);
        }
        self.concentrator.handle_batch_time(now_ns - start_ns);
        outside.publish(session);
    }

    pub(crate) fn end_change(
        &mut self,
        outside: &Outside<'_, impl Platform>,
        change: Change,
        outcome: Result<u64, Fault>,
    ) {
        let session = self.sessions[change.key.pair()].as_mut();
        let session = session.expect("a session outlasts the changes of its handles");
        session.end_change(outside.region, change, outcome);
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
