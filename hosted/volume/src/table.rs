//! A CSV file whose lines lie in blocks, each of which writes its own.

use std::sync::Arc;

use gabion::Result;
use gabion::blocks::{BlockId, Tally};
use gabion::io::File;

use crate::Metadata;
use crate::job::Job;
use crate::region::Region;

/// A table that is being written, one frame after the other.
pub(crate) struct TableFile {
    file: Arc<File>,
    metadata: Metadata,
    /// Where the next line goes.
    end: u64,
}

/// Where the lines of each block go, in order of the blocks.
pub(crate) struct Offsets(Vec<(BlockId, u64)>);

impl TableFile {
    /// Writes the heading: `t` and `c` if the volume has those axes, and then `names`.
    /// *Collective.*
    pub(crate) fn start(
        job: &Job<'_>,
        file: Arc<File>,
        metadata: &Metadata,
        names: &[String],
    ) -> Result<Self> {
        let frame_names = ["t,", "c,"].into_iter().zip(metadata.frame_indices(&metadata.whole()));
        let mut heading =
            String::from_iter(frame_names.filter_map(|(name, index)| index.and(Some(name))));
        heading += &names.join(",");
        heading += "\n";
        job.at_head(|| file.write_at(0, heading.as_bytes()))?;
        Ok(Self { file, metadata: metadata.clone(), end: heading.len() as u64 })
    }

    /// Returns what each line of a `frame` starts with.
    pub(crate) fn prefix(&self, frame: &Region) -> String {
        let indices = self.metadata.frame_indices(frame).into_iter().flatten();
        indices.map(|index| format!("{index},")).collect()
    }

    /// Makes room for the lines of a frame, of which each block has told its bytes. *Collective.*
    pub(crate) fn reserve(&mut self, job: &Job<'_>, lengths: Tally<u64>) -> Result<Offsets> {
        let mut offsets = Vec::new();
        for (block, bytes) in lengths.all_gather(job.world)? {
            offsets.push((block, self.end));
            self.end += bytes;
        }
        Ok(Offsets(offsets))
    }

    /// Writes the `lines` of a `block`.
    pub(crate) fn write(&self, offsets: &Offsets, block: BlockId, lines: &[u8]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let (_, offset) = offsets.0[offsets.0.partition_point(|&(other, _)| other < block)];
        self.file.write_at(offset, lines)
    }
}
