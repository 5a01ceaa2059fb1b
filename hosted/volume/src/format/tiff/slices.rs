//! Which files of a folder are slices, and in which order.

use std::path::{Path, PathBuf};

use crate::format::Problem;

/// Returns the TIFF files of a folder in natural order, if `path` is one that holds no set.
pub(in crate::format) fn slices_in(path: &Path) -> Result<Option<Vec<PathBuf>>, Problem> {
    if !path.is_dir() {
        return Ok(None);
    }
    let mut paths =
        path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, Problem>>()?;
    let name =
        |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_set = paths.iter().map(name).any(|name| name.contains(".subfile_"));
    let is_slice = |name: String| {
        !name.starts_with('.') && (name.ends_with(".tif") || name.ends_with(".tiff"))
    };
    paths.retain(|path| is_slice(name(path)));
    paths.sort_by(|a, b| natural_key(&name(a)).cmp(&natural_key(&name(b))).then(a.cmp(b)));
    if has_set {
        return Ok(None);
    }
    if paths.is_empty() {
        return Err(Problem::new(
            "Is a directory, but neither a Zarr store nor a folder of .tif slices",
            "name a file in it, or save it as one of those",
        ));
    }
    let mut pairs = paths.array_windows().map(|pair| pair.each_ref().map(name));
    match pairs.find(|[a, b]| may_be_reversed(a, b)) {
        Some([a, b]) => Err(Problem::new(
            format!("the order of {a:?} and {b:?} is not clear"),
            "number the slices from 0, in whole numbers",
        )),
        None => Ok(Some(paths)),
    }
}

/// Returns whether two names that follow each other would not, if their numbers had a sign or a
/// fraction.
fn may_be_reversed(first: &str, second: &str) -> bool {
    let [a, b] = [first, second].map(|name| Vec::from_iter(runs(name)));
    let Some(at) = a.iter().zip(&b).position(|(a, b)| a != b) else { return false };
    let is_signed = |one: &[&[u8]], other: &[&[u8]]| {
        one[at]
            .strip_suffix(b"-")
            .is_some_and(|rest| rest == other[at] || rest.is_empty() && at == 0)
    };
    let is_fraction = at > 1 && a[at - 1] == b"." && a[at] > b[at];
    is_fraction || is_signed(&a, &b) || is_signed(&b, &a)
}

/// Cuts `name` into runs of digits and runs of other bytes.
pub(super) fn runs(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
}

/// Runs of digits compare as numbers, whatever zeros pad them.
fn natural_key(name: &str) -> Vec<(usize, &[u8])> {
    runs(name)
        .map(|run| match &run[run.iter().take_while(|&&byte| byte == b'0').count()..] {
            digits if run[0].is_ascii_digit() => (digits.len(), digits),
            _ => (usize::MAX, run),
        })
        .collect()
}
