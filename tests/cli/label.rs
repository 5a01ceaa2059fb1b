//! `label` against a flood fill.

use gabion_tests::mix;
use serde_json::json;

use crate::{LAYOUTS, Sandbox, commas, noise, strides};

struct Case {
    shape: Vec<usize>,
    mask: Vec<u8>,
    reach: usize,
    periodic: Vec<usize>,
    min_size: usize,
}

impl Case {
    fn plain(shape: &[usize], is_set: impl Fn(usize) -> bool) -> Self {
        let mask = (0..shape.iter().product()).map(|index| is_set(index).into()).collect();
        Self { shape: shape.to_vec(), mask, reach: 1, periodic: Vec::new(), min_size: 1 }
    }

    fn neighbors(&self, voxel: usize) -> Vec<usize> {
        let mut found = vec![(0, 0)];
        for (axis, (&width, stride)) in self.shape.iter().zip(strides(&self.shape)).enumerate() {
            let places = [-1, 0, 1]
                .map(|step: isize| ((voxel / stride % width) as isize + step, step.unsigned_abs()));
            let places = places.iter().filter(|(at, _)| {
                self.periodic.contains(&axis) || (0..width as isize).contains(at)
            });
            let extend = |&(at, cost): &(isize, usize)| {
                found.iter().map(move |&(index, used)| {
                    (index + at.rem_euclid(width as isize) as usize * stride, used + cost)
                })
            };
            found = places.flat_map(extend).filter(|&(_, used)| used <= self.reach).collect();
        }
        found.into_iter().map(|(index, _)| index).collect()
    }

    /// Returns the labels, and the sizes of the components.
    fn flood(&self) -> (Vec<u32>, Vec<usize>) {
        let (mut labels, mut sizes, mut open) =
            (vec![0; self.mask.len()], Vec::new(), self.mask.clone());
        for seed in 0..open.len() {
            let mut members =
                Vec::from_iter((std::mem::take(&mut open[seed]) == 1).then_some(seed));
            let mut next = 0;
            while let Some(&voxel) = members.get(next) {
                members.extend(
                    self.neighbors(voxel)
                        .into_iter()
                        .filter(|&n| std::mem::take(&mut open[n]) == 1),
                );
                next += 1;
            }
            if members.len() >= self.min_size {
                sizes.push(members.len());
                for voxel in members {
                    labels[voxel] = sizes.len() as u32;
                }
            }
        }
        (labels, sizes)
    }

    /// Returns what the last layout spilled.
    fn check(&self, layouts: &[&str]) -> u64 {
        let (sandbox, (labels, mut sizes)) = (Sandbox::new(), self.flood());
        sandbox.save("|u1", &self.shape, &self.mask);
        let connectivity = [6, 18, 26][self.reach - 1];
        let mut line = format!(
            "label in.npy out.npy --threshold 0 --connectivity {connectivity} --min-size {}",
            self.min_size
        );
        if self.periodic.len() == self.shape.len() {
            line += " --periodic";
        } else if !self.periodic.is_empty() {
            line += &format!(" --periodic={}", commas(&self.periodic));
        }
        sizes.sort_by(|a, b| b.cmp(a));
        let figures = json!({
            "count": sizes.len(),
            "foreground": sizes.iter().sum::<usize>(),
            "largest": sizes[..sizes.len().min(10)],
            "warnings": [],
        });
        let run = |layout| {
            let json = sandbox.json(&format!("{line} {layout}"));
            assert_eq!(
                crate::without_run(json.clone()),
                figures,
                "{:?} {line} {layout}",
                self.shape
            );
            assert!(sandbox.load::<u32>() == labels, "{:?} {line} {layout}", self.shape);
            json["run"]["spilled_bytes"].as_u64().unwrap()
        };
        layouts.iter().map(run).fold(0, |_, last| last)
    }
}

#[test]
fn random_masks_get_the_labels_of_a_flood_fill() {
    for seed in 0..150 {
        let pick = |salt: u64, count: u64| (mix(seed * 100 + salt) % count) as usize;
        let width = |axis| [1, 2, 3, 5, 9, 14, 64, 70][pick(axis, if axis == 0 { 8 } else { 6 })];
        let shape: Vec<_> = (0..[1, 2, 3, 3, 3][pick(3, 5)]).rev().map(width).collect();
        let (values, density) =
            (noise(seed, shape.iter().product()), [0.05, 0.12, 0.2, 0.33, 0.6, 1.0][pick(4, 6)]);
        let periodic = (0..shape.len())
            .filter(|&axis| seed % 2 == 1 && pick(5 + axis as u64, 3) > 0)
            .collect();
        let case = Case::plain(&shape, |index| values[index] < density);
        Case { reach: 1 + pick(8, 3), periodic, min_size: [1, 1, 3][pick(9, 3)], ..case }
            .check(&LAYOUTS);
    }
}

#[test]
fn noise_and_a_checkerboard_spill_and_stay_right() {
    let (shape, values) = ([90, 100, 110], noise(1, 990_000));
    let checker = |index: usize| (index / 11_000 + index / 110 + index).is_multiple_of(2);
    for reach in [1, 3] {
        for case in [Case::plain(&shape, |index| values[index] < 0.2), Case::plain(&shape, checker)]
        {
            assert!(
                Case { reach, ..case }.check(&[
                    "",
                    "--memory 1MiB --threads 3",
                    "--memory 1MiB --ranks 2"
                ]) > 0
            );
        }
    }
}

#[test]
fn components_that_wind_through_every_block_are_joined() {
    // Columns that meet only in the last row, and then one snake.
    Case::plain(&[60, 41], |index| index % 41 % 2 == 0 || index / 41 == 59).check(&LAYOUTS);
    let turn_row = |column: usize| [59, 0][column / 2 % 2];
    Case::plain(&[60, 41], |index| index % 41 % 2 == 0 || index / 41 == turn_row(index % 41))
        .check(&LAYOUTS);
}

#[test]
fn runs_longer_than_a_piece_are_painted_whole() {
    Case::plain(&[400_000], |index| index % 150_000 != 7).check(&LAYOUTS);
    Case::plain(&[3, 100_003], |index| mix(index as u64 / 3) % 4 < 3).check(&LAYOUTS);
}

#[test]
fn smoothing_inside_label_equals_smoothing_first() {
    let sandbox = Sandbox::with_brain();
    for (periodic, mode) in [("", "reflect"), ("--periodic", "wrap")] {
        sandbox.json(&format!("smooth in.npy smooth.npy --sigma 1,0,2.5 --mode {mode}"));
        let apart = sandbox.result(&format!("label smooth.npy out.npy --threshold 150 {periodic}"));
        assert!(apart.0["count"].as_u64() > Some(5));
        let together = format!("label in.npy out.npy --threshold 150 --sigma 1,0,2.5 {periodic}");
        assert!(
            sandbox.in_every_layout(&together) == apart.0 && sandbox.result(&together) == apart
        );
    }
}

#[test]
fn the_threshold_is_strict_and_nan_is_background() {
    let sandbox = Sandbox::new();
    sandbox.save("<f4", &[6], &[-0.25, -0.5, f32::INFINITY, f32::NAN, 0.0, -1.0]);
    sandbox.json("label in.npy out.npy --threshold -5e-1");
    assert_eq!(sandbox.load::<u32>(), [1, 0, 2, 0, 3, 0]);
}

#[test]
fn labels_widen_to_64_bits_when_the_count_needs_it() -> gabion::Result<()> {
    use gabion_volume::{Dtype, Input, Label, Runtime};

    let folder = tempfile::tempdir()?;
    let (raw, out) = (folder.path().join("in"), folder.path().join("out.npy"));
    std::fs::write(&raw, [1, 0, 1, 0, 1])?;
    let input = Input::new(&raw).shape([5]).dtype(Dtype::U8);
    let runtime = Runtime::new(&gabion::World::from_env()?).blocks(2);
    let wide: &[u8] = bytemuck::cast_slice(&[1u64, 0, 2, 0, 3]);
    let narrow: &[u8] = bytemuck::cast_slice(&[1u32, 0, 2, 0, 3]);
    for (limit, code, voxels) in [(2, "u8'", wide), (3, "u4'", narrow)] {
        Label::new(0.0).narrow_limit(limit).run(&runtime, &input, &out)?;
        let file = std::fs::read(&out)?;
        assert!(String::from_utf8_lossy(&file).contains(code) && file[128..] == *voxels);
    }
    Ok(())
}
