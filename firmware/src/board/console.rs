//! `defmt` frames on the PL011 serial port.

use core::convert::Infallible;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use embedded_io::{ErrorType, Write};
use spin::mutex::SpinMutex;

use super::{UART, clock};

const FLAGS: usize = UART + 0x18;
const IS_FULL: u32 = 1 << 5;

/// Whether a core is writing a frame. A core holds this for the whole frame, so that two cores'
/// frames do not mix.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static ENCODER: SpinMutex<defmt::Encoder> = SpinMutex::new(defmt::Encoder::new());

defmt::timestamp!("{=u64:us}", clock::now_ns() / 1000);

struct Uart;

impl ErrorType for Uart {
    type Error = Infallible;
}

impl Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        for &byte in bytes {
            // SAFETY: These are the port's flag and data registers.
            unsafe {
                while (FLAGS as *const u32).read_volatile() & IS_FULL != 0 {}
                (UART as *mut u32).write_volatile(byte.into());
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

fn send(bytes: &[u8]) {
    let Ok(()) = Uart.write_all(bytes);
}

#[defmt::global_logger]
struct Logger;

// SAFETY: `acquire` excludes the other cores until `release`, and no interrupt is ever taken.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        while IS_TAKEN.swap(true, Acquire) {
            core::hint::spin_loop();
        }
        ENCODER.lock().start_frame(send);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, send);
    }

    unsafe fn flush() {}

    unsafe fn release() {
        ENCODER.lock().end_frame(send);
        IS_TAKEN.store(false, Release);
    }
}
