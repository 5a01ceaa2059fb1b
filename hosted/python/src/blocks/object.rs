//! A Python object as a block that can leave memory. `gabion._pickling` measures and pickles it.
//!
//! A saved block is a list of the lengths of its pieces, and then the pieces: the pickle, and the
//! buffers of its arrays. Those pass between the arrays and the storage without a copy.

use std::io::{Read, Write};

use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::attached;

/// A block. Without an object it stands for Python's `None`.
#[derive(Default)]
pub(super) struct Object(Option<Py<PyAny>>);

impl Object {
    pub(super) fn get(&self) -> Option<&Py<PyAny>> {
        self.0.as_ref()
    }
}

impl From<Py<PyAny>> for Object {
    fn from(object: Py<PyAny>) -> Self {
        Self(Some(object))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // Without the GIL its memory would stay in use until some thread takes that.
        Python::try_attach(|_| drop(self.0.take()));
    }
}

fn pickling(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(pyo3::intern!(py, "gabion._pickling"))
}

/// Returns the arrays of bytes in a list of `pieces`.
fn arrays(pieces: &Bound<'_, PyAny>) -> PyResult<Vec<Array>> {
    pieces.try_iter()?.map(|piece| Array::new(&piece?)).collect()
}

impl Spill for Object {
    fn memory_bytes(&self) -> u64 {
        Python::attach(|py| {
            let measure = || pickling(py)?.call_method1("memory_bytes", (self.get(),))?.extract();
            measure().unwrap_or_else(|error: PyErr| {
                crate::error::defer(py, error);
                0
            })
        })
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        let pieces =
            attached(|py| arrays(&pickling(py)?.call_method1("to_pieces", (self.get(),))?))?;
        let lens = pieces.iter().map(|piece| piece.with_bytes(|bytes| Ok(bytes.len() as u64)));
        out.put_value(&Result::<Vec<_>>::from_iter(lens)?)?;
        for piece in &pieces {
            piece.with_bytes(|bytes| Ok(out.write_all(bytes)?))?;
        }
        Ok(())
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        let lens: Vec<u64> = input.take_value()?;
        let (list, mut pieces) = attached(|py| {
            let list = pickling(py)?.call_method1("empty_pieces", (lens,))?;
            Ok((list.clone().unbind(), arrays(&list)?))
        })?;
        for piece in &mut pieces {
            piece.with_bytes_mut(|bytes| Ok(input.read_exact(bytes)?))?;
        }
        attached(|py| Ok(pickling(py)?.call_method1("from_pieces", (list,))?.unbind().into()))
    }
}
