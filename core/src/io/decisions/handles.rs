//! The files that one client has open at an offload service. The client numbers them itself.

use super::OpenFile;
use crate::io::{Fault, FileId};

/// The handles of one client.
pub const HANDLE_COUNT: usize = 64;

#[derive(Clone, Copy, Debug)]
enum Handle {
    Closed,
    /// The storage is opening or closing the handle's file.
    Changing,
    Open {
        file: OpenFile,
        command_count: u16,
    },
}

/// The state of each handle of one client.
#[derive(Debug)]
pub struct Handles([Handle; HANDLE_COUNT]);

impl Default for Handles {
    fn default() -> Self {
        Self([Handle::Closed; HANDLE_COUNT])
    }
}

impl Handles {
    /// Returns the file behind `handle`.
    ///
    /// # Errors
    /// If there is no such handle, or it is not open.
    #[inline]
    pub fn file(&self, handle: FileId) -> Result<OpenFile, Fault> {
        match self.0.get(handle.0 as usize).ok_or(Fault::BadHandle)? {
            Handle::Open { file, .. } => Ok(*file),
            _ => Err(Fault::NotOpen),
        }
    }

    /// Keeps an open `handle` from being closed, for a command that was admitted.
    #[inline]
    pub fn hold(&mut self, handle: FileId) {
        if let Handle::Open { command_count, .. } = &mut self.0[handle.0 as usize] {
            *command_count += 1;
        }
    }

    /// Undoes one [`Self::hold`].
    #[inline]
    pub fn release(&mut self, handle: FileId) {
        if let Handle::Open { command_count, .. } = &mut self.0[handle.0 as usize] {
            *command_count -= 1;
        }
    }

    /// Reserves `handle` while the storage opens a file.
    ///
    /// # Errors
    /// If there is no such handle, or it is in use.
    pub fn begin_open(&mut self, handle: FileId) -> Result<(), Fault> {
        let Some(state @ Handle::Closed) = self.0.get_mut(handle.0 as usize) else {
            return Err(Fault::BadHandle);
        };
        *state = Handle::Changing;
        Ok(())
    }

    /// Reserves `handle` while the storage closes its file, and returns that file.
    ///
    /// # Errors
    /// If the handle is not open, or a command holds it.
    pub fn begin_close(&mut self, handle: FileId) -> Result<OpenFile, Fault> {
        let state = self.0.get_mut(handle.0 as usize).ok_or(Fault::BadHandle)?;
        match *state {
            Handle::Open { file, command_count: 0 } => {
                *state = Handle::Changing;
                Ok(file)
            }
            Handle::Closed => Err(Fault::NotOpen),
            _ => Err(Fault::BadHandle),
        }
    }

    /// Begins to close any handle that no command holds, for a client that has left.
    pub fn begin_any_close(&mut self) -> Option<(FileId, OpenFile)> {
        let is_idle = |state: &Handle| matches!(state, Handle::Open { command_count: 0, .. });
        let handle = FileId(self.0.iter().position(is_idle)? as u32);
        Some((handle, self.begin_close(handle).ok()?))
    }

    /// Ends a change, after which `handle` has `file` open, or is closed.
    pub fn end_change(&mut self, handle: FileId, file: Option<OpenFile>) {
        self.0[handle.0 as usize] = match file {
            Some(file) => Handle::Open { file, command_count: 0 },
            None => Handle::Closed,
        };
    }

    /// Returns whether every handle is closed.
    pub fn are_closed(&self) -> bool {
        self.0.iter().all(|state| matches!(state, Handle::Closed))
    }
}
