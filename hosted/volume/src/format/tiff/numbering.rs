//! Whether the names of a folder's slices count them, one after another.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::slices::runs;

/// What comes just before the number of a channel or a time.
const OTHER_AXES: [&str; 9] = ["c", "ch", "chn", "chan", "channel", "w", "t", "tp", "time"];

/// A name, as the numbers in it and the text around them.
struct Name {
    whole: String,
    /// In lower case. Each but the last comes before a number.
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
}

/// Says why the files at `paths`, which are in natural order, may not be the slices of one volume.
pub(super) fn warning(paths: &[PathBuf]) -> Option<String> {
    const ALL_READ: &str = "all files are read as slices, in the order of their names";
    let names = Vec::from_iter(paths.iter().map(|path| Name::of(path)));
    let first = names.first()?;
    if let Some(other) = names.iter().find(|name| name.texts != first.texts) {
        return Some(format!(
            "{:?} and {:?} differ in more than a number, as two channels or series do; {ALL_READ}",
            first.whole, other.whole
        ));
    }
    let differs_in_all = |place: usize| {
        let numbers = HashSet::<u128>::from_iter(names.iter().map(|name| name.numbers[place]));
        numbers.len() == names.len()
    };
    let counts_other_axis = |place: usize| {
        let text = first.texts[place].trim_end_matches(|c: char| !c.is_alphabetic());
        text.rsplit(|c: char| !c.is_alphabetic())
            .next()
            .is_some_and(|word| OTHER_AXES.contains(&word))
    };
    // Beside the number of its slice, a name may have the time at which it was taken.
    let slice_place =
        (0..first.numbers.len()).find(|&place| differs_in_all(place) && !counts_other_axis(place));
    match slice_place {
        Some(place) => gap(&names, place),
        None if names.len() == 1 => None,
        None => Some(format!(
            "its names count something other than slices, such as channels or times ({:?}, {:?}); \
            {ALL_READ}, so give each channel or time a folder of its own",
            first.whole, names[1].whole
        )),
    }
}

/// Names the first gap in the numbers that the names have at `place`.
fn gap(names: &[Name], place: usize) -> Option<String> {
    let step = |[before, after]: &[Name; 2]| after.numbers[place].abs_diff(before.numbers[place]);
    let least_step = names.array_windows().map(step).min()?;
    let mut gaps = names.array_windows().filter(|pair| step(pair) > least_step);
    let [before, after] = gaps.next()?;
    let more = match gaps.count() {
        0 => String::new(),
        count => format!(", and {count} more"),
    };
    Some(format!(
        "its numbers have a gap between {:?} and {:?}{more}; slices may be missing, and those \
        that are there are read as neighbours",
        before.whole, after.whole
    ))
}
