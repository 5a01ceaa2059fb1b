//! What the numbers in the names of a folder's files count: slices, channels or time points.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::slices::runs;
use crate::Axis;
use crate::format::Problem;

/// What comes just before the number of a channel, and of a time point.
const CHANNEL_WORDS: [&str; 6] = ["c", "ch", "chn", "chan", "channel", "w"];
const TIME_WORDS: [&str; 3] = ["t", "tp", "time"];

/// A name, as the numbers in it and the text around them.
struct Name {
    whole: String,
    /// The texts, in lower case. Each but the last comes before a number.
    texts: Vec<String>,
    numbers: Vec<u128>,
}

impl Name {
    fn of(path: &Path) -> Self {
        let whole = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut name = Self { whole, texts: vec![String::new()], numbers: Vec::new() };
        for run in runs(&stem).map(String::from_utf8_lossy) {
            if run.starts_with(|c: char| c.is_ascii_digit()) {
                name.numbers.push(run.parse().unwrap_or(u128::MAX));
                name.texts.push(String::new());
            } else {
                name.texts[name.numbers.len()] = run.into();
            }
        }
        name
    }

    /// Returns the axis that the number at `place` counts, by the word before it.
    fn axis_at(&self, place: usize) -> Axis {
        let text = self.texts[place].trim_end_matches(|c: char| !c.is_alphabetic());
        match text.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default() {
            word if CHANNEL_WORDS.contains(&word) => Axis::C,
            word if TIME_WORDS.contains(&word) => Axis::T,
            _ => Axis::Z,
        }
    }
}

/// The files of a folder as a grid.
pub(super) struct Numbering {
    /// The files, in C order.
    pub(super) paths: Vec<PathBuf>,
    pub(super) leading: Vec<(Axis, u64)>,
    pub(super) warnings: Vec<String>,
}

/// Arranges the files at `paths`, which are in natural order.
pub(super) fn read(paths: Vec<PathBuf>) -> Result<Numbering, Problem> {
    const ALL_READ: &str = "all files are read as slices, in the order of their names";
    let names = Vec::from_iter(paths.iter().map(|path| Name::of(path)));
    let as_slices = |paths: Vec<PathBuf>, warning: Option<String>| {
        Ok(Numbering {
            leading: vec![(Axis::Z, paths.len() as u64)],
            paths,
            warnings: Vec::from_iter(warning),
        })
    };
    let first = &names[0];
    if let Some(other) = names.iter().find(|name| name.texts != first.texts) {
        let (a, b) = (&first.whole, &other.whole);
        let warning = format!(
            "{a:?} and {b:?} differ in more than a number, as two channels or series do; {ALL_READ}"
        );
        return as_slices(paths, Some(warning));
    }
    let counts =
        Vec::from_iter((0..first.numbers.len()).map(|place| distinct(&names, place).len()));
    let varying = Vec::from_iter((0..counts.len()).filter(|&place| counts[place] > 1));
    // Beside the number of its slice, a name may have the time at which it was taken.
    if let Some(&place) = varying
        .iter()
        .find(|&&place| counts[place] == names.len() && first.axis_at(place) == Axis::Z)
    {
        return as_slices(paths, gap(&Vec::from_iter(&names), place));
    }
    if varying.iter().all(|&place| first.axis_at(place) == Axis::Z) {
        let warning = names.get(1).map(|second| {
            let (a, b) = (&first.whole, &second.whole);
            format!(
                "its names count something other than slices, such as channels or times \
                ({a:?}, {b:?}); {ALL_READ}"
            )
        });
        return as_slices(paths, warning);
    }
    let place_of = |axis: Axis| varying.iter().copied().find(|&place| first.axis_at(place) == axis);
    as_grid(
        paths,
        &names,
        &Vec::from_iter([Axis::T, Axis::C, Axis::Z].into_iter().filter_map(place_of)),
    )
}

/// Returns one name for each number at `place`, in the order of the numbers.
fn distinct(names: &[Name], place: usize) -> Vec<&Name> {
    let mut distinct = Vec::from_iter(names);
    distinct.sort_by_key(|name| name.numbers[place]);
    distinct.dedup_by_key(|name| name.numbers[place]);
    distinct
}

/// Arranges files whose `names` count one axis at each of `places`.
fn as_grid(paths: Vec<PathBuf>, names: &[Name], places: &[usize]) -> Result<Numbering, Problem> {
    let axes = Vec::from_iter(
        places.iter().map(|&place| (names[0].axis_at(place), distinct(names, place).len() as u64)),
    );
    let show = |&(axis, len): &(Axis, u64)| match axis {
        Axis::T => format!("{len} time points"),
        Axis::C => format!("{len} channels"),
        _ => format!("{len} slices"),
    };
    let counted = Vec::from_iter(axes.iter().map(show)).join(" of ");
    let keys = Vec::from_iter(
        names.iter().map(|name| Vec::from_iter(places.iter().map(|&place| name.numbers[place]))),
    );
    let cell_count = axes.iter().map(|&(_, len)| len).fold(1, u64::saturating_mul);
    let key_count = BTreeSet::from_iter(&keys).len();
    if cell_count != paths.len() as u64 || key_count != paths.len() {
        return Err(Problem::new(
            format!(
                "its names count {counted}, but its {} files are not one for each",
                paths.len()
            ),
            "add the files that are missing, or give each series a folder of its own",
        ));
    }
    let mut warnings = vec![format!(
        "its names count {counted}, and are read so; --axes names the axes otherwise"
    )];
    warnings.extend(places.iter().filter_map(|&place| gap(&distinct(names, place), place)));
    let mut files = Vec::from_iter(keys.into_iter().zip(paths));
    files.sort_unstable();
    Ok(Numbering {
        paths: files.into_iter().map(|(_, path)| path).collect(),
        leading: axes,
        warnings,
    })
}

/// Names the first gap in the numbers that the names have at `place`.
fn gap(names: &[&Name], place: usize) -> Option<String> {
    let step = |[before, after]: &[&Name; 2]| after.numbers[place].abs_diff(before.numbers[place]);
    let least_step = names.array_windows().map(step).min()?;
    let mut gaps = names.array_windows().filter(|pair| step(pair) > least_step);
    let [before, after] = gaps.next()?;
    let more = match gaps.count() {
        0 => String::new(),
        count => format!(", and {count} more"),
    };
    Some(format!(
        "its numbers have a gap between {:?} and {:?}{more}; files may be missing, and those \
        that are there are read as neighbours",
        before.whole, after.whole
    ))
}
