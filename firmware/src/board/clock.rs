//! The generic timer. Its interrupt is never taken: it only ends a core's sleep.

use core::arch::asm;

use super::{GIC_CPU, GIC_DISTRIBUTOR};

const TIMER_INTERRUPT: u32 = 27;

/// Lets the timer wake this core.
pub(super) fn start() {
    let (control, set_enable, priority_mask) = (0, 0x100, 4);
    for (address, value) in [
        (GIC_DISTRIBUTOR + control, 1),
        (GIC_DISTRIBUTOR + set_enable, 1 << TIMER_INTERRUPT),
        (GIC_CPU + priority_mask, 0xff),
        (GIC_CPU + control, 1),
    ] {
        // SAFETY: These are registers of the interrupt controller, which nothing else uses.
        unsafe { (address as *mut u32).write_volatile(value) };
    }
}

fn ticks_per_second() -> u64 {
    let frequency;
    // SAFETY: This only reads a register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) frequency, options(nomem, nostack)) };
    frequency
}

pub(super) fn now_ns() -> u64 {
    let (ticks, frequency): (u64, _);
    // SAFETY: This only reads a register.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack)) };
    frequency = ticks_per_second();
    ticks / frequency * 1_000_000_000 + ticks % frequency * 1_000_000_000 / frequency
}

pub(super) fn nap(wait_us: u64) {
    // SAFETY: Interrupts are masked, so the timer's only ends the wait, and is then switched off.
    unsafe {
        asm!(
            "msr cntv_tval_el0, {ticks}",
            "msr cntv_ctl_el0, {on}",
            "isb",
            "wfi",
            "msr cntv_ctl_el0, xzr",
            ticks = in(reg) wait_us * ticks_per_second() / 1_000_000,
            on = in(reg) 1u64,
            options(nomem, nostack),
        );
    }
}
