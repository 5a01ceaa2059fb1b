//! Cells, halos and whole arrays.

use gabion::blocks::{BlockId, Bounds, Cell, Context, Grid, Link, Master, Partition};
use gabion::io::{File, Kind};
use gabion::{Error, Rank, Result, World};

use crate::Stage;
use crate::checkpoints::with_path;

const SHAPE: [i64; 3] = [13, 40, 50];
const UNSET: u32 = u32::MAX;

#[derive(Debug, PartialEq)]
struct Fields {
    even: Vec<u32>,
    odd: Vec<u32>,
}
gabion::spill_fields!(Fields { even, odd });

fn grid() -> Grid<i64, 3> {
    let grid = Grid::over(Bounds { min: [0; 3], max: SHAPE }).divisions([2, 3, 4]);
    grid.ghosts_by_axis([1, 0, 2]).periodic([true, false, true])
}

/// Returns twice the place in the whole array of `point`, which may be a ghost.
fn value_at(point: [i64; 3]) -> u32 {
    let [z, y, x] = [0, 1, 2].map(|axis| point[axis].rem_euclid(SHAPE[axis]));
    2 * ((z * SHAPE[1] + y) * SHAPE[2] + x) as u32
}

/// Returns a block's fields, with the right values only at the points that are `known`.
fn fields(cell: &Cell<i64, 3>, known: impl Fn([i64; 3]) -> bool) -> Fields {
    let field = |parity| {
        let value = |point| if known(point) { value_at(point) + parity } else { UNSET };
        cell.bounds.points().map(value).collect()
    };
    Fields { even: field(0), odd: field(1) }
}

fn cores(cell: &Cell<i64, 3>) -> Result<Fields> {
    Ok(fields(cell, |point| cell.core.contains(point)))
}

fn send(block: &mut Fields, link: &mut Context<'_>) -> Result<()> {
    link.send_halo([&block.even, &block.odd])
}

fn receive_and_check(block: &mut Fields, link: &mut Context<'_>) -> Result<()> {
    link.receive_halo([&mut block.even, &mut block.odd])?;
    assert_eq!(*block, fields(&link.cell()?, |_| true));
    Ok(())
}

pub(crate) fn halos_fill_the_ghosts_that_the_links_reach(stage: &Stage) {
    stage.with_masters(|blocks| {
        for (grid, max_outside_count) in [(grid(), 3), (grid().faces_only(), 1)] {
            blocks.clear()?;
            blocks.add_grid(&grid, cores)?;
            blocks.exchange_halo(|block| [&mut block.even, &mut block.odd])?;
            blocks.for_each(|block, link| {
                let cell = link.cell()?;
                let is_reached = |point: [i64; 3]| {
                    let is_outside = |&axis: &usize| !cell.core.range(axis).contains(&point[axis]);
                    (0..3).filter(is_outside).count() <= max_outside_count
                };
                assert_eq!(*block, fields(&cell, is_reached));
                Ok(())
            })?;
        }
        Ok(())
    });
}

pub(crate) fn a_grid_and_its_halos_survive_a_move_and_a_checkpoint(stage: &Stage) {
    stage.with_masters(|blocks| {
        let world = &blocks.world().clone();
        with_path(world, |path| {
            blocks.add_grid(&grid(), cores)?;
            blocks.for_each(send)?;
            blocks.exchange()?;
            blocks.move_blocks([(BlockId(0), Rank(world.rank_count() - 1))])?;
            blocks.checkpoint(File::create(world, path)?, &())?;
            blocks.clear()?;
            blocks.restore::<()>(File::open(world, path)?)?;
            blocks.for_each(receive_and_check)
        })
    });
}

pub(crate) fn wrong_halos_and_cells_are_named(stage: &Stage) {
    type Work = fn(&mut Fields, &mut Context<'_>) -> Result<()>;
    let nothing: Work = |_, _| Ok(());
    let cases: [(&str, Work, Work); 7] = [
        (
            "needs a halo of",
            |own, link| link.send_halo([&vec![0u8; own.odd.len()]]),
            receive_and_check,
        ),
        ("lacks a halo from block", nothing, receive_and_check),
        ("lacks a halo from block", |own, link| link.send_halo([&own.odd]), receive_and_check),
        ("besides the halos of its arrays", send, |own, link| link.receive_halo([&mut own.odd])),
        (
            "and nothing else",
            |own, link| send(own, link).and_then(|()| link.send(link.id(), &[1u8])),
            receive_and_check,
        ),
        ("has 3 values, but the block has", |_, link| link.send_halo([&[0u8; 3]]), nothing),
        (
            "Grid<i64, 3>, and not a Grid<f64, 2>",
            |_, link| link.cell::<f64, 2>().map(drop),
            nothing,
        ),
    ];
    for (cause, before, after) in cases {
        stage.fails_everywhere(cause, |world| {
            let mut blocks = Master::builder(world).build()?;
            blocks.add_grid(&grid(), cores)?;
            blocks.for_each(before)?;
            blocks.exchange()?;
            blocks.for_each(after)
        });
    }
    stage.fails_everywhere("the master has no grid", |world| {
        let (mut blocks, domain) =
            (Master::builder(world).build()?, Bounds { min: [0.0], max: [1.0] });
        blocks.add_grid(&Grid::over(domain).blocks(2), |_| Ok(vec![0.1]))?;
        blocks.partition(&Partition::over(domain), |points| points, |&point| [point])?;
        blocks.for_each(|_, link| link.cell::<f64, 1>().map(drop))
    });
    stage.fails_everywhere("the master has no grid", |world| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add_grid(&Grid::new([1]), |_| Ok(()))?;
        blocks.clear()?;
        blocks.add_all(1, |_| Link::new(), |_| Ok(()))?;
        blocks.for_each(|(), link| link.cell::<i64, 1>().map(drop))
    });
}

pub(crate) fn an_array_is_written_in_order_and_read_by_other_blocks(stage: &Stage) {
    stage.with_masters(|blocks| {
        let file = stage.scratch(blocks.world())?;
        blocks.add_grid(&grid(), cores)?;
        blocks.for_each(send)?;
        blocks.exchange()?;
        blocks.write_array(&file, 3, |block| &block.even)?;
        blocks.for_each(receive_and_check)?;
        let expected = Vec::from_iter((0..13 * 40 * 50).map(|index| 2 * index));
        let mut written = vec![0u32; expected.len()];
        file.read_at(3, bytemuck::cast_slice_mut(&mut written))?;
        assert_eq!((written, file.size()?), (expected, 3 + 4 * 13 * 40 * 50));

        blocks.clear()?;
        let other = grid().divisions([1, 5, 2]).shared_faces([false, true, false]);
        blocks.add_grid(&other, |cell| Ok(fields(cell, |_| false)))?;
        blocks.read_array(&file, 3, |block| &mut block.even)?;
        blocks.for_each(|block, link| {
            assert_eq!(block.even, cores(&link.cell()?)?.even);
            Ok(())
        })?;
        file.close()
    });
}

pub(crate) fn an_array_that_cannot_be_moved_leaves_the_world_standing(stage: &Stage) {
    stage.with_masters(|blocks| {
        let world = &blocks.world().clone();
        with_path(world, |path| {
            let file = File::create(world, path)?;
            let write = |blocks: &mut Master<Fields>, file: &File, offset| {
                let outcome = blocks.write_array(file, offset, |block| &block.odd);
                outcome.map_err(|error| error.to_string())
            };
            assert!(write(blocks, &file, 0).unwrap_err().starts_with("the master has no grid"));
            blocks.add_grid(&grid(), cores)?;
            blocks.for_each(send)?;
            assert!(write(blocks, &file, u64::MAX).unwrap_err().starts_with("no file can hold"));
            let by_rank = write(blocks, &file, world.rank().0.into());
            assert_eq!(by_rank.is_err(), world.rank_count() > 1);
            assert_eq!(write(blocks, &file, 0), Ok(()));
            file.close()?;

            let file = File::open(world, path)?;
            assert!(write(blocks, &file, 0).unwrap_err().starts_with("cannot write"));
            let short = blocks.read_array(&file, 1, |block| &mut block.odd).unwrap_err();
            let cause = "it has 104000 bytes, but the array ends at byte 104001";
            assert!(matches!(short, Error::File { .. }) && short.to_string().ends_with(cause));
            blocks.exchange()?;
            blocks.for_each(receive_and_check)?;
            if blocks.local_index(BlockId(7)).is_some() {
                blocks.release(BlockId(7))?;
            }
            let missing = write(blocks, &file, 0).unwrap_err();
            assert_eq!(missing, "the ranks hold only 23 of the grid's 24 blocks");
            file.close()
        })
    });
}

/// The array needs two rounds on one rank without a budget, and spills with one.
#[test]
fn short_runs_become_few_requests_with_and_without_a_budget() {
    let grid = Grid::new([72, 512, 256]).divisions([2, 2, 16]);
    let value = |[z, y, x]: [i64; 3]| ((z * 512 + y) * 256 + x) as u64;
    for (rank_count, budget_bytes, max_request_count) in [(1, None, 18), (3, Some(16 << 20), 288)] {
        let run = |world: &World| {
            let builder = Master::builder(world).threads(2);
            let mut blocks = builder.memory_bytes(budget_bytes.unwrap_or(u64::MAX)).build()?;
            blocks.add_grid(&grid, |cell| Ok(Vec::from_iter(cell.core.points().map(value))))?;
            let file = File::scratch(world, std::env::temp_dir())?;
            blocks.write_array(&file, 0, |values| values)?;
            let counts =
                file.statistics()?.into_iter().map(|(_, own)| own.request_count(Kind::Write));
            assert!((1..=max_request_count).contains(&counts.sum::<u64>()));
            let mut written = vec![0u64; 72 * 512 * 256];
            file.read_at(0, bytemuck::cast_slice_mut(&mut written))?;
            assert!(written.into_iter().eq(0..72 * 512 * 256));

            blocks.for_each(|values, _| {
                values.fill(0);
                Ok(())
            })?;
            blocks.read_array(&file, 0, |values| values)?;
            blocks.for_each(|values, link| {
                assert!(link.cell()?.core.points().map(value).eq(values.iter().copied()));
                Ok(())
            })?;
            assert_eq!(blocks.statistics().spilled_bytes > 0, budget_bytes.is_some());
            file.close()
        };
        World::builder().ranks(rank_count).run(run).unwrap();
    }
}

#[test]
fn version_2_of_the_checkpoint_stays_readable() {
    let path = gabion_tests::workspace().join("tests/data/checkpoint_v2");
    let grid = Grid::new([4, 6]).divisions([1, 2]).ghosts_by_axis([0, 1]).periodic([false, true]);
    let grid = grid.faces_only().decompose().unwrap();
    let run = |world: &World| {
        let mut blocks = Master::<Kinds>::builder(world).build()?;
        assert_eq!(blocks.restore::<u32>(File::open(world, &path)?)?, 7);
        blocks.for_each(|block, link| {
            assert_eq!(link.cell()?, grid.cell(link.id()));
            assert_eq!(*block, Kinds::of(&link.cell()?));
            Ok(())
        })
    };
    World::builder().ranks(2).run(run).unwrap();
}

/// A block with each kind of field that has `Spill`.
#[derive(Debug, PartialEq)]
struct Kinds {
    id: BlockId,
    core: Bounds<i64, 2>,
    time: f64,
    name: String,
    corner: [i64; 2],
    values: Option<Vec<u16>>,
}
gabion::spill_fields!(Kinds { id, core, time, name, corner, values });

impl Kinds {
    fn of(cell: &Cell<i64, 2>) -> Self {
        let (id, core) = (cell.id, cell.core);
        let values = (id.0 == 1).then(|| vec![1, 2, 3]);
        Self { id, core, time: -0.25, name: format!("block {id}"), corner: core.max, values }
    }
}

#[test]
fn the_memory_of_a_struct_is_that_of_its_fields() {
    use gabion::blocks::Spill;

    let mut block = Kinds::of(&Grid::new([4, 6]).decompose().unwrap().cell(BlockId(0)));
    (block.name, block.values) = (String::with_capacity(20), Some(vec![0; 100]));
    assert_eq!(block.memory_bytes(), 220);
}
