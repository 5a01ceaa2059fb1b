//! Gray-Scott reaction and diffusion in a periodic cube. It goes on from the checkpoint in the
//! current folder, on any number of ranks, and writes `v.raw`: 64³ values of float64.

use std::path::Path;

use gabion::blocks::{Bounds, Cell, Context, Grid, Master};
use gabion::{Rank, Result, World, io::File};

/// The concentrations of the two substances, with ghosts.
struct Tile {
    u: Vec<f64>,
    v: Vec<f64>,
}
gabion::spill_fields!(Tile { u, v });

fn seed(cell: &Cell<i64, 3>) -> Result<Tile> {
    let drop = Bounds { min: [4; 3], max: [14; 3] };
    let v_at = |point| if drop.contains(point) { 0.3 } else { 0.0 };
    let v = Vec::from_iter(cell.bounds.points().map(v_at));
    Ok(Tile { u: v.iter().map(|v| 1.0 - 2.0 * v).collect(), v })
}

fn react(tile: &mut Tile, context: &mut Context<'_>) -> Result<()> {
    let Cell { core, bounds, .. } = context.cell()?;
    let (u, v, [z, y, x]) = (tile.u.clone(), tile.v.clone(), bounds.strides());
    for i in core.points().map(|point| bounds.index_of(point)) {
        let around = |c: &[f64]| c[i - z] + c[i + z] + c[i - y] + c[i + y] + c[i - x] + c[i + x];
        let rate = u[i] * v[i] * v[i];
        tile.u[i] += 0.12 * (around(&u) - 6.0 * u[i]) - rate + 0.03 * (1.0 - u[i]);
        tile.v[i] += 0.06 * (around(&v) - 6.0 * v[i]) + rate - 0.09 * v[i];
    }
    Ok(())
}

fn simulate(world: &World, folder: &Path, side: u64, last_step: u32) -> Result<()> {
    let mut tiles = Master::builder(world).memory_bytes(1 << 30).build()?;
    let (checkpoint, mut done) = (folder.join("reaction.checkpoint"), 0);
    if world.broadcast(Rank::HEAD, || Ok(checkpoint.exists()))? {
        done = tiles.restore(File::open(world, &checkpoint)?)?;
    } else {
        let grid = Grid::new([side; 3]).blocks(12).ghosts(1).periodic([true; 3]).faces_only();
        tiles.add_grid(&grid, seed)?;
    }
    for step in done + 1..=last_step {
        tiles.exchange_halo(|tile| [&mut tile.u, &mut tile.v])?;
        tiles.for_each(react)?;
        if step % 50 == 0 {
            tiles.start_checkpoint(File::create(world, &checkpoint)?, &step)?;
        }
    }
    let result = File::create(world, folder.join("v.raw"))?;
    tiles.write_array(&result, 0, |tile| &tile.v)?;
    result.close()
}

fn main() -> Result<()> {
    World::from_env()?.run(|world| simulate(world, Path::new("."), 64, 1000))
}

#[cfg(test)]
mod tests;
