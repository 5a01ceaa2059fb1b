use gabion_core::Rank;
use gabion_core::group::{DaemonIndex, Topology};
use gabion_core::io::{Layout, LayoutError, MAX_FILE_BYTES, Placement, SubfileIndex};
use proptest::prelude::*;

/// Numbers of every magnitude up to 2^63.
fn magnitude() -> impl Strategy<Value = u64> {
    (0..=MAX_FILE_BYTES, 0..64u32).prop_map(|(number, shift)| number >> shift)
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn offsets_map_both_ways(stripe in magnitude(), count in magnitude(), offset in magnitude()) {
        let layout = Layout::new(stripe.max(1), (count as u32).max(1)).unwrap();
        let offset = offset.min(MAX_FILE_BYTES - 1);
        let (subfile, inner) = layout.locate(offset);
        prop_assert_eq!(layout.logical_offset(subfile, inner), Some(offset));
        prop_assert_eq!(layout.subfile_bytes(subfile, offset + 1), inner + 1);
    }

    #[test]
    fn subfile_lengths_add_up_and_give_the_length_back(
        stripe in magnitude(),
        count in 1..20u32,
        bytes in magnitude(),
    ) {
        let layout = Layout::new(stripe.max(1), count).unwrap();
        let lengths = (0..count).map(SubfileIndex).map(|i| (i, layout.subfile_bytes(i, bytes)));
        prop_assert_eq!(lengths.clone().map(|(_, length)| length).sum::<u64>(), bytes);
        prop_assert_eq!(lengths.map(|(i, n)| layout.logical_bytes(i, n)).max(), Some(Some(bytes)));
    }

    #[test]
    fn extents_match_dealing_the_bytes_one_by_one(
        stripe in 1..9u64,
        count in 1..5u32,
        start in 0..100u64,
        bytes in 0..100u64,
    ) {
        let mut lengths = vec![0; count as usize];
        let dealt = (0..start + bytes).map(|offset| {
            let subfile = (offset / stripe) as u32 % count;
            lengths[subfile as usize] += 1;
            (SubfileIndex(subfile), lengths[subfile as usize] - 1)
        });
        let dealt: Vec<_> = dealt.collect();
        let extents = Layout::new(stripe, count).unwrap().extents(start..start + bytes);
        let cut = extents.flat_map(|e| (0..e.bytes).map(move |byte| (e.subfile, e.offset + byte)));
        prop_assert_eq!(&cut.collect::<Vec<_>>()[..], &dealt[start as usize..]);
    }
}

#[test]
fn impossible_layouts_and_offsets_are_refused() {
    assert_eq!(Layout::new(0, 1), Err(LayoutError::StripeSize));
    assert_eq!(Layout::new(1, 0), Err(LayoutError::NoSubfiles));
    let layout = Layout::new(1, 4).unwrap();
    assert_eq!(layout.subfile_count(), 4);
    assert_eq!(layout.logical_offset(SubfileIndex(0), 1 << 61), None);
}

#[test]
fn a_range_of_a_lone_subfile_is_not_cut_at_its_stripes() {
    let layout = Layout::new(8, 1).unwrap();
    assert_eq!((layout.stripe_bytes(), layout.extents(3..100).take(9).count()), (8, 1));
}

#[test]
fn nodes_are_numbered_by_their_lowest_ranks() {
    let (topology, node) = (Topology::from_names(["b", "b", "a", "c", "a"]), DaemonIndex(1));
    assert_eq!((topology.rank_count(), topology.node_count()), (5, 3));
    assert!(
        topology.ranks_of(node).eq([Rank(2), Rank(4)]) && topology.daemon_rank(node) == Rank(2)
    );
}

#[test]
fn placements_count_along_the_ranks_sorted_by_node() {
    let topology = Topology::from_names(["a", "b", "a", "b", "a", "b", "c"]);
    let ranks = |placement: Placement| {
        Some(placement.ranks(&topology)?.iter().map(|rank| rank.0).collect::<Vec<_>>())
    };
    assert_eq!(ranks(Placement::PerNode(2)), Some(vec![0, 1, 6, 2, 3]));
    assert_eq!(ranks(Placement::EveryNth(2)), Some(vec![0, 4, 3, 6]));
    assert_eq!(ranks(Placement::Total(3)), Some(vec![0, 1, 6]));
    assert_eq!(ranks(Placement::Total(2)), Some(vec![0, 6]));
    assert_eq!(ranks(Placement::Total(1)), Some(vec![0]));
    assert_eq!(ranks(Placement::Total(99)).unwrap().len(), 7);
    for none in [
        Placement::PerNode(0),
        Placement::EveryNth(0),
        Placement::Total(0),
        Placement::Ranks(vec![Rank(7)]),
    ] {
        assert_eq!(ranks(none), None);
    }
}
