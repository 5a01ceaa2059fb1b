use gabion_core::Rank;
use gabion_core::group::{
    Collective, CollectiveError, DaemonIndex, Frames, Purpose, RadixTree, Topology,
};
use proptest::prelude::*;

const GATHER: Purpose = Purpose { call: 1, object: 0 };

fn machines(topology: &Topology, radix: u32) -> Vec<Collective> {
    let ranks = (0..topology.rank_count()).map(Rank);
    ranks.map(|rank| Collective::new(rank, topology.seat(rank, radix))).collect()
}

fn contribution(rank: usize, round: usize) -> Vec<u8> {
    vec![round as u8; (rank + round) % 3]
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn back_to_back_allgathers_stay_apart_under_any_timing(
        hosts in prop::collection::vec(0..12u8, 1..25),
        radix in 1..4u32,
        picks in prop::collection::vec(0..1000usize, 0..1000),
    ) {
        let count = hosts.len();
        let mut machines = machines(&Topology::from_names(hosts), radix);
        let (mut entered, mut left, mut network) = (vec![0; count], vec![0; count], Vec::new());
        for pick in picks.into_iter().chain(0..10_000) {
            let rank = pick % count;
            if entered[rank] == left[rank] && left[rank] < 3 {
                machines[rank].handle_entry(GATHER, &contribution(rank, left[rank])).unwrap();
                entered[rank] += 1;
            }
            if let Some(frames) = machines[rank].poll_gathered() {
                machines[rank].handle_verdict(frames.0);
            }
            while let Some(transmit) = machines[rank].poll_transmit() {
                network.push((Rank(rank as u32), transmit));
            }
            if let Some(verdict) = machines[rank].poll_outcome() {
                prop_assert!(entered.iter().all(|&round| round > left[rank]), "left too early");
                let all: Vec<_> = (0..count).map(|other| contribution(other, left[rank])).collect();
                let frames = Frames(verdict);
                prop_assert_eq!(frames.by_rank(count as u32).unwrap(), all);
                left[rank] += 1;
            }
            if !network.is_empty() {
                let (from, message) = network.swap_remove(pick % network.len());
                machines[message.to.index()].handle_message(from, message.head, &message.body)?;
            }
        }
        prop_assert_eq!(left, vec![3; count]);
    }
}

#[test]
fn a_child_in_another_collective_is_named_whoever_enters_first() {
    let other = Purpose { call: 2, object: 0 };
    let mismatch = Err(CollectiveError::Mismatch { rank: Rank(1), theirs: other, ours: GATHER });
    let pair = || machines(&Topology::from_names(["a", "b"]), 2);
    let mut child = pair().remove(1);
    child.handle_entry(other, &[]).unwrap();
    let up = child.poll_transmit().unwrap();

    let mut head = pair().remove(0);
    head.handle_entry(GATHER, &[]).unwrap();
    assert_eq!(head.handle_message(Rank(1), up.head, &[]), mismatch);

    let mut head = pair().remove(0);
    head.handle_message(Rank(1), up.head, &[]).unwrap();
    let repeat = head.handle_message(Rank(1), up.head, &[]);
    assert_eq!(repeat, Err(CollectiveError::OutOfTurn { rank: Rank(1) }));
    assert_eq!(head.handle_entry(GATHER, &[]), mismatch);
}

#[test]
fn a_collective_with_a_mismatch_never_finishes() {
    let mut machines = machines(&Topology::from_names(["a", "b", "c"]), 2);
    machines[0].handle_entry(GATHER, &[]).unwrap();
    for (child, call) in [(1, 2), (2, GATHER.call)] {
        machines[child].handle_entry(Purpose { call, object: 0 }, &[]).unwrap();
        let up = machines[child].poll_transmit().unwrap();
        let outcome = machines[0].handle_message(Rank(child as u32), up.head, &[]);
        assert_eq!(outcome.is_err(), child == 1);
    }
    assert_eq!(machines[0].poll_gathered(), None);
}

#[test]
fn every_daemon_but_the_head_is_the_child_of_its_parent_alone() {
    for (count, radix) in (1..=300).flat_map(|count| [1, 2, 3, 64].map(|radix| (count, radix))) {
        let tree = RadixTree::new(count, radix);
        let mut parents = vec![None; count as usize];
        for daemon in (0..count).map(DaemonIndex) {
            assert_eq!(tree.parent(daemon), parents[daemon.0 as usize]);
            for child in tree.children(daemon) {
                assert_eq!(parents[child.0 as usize].replace(daemon), None);
                assert_eq!(tree.depth(child), tree.depth(daemon) + 1);
            }
        }
        assert_eq!(parents.iter().flatten().count() as u32, count - 1);
    }
}
