//! The inner loops of the volume steps on every instruction set, against plain loops.

use gabion_accel::Kernels;
use gabion_accel::steps::WeightedOffset;
use gabion_accel::steps::{self, Columns, KeyWindows, Maximum, Minimum, Parabola, SELECTION_LEN};

/// Values below `limit`.
fn noise(len: usize, limit: u16) -> Vec<u16> {
    let step = |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
    let states = std::iter::successors(Some(len as u64), step).skip(1).take(len);
    states.map(|state| (state >> 40) as u16 % limit).collect()
}

/// Lengths on both sides of each width of vector, with each instruction set.
fn cases() -> impl Iterator<Item = (usize, Kernels)> {
    let lens = [1, 7, 31, 32, 33, 64, 65, 127, 128, 129, 300];
    lens.into_iter().flat_map(|len| Kernels::available().map(move |kernels| (len, kernels)))
}

fn median(rows: &[&[u16]], start: usize, width: usize) -> u16 {
    let mut values = Vec::from_iter(rows.iter().flat_map(|row| &row[start..start + width]));
    values.sort();
    *values[values.len() / 2]
}

#[test]
fn medians_are_the_middle_of_their_sorted_windows() {
    for ((len, kernels), limit) in cases().flat_map(|case| [(case, 2), (case, 60_000)]) {
        let values = noise(9 * (len + 2), limit);
        let rows = Vec::from_iter(values.chunks(len + 2));
        let mut out = vec![0; len];
        steps::median_of_27(kernels, rows[..].try_into().unwrap(), &mut out);
        assert_eq!(out, Vec::from_iter((0..len).map(|x| median(&rows, x, 3))));
        steps::median_of_9(kernels, rows[..3].try_into().unwrap(), &mut out);
        assert_eq!(out, Vec::from_iter((0..len).map(|x| median(&rows[..3], x, 3))));

        let width = len % 6 + 1;
        let keys = &noise(4 * (SELECTION_LEN + width - 1), limit);
        let rows = Vec::from_iter(keys.chunks(SELECTION_LEN + width - 1));
        let found = steps::select(kernels, KeyWindows { keys, width }, 2 * width as u16, 16);
        assert_eq!(found, std::array::from_fn(|x| median(&rows, x, width)));
    }
}

/// A network that is right for all inputs of zeros and ones is right for all. The columns are
/// sorted first, so only the number of ones in each of them matters.
#[test]
fn the_network_of_27_is_right_for_every_column_of_zeros_and_ones() {
    let columns = (0..512u32).flat_map(|bits| (0..100).map(move |other| (bits, other)));
    let columns =
        columns.flat_map(|(bits, other)| [bits, (1 << (other / 10)) - 1, (1 << (other % 10)) - 1]);
    let columns = Vec::from_iter(columns);
    let rows = [0, 1, 2, 3, 4, 5, 6, 7, 8]
        .map(|bit| Vec::from_iter(columns.iter().map(|bits| (bits >> bit & 1) as u8)));
    let mut out = vec![0; columns.len() - 2];
    steps::median_of_27(Kernels::best(), rows.each_ref().map(Vec::as_slice), &mut out);
    for (window, median) in columns.windows(3).zip(out) {
        assert_eq!(median == 1, window.iter().map(|bits| bits.count_ones()).sum::<u32>() > 13);
    }
}

#[test]
fn a_minimum_or_a_maximum_with_nan_is_nan() {
    for (len, kernels) in cases() {
        let to_float = |value: u16| if value == 0 { f32::NAN } else { value.into() };
        let values = Vec::from_iter(noise(2 * len, 5).into_iter().map(to_float));
        let (first, second) = values.split_at(len);
        let (mut least, mut greatest) = (vec![0.0; len], first.to_vec());
        steps::combine::<f32, Minimum>(kernels, first, second, &mut least);
        steps::accumulate::<f32, Maximum>(kernels, second, &mut greatest);
        for x in 0..len {
            if (first[x] + second[x]).is_nan() {
                assert!(least[x].is_nan() && greatest[x].is_nan());
            } else {
                assert_eq!(
                    [least[x], greatest[x]],
                    [first[x].min(second[x]), first[x].max(second[x])]
                );
            }
        }
    }
}

#[test]
fn parabolas_give_the_least_sum_within_their_reach() {
    let costs = &[1.0f32, 4.0, 9.0, 16.0, 25.0];
    for (len, kernels) in cases() {
        let source = Vec::from_iter(noise(len + 10, 200).into_iter().map(f32::from));
        let least = |window: &[f32]| {
            let sums =
                window.iter().zip(-5i8..).map(|(value, step)| value + f32::from(step * step));
            sums.fold(f32::INFINITY, f32::min)
        };
        let (expected, mut out) = (Vec::from_iter(source.windows(11).map(least)), vec![0.0; len]);
        let parabola = Parabola { costs, stride: 1 };
        let is_above = steps::lower_by_parabolas(kernels, &source, parabola, 50.0, &mut out);
        assert_eq!(is_above, expected.iter().any(|&value| value > 50.0));
        assert_eq!(out, expected);
    }
}

#[test]
fn columns_find_their_nearest_seed_in_the_bits_or_beyond_them() {
    for (len, kernels) in cases() {
        let (marks, mut words) = (noise(32 * len, 25), vec![0; len]);
        for (bit, plane) in (0..).zip(marks.chunks(len)) {
            steps::pack_zeros(
                kernels,
                &Vec::from_iter(plane.iter().map(|&mark| mark as u8)),
                bit,
                &mut words,
            );
        }
        let (later_seeds, mut earlier_seeds, mut out) =
            (&vec![40.0; len], vec![-3.0; len], vec![0.0; len]);
        for bit in 0..32 {
            let place = f64::from(bit);
            let columns = Columns {
                words: &words,
                bit,
                place,
                later_seeds,
                earlier_seeds: &mut earlier_seeds,
            };
            steps::square_columns(kernels, columns, 2.0, &mut out);
            for x in 0..len {
                let seeds = (0..32).filter(|&z| marks[z as usize * len + x] == 0).chain([-3, 40]);
                let least =
                    seeds.map(|z: i32| (f64::from(z) - place).powi(2)).fold(f64::MAX, f64::min);
                assert_eq!(out[x], 2.0 * least);
            }
        }
    }
}

#[test]
fn rows_of_labels_give_their_runs_and_their_differences() {
    for (len, kernels) in cases() {
        let (labels, mut ends) = (noise(len, 2), vec![0; len]);
        let count = steps::find_run_ends(kernels, &labels, &mut ends);
        let is_end = |&end: &usize| labels.get(end) != Some(&labels[end - 1]);
        assert_eq!(ends[..count], Vec::from_iter((1..=len).filter(is_end).map(|end| end as u32)));

        let (labels, mut totals) = (noise(len + 5, 2), vec![1000; len]);
        let neighbours =
            [(-1, 1), (1, 10), (4, 100)].map(|(offset, weight)| WeightedOffset { offset, weight });
        steps::weigh_differences(kernels, &labels, 1, &neighbours, &mut totals);
        for (x, &total) in totals.iter().enumerate() {
            let differs = |shift: usize| u32::from(labels[x + shift] != labels[x + 1]);
            assert_eq!(total, differs(0) + 10 * differs(2) + 100 * differs(5));
        }
    }
}

#[test]
fn neighbours_give_the_peaks_and_the_first_of_the_least() {
    let offsets = [-5, -1, 1, 5];
    for (len, kernels) in cases() {
        let values = Vec::from_iter(noise(len + 10, 4).into_iter().map(u64::from));
        let (mut marks, mut choices) = (vec![9; len], vec![9; len]);
        steps::mark_peaks(kernels, &values, 5, &offsets, 2, &mut marks);
        steps::choose_least(kernels, &values, 5, &offsets, &mut choices);
        for x in 0..len {
            let around = offsets.map(|offset| values[(x + 5).wrapping_add_signed(offset)]);
            assert_eq!(marks[x] == 1, values[x + 5] > 2);
            assert_eq!(Some(choices[x].into()), (0..4).min_by_key(|&index| around[index]));
        }
        steps::mark_peaks(kernels, &values, 5, &offsets[1..3], 0, &mut marks);
        let is_peak = |own: &[u64]| u8::from(own[1] > 0 && own[1] >= own[0].max(own[2]));
        assert_eq!(marks, Vec::from_iter(values[4..len + 6].windows(3).map(is_peak)));
    }
}

#[test]
fn lines_step_away_from_seeds_and_towards_them_and_carry_their_covers() {
    for (len, kernels) in cases() {
        let marks = Vec::from_iter(noise(len, 2).into_iter().map(|mark| mark as u8));
        let before = Vec::from_iter(noise(len + 1, 9).into_iter().skip(1).map(|count| count + 1));
        let [mut away, mut nearer, mut covers] = [before.clone(), before.clone(), vec![4; len]];
        let (mut squares, mut covered) = (vec![0.0f32; len], vec![9; len]);
        steps::step_away(kernels, &marks, 1, &mut away);
        steps::step_nearer(kernels, &marks, 1, 5, &mut nearer);
        steps::carry_covers(kernels, &before, &mut covers);
        steps::square_within(kernels, &before, 6, 2.0, &mut squares);
        steps::mark_covered(kernels, &away, 0, &mut covered);
        assert_eq!(covered, marks);
        for (x, &old) in before.iter().enumerate() {
            let expected = if marks[x] == 1 { [0, 5.min(old - 1)] } else { [old + 1, old - 1] };
            assert_eq!(([away[x], nearer[x]], covers[x]), (expected, 4.max(old - 1)));
            assert_eq!(squares[x], if old > 6 { f32::INFINITY } else { f32::from(2 * old * old) });
        }
    }
}
