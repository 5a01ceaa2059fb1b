use gabion_core::blocks::{BlockId, Bounds, Grid, GridError};
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn integer_blocks_tile_the_domain_evenly(
        shape in [1..12u64, 1..12u64],
        block_count in 1..40u32,
        periodic: [bool; 2],
    ) {
        let fits = (1..=shape[0]).any(|x| (1..=shape[1]).any(|y| x * y == u64::from(block_count)));
        let grid = Grid::new(shape).blocks(block_count).periodic(periodic).ghosts(1).decompose();
        prop_assert_eq!(grid.is_ok(), fits);
        let Ok(grid) = grid else { return Ok(()) };
        let cells: Vec<_> = (0..block_count).map(|id| grid.cell(BlockId(id))).collect();
        for point in (0..shape[0] as i64).flat_map(|x| (0..shape[1] as i64).map(move |y| [x, y])) {
            let owners: Vec<_> = cells.iter().filter(|cell| cell.core.contains(point)).collect();
            prop_assert_eq!(owners.len(), 1);
            prop_assert_eq!(grid.block_at(point), Some(owners[0].id));
            let image = |code: i64| [code % 3 - 1, code / 3 - 1].map(|step| step as i8);
            let holds = |bounds: &Bounds<i64, 2>| (0..9).map(image).any(|step| {
                let shift = |a: usize| i64::from(step[a]) * shape[a] as i64 * i64::from(periodic[a]);
                bounds.contains([point[0] + shift(0), point[1] + shift(1)])
            });
            let holders = cells.iter().filter(|cell| holds(&cell.bounds)).map(|cell| cell.id);
            prop_assert_eq!(grid.blocks_at(point), holders.collect::<Vec<_>>());
        }
        for cell in &cells {
            let spare = |axis: usize| cell.core.shape()[axis] - cells[0].core.shape()[axis];
            prop_assert!((0..2).all(|axis| (0..=1).contains(&spare(axis))));
            for edge in grid.link(cell.id).neighbors() {
                prop_assert!(grid.link(edge.block()).neighbors().contains(&edge.reversed(cell.id)));
            }
        }
    }

    #[test]
    fn real_blocks_leave_no_gap(min in -1e6..1e6, width in 1e-3..1e6, block_count in 1..200u32) {
        let domain = Bounds { min: [min], max: [min + width] };
        let grid = Grid::over(domain).blocks(block_count).decompose().unwrap();
        let mut end = domain.min;
        for id in (0..block_count).map(BlockId) {
            prop_assert_eq!(grid.cell(id).core.min, end);
            end = grid.cell(id).core.max;
            prop_assert_eq!(grid.block_at(end), Some(id));
        }
        prop_assert_eq!(end, domain.max);
    }
}

#[test]
fn impossible_grids_are_refused_by_cause() {
    let error = |grid: Grid<i64, 2>| grid.decompose().unwrap_err();
    assert_eq!(error(Grid::new([4, 0])), GridError::Axis { axis: 1 });
    assert_eq!(error(Grid::new([u64::MAX, 1])), GridError::Axis { axis: 0 });
    assert_eq!(error(Grid::new([4, 4]).ghosts(-1)), GridError::Axis { axis: 0 });
    assert_eq!(error(Grid::new([4, 4]).blocks(0)), GridError::NoRoom { block_count: 0 });
    assert_eq!(error(Grid::new([4, 4]).blocks(5)), GridError::NoRoom { block_count: 5 });
    let wide = Grid::new([6, 6]).blocks(9).ghosts(3);
    assert_eq!(error(wide), GridError::GhostsTooWide { block_count: 9 });
    let fixed = Grid::new([8, 8]).divisions([2, 2]).blocks(8);
    assert_eq!(error(fixed), GridError::Divisions { product: 4, block_count: 8 });
}

#[test]
fn a_point_that_is_not_a_number_lies_in_no_block() {
    let grid = Grid::over(Bounds { min: [0.0], max: [1.0] }).blocks(3).periodic([true]);
    let grid = grid.decompose().unwrap();
    assert_eq!([f64::NAN, f64::INFINITY].map(|x| grid.block_at([x])), [None, None]);
    assert_eq!(grid.block_at([-0.1]), Some(BlockId(2)));
}
