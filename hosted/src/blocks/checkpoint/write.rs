//! Writes a checkpoint. Each rank streams into a range of its own, and the head adds the index.
//!
//! Each block is saved twice: once to count its bytes, which gives each rank its range, and once to
//! write them. The messages that wait for the blocks are taken out of their queues, and are written
//! while they are sent again; `blocks/pending.rs` describes their two kinds.

use bytemuck::{bytes_of, cast_slice};
use serde::Serialize;

use super::format::{
    BLOCK, BUFFER_BYTES, Entry, Extent, Header, LINK, MESSAGE_HEADER_BYTES, MESSAGES, SECTION_COUNT,
};
use crate::blocks::pending::PendingMessages;
use crate::blocks::{Master, Spill};
use crate::collective::{Call, Item};
use crate::io::File;
use crate::{Error, Rank, Result, codec};

/// Two ranges of the file, each with its offset.
pub(super) type Ranges<'a> = [(u64, &'a [u8]); 2];
/// Takes the bytes of a checkpoint: the file itself, or a copy that is written later.
type Target<'a> = dyn FnMut(Ranges<'_>) -> Result<()> + 'a;

/// Buffers the writes of a checkpoint. After a failure it drops what it is given, and does not stop
/// its caller, who must still send all waiting messages again.
struct Writer<'a> {
    target: &'a mut Target<'a>,
    /// Where the buffer goes.
    offset: u64,
    buffer: Vec<u8>,
    outcome: Result<()>,
}

impl Writer<'_> {
    fn end(&self) -> u64 {
        self.offset + self.buffer.len() as u64
    }

    fn write(&mut self, section: &mut Extent, bytes: &[u8]) {
        if section.bytes == 0 {
            section.offset = self.end();
        }
        section.cover(bytes);
        if self.buffer.len() + bytes.len() <= BUFFER_BYTES {
            self.buffer.extend_from_slice(bytes);
        } else {
            self.flush(bytes);
        }
    }

    /// Writes the buffer, and `more` behind it.
    fn flush(&mut self, more: &[u8]) {
        let start = self.offset;
        let end = self.end();
        if self.outcome.is_ok() {
            self.outcome = (self.target)([(start, &self.buffer[..]), (end, more)]);
        }
        self.offset = end + more.len() as u64;
        self.buffer.clear();
    }
}

/// Gives a `file` its name if it has been `written`, and else drops it. *Collective.*
pub(super) fn publish(file: File, written: Result<()>) -> Result<()> {
    match written {
        Ok(()) => file.close_synced(),
        Err(error) => file.discard().and(Err(error)),
    }
}

impl<B: Send + Spill> Master<B> {
    /// Writes all ranks' blocks, links and pending messages, and rank 0's grid and `state`, to a
    /// `file` or set that has just been created. It is closed, and takes the place of an older one
    /// only once it is whole and on the medium. No block is loaded. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if the file cannot be written. The blocks and the world stay as they
    /// were.
    pub fn checkpoint(&mut self, file: File, state: &impl Serialize) -> Result<()> {
        self.world().background_writer().wait_for_name(file.path());
        let written = self.save_all(state, &mut |ranges| file.write_vectored_at(ranges))?;
        publish(file, written)
    }

    /// Gives `target` this rank's part of the file. The inner error is a target's, on all ranks
    /// alike, and the world can be used after it. *Collective.*
    pub(super) fn save_all<'a>(
        &mut self,
        state: &impl Serialize,
        target: &'a mut Target<'a>,
    ) -> Result<Result<()>> {
        let _span = tracing::info_span!("checkpoint", rank = self.world().rank().0).entered();
        self.guard(|this| {
            let state = codec::encode(state)?;
            let world = this.world().clone();
            let pending = this.take_pending()?;
            let sizes = world.share(Call::Checkpoint, &this.checkpoint_bytes(&pending)?)?;
            let start = |rank| size_of::<Header>() as u64 + sizes[..rank].iter().sum::<u64>();
            let rank = world.rank().index();
            let buffer = Vec::new();
            let mut writer = Writer { target, offset: start(rank), buffer, outcome: Ok(()) };
            let mut entries = this.write_sections(pending, &mut writer)?;
            entries.sort_unstable_by_key(|entry| entry.id);
            if writer.offset > start(rank + 1) {
                writer.outcome = Err(Error::usage("a block's `save` wrote more the second time"));
            }
            this.write_index(&entries, &state, start(sizes.len()), &mut writer)?;
            world.agree(writer.outcome)
        })
    }

    /// Has the head write all ranks' `entries` from `offset` on, and then the `state` and the
    /// header. *Collective.*
    fn write_index(
        &self,
        entries: &[Entry],
        state: &[u8],
        offset: u64,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let world = self.world();
        let mut index = Extent::default();
        writer.offset = offset;
        if let Some(grid) = &self.grid
            && world.rank() == Rank::HEAD
        {
            writer.write(&mut index, cast_slice(&grid.to_words()));
        }
        let item = |entry: &Entry| Ok(Item { key: entry.id as u32, bytes: bytes_of(entry).into() });
        let append = |(), entry: &[u8]| {
            writer.write(&mut index, entry);
            Ok(())
        };
        // The head appends all ranks' entries in the order of their ids. The fold has no result.
        world.fold_at_head(Call::Checkpoint, entries.iter().map(item), (), append, Ok)?;
        if world.rank() == Rank::HEAD {
            let mut state_extent = Extent::default();
            // An index without entries still has its place.
            writer.write(&mut index, &[]);
            writer.write(&mut state_extent, state);
            writer.flush(&[]);
            writer.offset = 0;
            writer.flush(bytes_of(&Header::new(index, state_extent, self.grid.is_some())));
        }
        Ok(())
    }

    /// Returns an upper bound of the bytes that this rank will write.
    fn checkpoint_bytes(&self, pending: &[PendingMessages; 2]) -> Result<u64> {
        let mut bytes = pending.iter().map(|kind| kind.bytes(MESSAGE_HEADER_BYTES)).sum();
        for slot in &self.table.slots {
            bytes += slot.link.to_bytes().len() as u64 + slot.held.lock().saved_bytes()?;
        }
        Ok(bytes)
    }

    fn write_sections(
        &mut self,
        pending: [PendingMessages; 2],
        writer: &mut Writer<'_>,
    ) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for slot in &self.table.slots {
            let held = slot.held.lock();
            let mut sections = [Extent::default(); SECTION_COUNT];
            writer.write(&mut sections[LINK], &slot.link.to_bytes());
            held.stream(&mut |piece| {
                writer.write(&mut sections[BLOCK], piece);
                Ok(())
            })?;
            entries.push(Entry {
                id: slot.id.0.into(),
                sent_count: held.sent_count.into(),
                sections,
            });
        }
        self.put_pending(pending, |kind, local, message| {
            let section = &mut entries[local].sections[MESSAGES + kind];
            let payload = message.bytes();
            writer.write(section, &message.envelope().to_bytes());
            writer.write(section, &(payload.len() as u64).to_le_bytes());
            writer.write(section, payload);
        })?;
        writer.flush(&[]);
        Ok(entries)
    }
}
