"""Heat diffusion on a periodic plate, with halos, checkpoints and restart.

`python heat.py plate.checkpoint 200` goes on from the checkpoint if there is one, on any number of
ranks, until step 200.
"""

import os
import sys

import gabion
import numpy as np
from numpy.typing import NDArray

SIDE = 96
GRID = gabion.Grid((SIDE, SIDE), divisions=4, ghosts=1, periodic=True, faces_only=True)

Tile = NDArray[np.float64]


def initial_plate() -> Tile:
    """Return a cold plate with one hot square."""
    y, x = np.indices((SIDE, SIDE))
    return np.where(np.maximum(abs(x - 20), abs(y - 90)) < 6, 100.0, 0.0)


def side(direction: tuple[int, ...], depth: int) -> tuple[int | slice, ...]:
    """Return the index of a tile's ghosts on one side, or of the cells `depth` further in."""
    places: dict[int, int | slice] = {-1: depth, 0: slice(1, -1), 1: -1 - depth}
    return tuple(places[step] for step in direction)


def advance(tile: Tile, link: gabion.Link) -> None:
    """Take in the halo, do one step, and send the new faces."""
    for sender, face in link.receive():
        tile[side(sender.direction, 0)] = face
    middle = tile[1:-1, 1:-1]
    middle[:] = 0.2 * (middle + tile[1:-1, :-2] + tile[1:-1, 2:] + tile[:-2, 1:-1] + tile[2:, 1:-1])
    for neighbor in link.neighbors:
        link.send(neighbor, tile[side(neighbor.direction, 1)])


def simulate(world: gabion.World, checkpoint: str, last_step: int) -> Tile:
    """Return the temperature in the middle of each tile."""
    tiles = gabion.Blocks(world, resident_blocks=4)
    step = 0
    if world.broadcast(os.path.exists(checkpoint)):
        step = tiles.restore(checkpoint)
    else:
        plate = initial_plate()
        tiles.add_grid(GRID, lambda cell: cell.take(plate))
    while step < last_step:
        tiles.for_each(advance)
        tiles.exchange()
        step += 1
        # The halos that wait for the next step are part of the checkpoint.
        if step % 50 == 0:
            tiles.checkpoint(checkpoint, step)
    middles = tiles.all_gather(lambda tile, _: tile[len(tile) // 2, len(tile) // 2])
    return np.reshape(middles, GRID.divisions)


def main() -> None:
    """Run the simulation that the command line asks for."""
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: heat.py CHECKPOINT [STEPS]")
    world = gabion.World()
    middles = simulate(world, sys.argv[1], int(sys.argv[2]) if len(sys.argv) == 3 else 200)
    if world.rank == 0:
        print(np.array2string(middles, precision=4, suppress_small=True))


if __name__ == "__main__":
    main()
