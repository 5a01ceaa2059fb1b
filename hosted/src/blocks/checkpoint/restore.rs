//! Reads a checkpoint. Every byte is checked before any block is made from it.

use std::io::{BufRead, Read};

use gabion_core::blocks::{Assigner, BlockId, Link};
use gabion_core::driver::blocks::{AnyGrid, Envelope};
use serde::de::DeserializeOwned;

use super::format::{BLOCK, Entry, Extent, Header, LINK, MESSAGES, refusal};
use crate::blocks::master::unassigned;
use crate::blocks::pass::Work;
use crate::blocks::spill::Loader;
use crate::blocks::{Context, Master, Pass, Peek, Spill};
use crate::collective::Call;
use crate::io::File;
use crate::{Error, Result, codec};

/// What one rank has found in a checkpoint.
struct Survey<S> {
    state: S,
    grid: Option<AnyGrid>,
    assigner: Assigner,
    entries: Vec<Entry>,
    damaged: Vec<u32>,
}

impl Entry {
    fn block(&self) -> BlockId {
        BlockId(self.id as u32)
    }
}

/// Returns the grid at the start of an `index`, and the rest.
fn split_grid(index: &[u8]) -> Option<(AnyGrid, &[u8])> {
    let (bytes, rest) = index.split_at_checked(AnyGrid::WORD_COUNT * size_of::<u64>())?;
    let grid = AnyGrid::from_words(&bytemuck::pod_read_unaligned(bytes))?;
    Some((grid, rest))
}

impl<B: Send + Spill> Master<B> {
    /// Fills an empty master from a [checkpoint](Self::checkpoint) that any number of ranks wrote,
    /// closes `file`, and returns the state that was saved with it. The master gets its grid back
    /// too. *Collective.*
    ///
    /// Unless the master has an assigner of its own, blocks that are numbered from 0 without a gap
    /// are assigned contiguously, and others in turn.
    ///
    /// # Errors
    /// On every rank alike, and with the master still empty, if the file is no checkpoint or is
    /// damaged. [`Error::Damaged`] lists the blocks that are.
    pub fn restore<S: DeserializeOwned>(&mut self, file: File) -> Result<S> {
        let _span = tracing::info_span!("restore", rank = self.world().rank().0).entered();
        let Survey { state, grid, assigner, entries, damaged } =
            self.world().agree(self.survey(&file))??;
        let mut damaged = self.world().share(Call::Restore, &damaged)?.concat();
        if !damaged.is_empty() {
            damaged.sort_unstable();
            let blocks = damaged.into_iter().map(BlockId).collect();
            return Err(Error::Damaged { path: file.path().to_owned(), blocks });
        }
        self.assigner = assigner;
        self.grid = grid;
        self.guard(|this| this.fill(&file, &entries))?;
        file.close().map(|()| state)
    }

    fn survey<S: DeserializeOwned>(&self, file: &File) -> Result<Survey<S>> {
        if !self.is_empty() {
            return Err(Error::usage("a checkpoint can be restored only into an empty master"));
        }
        let header = Header::read(file)?;
        let size = file.size()?;
        let read = |extent: Extent| {
            if !extent.is_whole(file, size)? {
                return Err(refusal(file, "its index is damaged or cut off"));
            }
            extent.read(file)
        };
        let state = codec::decode(&read(header.state)?)?;
        let index = read(header.index)?;
        let (grid, index) = if header.has_grid() {
            let bad_grid = || refusal(file, "its grid makes no sense");
            let (grid, rest) = split_grid(&index).ok_or_else(bad_grid)?;
            (Some(grid), rest)
        } else {
            (None, &index[..])
        };
        let mut entries: Vec<Entry> = bytemuck::pod_collect_to_vec(index);
        let end = entries.last().map_or(0, |last| last.id.saturating_add(1));
        if end > 1 << 32 || !entries.is_sorted_by(|a, b| a.id < b.id) {
            return Err(refusal(file, "its index is out of order"));
        }
        let assigner = if self.has_own_assigner {
            self.assigner.clone()
        } else if end == entries.len() as u64 {
            Assigner::contiguous(end as u32)
        } else {
            Assigner::round_robin()
        };
        let rank_of = |entry: &Entry| assigner.rank_of(entry.block(), self.world().rank_count());
        if let Some(entry) = entries.iter().find(|entry| rank_of(entry).is_none()) {
            return Err(unassigned(entry.block()));
        }
        entries.retain(|entry| rank_of(entry) == Some(self.world().rank()));
        let mut damaged = Vec::new();
        for entry in &entries {
            for section in entry.sections {
                if !section.is_whole(file, size)? {
                    damaged.push(entry.block().0);
                    break;
                }
            }
        }
        Ok(Survey { state, grid, assigner, entries, damaged })
    }

    fn fill(&mut self, file: &File, entries: &[Entry]) -> Result<()> {
        let nonsense = |entry: &Entry| refusal(file, &format!("block {} makes no sense", entry.id));
        for (local, entry) in entries.iter().enumerate() {
            let link = Link::from_bytes(&entry.sections[LINK].read(file)?);
            self.table.push(entry.block(), link.ok_or_else(|| nonsense(entry))?);
            self.table.slots[local].held.get_mut().sent_count = entry.sent_count as u32;
        }
        let store = self.router.store.clone();
        let make = |link: &mut Context<'_>| {
            let section = entries[link.local_index()].sections[BLOCK];
            let mut reader = section.reader(file);
            Loader::load(&*store.load_context, section.bytes, &mut |bytes| Ok(reader.read(bytes)?))
        };
        let size = |peek: &Peek<'_>| entries[peek.local_index].sections[BLOCK].bytes;
        self.run_on(&[Pass::of(Work::Make(&make)).scratch_bytes(size)], None)?;
        self.repost(|kind, link| {
            for entry in entries {
                let section = entry.sections[MESSAGES + kind];
                let mut reader = section.reader(file);
                let mut payload = Vec::new();
                while !reader.fill_buf()?.is_empty() {
                    let (mut envelope, mut len) = ([0; 16], [0; 8]);
                    reader.read_exact(&mut envelope)?;
                    reader.read_exact(&mut len)?;
                    let len = u64::from_le_bytes(len);
                    if len > section.bytes {
                        return Err(nonsense(entry));
                    }
                    payload.resize(len as usize, 0);
                    reader.read_exact(&mut payload)?;
                    link.forward(Envelope::from_bytes(&envelope), &payload)?;
                }
            }
            Ok(())
        })
    }
}
