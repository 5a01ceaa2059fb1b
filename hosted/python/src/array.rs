//! The memory of a NumPy array, for threads that do not hold the GIL.
//!
//! The stable ABI of Python 3.10 has no buffer protocol, so the layout comes from NumPy's array
//! interface. As in NumPy's own loops, nothing keeps another thread from changing the array
//! meanwhile. Its bytes are only copied, and any bytes are a value.

use std::ops::Range;

use gabion::{Error, Result};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

pub(crate) struct Array {
    /// The array, which keeps the memory alive. NumPy does not resize an array that has a second
    /// reference.
    _owner: Py<PyAny>,
    address: usize,
    is_read_only: bool,
    shape: Vec<u64>,
    /// The strides in bytes. They may be negative or zero.
    strides: Vec<isize>,
    item_bytes: usize,
}

/// One axis of a box.
#[derive(Clone, Copy)]
struct Span {
    len: usize,
    stride: isize,
}

impl Array {
    pub(crate) fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = array.py();
        let ndarray = py.import(intern!(py, "numpy"))?.getattr(intern!(py, "ndarray"))?;
        // A subclass could describe other memory than it has.
        if !array.get_type().is(&ndarray) {
            return Err(PyTypeError::new_err("a NumPy array is needed"));
        }
        let interface = array.getattr(intern!(py, "__array_interface__"))?;
        let (address, is_read_only) = interface.get_item(intern!(py, "data"))?.extract()?;
        Ok(Self {
            _owner: array.clone().unbind(),
            address,
            is_read_only,
            shape: array.getattr(intern!(py, "shape"))?.extract()?,
            strides: array.getattr(intern!(py, "strides"))?.extract()?,
            item_bytes: array.getattr(intern!(py, "itemsize"))?.extract()?,
        })
    }

    /// Returns the box of all its items.
    pub(crate) fn whole(&self) -> Vec<Range<u64>> {
        self.shape.iter().map(|&len| 0..len).collect()
    }

    /// Copies a box into `bytes`, in C order.
    pub(crate) fn read(&self, ranges: &[Range<u64>], bytes: &mut [u8]) -> Result<()> {
        let dense = bytes.as_mut_ptr();
        self.for_each_run(ranges, bytes.len(), |run, offset, len| {
            // SAFETY: The run lies in the array, and its offset in `bytes`.
            unsafe { dense.add(offset).copy_from_nonoverlapping(run, len) }
        })
    }

    /// Fills a box from `bytes`, in C order.
    pub(crate) fn write(&self, ranges: &[Range<u64>], bytes: &[u8]) -> Result<()> {
        if self.is_read_only {
            return Err(Error::Usage("the array is read-only".into()));
        }
        self.for_each_run(ranges, bytes.len(), |run, offset, len| {
            // SAFETY: The run lies in the array, which is writable, and its offset in `bytes`.
            unsafe { run.copy_from_nonoverlapping(bytes.as_ptr().add(offset), len) }
        })
    }

    /// Lends the bytes of an array of one axis without gaps.
    pub(crate) fn with_bytes<T>(&self, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        // SAFETY: These are the array's bytes.
        work(unsafe { &*self.dense_bytes()? })
    }

    /// As [`with_bytes`](Self::with_bytes), to change them.
    pub(crate) fn with_bytes_mut<T>(
        &mut self,
        work: impl FnOnce(&mut [u8]) -> Result<T>,
    ) -> Result<T> {
        if self.is_read_only {
            return Err(Error::Usage("the buffer is read-only".into()));
        }
        // SAFETY: These are the array's bytes, and they are writable.
        work(unsafe { &mut *self.dense_bytes()? })
    }

    fn dense_bytes(&self) -> Result<*mut [u8]> {
        match (&self.shape[..], &self.strides[..], self.item_bytes) {
            (&[len], &[stride], 1) if stride == 1 || len <= 1 => {
                Ok(std::ptr::slice_from_raw_parts_mut(self.first_item(), len as usize))
            }
            _ => Err(Error::Usage("the buffer has gaps".into())),
        }
    }

    fn first_item(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Calls `copy` for each stretch of a box, with its address, its offset in C order and its
    /// bytes. Fails unless the box lies in the array, and has `box_bytes`.
    fn for_each_run(
        &self,
        ranges: &[Range<u64>],
        box_bytes: usize,
        copy: impl Fn(*mut u8, usize, usize),
    ) -> Result<()> {
        let is_inside =
            |(range, &len): (&Range<u64>, &u64)| range.start <= range.end && range.end <= len;
        let lens = ranges.iter().map(|range| range.end.saturating_sub(range.start) as usize);
        if ranges.len() != self.shape.len()
            || !ranges.iter().zip(&self.shape).all(is_inside)
            || lens.clone().fold(self.item_bytes, usize::saturating_mul) != box_bytes
        {
            let shape = &self.shape;
            return Err(Error::other(format!("an array of {shape:?} lacks the box {ranges:?}")));
        }
        let starts =
            ranges.iter().zip(&self.strides).map(|(range, stride)| range.start as isize * stride);
        let corner = self.first_item().wrapping_offset(starts.sum());
        let spans = lens.zip(&self.strides).map(|(len, &stride)| Span { len, stride });
        let mut spans = Vec::from_iter(spans.filter(|span| span.len != 1));
        let mut run_bytes = self.item_bytes;
        while let Some(span) = spans.pop_if(|span| span.stride == run_bytes as isize) {
            run_bytes *= span.len;
        }
        // With a constant length, the copy of a single item is one instruction.
        match run_bytes {
            0 => {}
            1 => visit(&spans, corner, &mut 0, &|run, index| copy(run, index, 1)),
            2 => visit(&spans, corner, &mut 0, &|run, index| copy(run, 2 * index, 2)),
            4 => visit(&spans, corner, &mut 0, &|run, index| copy(run, 4 * index, 4)),
            8 => visit(&spans, corner, &mut 0, &|run, index| copy(run, 8 * index, 8)),
            len => visit(&spans, corner, &mut 0, &|run, index| copy(run, len * index, len)),
        }
        Ok(())
    }
}

/// Calls `each` with the address and the index of each place of `spans`, in C order.
fn visit(spans: &[Span], corner: *mut u8, next_index: &mut usize, each: &impl Fn(*mut u8, usize)) {
    let place = |span: &Span, step: usize| corner.wrapping_offset(step as isize * span.stride);
    match spans {
        [] => each(corner, *next_index),
        [last] => {
            let first_index = *next_index;
            for step in 0..last.len {
                each(place(last, step), first_index + step);
            }
            *next_index += last.len;
        }
        [outer, inner @ ..] => {
            for step in 0..outer.len {
                visit(inner, place(outer, step), next_index, each);
            }
        }
    }
}
