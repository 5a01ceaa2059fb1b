//! Checks a checkpoint without reading its blocks: the concentrators compute the CRCs.

use std::ops::Range;

use gabion_core::driver::blocks::AnyGrid;

use super::format::{Entry, Extent, Header};
use crate::Result;
use crate::io::File;

/// What the checksums of a checkpoint say.
#[derive(Default)]
pub(crate) struct CheckpointSurvey {
    pub(crate) checked_bytes: u64,
    /// The name and the range of each part that is damaged or cut off.
    pub(crate) damaged: Vec<(String, Range<u64>)>,
}

/// Checks all parts of a checkpoint. Returns `None` if `file` is no checkpoint.
pub(crate) fn verify_checkpoint(file: &File) -> Result<Option<CheckpointSurvey>> {
    let header = Header::read_unchecked(file)?;
    if !header.has_magic() {
        return Ok(None);
    }
    let header_bytes = size_of::<Header>() as u64;
    let mut survey = CheckpointSurvey { checked_bytes: header_bytes, ..Default::default() };
    if !header.is_whole() {
        survey.damaged.push(("the checkpoint's header".into(), 0..header_bytes));
        return Ok(Some(survey));
    }
    // This refuses a later version.
    Header::read(file)?;
    survey.check(file, &[header.index], |_| "the checkpoint's index".into())?;
    if survey.damaged.is_empty() {
        let index = header.index.read(file)?;
        let grid_bytes = if header.has_grid() { AnyGrid::WORD_COUNT * size_of::<u64>() } else { 0 };
        let entries: Vec<Entry> =
            bytemuck::pod_collect_to_vec(index.get(grid_bytes..).unwrap_or_default());
        let sections = Vec::from_iter(entries.iter().flat_map(|entry| entry.sections));
        let section_count = Entry::default().sections.len();
        survey.check(file, &sections, |index| {
            format!("block {}", entries[index / section_count].id)
        })?;
    }
    survey.check(file, &[header.state], |_| "the program's state".into())?;
    Ok(Some(survey))
}

impl CheckpointSurvey {
    /// Checks `extents`, and calls each that is damaged by the `name` of its index.
    fn check(
        &mut self,
        file: &File,
        extents: &[Extent],
        name: impl Fn(usize) -> String,
    ) -> Result<()> {
        let file_bytes = file.size()?;
        let range_of = |extent: &Extent| extent.offset..extent.offset.saturating_add(extent.bytes);
        let is_there = |extent: &Extent| extent.bytes == 0 || range_of(extent).end <= file_bytes;
        let ranges =
            extents.iter().map(|extent| if is_there(extent) { range_of(extent) } else { 0..0 });
        let crcs = file.zlib_crcs(&Vec::from_iter(ranges))?;
        for (index, (extent, crc)) in extents.iter().zip(crcs).enumerate() {
            self.checked_bytes = self.checked_bytes.saturating_add(extent.bytes);
            if !is_there(extent) || extent.checksum != u64::from(crc) {
                // An empty part has no range of its own, and must still be named.
                let Range { start, end } = range_of(extent);
                let start = start.min(crate::io::MAX_FILE_BYTES - 1);
                self.damaged
                    .push((name(index), start..end.clamp(start + 1, crate::io::MAX_FILE_BYTES)));
            }
        }
        Ok(())
    }
}
