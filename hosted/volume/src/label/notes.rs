//! What forests tell each other, in batches without repeats.

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::Context;

use super::forest::Name;
use super::grid::{Grid, Role};

/// A forest sends its notes whenever it has this many, so that their memory is bounded.
const MAX_NOTE_COUNT: usize = 2 << 10;
/// The memory of the batch that is being collected, and of its copy in a message.
pub(super) const NOTES_BYTES: u64 = 2 * (MAX_NOTE_COUNT * size_of::<Note>()) as u64;

/// While faces are joined, a note's first word is a name, and its second one of these. The name is
/// of the same component, of a head that asks for an earlier ancestor, or of that ancestor.
pub(super) const EDGE: u64 = 0;
pub(super) const QUESTION: u64 = 1;
pub(super) const ANSWER: u64 = 2;

/// What one forest tells another about a node. Each step gives the words their meaning.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Note {
    to: Name,
    words: [u64; 3],
}

/// A forest's outgoing notes.
pub(super) struct Notes<'a, 'b> {
    pub(super) context: &'a mut Context<'b>,
    grid: Grid,
    notes: Vec<Note>,
    has_sent: bool,
    result: Result<()>,
}

impl<'a, 'b> Notes<'a, 'b> {
    pub(super) fn new(context: &'a mut Context<'b>, grid: Grid) -> Self {
        Self { context, grid, notes: Vec::new(), has_sent: false, result: Ok(()) }
    }

    /// Sends the rest, and says whether there were any notes at all.
    pub(super) fn finish(mut self) -> Result<bool> {
        self.flush();
        self.result.map(|()| self.has_sent)
    }

    pub(super) fn push(&mut self, to: Name, words: [u64; 3]) {
        if self.notes.last() != Some(&Note { to, words }) {
            self.notes.push(Note { to, words });
        }
        if self.notes.len() == MAX_NOTE_COUNT {
            self.flush();
        }
    }

    pub(super) fn push_edge(&mut self, edge: Option<[Name; 2]>) {
        if let Some([later, earlier]) = edge {
            self.push(later, [earlier.0, EDGE, 0]);
        }
    }

    fn flush(&mut self) {
        self.notes.sort_unstable();
        self.notes.dedup();
        for notes in self.notes.chunk_by(|a, b| a.to.block() == b.to.block()) {
            self.has_sent = true;
            if self.result.is_ok() {
                self.result =
                    self.context.send(self.grid.id(Role::Forest(notes[0].to.block())), notes);
            }
        }
        self.notes.clear();
    }

    /// Calls `each` with every note that has arrived.
    pub(super) fn read(&mut self, mut each: impl FnMut(&mut Self, usize, [u64; 3])) -> Result<()> {
        for message in self.context.messages()? {
            let message = message?;
            for note in message.as_slice::<Note>()? {
                each(self, note.to.node(), note.words);
            }
        }
        Ok(())
    }
}
