//! A k-d tree of clustered points in a periodic box, and with it a count of the close pairs.

use gabion::blocks::{Bounds, Link, Master, Partition, Tally};
use gabion::{Result, World};

type Point = [f64; 3];

const BLOCK_COUNT: u32 = 12;
const POINTS_PER_BLOCK: u32 = 400;
const RADIUS: f64 = 0.012;

/// Points in three clusters, one of which lies across a corner of the box.
fn point(index: u32) -> Point {
    let center = [[0.0, 0.0, 0.0], [0.3, 0.7, 0.5], [0.35, 0.6, 0.5]][index as usize % 3];
    let noise = |axis: usize| (f64::from(index) * [2f64, 3.0, 5.0][axis].sqrt()).fract() - 0.5;
    std::array::from_fn(|axis| (center[axis] + 0.1 * noise(axis)).rem_euclid(1.0))
}

fn is_close(a: &Point, b: &Point) -> bool {
    (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f64>() < RADIUS * RADIUS
}

/// Returns each block's number of points, and the number of close pairs.
fn count_pairs(world: &World) -> Result<(Vec<usize>, usize)> {
    let mut blocks = Master::builder(world).build()?;
    blocks.add_all(
        BLOCK_COUNT,
        |_| Link::new(),
        |id| Ok(Vec::from_iter((0..POINTS_PER_BLOCK).map(|i| point(id.0 * POINTS_PER_BLOCK + i)))),
    )?;
    let partition = Partition::over(Bounds { min: [0.0; 3], max: [1.0; 3] }).periodic([true; 3]);
    blocks.partition(&partition.ghosts(RADIUS), |points| points, |&point| point)?;

    // A neighbour gets the points near its box, as they lie from its side of the boundary.
    blocks.for_each(|points, context| {
        let patches = context.link().patches::<f64, 3>().expect("a partition makes patches");
        for &point in &*points {
            for to in patches.near(point, RADIUS) {
                let shifted: Point =
                    std::array::from_fn(|a| point[a] - f64::from(to.wrap::<3>()[a]));
                context.send(to, &[shifted])?;
            }
        }
        Ok(())
    })?;
    blocks.exchange()?;
    let counts = Tally::new();
    blocks.for_each(|points, context| {
        let ghosts: Vec<Point> = context.concatenate()?;
        let close = |a| points.iter().chain(&ghosts).filter(|b| is_close(a, b)).count() - 1;
        counts.add(context.id(), (points.len(), points.iter().map(close).sum::<usize>()));
        Ok(())
    })?;
    let (sizes, ends): (_, Vec<usize>) =
        counts.all_gather(world)?.into_iter().map(|(_, both)| both).unzip();
    Ok((sizes, ends.iter().sum::<usize>() / 2))
}

fn main() -> Result<()> {
    World::from_env()?.run(|world| {
        let (sizes, pair_count) = count_pairs(world)?;
        if world.rank().0 == 0 {
            println!("points by block: {sizes:?}\nclose pairs: {pair_count}");
        }
        Ok(())
    })
}

#[test]
fn the_blocks_are_even_and_the_pairs_are_those_of_a_full_search() {
    let all = Vec::from_iter((0..BLOCK_COUNT * POINTS_PER_BLOCK).map(point));
    let nearest = |a: &Point, b: &Point| std::array::from_fn(|i| b[i] + (a[i] - b[i]).round());
    let close =
        |(i, a): (usize, &Point)| all[..i].iter().filter(|b| is_close(a, &nearest(a, b))).count();
    let expected: usize = all.iter().enumerate().map(close).sum();
    let (sizes, pair_count) = World::builder().ranks(3).run(count_pairs).unwrap().remove(0);
    assert!(sizes.iter().all(|size| size.abs_diff(400) < 10), "{sizes:?}");
    assert!(pair_count == expected && expected > 100, "{pair_count} of {expected}");
}
