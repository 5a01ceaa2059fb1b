use gabion_core::blocks::{BlockId, Bounds, Grid, Link, Neighbor, Patch};

fn ids(neighbors: impl Iterator<Item = Neighbor>) -> Vec<(u32, [i8; 2])> {
    neighbors.map(|neighbor| (neighbor.block().0, neighbor.wrap())).collect()
}

/// Returns two coarse patches side by side, a fine one over the corner of the second, and a far
/// one.
fn mesh() -> [Patch<i64, 2>; 4] {
    let patch = |min, max| Patch::new(Bounds { min, max });
    let fine = |min, max| patch(min, max).refined(1, [2, 4]);
    [
        patch([0, 0], [8, 8]),
        patch([8, 0], [16, 8]),
        fine([16, 0], [20, 8]),
        fine([24, 16], [28, 24]),
    ]
}

#[test]
fn an_adaptive_link_has_the_patches_that_touch_at_any_level() {
    let link = Link::among(&mesh(), BlockId(0), [16.0, 0.0]);
    assert_eq!(ids(link.neighbors().iter().copied()), [(1, [-1, 0]), (1, [0, 0]), (2, [0, 0])]);
    let patches = link.patches::<i64, 2>().unwrap();
    assert_eq!((patches.own(), patches.neighbors().last().unwrap().1), (mesh()[0], mesh()[2]));
    assert!(patches.neighbors().map(|(_, patch)| patch.level).eq([0, 0, 1]));
    assert_eq!(ids(patches.holding([9.9, 1.9])), [(1, [0, 0]), (2, [0, 0])]);
    assert_eq!(ids(patches.holding([10.0, 1.9])), [(1, [0, 0])], "integer boxes are open above");
    assert_eq!(ids(patches.holding([-0.5, 3.0])), [(1, [-1, 0])]);
    assert_eq!(ids(patches.near([5.0, 6.0], 4.9)), [(1, [0, 0])]);
    assert_eq!(ids(patches.near([5.0, 6.0], 5.0)).len(), 3);
    assert_eq!(ids(patches.near([f64::NAN, 0.0], 100.0)), []);

    let mut mesh = mesh();
    mesh[3] = mesh[3].with_bounds(Bounds { min: [16, 16], max: [28, 24] });
    assert_eq!(
        Link::among(&mesh, BlockId(0), [0.0; 2]).neighbors().len(),
        3,
        "its ghosts reach us"
    );
}

#[test]
fn a_grids_patches_agree_with_its_own_lookup() {
    let domain = Bounds { min: [-1.0, 0.0], max: [2.0, 4.0] };
    let grid = Grid::over(domain).divisions([3, 2]).periodic([true; 2]).decompose().unwrap();
    let link = grid.link_with_patches(BlockId(0));
    for point in [[-1.5, 1.0], [0.5, -0.1], [-1.2, -1.0], [0.3, 3.0]] {
        let holders = link.patches::<f64, 2>().unwrap().holding(point).map(Neighbor::block);
        assert_eq!(Vec::from_iter(holders), [grid.block_at(point).unwrap()]);
    }
}

#[test]
fn a_link_has_patches_only_if_all_are_there_and_of_that_type() {
    let mut link = Link::among(&mesh(), BlockId(1), [16.0; 2]);
    assert_eq!(Link::from_bytes(&link.to_bytes()).as_ref(), Some(&link));
    assert_eq!(Link::from_bytes(&link.to_bytes()[..100]), None);
    assert!(link.patches::<f64, 2>().is_none() && link.patches::<i64, 3>().is_none());
    link.push(BlockId(9));
    assert!(link.patches::<i64, 2>().is_none() && Link::new().patches::<i64, 2>().is_none());
}

#[test]
fn an_edge_prints_its_steps() {
    let edge = Neighbor::new(BlockId(7)).with_direction([5, -1]).with_wrap([0, -1]);
    let text = "7 Neighbor { block: BlockId(7), direction: [1, -1, 0, 0], wrap: [0, -1, 0, 0] }";
    assert_eq!(format!("{} {edge:?}", edge.block()), text);
}

/// Checkpoints store these words.
#[test]
fn a_patch_has_the_words_of_checkpoint_version_1() {
    let words = |link: Link| {
        Vec::from_iter(link.to_bytes().as_chunks().0.iter().map(|w| u64::from_le_bytes(*w)))
    };
    let whole = Patch::new(Bounds { min: [1i64; 4], max: [2; 4] }).refined(5, [3; 4]);
    let due = [&[0, 5, 8][..], &[3, 1, 2, 1, 2, 0].repeat(4)].concat();
    assert_eq!(words(Link::with_patches(whole, [], [0.0; 4])), due);
    let real = Patch::new(Bounds { min: [0.0; 3], max: [1.0; 3] });
    assert_eq!(words(Link::with_patches(real, [], [0.0; 3]))[2], 7);
}
