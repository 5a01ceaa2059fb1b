//! Reads and writes the array of a whole grid, of which each block holds a part.
//!
//! The file is read and written only in the core's [`Slabs`], each with one request. The values
//! travel between blocks and aggregators as messages, so they have the flow control of an exchange,
//! and stay within the budget. The envelope of such a message has the slab in place of the sender,
//! and the block in place of the sequence number. An aggregator therefore sees one slab after
//! another.

use std::io;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gabion_core::blocks::{BlockId, Decomposition, MAX_AXES};
use gabion_core::driver::blocks::{Envelope, Slabs};
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::halo::integer_grid;
use super::pass::Work;
use super::region::{ArrayLayout, ByteArray};
use super::{Context, Master, Message, Messages, Pass, Peek};
use crate::collective::Call;
use crate::io::{File, MAX_FILE_BYTES};
use crate::{Error, Result};

const MIN_SLAB_BYTES: u64 = 64 << 10;
const MAX_SLAB_BYTES: u64 = 4 << 20;
/// Without a budget nothing spills, so a round moves only this many slabs for each rank.
const ROUND_SLAB_COUNT: u32 = 16;
/// With a budget the rounds are long, because each of them may load the blocks again.
const BUDGETED_ROUND_SLAB_COUNT: u32 = 1 << 16;

impl<B: Send> Master<B> {
    /// Writes the array of the whole grid to `file`, from `offset` on. Each block gives the core of
    /// its own [`array`](Context::send_halo). The ranks merge those into requests of up to 4 MiB.
    /// On a shared face, the block with the higher id wins. The file stays open. *Collective.*
    ///
    /// ```
    /// # use gabion::blocks::{Grid, Master};
    /// # let (world, folder) = (gabion::World::from_env()?, tempfile::tempdir()?);
    /// # let (mut blocks, path) = (Master::builder(&world).build()?, folder.path().join("ids"));
    /// let grid = Grid::new([2, 4]).divisions([1, 2]).ghosts(1);
    /// blocks.add_grid(&grid, |cell| Ok(vec![cell.id.0 as u8; cell.bounds.point_count()]))?;
    /// let file = gabion::io::File::create(&world, &path)?;
    /// blocks.write_array(&file, 0, |values| values)?;
    /// file.close()?;
    /// assert_eq!(std::fs::read(&path)?, [0, 0, 1, 1, 0, 0, 1, 1]);
    /// # Ok::<(), gabion::Error>(())
    /// ```
    ///
    /// # Errors
    /// On every rank alike, with the blocks and their messages as they were, if the file cannot be
    /// written, the blocks are not those of an integer grid, or the ranks disagree. An array of the
    /// wrong length ends the world.
    pub fn write_array<T: Pod>(
        &mut self,
        file: &File,
        offset: u64,
        array: impl Fn(&B) -> &[T] + Sync,
    ) -> Result<()> {
        self.write_array_bytes(file, offset, size_of::<T>(), |block| Ok(cast_slice(array(block))))
    }

    /// Writes the array as [`write_array`](Self::write_array) does, for values whose size is known
    /// only at run time. An error of `array` ends the world.
    pub fn write_array_bytes(
        &mut self,
        file: &File,
        offset: u64,
        value_bytes: usize,
        array: impl Fn(&B) -> Result<&[u8]> + Sync,
    ) -> Result<()> {
        let global = self.describe_array(file, offset, value_bytes)?;
        self.in_rounds(&global, |this, round| {
            let send = Pass::read_only(|block, link| {
                round.send_core(link, ByteArray::new(array(block)?, value_bytes))
            });
            this.run_on(&[send.skip(|peek| !round.may_touch(peek.id))], None)?;
            this.deliver()?;
            let write = |link: &mut Context<'_>| round.write_slabs(link);
            this.run_on(&[Pass::of(Work::Mail(&write)).skip(Peek::has_no_messages)], None)
        })
    }

    /// Returns the reverse of [`write_array`](Self::write_array): fills the core of each block's
    /// `array` from `file`. The ghosts stay as they are. *Collective.*
    ///
    /// # Errors
    /// As for `write_array`, and if the file ends before the array does. If it cannot be read, some
    /// of the values may have been replaced.
    pub fn read_array<T: Pod>(
        &mut self,
        file: &File,
        offset: u64,
        array: impl Fn(&mut B) -> &mut [T] + Sync,
    ) -> Result<()> {
        self.read_array_bytes(file, offset, size_of::<T>(), |block| {
            Ok(cast_slice_mut(array(block)))
        })
    }

    /// Reads the array as [`read_array`](Self::read_array) does, for values whose size is known
    /// only at run time. An error of `array` ends the world.
    pub fn read_array_bytes(
        &mut self,
        file: &File,
        offset: u64,
        value_bytes: usize,
        array: impl Fn(&mut B) -> Result<&mut [u8]> + Sync,
    ) -> Result<()> {
        let global = self.describe_array(file, offset, value_bytes)?;
        self.world().agree(global.require_in_file())??;
        self.in_rounds(&global, |this, round| {
            let read = |link: &mut Context<'_>| round.read_slabs(link);
            let is_idle = |peek: &Peek<'_>| round.slabs_of(peek.id).is_empty();
            this.run_on(&[Pass::of(Work::Mail(&read)).skip(is_idle)], None)?;
            this.deliver()?;
            let receive = Pass::new(|block, link| {
                round.receive_core(link, ByteArray::new(array(block)?, value_bytes))
            });
            this.run_on(&[receive.skip(Peek::has_no_messages)], None)
        })
    }

    /// Has the ranks agree on the array and its slabs. *Collective.*
    fn describe_array<'a>(
        &self,
        file: &'a File,
        offset: u64,
        value_bytes: usize,
    ) -> Result<GlobalArray<'a>> {
        let grid_block_count = self.grid.as_ref().map_or(0, |grid| grid.block_count());
        let own = Terms {
            grid: self.grid.as_ref().map(|grid| grid.to_words().to_vec()),
            offset,
            value_bytes,
            do_ranks_agree: true,
            block_count: self.ids().filter(|id| id.0 < grid_block_count).count() as u64,
            slab_bytes: self.router.open_batch_bytes() / self.thread_count() as u64,
            has_budget: self.router.has_budget(),
        };
        let terms = self.world().decide(Call::Array.about(0), own, Terms::merge, Ok)?;
        if !terms.do_ranks_agree {
            return Err(Error::usage("the ranks' arrays differ in their grids, offsets or types"));
        }
        let grid = integer_grid(self.grid.as_ref())?;
        if terms.block_count != u64::from(grid_block_count) {
            return Err(Error::Usage(format!(
                "the ranks hold only {} of the grid's {grid_block_count} blocks",
                terms.block_count
            )));
        }
        GlobalArray::new(file, grid, &terms, self.world().rank_count())
    }

    /// Runs `work` on each round of slabs, while the blocks' own messages are set aside.
    fn in_rounds(
        &mut self,
        global: &GlobalArray<'_>,
        work: impl Fn(&mut Self, &Round<'_>) -> Result<()>,
    ) -> Result<()> {
        self.guard(|this| {
            let pending = this.take_pending()?;
            let slab_count = global.slabs.count();
            for start in (0..slab_count).step_by(global.round_slab_count as usize) {
                let end = start.saturating_add(global.round_slab_count).min(slab_count);
                let round = Round::new(global, start..end, |id| this.local_index(id).is_some());
                work(this, &round)?;
            }
            this.put_pending(pending, |_, _, _| {})?;
            let failure = global.failure.lock().take();
            this.world().agree(failure.map_or(Ok(()), Err))
        })?
    }
}

/// What the ranks must agree on before they read or write an array. It describes one rank, or
/// several together.
#[derive(Serialize, Deserialize)]
struct Terms {
    grid: Option<Vec<u64>>,
    offset: u64,
    value_bytes: usize,
    do_ranks_agree: bool,
    /// How many of the grid's blocks are held.
    block_count: u64,
    /// The part of the budget for unfilled buffers, shared among workers that each hold a slab.
    slab_bytes: u64,
    has_budget: bool,
}

impl Terms {
    fn merge(mut self, other: Self) -> Self {
        self.do_ranks_agree &= other.do_ranks_agree
            && self.grid == other.grid
            && self.offset == other.offset
            && self.value_bytes == other.value_bytes;
        self.block_count += other.block_count;
        self.slab_bytes = self.slab_bytes.min(other.slab_bytes);
        self.has_budget |= other.has_budget;
        self
    }
}

/// The array in its file.
struct GlobalArray<'a> {
    file: &'a File,
    /// Where the array lies in the file.
    extent: Range<u64>,
    value_bytes: usize,
    grid: Decomposition<i64, MAX_AXES>,
    slabs: Slabs<MAX_AXES>,
    round_slab_count: u32,
    /// The first error of the file on this rank. The rounds go on, so that the world stands.
    failure: Mutex<Option<Error>>,
}

impl<'a> GlobalArray<'a> {
    fn new(
        file: &'a File,
        grid: Decomposition<i64, MAX_AXES>,
        terms: &Terms,
        rank_count: u32,
    ) -> Result<Self> {
        let Terms { offset, value_bytes, .. } = *terms;
        if value_bytes == 0 {
            return Err(Error::usage("the values of an array must have a size"));
        }
        let bytes = grid.domain().point_count().saturating_mul(value_bytes);
        let end = offset.saturating_add(bytes as u64);
        if end > MAX_FILE_BYTES {
            return Err(Error::usage("no file can hold the array of this grid at this offset"));
        }
        let slab_bytes = terms.slab_bytes.clamp(MIN_SLAB_BYTES, MAX_SLAB_BYTES);
        let per_rank = if terms.has_budget { BUDGETED_ROUND_SLAB_COUNT } else { ROUND_SLAB_COUNT };
        Ok(Self {
            file,
            extent: offset..end,
            value_bytes,
            slabs: Slabs::new(grid.clone(), slab_bytes as usize / value_bytes),
            grid,
            round_slab_count: per_rank.saturating_mul(rank_count),
            failure: Mutex::new(None),
        })
    }

    /// Fails if the file is too short, where a read would find zeros.
    fn require_in_file(&self) -> Result<()> {
        let size = self.file.size()?;
        let end = self.extent.end;
        if size >= end {
            return Ok(());
        }
        let problem = format!("it has {size} bytes, but the array ends at byte {end}");
        let cause = io::Error::new(io::ErrorKind::UnexpectedEof, problem);
        Err(Error::file("read", self.file.path(), cause))
    }

    fn layout_of(&self, slab: u32) -> ArrayLayout {
        ArrayLayout { bounds: self.slabs.bounds(slab), value_bytes: self.value_bytes }
    }

    /// Makes the `request` for a `slab` at its offset, unless one has failed. Returns whether it
    /// has succeeded.
    fn request(&self, slab: u32, request: impl FnOnce(u64) -> Result<()>) -> bool {
        if self.failure.lock().is_some() {
            return false;
        }
        let index = self.grid.domain().index_of(self.slabs.bounds(slab).min);
        let Err(error) = request(self.extent.start + (index * self.value_bytes) as u64) else {
            return true;
        };
        self.failure.lock().get_or_insert(error);
        false
    }
}

/// The slabs that move between two exchanges.
struct Round<'a> {
    global: &'a GlobalArray<'a>,
    slabs: Range<u32>,
    /// The slabs of each aggregator on this rank, in ascending order.
    aggregated: HashMap<BlockId, Vec<u32>>,
}

impl<'a> Round<'a> {
    fn new(
        global: &'a GlobalArray<'a>,
        slabs: Range<u32>,
        is_local: impl Fn(BlockId) -> bool,
    ) -> Self {
        let mut aggregated = HashMap::<_, Vec<_>>::new();
        for slab in slabs.clone() {
            let aggregator = global.slabs.aggregator(slab);
            if is_local(aggregator) {
                aggregated.entry(aggregator).or_default().push(slab);
            }
        }
        Self { global, slabs, aggregated }
    }

    fn slabs_of(&self, aggregator: BlockId) -> &[u32] {
        self.aggregated.get(&aggregator).map_or(&[], Vec::as_slice)
    }

    fn may_touch(&self, id: BlockId) -> bool {
        if id.0 >= self.global.grid.block_count() {
            return false;
        }
        let [first, last] = self.global.slabs.ends(id);
        first < self.slabs.end && self.slabs.start <= last
    }

    /// Sends the aggregators their parts of a block's `array`.
    fn send_core(&self, link: &mut Context<'_>, array: ByteArray<&[u8]>) -> Result<()> {
        let GlobalArray { grid, slabs, .. } = self.global;
        let id = link.id();
        let layout = array.layout(id, grid.cell(id).bounds)?;
        for slab in slabs.touching(id).filter(|slab| self.slabs.contains(slab)) {
            let part = slabs.part(slab, id);
            let fill = |packed: &mut [u8]| layout.pack(array.bytes, part, packed);
            link.forward_with(
                envelope(slab, id, slabs.aggregator(slab)),
                layout.bytes_of(part),
                fill,
            )?;
        }
        Ok(())
    }

    /// Puts an aggregator's slabs together, and writes them.
    fn write_slabs(&self, link: &mut Context<'_>) -> Result<()> {
        let GlobalArray { file, slabs, .. } = self.global;
        let mut messages = link.messages()?;
        let mut buffer = Vec::new();
        for &slab in self.slabs_of(link.id()) {
            let layout = self.global.layout_of(slab);
            buffer.resize(layout.bytes_of(layout.bounds), 0);
            for id in slabs.blocks(slab) {
                let message = next_part(&mut messages, envelope(slab, id, link.id()))?;
                layout.unpack(message.bytes(), slabs.part(slab, id), &mut buffer);
            }
            // After a failure the other messages are still taken, which frees their storage.
            self.global.request(slab, |offset| file.write_at(offset, &buffer));
        }
        Ok(())
    }

    /// Reads an aggregator's slabs, and sends the blocks their parts.
    fn read_slabs(&self, link: &mut Context<'_>) -> Result<()> {
        let GlobalArray { file, slabs, .. } = self.global;
        let mut buffer = Vec::new();
        for &slab in self.slabs_of(link.id()) {
            let layout = self.global.layout_of(slab);
            buffer.resize(layout.bytes_of(layout.bounds), 0);
            let is_read = self.global.request(slab, |offset| file.read_at(offset, &mut buffer));
            if !is_read {
                break;
            }
            for id in slabs.blocks(slab) {
                let part = slabs.part(slab, id);
                let fill = |packed: &mut [u8]| layout.pack(&buffer, part, packed);
                link.forward_with(envelope(slab, id, id), layout.bytes_of(part), fill)?;
            }
        }
        Ok(())
    }

    /// Puts the parts that have come into a block's `array`.
    fn receive_core(&self, link: &mut Context<'_>, array: ByteArray<&mut [u8]>) -> Result<()> {
        let GlobalArray { grid, slabs, .. } = self.global;
        let id = link.id();
        let layout = array.layout(id, grid.cell(id).bounds)?;
        for message in link.messages()? {
            let message = message?;
            let slab = slab_of(message.envelope());
            layout.unpack(message.bytes(), slabs.part(slab, id), array.bytes);
        }
        Ok(())
    }
}

/// Returns the envelope of the part of a `slab` that lies in `block`.
fn envelope(slab: u32, block: BlockId, to: BlockId) -> Envelope {
    Envelope { from: BlockId(slab).into(), to, sequence: block.0 }
}

fn slab_of(envelope: Envelope) -> u32 {
    envelope.from.block().0
}

fn next_part<'a>(messages: &mut Messages<'a>, expected: Envelope) -> Result<Message<'a>> {
    match messages.next().transpose()? {
        Some(message) if message.envelope() == expected => Ok(message),
        _ => Err(Error::transport("a part of an array is missing")),
    }
}
