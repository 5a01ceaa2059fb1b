use gabion::Error;
use gabion::blocks::{BlockId, Bounds, KdTree, Partition};
use gabion_tests::mix;

use crate::Stage;
use crate::reductions::{gathered, refill};

/// Returns item `index` of block `id`, as a number from 0 to 1.
fn noise(id: u32, index: u32, salt: u64) -> f64 {
    (mix(salt << 48 | u64::from(id) << 24 | u64::from(index)) >> 11) as f64 / 2f64.powi(53)
}

pub(crate) fn a_sort_is_stable_and_even_for_any_data(stage: &Stage) {
    // The number of blocks, each block's items, and their number of different keys.
    type Case = (u32, fn(u32) -> u32, f64);
    let cases: [Case; 7] = [
        (7, |_| 3000, 1e9),
        (7, |_| 3000, 1.0),
        (12, |id| id * 300, 3.0),
        (9, |id| u32::from(id == 4) * 9000, 1e9),
        (8, |id| id % 2, 2.0),
        (3, |_| 0, 1.0),
        (1, |_| 50, 9.0),
    ];
    stage.with_masters(|blocks| {
        for (count, len, keys) in cases {
            let make =
                |id| Vec::from_iter((0..len(id)).map(|i| [(noise(id, i, 0) * keys) as u32, id, i]));
            refill(blocks, count, make)?;
            blocks.sort_by(|items| items, |a, b| b[0].cmp(&a[0]))?;
            let (sorted, mut all) = (gathered(blocks)?, Vec::from_iter((0..count).flat_map(make)));
            all.sort_by(|a, b| b[0].cmp(&a[0]));
            assert!(sorted.concat() == all);
            assert!(
                sorted.iter().all(|block| block.len() <= all.len() * 11 / 10 / count as usize + 1)
            );
        }
        Ok(())
    });
}

const DOMAIN: Bounds<f64, 2> = Bounds { min: [-1.0, 0.0], max: [1.0, 4.0] };

/// Returns the edges of block `id`, by comparing its box with every shifted copy of every box.
fn touching(tree: &KdTree<2>, id: u32, is_periodic: bool) -> Vec<(u32, [i8; 2])> {
    let (own, mut edges) = (tree.bounds(BlockId(id)), Vec::new());
    for (other, step) in
        (0..tree.block_count()).flat_map(|other| [-1, 0, 1].map(|step| (other, step)))
    {
        let (Bounds { min, max }, shift) =
            (tree.bounds(BlockId(other)), [2.0 * f64::from(step), 0.0]);
        let touches =
            (0..2).all(|a| min[a] + shift[a] <= own.max[a] && own.min[a] <= max[a] + shift[a]);
        edges.extend(
            (touches && (other, step) != (id, 0) && (is_periodic || step == 0))
                .then_some((other, [step, 0])),
        );
    }
    edges
}

pub(crate) fn a_partition_is_even_and_its_links_are_those_of_its_boxes(stage: &Stage) {
    // The number of blocks, each block's points, where they lie, and whether they can be separated.
    type Case = (u32, u32, fn([f64; 2]) -> [f64; 2], bool);
    let cases: [Case; 7] = [
        (8, 1000, |[x, y]| [2.0 * x - 1.0, 4.0 * y], true),
        (
            11,
            700,
            |[x, y]| if x < 0.01 { [x, 4.0 * y] } else { [0.5 + x * 1e-9, 1.0 + y * 1e-9] },
            true,
        ),
        (6, 900, |[x, _]| [x, 4.0], true),
        (5, 300, |_| [0.25, 3.0], false),
        (7, 200, |[x, y]| [(3.0 * x).floor() - 1.0, (2.0 * y).floor()], false),
        (3, 0, |at| at, true),
        (1, 9, |at| at, true),
    ];
    stage.with_masters(|blocks| {
        for ((count, len, place, is_separable), variant) in
            cases.into_iter().flat_map(|case| [(case, 0), (case, 1)])
        {
            let is_periodic = (variant + count) % 2 == 0;
            let partition = Partition::over(DOMAIN).periodic([is_periodic, false]);
            let (partition, slack) =
                [(partition.histogram(64), 1.02), (partition.sampling(2000), 1.2)]
                    [variant as usize];
            let make =
                |id| Vec::from_iter((0..len).map(|i| place([noise(id, i, 1), noise(id, i, 2)])));
            refill(blocks, count, make)?;
            let tree = blocks.partition(&partition, |points| points, |&point| point)?;
            let (after, bits) = (gathered(blocks)?, |point: [f64; 2]| point.map(f64::to_bits));
            for (id, points) in (0..).zip(&after) {
                assert!(points.iter().all(|&point| tree.block_at(point) == Some(BlockId(id))));
                assert!(
                    !is_separable || points.len() as f64 <= slack * f64::from(len),
                    "{count} {variant}: {}",
                    points.len()
                );
                if let Some(link) = blocks.link(BlockId(id)) {
                    let mut edges =
                        Vec::from_iter(link.neighbors().iter().map(|to| (to.block().0, to.wrap())));
                    edges.sort();
                    assert_eq!(edges, touching(&tree, id, is_periodic));
                    assert_eq!(link.patches().unwrap().own().core, tree.bounds(BlockId(id)));
                }
            }
            let mut both = [after.concat(), (0..count).flat_map(make).collect()]
                .map(|all| Vec::from_iter(all.into_iter().map(bits)));
            for all in both.iter_mut() {
                all.sort_unstable();
            }
            assert!(both[0] == both[1]);
        }
        Ok(())
    });
}

pub(crate) fn a_point_outside_the_domain_is_named_and_nothing_moves(stage: &Stage) {
    stage.with_masters(|blocks| {
        for (stray, text) in [([0.0, 4.5], "[0.0, 4.5]"), ([f64::INFINITY, 1.0], "[inf, 1.0]")] {
            let make = |id| vec![[7.5, 1.0], if id == 2 { stray } else { [0.0, 0.0] }];
            refill(blocks, 4, make)?;
            let outcome = blocks.partition(
                &Partition::over(DOMAIN).periodic([true, false]),
                |all| all,
                |&at| at,
            );
            let expected = format!("block 2 has a point at {text}, outside the domain");
            assert!(matches!(outcome, Err(Error::Usage(problem)) if problem == expected));
            assert_eq!(gathered(blocks)?, Vec::from_iter((0..4).map(make)));
        }
        Ok(())
    });
}
