//! QEMU's Arm `virt` machine as a stand-in for a card: its memory map, its start and its end.

mod clock;
mod console;
mod ninep;
mod shared;
mod virtio;

use core::arch::asm;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use aarch64_rt::{
    ExceptionHandlers, InitialPagetable, RegisterStateRef, Stack, entry, exception_handlers,
    initial_pagetable, start_core,
};
use gabion_accel::rings::Region;
use gabion_firmware::{Event, Platform, Service, Worker};
use smccc::Hvc;
use spin::Once;

use self::ninep::NineP;

const GIC_DISTRIBUTOR: usize = 0x800_0000;
const GIC_CPU: usize = 0x801_0000;
const UART: usize = 0x900_0000;
const VIRTIO_SLOTS: usize = 0xa00_0000;
const RAM: usize = 0x4000_0000;
const PCI_CONFIG: usize = 0x40_1000_0000;
/// The shared memory gets a gibibyte of its own, so that it can be mapped as ordinary memory.
const SHARED_PHYSICAL: usize = 0x80_0000_0000;
const SHARED_VIRTUAL: usize = 0x8000_0000;

const MAX_CORE_COUNT: usize = 4;
const STACK_PAGES: usize = 16;

/// An idle core looks this often before its first nap. Each nap is then twice the last.
const SPIN_COUNT: u32 = 32;
const FIRST_NAP_US: u64 = 16;
const MAX_IDLE_NAP_US: u64 = 2000;
const MAX_BUSY_NAP_US: u64 = 100;

type Lock = spin::mutex::SpinMutex<()>;

static SERVICE: Service<Lock> = Service::new();
static REGION: Once<&Region> = Once::new();
static STORAGE: Once<NineP> = Once::new();
static WORKER: Once<Worker<'_, Lock, NineP, Board>> = Once::new();
static HAS_CRASHED: AtomicBool = AtomicBool::new(false);

#[unsafe(link_section = ".stack.others")]
static mut STACKS: [Stack<STACK_PAGES>; MAX_CORE_COUNT - 1] = [const { Stack::new() }; _];

initial_pagetable!({
    const BLOCK: usize = 1 | 1 << 10;
    const NO_EXECUTE: usize = 3 << 53;
    const CACHED_AND_SHARED: usize = 1 << 2 | 3 << 8;
    let mut table = [0; 512];
    table[0] = BLOCK | NO_EXECUTE;
    table[RAM >> 30] = RAM | BLOCK | CACHED_AND_SHARED;
    table[SHARED_VIRTUAL >> 30] = SHARED_PHYSICAL | BLOCK | CACHED_AND_SHARED | NO_EXECUTE;
    table[PCI_CONFIG >> 30] = PCI_CONFIG >> 30 << 30 | BLOCK | NO_EXECUTE;
    InitialPagetable(table)
});

entry!(start, 16);

fn start(_: u64, _: u64, _: u64, _: u64) -> ! {
    let region = *REGION.call_once(shared::find);
    clock::start();
    let storage = STORAGE.call_once(NineP::attach);
    WORKER.call_once(|| Worker::announce(&SERVICE, region, storage, &Board, false));
    let start_other = |&core: &usize| {
        // SAFETY: Each core is started once, on a stack of its own.
        let started = unsafe {
            start_core::<Hvc, _, STACK_PAGES>(core as u64, &raw mut STACKS[core - 1], move || {
                clock::start();
                serve(core)
            })
        };
        started.is_ok()
    };
    defmt::info!("serving on {} cores", 1 + (1..MAX_CORE_COUNT).take_while(start_other).count());
    serve(0)
}

fn serve(core: usize) -> ! {
    let (mut idle_count, mut most_in_flight) = (0u32, 0);
    WORKER.wait().run(|has_moved, in_flight| {
        if core == 0 {
            REGION.wait().beat();
        }
        if in_flight > most_in_flight {
            most_in_flight = in_flight;
            defmt::info!("core {} has {} storage requests in flight", core, in_flight);
        }
        idle_count = if has_moved { 0 } else { idle_count.saturating_add(1) };
        if let Some(nap_count) = idle_count.checked_sub(SPIN_COUNT) {
            let limit_us = if in_flight > 0 { MAX_BUSY_NAP_US } else { MAX_IDLE_NAP_US };
            clock::nap(limit_us.min(FIRST_NAP_US << (nap_count / 4).min(16)));
        }
        !HAS_CRASHED.load(SeqCst)
    });
    halt()
}

struct Board;

impl Platform for Board {
    fn now_ns(&self) -> u64 {
        clock::now_ns()
    }

    async fn pause(&self, wait_us: u64) {
        let end_ns = clock::now_ns() + 1000 * wait_us;
        until(|| (clock::now_ns() >= end_ns).then_some(())).await;
    }

    /// The shared memory has no interrupt, so clients poll.
    fn wake(&self, _: &AtomicU32) {}

    fn log(&self, pair: usize, event: Event) {
        defmt::info!("queue {}: {}", pair, event);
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
        // The host comes first, because this core may hold the console.
        REGION.get().inspect(|region| region.mark_crash(cause.message()));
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
