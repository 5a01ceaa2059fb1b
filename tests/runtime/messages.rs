use std::collections::BTreeMap;

use gabion::blocks::{Assigner, BlockId, Link, Master, MasterBuilder, Pass};
use gabion::{Result, World};
use gabion_tests::mix;
use serde::{Deserialize, Serialize};

use crate::Stage;

const BLOCK_COUNT: u32 = 23;

/// Returns what a block sends in one pass: to itself, to strangers and repeatedly, in every size
/// class.
fn sends(round: u64, pass: u64, from: u32) -> impl Iterator<Item = (BlockId, Vec<u32>)> {
    let seed = mix(round << 40 | pass << 32 | u64::from(from));
    (0..seed % 40).map(move |index| {
        let bits = mix(seed + index);
        let len = [0, 1, 3, 50, 900, 4095, 4096, 20_000][bits as usize % 8];
        (BlockId((bits >> 8) as u32 % BLOCK_COUNT), [(bits >> 32) as u32].repeat(len))
    })
}

fn expected(round: u64, to: BlockId) -> Vec<(BlockId, Vec<u32>)> {
    let from_one = |from| {
        let all = sends(round, 0, from).chain(sends(round, 1, from));
        all.filter(|(receiver, _)| *receiver == to).map(move |(_, values)| (BlockId(from), values))
    };
    (0..BLOCK_COUNT).flat_map(from_one).collect()
}

fn check_traffic(world: &World, builder: MasterBuilder<Vec<u64>>) -> Result<u64> {
    let mut blocks = builder.build()?;
    if world.rank().0 == 1 {
        // This rank has messages before it has blocks.
        std::thread::sleep(std::time::Duration::from_millis(20));
        world.check()?;
    }
    blocks.add_all(BLOCK_COUNT, |_| Link::new(), |_| Ok(vec![0; 5000]))?;
    for round in 0..4 {
        // Nothing holds a fast rank back, so its messages arrive before their round.
        if u64::from(world.rank().0) == round % 2 {
            std::thread::sleep(std::time::Duration::from_millis(3));
        }
        blocks.for_each(|_, link| {
            sends(round, 0, link.id().0).try_for_each(|(to, values)| link.send(to, &values))
        })?;
        blocks.for_each(|block, link| {
            let mut seen = Vec::new();
            link.receive(|from, values: &[u32]| seen.push((from.block(), values.to_vec())))?;
            assert!(
                seen == round.checked_sub(1).map_or(Vec::new(), |last| expected(last, link.id()))
            );
            assert!(block.iter().all(|&word| word == round));
            block.fill(round + 1);
            sends(round, 1, link.id().0).try_for_each(|(to, values)| link.send(to, values))
        })?;
        blocks.exchange()?;
    }
    world.all_reduce(blocks.statistics().spilled_bytes, u64::max)
}

pub(crate) fn messages_arrive_once_in_order_and_in_their_round(stage: &Stage) {
    stage.run(|world| {
        let builder = |threads| Master::builder(world).threads(threads);
        assert_eq!(check_traffic(world, builder(1))?, 0);
        assert_eq!(check_traffic(world, builder(3).in_flight_bytes(1))?, 0);
        assert_eq!(check_traffic(world, builder(2).memory_bytes(1 << 30))?, 0);
        assert!(check_traffic(world, builder(3).resident_blocks(2))? > 0);
        assert!(check_traffic(world, builder(1).memory_bytes(500_000))? > 0);
        let dealt = builder(4).assigner(Assigner::round_robin());
        assert!(check_traffic(world, dealt.memory_bytes(1 << 20))? > 0);
        Ok(())
    });
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Event {
    Quiet,
    Note {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
        #[serde(flatten)]
        rest: BTreeMap<String, serde_json::Value>,
    },
}

/// Has two blocks run `first`, exchange, and run `second`.
fn pair(world: &World, first: Pass<'_, ()>, second: Pass<'_, ()>) -> Result<()> {
    let mut blocks = Master::builder(world).build()?;
    blocks.add_all(2, |id| Link::from_iter([BlockId(1 - id.0)]), |_| Ok(()))?;
    blocks.run([first])?;
    blocks.exchange()?;
    blocks.run([second])
}

pub(crate) fn serde_values_of_any_shape_arrive(stage: &Stage) {
    let rest = BTreeMap::from([("depth".to_owned(), serde_json::json!([1, 2.5, null]))]);
    let value = (u128::MAX, vec![Event::Quiet, Event::Note { text: None, rest }]);
    stage.run(|world| {
        let send = Pass::new(|(), link| link.send_value(link.neighbors()[0], &value));
        let receive = Pass::new(|(), link| {
            let mut seen = Vec::new();
            link.receive_values(|_, theirs: (u128, Vec<Event>)| seen.push(theirs))?;
            assert_eq!(seen, std::slice::from_ref(&value));
            Ok(())
        });
        pair(world, send, receive)
    });
}

pub(crate) fn a_message_read_as_the_wrong_type_is_an_error(stage: &Stage) {
    let send = || Pass::new(|(), link| link.send(link.neighbors()[0], &[1u8, 2, 3]));
    stage.fails_everywhere("are not a slice of f32", |world| {
        pair(world, send(), Pass::new(|(), link| link.receive(|_, _: &[f32]| Ok(()))))
    });
    stage.fails_everywhere("are not a u64", |world| {
        pair(world, send(), Pass::new(|(), link| link.receive_values(|_, _: u64| Ok(()))))
    });
}

pub(crate) fn a_message_to_a_missing_block_is_an_error(stage: &Stage) {
    stage.fails_everywhere("sent to block 9, which the assigner gives no rank", |world| {
        pair(world, Pass::new(|(), link| link.send(BlockId(9), &[0u8])), Pass::new(|(), _| Ok(())))
    });
    stage.fails_everywhere("a message was sent to block 9", |world| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add(BlockId(world.rank().0), (), Link::new())?;
        blocks.for_each(|(), link| link.send(BlockId(9), &[0u8]))?;
        blocks.exchange()
    });
}

pub(crate) fn messages_are_taken_once_and_expire_with_their_round(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add_all(2, |_| Link::new(), |_| Ok(Vec::new()))?;
        blocks.for_each(|_, link| link.send(link.id(), &[0u8]))?;
        blocks.exchange()?;
        let count = || {
            Pass::new(|counts: &mut Vec<_>, link| link.messages().map(|all| counts.push(all.len())))
        };
        blocks.run([count().skip(|peek| peek.id.0 == 1), count().skip(|peek| peek.id.0 == 1)])?;
        blocks.run([count().skip(|peek| peek.id.0 == 1)])?;
        blocks.exchange()?;
        blocks.run([count()])?;
        blocks.for_each(|counts, link| {
            assert_eq!(counts, [&[1, 0, 0, 0][..], &[0]][link.id().0 as usize]);
            Ok(())
        })
    });
}

pub(crate) fn a_large_vector_is_moved_within_a_rank(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add_all(5, |_| Link::new(), |_| Ok(0))?;
        blocks.for_each(|address, link| {
            let values = vec![1.5f64; 10_000];
            *address = values.as_ptr().addr();
            link.send(link.id(), values)
        })?;
        blocks.exchange()?;
        blocks.for_each(|address, link| {
            let values = link.messages()?.next().unwrap()?.into_vec::<f64>()?;
            assert_eq!(
                (values.as_ptr().addr(), values.len(), values[9999]),
                (*address, 10_000, 1.5)
            );
            Ok(())
        })
    });
}

pub(crate) fn a_message_above_two_gibibytes_arrives_whole(stage: &Stage) {
    const PRIME: u64 = 65_537;
    const UNIT_COUNT: usize = 4097;
    stage.run(|world| {
        // Its length is prime, so no piece of a power of two can arrive in another's place.
        let unit = Vec::from_iter(0..PRIME);
        let send = Pass::new(|(), link| link.send(BlockId(1), unit.repeat(UNIT_COUNT)));
        let receive = Pass::new(|(), link| {
            let message = link.messages()?.next().unwrap()?;
            assert_eq!(
                message.as_slice::<u64>()?.chunks(unit.len()).filter(|all| *all == unit).count(),
                UNIT_COUNT
            );
            Ok(())
        });
        pair(world, send.skip(|peek| peek.id.0 == 1), receive.skip(|peek| peek.id.0 == 0))
    });
}
