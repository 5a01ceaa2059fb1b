//! The driver of the board's [copy engine](gabion_firmware::dma).

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gabion_accel::service::{CopyEngine, Doorbell};
use gabion_core::driver::io::Fault;
use gabion_firmware::dma::{self, CHANNEL_COUNT, Registers};

use super::until;

/// Which channels a lane is using.
static IS_TAKEN: [AtomicBool; CHANNEL_COUNT] = [const { AtomicBool::new(false) }; _];

pub(super) fn registers() -> &'static Registers {
    // SAFETY: The machine has the registers there, and any bytes are a valid value of them.
    unsafe { &*(dma::REGISTERS_ADDRESS as *const Registers) }
}

pub(super) struct Engine;

impl Engine {
    /// Runs one order on a free channel. The future must be polled to its end.
    async fn run(&self, order: u32, client: usize, offset: u32, bytes: *const [u8]) -> u32 {
        let index = until(|| IS_TAKEN.iter().position(|taken| !taken.swap(true, Acquire))).await;
        let channel = &registers().channels[index];
        channel.client.store(client as u32, Relaxed);
        channel.offset.store(offset, Relaxed);
        channel.address.store(bytes.expose_provenance() as u32, Relaxed);
        channel.bytes.store(bytes.len() as u32, Relaxed);
        channel.state.store(order, Release);
        let state = until(|| Some(channel.state.load(Acquire)).filter(|&now| now != order)).await;
        IS_TAKEN[index].store(false, Release);
        state
    }
}

fn outcome(state: u32) -> Result<(), Fault> {
    match state {
        dma::DONE => Ok(()),
        dma::OUT_OF_RANGE => Err(Fault::BadPlace),
        _ => Err(Fault::Outage),
    }
}

impl CopyEngine for Engine {
    fn client_limit(&self) -> usize {
        registers().client_limit.load(Acquire) as usize
    }

    fn doorbell(&self, client: usize) -> Doorbell {
        let slot = &registers().clients[client];
        match slot.state.load(Acquire) {
            dma::ATTACHED => Doorbell::Rung(slot.command_count.load(Acquire)),
            dma::LEFT => Doorbell::Left,
            _ => Doorbell::Vacant,
        }
    }

    fn process(&self, client: usize) -> u32 {
        registers().clients[client].process.load(Relaxed)
    }

    async fn fetch(&self, client: usize, offset: u32, into: &mut [u8]) -> Result<(), Fault> {
        outcome(self.run(dma::FETCH, client, offset, core::ptr::from_mut(into)).await)
    }

    async fn store(&self, client: usize, offset: u32, from: &[u8]) -> Result<(), Fault> {
        outcome(self.run(dma::STORE, client, offset, from).await)
    }

    async fn notify(&self, client: usize, answer_count: u32) {
        self.run(dma::NOTIFY, client, answer_count, &[]).await;
    }

    fn release(&self, client: usize) {
        registers().clients[client].state.store(dma::RELEASED, Release);
    }
}
