use gabion_core::blocks::{BlockId, Bounds, KdTree, Neighbor};
use proptest::prelude::*;

const DOMAIN: Bounds<f64, 2> = Bounds { min: [-3.0, 5.0], max: [13.0, 37.0] };

/// Cuts at quarters, so that every number is exact and many faces line up. Returns the leaves too.
fn tree(choices: &[(usize, u8)], periodic: [bool; 2]) -> (KdTree<2>, Vec<Bounds<f64, 2>>) {
    let count = choices.len() + 1;
    let (mut cuts, mut leaves) = (vec![(0, 0.0); count - 1], vec![DOMAIN; count]);
    let mut nodes = vec![(0..count as u32, DOMAIN)];
    while let Some((ids, bounds)) = nodes.pop() {
        leaves[ids.start as usize] = bounds;
        if ids.len() > 1 {
            let [lower, upper] = KdTree::<2>::halves(&ids);
            let (axis, quarters) = choices[upper.start as usize - 1];
            let at = bounds.min[axis] + bounds.shape()[axis] * f64::from(quarters) / 4.0;
            cuts[upper.start as usize - 1] = (axis, at);
            let (mut below, mut above) = (bounds, bounds);
            (below.max[axis], above.min[axis]) = (at, at);
            nodes.extend([(lower, below), (upper, above)]);
        }
    }
    (KdTree::new(DOMAIN, periodic, cuts), leaves)
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn a_link_has_each_image_of_a_block_that_its_ghosts_touch(
        choices in prop::collection::vec((0..2usize, 1..4u8), 0..12),
        periodic: [bool; 2],
        width in prop::sample::select(&[0.0, 1.0, 4.0][..]),
    ) {
        let (tree, leaves) = tree(&choices, periodic);
        let tree = tree.with_ghosts(width);
        let blocks = || (0..).map(BlockId).zip(&leaves);
        for (id, own) in blocks() {
            prop_assert_eq!((tree.bounds(id), tree.block_at(own.min)), (*own, Some(id)));
            let wraps = (0..9i8).map(|code| [code % 3 - 1, code / 3 - 1]);
            let wraps = wraps.filter(|wrap| (0..2).all(|a| periodic[a] || wrap[a] == 0));
            let images = wraps.flat_map(|wrap| blocks().map(move |block| (block, wrap)));
            let edges = images.filter_map(|((block, other), wrap)| {
                let shift = |a: usize| f64::from(wrap[a]) * DOMAIN.shape()[a];
                let above = [0, 1].map(|a| other.min[a] + shift(a) - own.max[a]);
                let below = [0, 1].map(|a| own.min[a] - other.max[a] - shift(a));
                let direction =
                    [0, 1].map(|a| i8::from(above[a] >= 0.0) - i8::from(below[a] >= 0.0));
                let is_near = above.iter().chain(&below).all(|&gap| gap <= width);
                let edge = Neighbor::new(block).with_direction(direction).with_wrap(wrap);
                (is_near && (block, wrap) != (id, [0, 0])).then_some((edge, *other))
            });
            let link = tree.link(id);
            let patches = link.patches::<f64, 2>().unwrap();
            let ours = patches.neighbors().map(|(edge, patch)| (edge, patch.core));
            prop_assert_eq!(Vec::from_iter(ours), Vec::from_iter(edges));
            let grown = Bounds { min: own.min.map(|x| x - width), max: own.max.map(|x| x + width) };
            prop_assert_eq!(patches.own().bounds, grown);
        }
    }
}

#[test]
fn a_point_wraps_only_along_periodic_axes() {
    let (tree, _) = tree(&[], [true, false]);
    let wrapped = [-4.0, 13.0, 50.0, 2.0].map(|x| tree.wrap([x, 37.0]).unwrap()[0]);
    assert_eq!(wrapped, [12.0, -3.0, 2.0, 2.0]);
    assert_eq!([tree.wrap([0.0, 38.0]), tree.wrap([f64::NAN, 6.0])], [None, None]);
}

/// The lower end and the width add up to more than the upper end.
#[test]
fn rounding_does_not_wrap_a_point_out_of_the_domain() {
    let domain = Bounds { min: [-0.1], max: [0.2] };
    let point = [(-0.1f64).next_down()];
    assert_eq!(KdTree::new(domain, [true], Vec::new()).wrap(point), Some(domain.max));
}

#[test]
#[should_panic = "the tree has no block 2"]
fn a_block_past_the_last_has_no_bounds() {
    tree(&[(0, 2)], [false; 2]).0.bounds(BlockId(2));
}
