//! Fixed-width words: the unit of every header that reaches a wire. They travel little-endian.

/// The fixed part of a packet between ranks. Each protocol gives the words their meaning.
pub type Head = [u64; 4];

#[inline]
pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline]
pub(crate) fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

#[inline]
pub(crate) fn to_bytes<const WORDS: usize, const BYTES: usize>(words: [u64; WORDS]) -> [u8; BYTES] {
    const { assert!(BYTES == 8 * WORDS) };
    let mut bytes = [0; BYTES];
    bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    bytes
}

#[inline]
pub(crate) fn to_words<const WORDS: usize, const BYTES: usize>(
    bytes: &[u8; BYTES],
) -> [u64; WORDS] {
    const { assert!(BYTES == 8 * WORDS) };
    core::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

/// Writes `words` at the start of `bytes`, and zeros after them.
///
/// # Panics
/// If they do not fit.
#[inline]
pub fn write_words(words: &[u64], bytes: &mut [u8]) {
    let (own, rest) = bytes.split_at_mut(size_of_val(words));
    for (slot, word) in own.as_chunks_mut().0.iter_mut().zip(words) {
        *slot = word.to_le_bytes();
    }
    rest.fill(0);
}

/// Reads the first words of `bytes`. Those that it lacks are zero.
#[inline]
pub fn read_words<const WORDS: usize>(bytes: &[u8]) -> [u64; WORDS] {
    let slots = bytes.as_chunks().0;
    core::array::from_fn(|index| slots.get(index).map_or(0, |&slot| u64::from_le_bytes(slot)))
}
