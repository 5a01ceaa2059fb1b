use gabion::World;

const SIDE: usize = 16;

/// Returns the second substance after these steps of a plain loop over the whole cube.
fn plain(step_count: u32) -> Vec<f64> {
    let point = |i: usize| [i / SIDE / SIDE, i / SIDE % SIDE, i % SIDE];
    let drop = |i| if point(i).iter().all(|at| (4..14).contains(at)) { 0.3 } else { 0.0 };
    let mut v = Vec::from_iter((0..SIDE.pow(3)).map(drop));
    let mut u = Vec::from_iter(v.iter().map(|v| 1.0 - 2.0 * v));
    let laplacian = |field: &[f64], i: usize| {
        let at = |z, y, x| field[(z % SIDE * SIDE + y % SIDE) * SIDE + x % SIDE];
        let [z, y, x]: [usize; 3] = point(i).map(|at| at + SIDE);
        let sum = at(z - 1, y, x) + at(z + 1, y, x) + at(z, y - 1, x) + at(z, y + 1, x);
        sum + at(z, y, x - 1) + at(z, y, x + 1) - 6.0 * field[i]
    };
    for _ in 0..step_count {
        let next = |i: usize| {
            let rate = u[i] * v[i] * v[i];
            let change_u = 0.12 * laplacian(&u, i) - rate + 0.03 * (1.0 - u[i]);
            let change_v = 0.06 * laplacian(&v, i) + rate - 0.09 * v[i];
            (u[i] + change_u, v[i] + change_v)
        };
        (u, v) = (0..SIDE.pow(3)).map(next).unzip();
    }
    v
}

#[test]
fn a_run_that_restarts_on_other_ranks_equals_a_plain_loop() {
    let folder = tempfile::tempdir().unwrap();
    let run = |rank_count, last_step| {
        let simulate =
            |world: &World| super::simulate(world, folder.path(), SIDE as u64, last_step);
        World::builder().ranks(rank_count).run(simulate).unwrap();
        let bytes = std::fs::read(folder.path().join("v.raw")).unwrap();
        bytemuck::pod_collect_to_vec::<u8, f64>(&bytes)
    };
    assert_eq!(run(3, 60), plain(60));
    assert_eq!(run(1, 0), plain(50), "it goes on from the checkpoint");
    assert_eq!(run(5, 100), plain(100));
    assert_eq!(run(2, 0), plain(100), "the checkpoint of the last step is finished");
}

#[test]
fn the_program_has_at_most_60_lines() {
    let (program, _) = include_str!("main.rs").split_once("\n#[cfg(test)]").unwrap();
    assert!(program.lines().count() <= 60);
}
