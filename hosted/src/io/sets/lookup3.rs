//! Bob Jenkins's lookup3 hash with a seed of zero, which is the checksum of HDF5's metadata.

const MIX_ROTATIONS: [u32; 6] = [4, 6, 8, 16, 19, 4];
const FINAL_ROTATIONS: [u32; 7] = [14, 11, 25, 16, 4, 14, 24];

pub(super) fn lookup3(bytes: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    let mut groups = bytes.chunks(12).peekable();
    while let Some(group) = groups.next() {
        let mut padded = [0; 12];
        padded[..group.len()].copy_from_slice(group);
        for (word, bytes) in state.iter_mut().zip(padded.as_chunks().0) {
            *word = word.wrapping_add(u32::from_le_bytes(*bytes));
        }
        if groups.peek().is_some() {
            for (step, rotation) in MIX_ROTATIONS.into_iter().enumerate() {
                let [own, next, previous] = [step % 3, (step + 1) % 3, (step + 2) % 3];
                state[own] = state[own].wrapping_sub(state[previous])
                    ^ state[previous].rotate_left(rotation);
                state[previous] = state[previous].wrapping_add(state[next]);
            }
        } else {
            for (step, rotation) in FINAL_ROTATIONS.into_iter().enumerate() {
                let [own, previous] = [(step + 2) % 3, (step + 1) % 3];
                state[own] = (state[own] ^ state[previous])
                    .wrapping_sub(state[previous].rotate_left(rotation));
            }
        }
    }
    state[2]
}
