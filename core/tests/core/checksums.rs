use gabion_core::driver::io::checksums::{
    Entry, bytes_to_piece_end, covered_bytes, entry_offset, list_bytes, piece_start, split,
};
use gabion_core::io::MAX_FILE_BYTES;
use proptest::prelude::*;

const PIECE_BYTES: u64 = 4096;

/// Computes the CRC-32C bit by bit, from its definition.
fn crc32c(bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let mut crc = u32::MAX;
    for &byte in bytes {
        crc ^= u32::from(byte);
        for _ in 0..8 {
            crc = if crc & 1 == 1 { (crc >> 1) ^ POLYNOMIAL } else { crc >> 1 };
        }
    }
    !crc
}

#[test]
fn a_hole_in_the_checksum_file_stands_for_a_piece_of_zeros() {
    assert_eq!(Entry::decode([0; 8]), Entry::settled(crc32c(&[0; 4096])));
    assert_eq!(Entry::ZEROS.encode(), [0; 8]);
}

#[test]
fn a_piece_that_is_being_written_may_have_the_old_checksum_or_the_new() {
    let entry = Entry { before: 0x1234_5678, after: 0xfedc_ba98 };
    assert!(entry.accepts(entry.before) && entry.accepts(entry.after));
    assert!(!entry.accepts(0));
    assert_eq!(Entry::decode(entry.encode()), entry);
}

#[test]
fn entries_follow_the_header_and_a_torn_one_counts() {
    assert_eq!([0, 4095, 4096, 3 * 4096].map(entry_offset), [24, 24, 32, 48]);
    assert_eq!([0, 24, 25, 32, 48].map(covered_bytes), [0, 0, 4096, 4096, 3 * 4096]);
    assert_eq!(covered_bytes(u64::MAX), MAX_FILE_BYTES);
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn a_range_is_cut_where_pieces_end(offset in 0..20_000u64, len in 1..20_000usize) {
        let end = offset + len as u64;
        let is_border = |at: &u64| at.is_multiple_of(PIECE_BYTES);
        let borders = Vec::from_iter((offset..=end).filter(is_border));
        let head_len = (borders.first().unwrap_or(&end) - offset) as usize;
        let tail_start = (borders.last().unwrap_or(&end) - offset) as usize;
        prop_assert_eq!(split(offset, len), [0..head_len, head_len..tail_start, tail_start..len]);

        let start = (0..=offset).rfind(is_border).unwrap();
        prop_assert_eq!(piece_start(offset), start);
        let piece_count = (start..end).filter(is_border).count() as u64;
        prop_assert_eq!(list_bytes(offset, len as u64), 4 * piece_count);
        let max_bytes = 3 * PIECE_BYTES;
        prop_assert_eq!(offset + bytes_to_piece_end(offset, max_bytes), start + max_bytes);
    }
}
