//! Heat diffusion on a periodic plate, with halos, checkpoints and restart.
//!
//! `cargo run --example heat -- plate.checkpoint 200` goes on from the checkpoint if there is one,
//! on any number of ranks, until step 200.

use std::path::Path;

use gabion::blocks::{Grid, Master, Tally};
use gabion::io::File;
use gabion::{Error, Result, World};

const SIDE: usize = 96;
const TILE: usize = 24;
/// A tile has a ring of ghosts.
const WIDTH: usize = TILE + 2;

fn initial(x: usize, y: usize) -> f64 {
    if x.abs_diff(20).max(y.abs_diff(90)) < 6 { 100.0 } else { 0.0 }
}

/// Returns the cells along the side of a tile that faces `direction`: its ghosts, or `depth`
/// further in.
fn side([dx, dy]: [i8; 2], depth: usize) -> impl Iterator<Item = usize> {
    let place = move |step, along| [depth, along, WIDTH - 1 - depth][(step + 1) as usize];
    (1..=TILE).map(move |along| place(dy, along) * WIDTH + place(dx, along))
}

/// Returns the temperature in the middle of each tile.
fn simulate(world: &World, checkpoint: &Path, last_step: u32) -> Result<Vec<f64>> {
    let mut tiles = Master::<Vec<f64>>::builder(world).resident_blocks(4).build()?;
    let mut step = 0;
    if world.broadcast(gabion::Rank::HEAD, || Ok(checkpoint.exists()))? {
        step = tiles.restore(File::open(world, checkpoint)?)?;
    } else {
        let grid = Grid::new([SIDE as u64; 2]).divisions([(SIDE / TILE) as u32; 2]);
        tiles.add_grid(&grid.periodic([true; 2]).faces_only(), |cell| {
            let [x, y] = cell.core.min.map(|start| start as usize + SIDE - 1);
            Ok((0..WIDTH * WIDTH)
                .map(|i| initial((x + i % WIDTH) % SIDE, (y + i / WIDTH) % SIDE))
                .collect())
        })?;
    }
    while step < last_step {
        tiles.for_each(|tile, context| {
            context.receive(|from, face| {
                for (i, &temperature) in side(from.direction(), 0).zip(face) {
                    tile[i] = temperature;
                }
            })?;
            let old = tile.clone();
            for i in (1..=TILE).flat_map(|y| y * WIDTH + 1..=y * WIDTH + TILE) {
                tile[i] =
                    0.2 * (old[i] + old[i - 1] + old[i + 1] + old[i - WIDTH] + old[i + WIDTH]);
            }
            let face = |direction| Vec::from_iter(side(direction, 1).map(|i| tile[i]));
            context.neighbors().iter().try_for_each(|&to| context.send(to, face(to.direction())))
        })?;
        tiles.exchange()?;
        step += 1;
        // The halos that wait for the next step are part of the checkpoint.
        if step % 50 == 0 {
            tiles.checkpoint(File::create(world, checkpoint)?, &step)?;
        }
    }
    let middles = Tally::new();
    tiles.for_each(|tile, context| {
        middles.add(context.id(), tile[(WIDTH + 1) * (1 + TILE / 2)]);
        Ok(())
    })?;
    Ok(middles.all_gather(world)?.into_iter().map(|(_, middle)| middle).collect())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or(Error::other("usage: heat CHECKPOINT [STEPS]"))?;
    let last_step = arguments.next().map_or(Ok(200), |text| text.parse()).map_err(Error::other)?;
    World::from_env()?.run(|world| {
        let middles = simulate(world, path.as_ref(), last_step)?;
        if world.rank().0 == 0 {
            for row in middles.chunks(SIDE / TILE) {
                println!("{row:7.4?}");
            }
        }
        Ok(())
    })
}

#[test]
fn a_run_that_restarts_on_other_ranks_equals_a_plain_loop() {
    let mut plate = Vec::from_iter((0..SIDE * SIDE).map(|i| initial(i % SIDE, i / SIDE)));
    for _ in 0..120 {
        let at = |x: usize, y: usize| plate[y % SIDE * SIDE + x % SIDE];
        let next =
            |x, y| 0.2 * (at(x, y) + at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1));
        plate = (0..SIDE * SIDE).map(|i| next(SIDE + i % SIDE, SIDE + i / SIDE)).collect();
    }
    let middle =
        |tile: usize| plate[(tile / 4 * TILE + TILE / 2) * SIDE + tile % 4 * TILE + TILE / 2];
    let path = tempfile::tempdir().map(|folder| (folder.path().join("plate"), folder)).unwrap();
    let run = |ranks, step| {
        World::builder().ranks(ranks).run(|world| simulate(world, &path.0, step)).unwrap()
    };
    let at_50 = run(3, 50);
    assert_eq!(run(1, 0)[0], at_50[0], "it goes on from the checkpoint");
    assert_eq!(run(5, 120)[0], Vec::from_iter((0..16).map(middle)));
}
