//! Takes the voxels of a result to Python.

use std::ops::Range;
use std::sync::OnceLock;

use gabion::Result;
use gabion_volume::{Dtype, Metadata, Sink};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::source::{Ends, ends};
use crate::array::Array;
use crate::error::{attached, detached};

/// Creates a NumPy array whose values are yet to be set.
pub(super) fn empty_array<'py>(
    py: Python<'py>,
    shape: &[u64],
    dtype: Dtype,
) -> PyResult<Bound<'py, PyAny>> {
    let numpy = py.import(pyo3::intern!(py, "numpy"))?;
    numpy.call_method1(pyo3::intern!(py, "empty"), (shape, dtype.to_string()))
}

/// Creates a NumPy array with a copy of `bytes`.
pub(super) fn array_of_bytes<'py>(
    py: Python<'py>,
    shape: &[u64],
    dtype: Dtype,
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    let object = empty_array(py, shape, dtype)?;
    let array = Array::new(&object)?;
    detached(py, || array.write(&array.whole(), bytes))?;
    Ok(object)
}

/// Hands each box to one of two kinds of target.
pub(super) struct PythonSink {
    /// The function that starts the target. It gets the result's shape and type. It returns a NumPy
    /// array of those, which is then filled where it lies, or a function that takes the ends and
    /// the voxels of each box.
    start: Py<PyAny>,
    chunk_shape: Option<Vec<u64>>,
    target: OnceLock<Target>,
    /// The boxes that this rank has written, if other ranks need to know them.
    pub(super) boxes: Option<Mutex<Vec<Ends>>>,
}

enum Target {
    Array(Array),
    Function(Py<PyAny>, Dtype),
}

impl PythonSink {
    pub(super) fn new(start: Py<PyAny>, chunk_shape: Option<Vec<u64>>, lists_boxes: bool) -> Self {
        Self {
            start,
            chunk_shape,
            target: OnceLock::new(),
            boxes: lists_boxes.then(Mutex::default),
        }
    }
}

impl Sink for PythonSink {
    fn chunk_shape(&self, _: &Metadata) -> Option<Vec<u64>> {
        self.chunk_shape.clone()
    }

    fn start(&self, metadata: &Metadata) -> Result<()> {
        let target = attached(|py| {
            let target =
                self.start.bind(py).call1((metadata.shape(), metadata.dtype().to_string()))?;
            if target.is_callable() {
                return Ok(Target::Function(target.unbind(), metadata.dtype()));
            }
            Array::new(&target).map(Target::Array)
        })?;
        self.target.get_or_init(|| target);
        Ok(())
    }

    fn write(&self, ranges: &[Range<u64>], bytes: &[u8]) -> Result<()> {
        if let Some(boxes) = &self.boxes {
            boxes.lock().push(ends(ranges));
        }
        match self.target.get().expect("it has been started") {
            Target::Array(array) => array.write(ranges, bytes),
            Target::Function(write, dtype) => attached(|py| {
                let shape = Vec::from_iter(ranges.iter().map(|range| range.end - range.start));
                write
                    .call1(py, (ends(ranges), array_of_bytes(py, &shape, *dtype, bytes)?))
                    .map(drop)
            }),
        }
    }
}
