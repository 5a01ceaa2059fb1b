//! Values that a `fork` must not use.

use std::mem::ManuallyDrop;

use gabion::{Error, Result};

/// A value that has threads or files of the process that made it. In the child of a `fork` its
/// threads are gone and its files are the parent's, so there it can neither be used nor dropped.
pub(crate) struct ProcessBound<T> {
    value: ManuallyDrop<T>,
    process_id: u32,
}

impl<T> ProcessBound<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), process_id: std::process::id() }
    }

    pub(crate) fn get(&self) -> Result<&T> {
        if self.process_id != std::process::id() {
            return Err(Error::other("it was made before a fork; make a new one in this process"));
        }
        Ok(&self.value)
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process_id == std::process::id() {
            // SAFETY: This is the value's last use.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
