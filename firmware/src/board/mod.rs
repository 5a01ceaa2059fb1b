//! QEMU's Arm `virt` machine as a stand-in for a card: its memory map, its start and its end.

mod clock;
mod console;
mod dma;
mod lanes;
mod ninep;
mod virtio;

use core::arch::asm;
use core::fmt::Write;
use core::panic::PanicInfo;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use aarch64_rt::{
    ExceptionHandlers, InitialPagetable, RegisterStateRef, Stack, entry, exception_handlers,
    initial_pagetable, start_core,
};
use gabion_accel::service::{self, Event, Service, Worker};
use gabion_firmware::dma::{CLIENT_COUNT, CRASHED, RAM_ADDRESS, SERVING};
use smccc::Hvc;
use spin::Once;

use self::dma::Engine;
use self::ninep::NineP;

const GIC_DISTRIBUTOR: usize = 0x800_0000;
const GIC_CPU: usize = 0x801_0000;
const UART: usize = 0x900_0000;
const VIRTIO_SLOTS: usize = 0xa00_0000;

const MAX_CORE_COUNT: usize = 4;
const STACK_PAGES: usize = 28;

type Lock = spin::mutex::SpinMutex<()>;

static SERVICE: Service<Lock, CLIENT_COUNT> = Service::new();
static STORAGE: Once<NineP> = Once::new();
static WORKER: Once<Worker<'_, Lock, Engine, NineP, Board, CLIENT_COUNT>> = Once::new();
static HAS_CRASHED: AtomicBool = AtomicBool::new(false);

#[unsafe(link_section = ".stack.others")]
static mut STACKS: [Stack<STACK_PAGES>; MAX_CORE_COUNT - 1] = [const { Stack::new() }; _];

initial_pagetable!({
    const BLOCK: usize = 1 | 1 << 10;
    const NO_EXECUTE: usize = 3 << 53;
    const CACHED_AND_SHARED: usize = 1 << 2 | 3 << 8;
    let mut table = [0; 512];
    table[0] = BLOCK | NO_EXECUTE;
    table[RAM_ADDRESS >> 30] = RAM_ADDRESS | BLOCK | CACHED_AND_SHARED;
    InitialPagetable(table)
});

entry!(start, STACK_PAGES);

fn start(_: u64, _: u64, _: u64, _: u64) -> ! {
    clock::start();
    let storage = STORAGE.call_once(NineP::attach);
    WORKER.call_once(|| Worker::new(&SERVICE, &Engine, storage, &Board));
    let start_other = |core: usize| {
        // SAFETY: Each core is started once, on a stack of its own. Core 1 alone does long work,
        // if there is such a core.
        let started = unsafe {
            start_core::<Hvc, _, STACK_PAGES>(core as u64, &raw mut STACKS[core - 1], move || {
                clock::start();
                lanes::serve(core, core == 1);
                halt()
            })
        };
        started.is_ok()
    };
    let mut core_count = 1;
    while core_count < MAX_CORE_COUNT && start_other(core_count) {
        core_count += 1;
    }
    defmt::info!("serving on {} cores", core_count);
    dma::registers().state.store(SERVING, Release);
    // SAFETY: This is the only call of core 0, and it does long work only if it is alone.
    unsafe { lanes::serve(0, core_count == 1) };
    halt()
}

struct Board;

impl service::Board for Board {
    fn now_ns(&self) -> u64 {
        clock::now_ns()
    }

    fn log(&self, client: usize, event: Event) {
        defmt::info!("client {}: {}", client, event);
    }
}

/// Lets the core's other lanes run until `poll` yields.
fn until<T>(mut poll: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    core::future::poll_fn(move |_| {
        poll().map_or(core::task::Poll::Pending, core::task::Poll::Ready)
    })
}

struct Exceptions;

impl ExceptionHandlers for Exceptions {
    extern "C" fn sync_current(registers: RegisterStateRef<'_>) {
        let (syndrome, address): (u64, u64);
        // SAFETY: This only reads two registers.
        unsafe { asm!("mrs {}, esr_el1", "mrs {}, far_el1", out(reg) syndrome, out(reg) address) };
        panic!("CPU exception {syndrome:#x} at {:#x}, for address {address:#x}", registers.elr);
    }
}

exception_handlers!(Exceptions);

#[panic_handler]
fn crash(cause: &PanicInfo<'_>) -> ! {
    if !HAS_CRASHED.swap(true, SeqCst) {
        // The host is told first, because this core may hold the console.
        let mut words = heapless::String::<511>::new();
        // What does not fit is left out.
        let _ = write!(words, "{}", cause.message());
        for (slot, byte) in dma::registers().last_words.iter().zip(words.bytes()) {
            slot.store(byte, Relaxed);
        }
        dma::registers().state.store(CRASHED, Release);
        defmt::error!("{}", defmt::Display2Format(cause));
    }
    halt()
}

fn halt() -> ! {
    loop {
        // SAFETY: This only waits.
        unsafe { asm!("wfi") };
    }
}
