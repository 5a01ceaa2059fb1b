use gabion_core::driver::io::{Fault, Gather, Strided};
use gabion_core::io::{Layout, MAX_FILE_BYTES, SubfileIndex};
use proptest::prelude::*;

/// Returns runs of `run_bytes` that repeat `count` times, twice their length apart.
fn spaced(run_bytes: u64, count: u64) -> Strided {
    Strided::new(0, run_bytes).unwrap().repeat(count, 2 * run_bytes).unwrap()
}

#[test]
fn runs_may_neither_overlap_nor_leave_the_largest_file() {
    assert_eq!(Strided::new(5, 0), None);
    assert_eq!(Strided::new(MAX_FILE_BYTES - 9, 10), None);
    assert!(Strided::new(MAX_FILE_BYTES - 10, 10).is_some());

    let run = Strided::new(MAX_FILE_BYTES - 50, 10).unwrap();
    assert!(run.repeat(3, 20).is_some());
    for (count, stride_bytes) in [(0, 20), (2, 9), (2, 41), (u64::MAX, 20)] {
        assert_eq!(run.repeat(count, stride_bytes), None, "{count}, {stride_bytes} apart");
    }
}

#[test]
fn runs_repeat_along_seven_axes_and_those_that_touch_are_one() {
    let mut runs = Strided::new(0, 1).unwrap().repeat(2, 1).unwrap();
    assert_eq!(Some(runs), Strided::new(0, 2));
    for axis in 1..=7 {
        runs = runs.repeat(2, 10u64.pow(axis)).unwrap();
    }
    assert_eq!(runs.repeat(1, 0), Some(runs));
    assert_eq!(runs.repeat(2, 10u64.pow(8)), None);
}

#[test]
fn a_gather_asks_for_a_bounded_part_of_its_runs() {
    assert_eq!([2, 1000].map(|bytes| spaced(bytes, 9).max_part_bytes()), [32 << 10, 256 << 10]);
    let layout = Layout::new(8, 2).unwrap();
    let encoded = |start, end| {
        let runs = spaced(1, 20_000);
        Gather { runs, part: start..end, layout, subfile: SubfileIndex(1) }.encode()
    };
    assert_eq!(encoded(0, 0).len(), 160);
    for (start, end) in [(5, 5), (100, 100 + 16_384), (19_999, 20_000)] {
        assert_eq!(Gather::decode(&encoded(start, end)).unwrap().part, start..end);
    }
    for (start, end) in [(6, 5), (100, 101 + 16_384), (19_999, 20_001)] {
        assert_eq!(Gather::decode(&encoded(start, end)), Err(Fault::BadArguments));
    }
    let too_long = [&encoded(0, 1)[..], &[0]].concat();
    assert_eq!(Gather::decode(&too_long), Err(Fault::BadArguments));
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_gather_reads_the_bytes_that_its_subfile_has_of_the_part(
        offset in 0..50u64,
        run_bytes in 1..9u64,
        axes in prop::collection::vec((1..4u64, 0..4u64), 0..4),
        ends: [usize; 2],
        stripe_bytes in 1..20u64,
        subfile in 0..3u32,
    ) {
        let mut runs = Strided::new(offset, run_bytes).unwrap();
        let mut offsets = Vec::from_iter(offset..offset + run_bytes);
        for (count, gap_bytes) in axes {
            let stride_bytes = offsets[offsets.len() - 1] + 1 - offset + gap_bytes;
            runs = runs.repeat(count, stride_bytes).unwrap();
            let copy = |index| offsets.iter().map(move |at| at + index * stride_bytes);
            offsets = (0..count).flat_map(copy).collect();
        }
        prop_assert_eq!(runs.packed_bytes(), offsets.len() as u64);

        let mut ends = ends.map(|end| end % (offsets.len() + 1));
        ends.sort_unstable();
        let layout = Layout::new(stripe_bytes, 3).unwrap();
        let subfile = SubfileIndex(subfile);
        let gather = Gather { runs, part: ends[0] as u64..ends[1] as u64, layout, subfile };
        let places = offsets[ends[0]..ends[1]].iter().map(|&at| layout.locate(at));
        let own = places.filter(|place| place.0 == subfile);
        let expected = Vec::from_iter(own.map(|place| place.1));
        prop_assert_eq!(Vec::from_iter(gather.ranges().flatten().take(1000)), expected);
        prop_assert_eq!(Gather::decode(&gather.encode()), Ok(gather));
    }
}
