use std::collections::{HashMap, VecDeque};

use gabion_core::Rank;
use gabion_core::driver::group::{
    Action, CallLog, Comparison, Edge, Hypercube, Intent, Move, Stamp,
};

const RANK_COUNTS: std::ops::RangeInclusive<u32> = 1..=40;

fn cubes(rank_count: u32) -> impl Iterator<Item = Hypercube> {
    (0..rank_count).map(move |rank| Hypercube::new(Rank(rank), rank_count))
}

/// Makes all ranks' moves on values that show how they were combined.
fn play<M: Iterator<Item = Move>>(
    mut values: Vec<Vec<String>>,
    moves_of: impl Fn(Hypercube) -> M,
) -> Vec<Vec<String>> {
    let cubes = Vec::from_iter(cubes(values.len() as u32));
    let mut moves = Vec::from_iter(cubes.iter().map(|&cube| VecDeque::from_iter(moves_of(cube))));
    let mut links = HashMap::<_, VecDeque<Vec<String>>>::new();
    for rank in (0..cubes.len()).cycle().take(30 * cubes.len()) {
        while let Some(Move { edge, action, range }) = moves[rank].front().cloned() {
            let (partner, own) =
                (cubes[rank].partner(edge).unwrap().index(), &mut values[rank][range]);
            if action == Action::Send {
                links.entry((rank, partner)).or_default().push_back(own.to_vec());
            } else {
                let Some(theirs) = links.entry((partner, rank)).or_default().pop_front() else {
                    break;
                };
                assert_eq!(own.len(), theirs.len());
                for (own, theirs) in own.iter_mut().zip(theirs) {
                    *own = match action {
                        Action::CombineLower => format!("({theirs} {own})"),
                        Action::CombineHigher => format!("({own} {theirs})"),
                        _ => theirs,
                    };
                }
            }
            moves[rank].pop_front();
        }
    }
    assert!(moves.iter().all(VecDeque::is_empty) && links.values().all(VecDeque::is_empty));
    values
}

fn up_the_tree(rank: Rank, rank_count: u32) -> String {
    let cube = Hypercube::new(rank, rank_count);
    cube.children(Rank::HEAD).fold(rank.to_string(), |own, edge| {
        format!("({own} {})", up_the_tree(cube.partner(edge).unwrap(), rank_count))
    })
}

#[test]
fn every_reduction_makes_the_same_pairs_in_rank_order() {
    assert_eq!(up_the_tree(Rank::HEAD, 6), "(((0 1) (2 3)) (4 5))");
    for count in RANK_COUNTS {
        let expected = up_the_tree(Rank::HEAD, count);
        let ranks = expected.split(' ').map(|word| word.trim_matches(['(', ')']).parse::<u32>());
        assert!(ranks.map(Result::unwrap).eq(0..count));
        for len in [1, 7, 70] {
            let values = Vec::from_iter((0..count).map(|rank| vec![rank.to_string(); len]));
            let all = vec![vec![expected.clone(); len]; count as usize];
            assert_eq!(play(values.clone(), |cube| cube.all_reduce(len)), all);
            assert_eq!(play(values, |cube| cube.all_reduce_by_halves(len)), all);
        }
    }
}

#[test]
fn a_long_reduction_sends_half_as_much_along_each_further_edge() {
    for cube in cubes(8) {
        let sends = cube.all_reduce_by_halves(80).filter(|one| one.action == Action::Send);
        let sends = Vec::from_iter(sends.map(|one| (one.edge.index(), one.range.len())));
        assert_eq!(sends, [(1, 40), (2, 20), (3, 10), (3, 10), (2, 20), (1, 40)]);
    }
}

#[test]
fn an_allgather_gives_every_rank_every_value() {
    for count in RANK_COUNTS {
        let value = |rank, at: u32| if at == rank { at.to_string() } else { String::new() };
        let values = (0..count).map(|rank| (0..count).map(|at| value(rank, at)).collect());
        let all = Vec::from_iter((0..count).map(|rank| rank.to_string()));
        assert_eq!(play(values.collect(), Hypercube::all_gather), vec![all; count as usize]);
    }
}

#[test]
fn the_tree_of_any_root_reaches_each_rank_once() {
    for (count, root) in RANK_COUNTS.flat_map(|n| (0..n).map(move |root| (n, Rank(root)))) {
        assert_eq!(Hypercube::new(root, count).parent(root), None);
        let (mut due, mut reached) = (vec![root], Vec::new());
        while let Some(rank) = due.pop() {
            let cube = Hypercube::new(rank, count);
            for edge in cube.children(root) {
                let child = cube.partner(edge).unwrap();
                assert_eq!(Hypercube::new(child, count).parent(root), Some(edge));
                assert_eq!(Hypercube::new(child, count).partner(edge), Some(rank));
                due.push(child);
            }
            reached.push(rank.0);
        }
        reached.sort_unstable();
        assert!(reached.into_iter().eq(0..count));
    }
}

#[test]
fn news_of_a_failure_goes_to_every_partner_and_to_few_ranks() {
    let cube = Hypercube::new(Rank(2), 6);
    assert_eq!(cube.partner(Edge(3)), None);
    assert!(cube.informed_ranks().map(|rank| rank.0).eq([3, 0, 5, 3, 4, 0]));
    assert!(Hypercube::new(Rank(2), 4).informed_ranks().all(|rank| rank != Rank(2)));
    assert_eq!(Hypercube::new(Rank(0), u32::MAX).informed_ranks().count(), 64);
}

#[test]
fn a_stamp_is_compared_with_the_call_of_its_number() {
    let (mut log, intent) = (CallLog::default(), |call| Intent { call, object: 7, bytes: 1 << 40 });
    let stamps = Vec::from_iter((1..=200).map(|call| log.handle_entry(intent(call))));
    assert!(stamps.iter().all(|stamp| Stamp::decode(stamp.encode()) == *stamp));
    assert_eq!(stamps.iter().filter(|stamp| stamp.must_synchronize()).count(), 3);
    let compare = |number, call| log.compare(Stamp { number, intent: intent(call) });
    assert_eq!(compare(201, 0), Comparison::Future);
    assert_eq!(compare(200, 200), Comparison::Current);
    assert_eq!(compare(200, 0), Comparison::Different(intent(200)));
    assert_eq!(compare(199, 199), Comparison::Past);
    assert_eq!(compare(73, 0), Comparison::Different(intent(73)));
    assert_eq!(compare(72, 72), Comparison::Past);
}
