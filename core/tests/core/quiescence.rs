use gabion_core::driver::blocks::Quiescence;
use proptest::prelude::*;

/// A rank whose packets each cause some more, until their generation reaches zero.
#[derive(Clone, Default)]
struct Model {
    detector: Quiescence,
    unread: Vec<usize>,
    unacknowledged_count: usize,
    votes: Vec<bool>,
    /// The number of waves whose result it has seen.
    seen_count: usize,
    has_ended: bool,
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn work_without_rounds_never_ends_early_and_always_ends(
        starts in prop::collection::vec(0..6usize, 1..6),
        picks in prop::collection::vec(0..10_000usize, 0..600),
    ) {
        let count = starts.len();
        let mut ranks = Vec::from_iter(
            starts.iter().map(|&start| Model { unread: vec![start], ..Model::default() }),
        );
        let (mut packets, mut receipts) = (Vec::new(), Vec::new());
        // After the picks, every kind of event gets its turn on every rank.
        for pick in picks.into_iter().chain(0..20_000) {
            let (own, rest) = (pick / 5 % count, pick / 5 / count);
            match pick % 5 {
                0 => if let Some(generation @ 1..) = ranks[own].unread.pop() {
                    for target in (0..rest % 3).map(|index| (rest / 3 + index) % count) {
                        ranks[own].unacknowledged_count += 1;
                        packets.push((own, target, generation - 1));
                    }
                },
                1 if !packets.is_empty() => {
                    let (from, to, generation) = packets.swap_remove(rest % packets.len());
                    ranks[to].unread.push(generation);
                    ranks[to].detector.handle_arrival();
                    receipts.push(from);
                }
                2 if !receipts.is_empty() => {
                    let sender = receipts.swap_remove(rest % receipts.len());
                    ranks[sender].unacknowledged_count -= 1;
                }
                3 if !ranks[own].has_ended => {
                    let rank = &mut ranks[own];
                    rank.votes.extend(
                        rank.detector
                            .poll_vote(rank.unread.is_empty() && rank.unacknowledged_count == 0),
                    );
                }
                4 => {
                    let votes: Option<Vec<_>> = ranks
                        .iter()
                        .map(|rank| rank.votes.get(ranks[own].seen_count).copied())
                        .collect();
                    if let Some(votes) = votes {
                        ranks[own].seen_count += 1;
                        ranks[own].has_ended =
                            ranks[own].detector.handle_wave(votes.contains(&true));
                        let is_quiet =
                            packets.is_empty() && ranks.iter().all(|rank| rank.unread.is_empty());
                        prop_assert!(is_quiet || !ranks[own].has_ended, "it ended early");
                    }
                }
                _ => {}
            }
            if ranks.iter().all(|rank| rank.has_ended) {
                return Ok(());
            }
        }
        prop_assert!(false, "it did not end");
    }
}
