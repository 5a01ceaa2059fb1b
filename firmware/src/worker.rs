//! Carries out commands: the calls to the storage.

use core::fmt;

use gabion_accel::rings::{Region, ServiceEnd, Span};
use gabion_core::driver::io::{Fault, Op, Running, Step, Transfer, share_outcome};
use gabion_core::io::offload::{Name, Place};
use lock_api::RawMutex;

use crate::service::{Batch, Outside};
use crate::session::{Change, ClientRequest};
use crate::{Event, FileKey, Platform, Service, Storage};

/// A service with its memory, its storage and its platform. All cores or threads may share one.
pub struct Worker<'a, R: RawMutex, S, P> {
    service: &'a Service<R>,
    storage: &'a S,
    outside: Outside<'a, P>,
}

impl<'a, R: RawMutex, S: Storage, P: Platform> Worker<'a, R, S, P> {
    /// Opens `region` to clients. `wakes` says whether [`Platform::wake`] reaches them.
    pub fn announce(
        service: &'a Service<R>,
        region: &'a Region,
        storage: &'a S,
        platform: &'a P,
        wakes: bool,
    ) -> Self {
        Self {
            service,
            storage,
            outside: Outside { region, epoch: region.announce(wakes), platform },
        }
    }

    /// Does one piece of work, and says whether there was one. It must be polled to its end.
    pub async fn step(&self) -> bool {
        let mut batch = Batch::new();
        let start_ns = self.outside.platform.now_ns();
        let change = {
            let mut state = self.service.0.lock();
            let change = state.take_in(&self.outside);
            if change.is_none() {
                state.start_batch(&mut batch, start_ns);
            }
            change
        };
        if let Some(change) = change {
            let outcome = self.change(change).await;
            self.service.0.lock().end_change(&self.outside, change, outcome);
            return true;
        }
        let has_work = !batch.is_empty();
        while let Some(joined) = batch.chunk_by(|a, b| is_joined(&a.1, &b.1)).next() {
            let count = joined.len();
            let pair = joined[0].1.key.pair();
            let result = self.serve(joined).await;
            if let Err((_, fault)) = result {
                self.outside.platform.log(pair, Event::Failed(fault));
            }
            let mut outcome_of = share_outcome(result);
            let ended = batch
                .drain(..count)
                .map(|(running, taken)| (running, taken, outcome_of(&taken.request)));
            self.service.0.lock().end_requests(&self.outside, pair, start_ns, ended);
        }
        has_work
    }

    async fn change(&self, Change { key, opening, .. }: Change) -> Result<u64, Fault> {
        let Some((place, access)) = opening else {
            return self.storage.close(key).await.map(|()| 0);
        };
        // The client could change a name in the arena after it has been checked.
        let mut copy = [0; Name::MAX_BYTES];
        let copy = copy.get_mut(..place.bytes as usize).ok_or(Fault::BadName)?;
        self.span(key, place).copy_to(copy);
        self.storage.open(key, Name::new(copy)?, access).await
    }

    /// Serves joined transfers, or one request of another kind. An error says how far it came.
    async fn serve(&self, joined: &[(Running, ClientRequest)]) -> Result<u64, (u64, Fault)> {
        let ClientRequest { request, key, place, file } = joined[0].1;
        let bytes = joined.iter().map(|(_, taken)| taken.place.bytes).sum();
        let span = self.span(key, Place { bytes, ..place });
        let storage = self.storage;
        let outcome = match request.op() {
            Op::Read { offset, .. } => {
                let read = async |done, rest| storage.read(key, offset + done, rest).await;
                Ok(self.drive(Transfer::read(bytes.into()), span, read).await?)
            }
            Op::Write { offset, .. } => {
                let write = async |done, rest| storage.write(key, offset + done, rest).await;
                self.drive(Transfer::write(bytes.into()), span, write).await?;
                if file.syncs_each_write { storage.sync(key).await } else { Ok(()) }
            }
            Op::Truncate { bytes } => storage.truncate(key, bytes).await,
            Op::Sync => storage.sync(key).await,
            Op::Size => return storage.size(key).await.map_err(|fault| (0, fault)),
            _ => Err(Fault::UnknownRequest),
        };
        outcome.map(|()| 0).map_err(|fault| (0, fault))
    }

    /// Repeats `call` as the core says.
    async fn drive(
        &self,
        mut transfer: Transfer,
        span: Span<'a>,
        call: impl AsyncFn(u64, Span<'a>) -> Result<u64, Fault>,
    ) -> Result<(), (u64, Fault)> {
        loop {
            let rest = span.after(transfer.done_bytes() as usize);
            match transfer.handle_result(call(transfer.done_bytes(), rest).await) {
                Step::Resume(0) => {}
                Step::Resume(wait_us) => self.outside.platform.pause(wait_us).await,
                Step::ZeroRest => {
                    rest.clear();
                    return Ok(());
                }
                Step::Done(outcome) => {
                    return outcome.map_err(|fault| (transfer.done_bytes(), fault));
                }
            }
        }
    }

    fn span(&self, key: FileKey, place: Place) -> Span<'a> {
        let span = ServiceEnd::span(self.outside.region, key.pair(), place);
        span.expect("a command's place has been checked")
    }
}

/// Returns whether two requests can be one call: they are adjacent in the file and in the arena.
fn is_joined(first: &ClientRequest, second: &ClientRequest) -> bool {
    second.request.continues(&first.request)
        && first.key == second.key
        && first.place.offset + first.place.bytes == second.place.offset
}

impl<R: RawMutex, S, P> fmt::Debug for Worker<'_, R, S, P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Worker(epoch {})", self.outside.epoch)
    }
}
