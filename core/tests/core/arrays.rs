//! The arrays of boxes, and how halos and slabs cut them, against loops over all points.

use std::collections::HashSet;

use gabion_core::blocks::{BlockId, Bounds, Decomposition, Grid};
use gabion_core::driver::blocks::{AnyGrid, Slabs};
use proptest::prelude::*;

#[derive(Debug)]
struct Case {
    grid: Decomposition<i64, 3>,
    is_periodic: [bool; 3],
    is_shared: [bool; 3],
    has_faces_only: bool,
}

impl Case {
    fn ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        (0..self.grid.block_count()).map(BlockId)
    }

    /// Returns the first point of the domain that `point` stands for.
    fn folded(&self, point: [i64; 3]) -> [i64; 3] {
        let domain = self.grid.domain();
        std::array::from_fn(|axis| {
            let period = domain.shape()[axis] - i64::from(self.is_shared[axis]);
            if self.is_periodic[axis] {
                domain.min[axis] + (point[axis] - domain.min[axis]).rem_euclid(period)
            } else {
                point[axis]
            }
        })
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let axis = || (-5..5i64, 1..10i64, 1..4u32, 0..4i64, any::<bool>(), any::<bool>());
    ([axis(), axis(), axis()], any::<bool>()).prop_filter_map(
        "no grid",
        |(axes, has_faces_only)| {
            let domain = Bounds { min: axes.map(|own| own.0), max: axes.map(|own| own.0 + own.1) };
            let (is_periodic, is_shared) = (axes.map(|own| own.4), axes.map(|own| own.5));
            let grid = Grid::over(domain)
                .divisions(axes.map(|own| own.2))
                .ghosts_by_axis(axes.map(|own| own.3))
                .periodic(is_periodic)
                .shared_faces(is_shared);
            let grid = if has_faces_only { grid.faces_only() } else { grid };
            Some(Case { grid: grid.decompose().ok()?, is_periodic, is_shared, has_faces_only })
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn runs_are_the_places_of_the_points_and_as_long_as_can_be(case in cases()) {
        for cell in case.ids().map(|id| case.grid.cell(id)) {
            let runs = Vec::from_iter(cell.core.runs_in(cell.bounds));
            let places = cell.core.points().map(|point| cell.bounds.index_of(point));
            prop_assert!(runs.iter().cloned().flatten().eq(places));
            prop_assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }

    #[test]
    fn halos_fill_each_ghost_once_from_a_core(case in cases()) {
        for cell in case.ids().map(|id| case.grid.cell(id)) {
            let mut filled = HashSet::new();
            for edge in case.grid.halo(cell.id) {
                let (sender, back) = (edge.neighbor.block(), edge.neighbor.reversed(cell.id));
                let theirs = case.grid.halo(sender).into_iter().find(|own| own.neighbor == back);
                let sent = theirs.unwrap().outgoing;
                prop_assert!(sent.point_count() > 0);
                prop_assert_eq!(sent.shape(), edge.incoming.shape());
                for (from, to) in sent.points().zip(edge.incoming.points()) {
                    prop_assert!(case.grid.cell(sender).core.contains(from));
                    prop_assert_eq!(case.folded(from), case.folded(to));
                    prop_assert!(filled.insert(to));
                }
            }
            let is_ghost = |point: &[i64; 3]| {
                let outside = (0..3).filter(|&axis| !cell.core.range(axis).contains(&point[axis]));
                (1..=if case.has_faces_only { 1 } else { 3 }).contains(&outside.count())
            };
            prop_assert_eq!(filled, cell.bounds.points().filter(is_ghost).collect());
        }
    }

    #[test]
    fn slabs_tile_the_file_in_order_and_know_their_blocks(case in cases(), max_len in 1..200usize) {
        let (domain, slabs) = (case.grid.domain(), Slabs::new(case.grid.clone(), max_len));
        let all = (0..slabs.count()).flat_map(|slab| slabs.bounds(slab).points());
        prop_assert!(all.eq(domain.points()));
        prop_assert!(slabs.count() as usize <= 4 * domain.point_count().div_ceil(max_len));
        let touches = |slab, id| {
            slabs.bounds(slab).points().any(|point| case.grid.cell(id).core.contains(point))
        };
        for slab in 0..slabs.count() {
            prop_assert!(slabs.bounds(slab).point_count() <= max_len);
            let expected = Vec::from_iter(case.ids().filter(|&id| touches(slab, id)));
            prop_assert_eq!(slabs.blocks(slab), expected);
        }
        for id in case.ids() {
            let expected = Vec::from_iter((0..slabs.count()).filter(|&slab| touches(slab, id)));
            prop_assert_eq!(slabs.ends(id), [expected[0], expected[expected.len() - 1]]);
            prop_assert_eq!(Vec::from_iter(slabs.touching(id)), expected);
        }
    }

    #[test]
    fn a_stored_grid_comes_back_and_a_damaged_one_is_a_grid_or_none(
        case in cases(),
        place in 0..AnyGrid::WORD_COUNT,
        word in prop_oneof![0..6u64, any::<u64>()],
    ) {
        let mut words = AnyGrid::new(&case.grid).to_words();
        let stored = AnyGrid::from_words(&words).unwrap();
        prop_assert_eq!(stored.typed(), Some(case.grid.clone()));
        prop_assert!(stored.typed::<i64, 2>().is_none() && stored.typed::<f64, 3>().is_none());
        prop_assert_eq!(stored.block_count(), case.grid.block_count());
        prop_assert_eq!(stored.kind(), (3, "i64"));
        let padded = stored.padded().unwrap();
        prop_assert!(case.ids().all(|id| padded.link(id) == case.grid.link(id)));

        words[place] = word;
        if let Some(grid) = AnyGrid::from_words(&words).and_then(|grid| grid.padded()) {
            let last = BlockId(grid.block_count() - 1);
            prop_assert!(grid.cell(last).core.point_count() > 0);
        }
    }
}

#[test]
fn a_stored_grid_has_27_words_and_at_least_one_axis() {
    let mut words: [u64; 27] =
        AnyGrid::new(&Grid::new([1]).blocks(1).decompose().unwrap()).to_words();
    assert_eq!(words[..9], [0, 1, 0, 0, 1, 0, 0, 0, 1]);
    words[1] = 0;
    assert_eq!(AnyGrid::from_words(&words), None);
}

#[test]
fn the_last_axis_of_an_array_runs_fastest() {
    let bounds = Bounds { min: [-1, 4], max: [1, 7] };
    let points = [[-1, 4], [-1, 5], [-1, 6], [0, 4], [0, 5], [0, 6]];
    assert_eq!(Vec::from_iter(bounds.points()), points);
    assert_eq!(points.map(|point| bounds.index_of(point)), [0, 1, 2, 3, 4, 5]);
    assert_eq!((bounds.point_count(), bounds.strides()), (6, [3, 1]));
    assert_eq!(Bounds { min: [3, 3], max: [1, 1] }.points().count(), 0);
    assert_eq!(Bounds { min: [i64::MIN; 2], max: [i64::MAX; 2] }.point_count(), usize::MAX);
}

#[test]
#[should_panic(expected = "[0, 7] is outside")]
fn a_point_outside_a_box_has_no_index() {
    Bounds { min: [0, 4], max: [2, 7] }.index_of([0, 7]);
}

#[test]
fn aggregators_spread_over_ranks_that_are_assigned_in_runs_or_in_turn() {
    let slabs = Slabs::new(Grid::new([4096; 3]).blocks(512).decompose().unwrap(), 1 << 20);
    let rules: [fn(u32) -> u32; 2] = [|id| id / 64, |id| id % 8];
    for (rank_of, first) in rules.into_iter().flat_map(|rule| [(rule, 0), (rule, 40_000)]) {
        let mut counts = [0; 8];
        for slab in first..first + 8 * 16 {
            counts[rank_of(slabs.aggregator(slab).0) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (8..=24).contains(count)), "{counts:?}");
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_box_is_a_serde_value_with_its_number_of_axes() {
    let (bounds, text) = (Bounds { min: [0, -2], max: [3, 4] }, r#"{"min":[0,-2],"max":[3,4]}"#);
    assert_eq!(serde_json::to_string(&bounds).unwrap(), text);
    assert_eq!(serde_json::from_str::<Bounds<i64, 2>>(text).unwrap(), bounds);
    let refusal = serde_json::from_str::<Bounds<i64, 3>>(text).unwrap_err();
    assert_eq!(refusal.to_string(), "a corner has 2 axes, and the box has 3");
}
