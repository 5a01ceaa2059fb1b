//! Heat diffusion that outlives a dead rank. It writes `plate.raw`: 256² values of float64.
//!
//! ```sh
//! mpirun --with-ft ulfm -n 4 survivor 2    # Rank 2 kills itself at step 130.
//! ```
//!
//! The other ranks form a new world, and go on from the last checkpoint in the current folder. The
//! result has the same bytes as without the death. It needs Open MPI 5.

use std::path::Path;

use gabion::blocks::{Bounds, Cell, Context, Grid, Master};
use gabion::io::File;
use gabion::{Error, Rank, Result, World};
use rustix::process::{Signal, getpid, kill_process};

const STEP_COUNT: u32 = 200;
const STEPS_PER_CHECKPOINT: u32 = 50;
const FATAL_STEP: u32 = 130;

fn seed(cell: &Cell<i64, 2>) -> Result<Vec<f64>> {
    let flame = Bounds { min: [20; 2], max: [70; 2] };
    Ok(cell.bounds.points().map(|point| if flame.contains(point) { 100.0 } else { 0.0 }).collect())
}

fn diffuse(tile: &mut [f64], context: &mut Context<'_>) -> Result<()> {
    let Cell { core, bounds, .. } = context.cell()?;
    let old = tile.to_vec();
    let [y, x] = bounds.strides();
    for i in core.points().map(|point| bounds.index_of(point)) {
        tile[i] = 0.2 * (old[i] + old[i - y] + old[i + y] + old[i - x] + old[i + x]);
    }
    Ok(())
}

fn simulate(world: &World, folder: &Path, victim: Option<Rank>) -> Result<()> {
    let mut tiles = Master::builder(world).build()?;
    let checkpoint = folder.join("plate.checkpoint");
    let mut done = 0;
    if world.broadcast(Rank::HEAD, || Ok(checkpoint.exists()))? {
        done = tiles.restore(File::open(world, &checkpoint)?)?;
    } else {
        let grid = Grid::new([256; 2]).blocks(16).ghosts(1).periodic([true; 2]).faces_only();
        tiles.add_grid(&grid, seed)?;
    }
    while done < STEP_COUNT {
        // The first of these only sends, and the last only receives and computes.
        tiles.iterate(STEPS_PER_CHECKPOINT + 1, |tile, context, step| {
            if done + step == FATAL_STEP && victim == Some(world.rank()) {
                kill_process(getpid(), Signal::KILL).map_err(Error::other)?;
            }
            if step > 0 {
                context.receive_halo([&mut tile[..]])?;
                diffuse(tile, context)?;
            }
            if step < STEPS_PER_CHECKPOINT { context.send_halo([&tile[..]]) } else { Ok(()) }
        })?;
        done += STEPS_PER_CHECKPOINT;
        tiles.start_checkpoint(File::create(world, &checkpoint)?, &done)?;
    }
    let result = File::create(world, folder.join("plate.raw"))?;
    tiles.write_array(&result, 0, |tile| &tile[..])?;
    result.close()
}

pub(crate) fn survive(world: &World, folder: &Path, victim: Option<Rank>) -> Result<()> {
    match simulate(world, folder, victim) {
        Err(Error::RankLost { rank, .. }) => {
            let survivors = world.shrink()?;
            if survivors.rank() == Rank::HEAD {
                println!("rank {rank} has died, and {} ranks go on", survivors.rank_count());
            }
            survivors.run(|survivors| survive(survivors, folder, None))
        }
        outcome => outcome,
    }
}

fn main() -> Result<()> {
    let victim = std::env::args().nth(1).map(|text| text.parse().map(Rank)).transpose();
    let victim = victim.map_err(|_| Error::other("usage: survivor [RANK]"))?;
    World::from_env()?.run(|world| survive(world, Path::new("."), victim))
}
