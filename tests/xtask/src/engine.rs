//! Plays the copy engine of the QEMU board. It copies between the board's RAM, which QEMU keeps in
//! a file that this process maps, and the windows of the board's clients.

use std::fs::File;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::Result;
use gabion::io::Listener;
use gabion_accel::service::{CopyEngine, Doorbell};
use gabion_core::driver::io::Fault;
use gabion_firmware::dma::{self, Channel, Registers};
use memmap2::MmapRaw;

/// The engine looks this often at an idle board, unless a client rings.
const MAX_NAP: Duration = Duration::from_millis(1);
const MIN_NAP: Duration = Duration::from_micros(10);
const NAP_PARTS: u32 = 8;

pub(crate) struct Engine<'a> {
    clients: &'a Listener,
    ram: MmapRaw,
}

impl<'a> Engine<'a> {
    pub(crate) fn new(clients: &'a Listener, ram: &File) -> Result<Self> {
        Ok(Self { clients, ram: MmapRaw::map_raw(ram)? })
    }

    pub(crate) fn registers(&self) -> &Registers {
        let offset = dma::REGISTERS_ADDRESS - dma::RAM_ADDRESS;
        assert!(offset + size_of::<Registers>() <= self.ram.len());
        // SAFETY: They lie aligned within the mapping, and are atomics, for which any bytes are
        // valid.
        unsafe { &*self.ram.as_ptr().add(offset).cast() }
    }

    /// Runs until `is_over`.
    pub(crate) fn run(&self, is_over: impl Fn() -> bool) {
        let mut busy = Instant::now();
        while !is_over() {
            if self.step() {
                busy = Instant::now();
            } else {
                let nap = (busy.elapsed() / NAP_PARTS).clamp(MIN_NAP, MAX_NAP);
                std::thread::sleep(nap);
            }
        }
    }

    /// Looks at every register once, and says whether there was anything to do.
    fn step(&self) -> bool {
        let registers = self.registers();
        let limit = self.clients.client_limit();
        let mut has_worked = false;
        for client in 0..limit {
            has_worked |= self.show_doorbell(client);
        }
        registers.client_limit.store(limit as u32, Release);
        for channel in &registers.channels {
            let order = channel.state.load(Acquire);
            if matches!(order, dma::FETCH | dma::STORE | dma::NOTIFY) {
                let state = match self.obey(order, channel) {
                    Ok(()) => dma::DONE,
                    Err(Fault::BadPlace) => dma::OUT_OF_RANGE,
                    Err(_) => dma::GONE,
                };
                channel.state.store(state, Release);
                has_worked = true;
            }
        }
        has_worked
    }

    /// Returns whether the board sees a change.
    fn show_doorbell(&self, client: usize) -> bool {
        let slot = &self.registers().clients[client];
        let state = match (slot.state.load(Acquire), self.clients.doorbell(client)) {
            (dma::RELEASED, _) => {
                self.clients.release(client);
                dma::VACANT
            }
            (dma::VACANT, Doorbell::Rung(count)) => {
                slot.process.store(self.clients.process(client), Relaxed);
                slot.command_count.store(count, Relaxed);
                dma::ATTACHED
            }
            (dma::ATTACHED, Doorbell::Rung(count)) => {
                return slot.command_count.swap(count, Release) != count;
            }
            (dma::VACANT | dma::ATTACHED, Doorbell::Left) => dma::LEFT,
            _ => return false,
        };
        slot.state.store(state, Release);
        true
    }

    fn obey(&self, order: u32, channel: &Channel) -> Result<(), Fault> {
        let client = channel.client.load(Relaxed) as usize;
        let offset = channel.offset.load(Relaxed);
        if order == dma::NOTIFY {
            ready(self.clients.notify(client, offset));
            return Ok(());
        }
        let start = (channel.address.load(Relaxed) as usize).wrapping_sub(dma::RAM_ADDRESS);
        let len = channel.bytes.load(Relaxed) as usize;
        if len == 0 {
            return Ok(());
        }
        assert!(start < self.ram.len() && len <= self.ram.len() - start, "a copy leaves the RAM");
        // SAFETY: The bytes lie within the mapping, and the board leaves them alone until the
        // channel's state changes.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.ram.as_mut_ptr().add(start), len) };
        match order {
            dma::FETCH => ready(self.clients.fetch(client, offset, bytes)),
            _ => ready(self.clients.store(client, offset, bytes)),
        }
    }
}

fn ready<T>(copy: impl Future<Output = T>) -> T {
    match pin!(copy).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("a listener copies at once"),
    }
}
