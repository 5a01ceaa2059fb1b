//! CRC-32C, with the processor's own instruction where it has one.
//!
//! That instruction can start every cycle but takes three, so four pieces are summed side by side.

use gabion_core::driver::io::checksums::PIECE_BYTES;

use super::Kernels;

/// The polynomial of CRC-32C, with its bits reversed.
pub const CASTAGNOLI: Polynomial = Polynomial(0x82f6_3b78);
/// The polynomial of zlib's CRC-32, with its bits reversed.
pub const IEEE: Polynomial = Polynomial(0xedb8_8320);

const STREAM_COUNT: usize = 4;
const PIECE_FACTOR: u32 = CASTAGNOLI.zeros_factor(PIECE_BYTES as u64);

static BYTE_TABLE: [u32; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = CASTAGNOLI.multiply(byte as u32, CASTAGNOLI.zeros_factor(1));
        byte += 1;
    }
    table
};

/// The modulus of a 32-bit CRC. In a remainder, the highest bit stands for 1 and the lowest for
/// x^31.
#[derive(Clone, Copy, Debug)]
pub struct Polynomial(u32);

impl Polynomial {
    const ONE: u32 = 1 << 31;

    /// Returns the CRC of two strings end to end, from that of each and the length of the second.
    pub fn concatenate(self, first: u32, second: u32, second_bytes: u64) -> u32 {
        self.multiply(first, self.zeros_factor(second_bytes)) ^ second
    }

    const fn multiply(self, mut left: u32, mut right: u32) -> u32 {
        let mut product = 0;
        while left != 0 {
            product ^= right * (left >> 31);
            right = (right >> 1) ^ (self.0 * (right & 1));
            left <<= 1;
        }
        product
    }

    /// Returns the factor that moves a remainder past `bytes` zeros.
    const fn zeros_factor(self, mut bytes: u64) -> u32 {
        let mut factor = Self::ONE;
        let mut square = Self::ONE >> 8;
        while bytes != 0 {
            if bytes & 1 == 1 {
                factor = self.multiply(factor, square);
            }
            square = self.multiply(square, square);
            bytes >>= 1;
        }
        factor
    }
}

/// Continues `crc`, the CRC-32C of some earlier bytes, over `bytes`. The CRC of no bytes is zero.
pub fn crc32c(kernels: Kernels, mut crc: u32, bytes: &[u8]) -> u32 {
    let (pieces, rest) = bytes.as_chunks();
    piece_crcs(kernels, pieces, |_, own| crc = CASTAGNOLI.multiply(crc, PIECE_FACTOR) ^ own);
    let (words, last) = rest.as_chunks();
    let [state] = advance(kernels, [!crc], [words]);
    !last.iter().fold(state, |state, &byte| step_byte(state, byte))
}

/// Gives `take` the index and the CRC-32C of each of `pieces`, in order.
#[inline]
pub(crate) fn piece_crcs(
    kernels: Kernels,
    pieces: &[[u8; PIECE_BYTES]],
    mut take: impl FnMut(usize, u32),
) {
    let (groups, rest) = pieces.as_chunks::<STREAM_COUNT>();
    for (group_index, group) in groups.iter().enumerate() {
        let streams = group.each_ref().map(|piece| piece.as_chunks().0);
        for (index, state) in advance(kernels, [!0; _], streams).into_iter().enumerate() {
            take(group_index * STREAM_COUNT + index, !state);
        }
    }
    for (index, piece) in (groups.len() * STREAM_COUNT..).zip(rest) {
        let [state] = advance(kernels, [!0], [piece.as_chunks().0]);
        take(index, !state);
    }
}

fn step_byte(state: u32, byte: u8) -> u32 {
    state >> 8 ^ BYTE_TABLE[usize::from(state as u8 ^ byte)]
}

/// Runs each of `states` over its stream. All streams have the same length.
fn advance<const N: usize>(
    kernels: Kernels,
    states: [u32; N],
    streams: [&[[u8; 8]]; N],
) -> [u32; N] {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if kernels != Kernels::SCALAR && hardware::is_present() {
        // SAFETY: The processor has the instruction.
        return unsafe { hardware::advance(states, streams) };
    }
    interleave(states, streams, |state, word| word.to_le_bytes().into_iter().fold(state, step_byte))
}

#[inline(always)]
fn interleave<const N: usize>(
    mut states: [u32; N],
    streams: [&[[u8; 8]]; N],
    step: impl Fn(u32, u64) -> u32,
) -> [u32; N] {
    let len = streams[0].len();
    assert!(streams.iter().all(|stream| stream.len() == len));
    for index in 0..len {
        for (state, stream) in states.iter_mut().zip(streams) {
            *state = step(*state, u64::from_le_bytes(stream[index]));
        }
    }
    states
}

#[cfg(target_arch = "x86_64")]
mod hardware {
    cpufeatures::new!(has_sse42, "sse4.2");

    pub(super) fn is_present() -> bool {
        has_sse42::get()
    }

    #[target_feature(enable = "sse4.2")]
    pub(super) fn advance<const N: usize>(states: [u32; N], streams: [&[[u8; 8]]; N]) -> [u32; N] {
        super::interleave(states, streams, |state, word| {
            core::arch::x86_64::_mm_crc32_u64(state.into(), word) as u32
        })
    }
}

#[cfg(target_arch = "aarch64")]
mod hardware {
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

    /// The register that lists the instructions. Reading it under Linux takes a trap.
    static FEATURES: AtomicU64 = AtomicU64::new(UNKNOWN);
    const UNKNOWN: u64 = u64::MAX;
    const CRC_FIELD: u64 = 0xf << 16;

    pub(super) fn is_present() -> bool {
        let mut features = FEATURES.load(Relaxed);
        if features == UNKNOWN {
            // SAFETY: This only reads a register, which Linux lets a process do since 4.11.
            unsafe { core::arch::asm!("mrs {}, id_aa64isar0_el1", out(reg) features) };
            FEATURES.store(features, Relaxed);
        }
        features & CRC_FIELD != 0
    }

    #[target_feature(enable = "crc")]
    pub(super) fn advance<const N: usize>(states: [u32; N], streams: [&[[u8; 8]]; N]) -> [u32; N] {
        super::interleave(states, streams, |state, word| {
            core::arch::aarch64::__crc32cd(state, word)
        })
    }
}
