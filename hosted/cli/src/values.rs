//! Sizes and lists, as people type them.

use std::fmt::Display;
use std::str::FromStr;

use gabion::group::{Mode, ModeRule};

/// Reads `4096`, `64k`, `256MiB` or `1.5 GB`. A bare letter is binary, as for `dd` and Slurm.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let mut config = parse_size::Config::new();
    if !text.ends_with(['b', 'B']) {
        config = config.with_binary();
    }
    // The parser would skip a comma, and read `1,5G` as 15 GiB.
    let bytes = config.parse_size(text).ok().filter(|_| !text.contains(','));
    bytes.ok_or_else(|| "a size is like 4096, 64k, 256MiB or 1.5GB".into())
}

/// Values with commas between them. Spaces, and brackets as Python prints them, do no harm.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct List<T>(pub(crate) Vec<T>);

impl<T: FromStr<Err: Display>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items =
            text.trim().trim_start_matches(['(', '[']).trim_end_matches([')', ']']).trim_end();
        let parse =
            |item: &str| item.trim().parse().map_err(|cause| format!("{:?}: {cause}", item.trim()));
        items
            .strip_suffix(',')
            .unwrap_or(items)
            .split(',')
            .map(parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Returns a tree's mode, or `auto` for the one that suits the number of nodes.
pub(crate) fn tree_mode(text: &str) -> Result<ModeRule, String> {
    match text {
        "auto" => Ok(ModeRule::default()),
        _ => text.parse::<Mode>().map(ModeRule::from).map_err(|cause| format!("{cause}; or auto")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_unless_they_end_in_a_decimal_unit() {
        let sizes = ["4096", "64k", "64K", " 256mib", "1.5 GB", "2g", "10kB", "7b"]
            .map(|text| size(text).unwrap());
        assert_eq!(sizes, [4096, 65_536, 65_536, 256 << 20, 1_500_000_000, 2 << 30, 10_000, 7]);
        for wrong in ["", "-1", "lots", "1,5G", "99999999 PiB", "3 MiBs"] {
            assert!(size(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn lists_may_be_pasted_from_python() {
        for text in ["1,2", " 1, 2 ", "(1, 2)", "[1,2,]"] {
            assert_eq!(text.parse(), Ok(List(vec![1, 2])));
        }
        assert!(["", "1,,2", "1 2"].iter().all(|text| text.parse::<List<u8>>().is_err()));
    }
}
