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
                let shift =
                    |a: usize| i64::from(step[a]) * shape[a] as i64 * i64::from(periodic[a]);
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

#[test]
fn with_shared_faces_a_periodic_axis_ends_on_its_first_point() {
    let grid = |width| Grid::new([width]).shared_faces([true]);
    assert!(grid(1).decompose().is_ok());
    assert_eq!(grid(1).periodic([true]).decompose(), Err(GridError::Axis { axis: 0 }));
    let ring = grid(9).periodic([true]).blocks(2).decompose().unwrap();
    assert_eq!([7, 8, -1].map(|x| ring.block_at([x]).unwrap().0), [1, 0, 1]);
}

#[test]
fn ghosts_may_be_wider_than_two_blocks_unless_they_wrap() {
    let grid = Grid::new([8]).blocks(2).ghosts(9);
    assert_eq!(grid.decompose().unwrap().cell(BlockId(1)).bounds.range(0), 0..8);
    assert_eq!(grid.periodic([true]).decompose(), Err(GridError::GhostsTooWide { block_count: 2 }));
}

#[test]
fn a_real_domain_is_finite_and_wrapping_does_not_round_a_point_within_it() {
    let grid = |max| Grid::over(Bounds { min: [-1e6], max: [max] }).periodic([true]).blocks(2);
    assert_eq!(grid(f64::INFINITY).decompose(), Err(GridError::Axis { axis: 0 }));
    assert_eq!(grid(1e6).decompose().unwrap().block_at([1e-20]), Some(BlockId(1)));
}

#[test]
fn a_block_count_with_a_large_prime_factor_is_cut_at_once() {
    let prime = 2_147_483_647;
    let grid = Grid::new([1 << 40, 1 << 20]).blocks(2 * prime).decompose().unwrap();
    assert_eq!(grid.divisions(), [prime, 2]);
}
