//! Renews the checksums of HDF5's metadata, so that damage gets past them.

use std::ops::Range;

use rust_hdf5::format::checksum::checksum_metadata;

/// How the blocks start that end with a checksum.
const SIGNATURES: [&[u8; 4]; 15] = [
    b"\x89HDF", b"OHDR", b"OCHK", b"BTHD", b"BTIN", b"BTLF", b"FAHD", b"FADB", b"EAHD", b"EAIB",
    b"EASB", b"EADB", b"FRHP", b"FHIB", b"SMTB",
];
const MAX_BLOCK_BYTES: usize = 640;
const SUM_BYTES: usize = 4;

/// The blocks of a file whose checksums were right before it was damaged.
#[derive(Debug)]
pub struct Hdf5Checksums {
    blocks: Vec<Range<usize>>,
}

impl Hdf5Checksums {
    /// Finds the blocks of `file`. Each ends where the next bytes are its checksum.
    pub fn find(file: &[u8]) -> Self {
        let mut blocks = Vec::new();
        for (start, signature) in file.array_windows().enumerate() {
            // Every signature ends in a capital, and that is quicker to rule out.
            if signature[3].is_ascii_uppercase() && SIGNATURES.contains(&signature) {
                let mut ranges = (start..start + MAX_BLOCK_BYTES).map(|end| start..end);
                blocks.extend(ranges.find(|range| is_right(file, range)));
            }
        }
        Self { blocks }
    }

    /// Gives each block that `file` still has room for its right checksum.
    pub fn renew(&self, file: &mut [u8]) {
        for block in &self.blocks {
            if let Some(whole) = file.get_mut(block.start..block.end + SUM_BYTES) {
                let (bytes, sum) = whole.split_at_mut(block.len());
                sum.copy_from_slice(&checksum_metadata(bytes).to_le_bytes());
            }
        }
    }
}

fn is_right(file: &[u8], block: &Range<usize>) -> bool {
    let Some(sum) = file.get(block.end..block.end + SUM_BYTES) else { return false };
    checksum_metadata(&file[block.clone()]).to_le_bytes() == sum
}
