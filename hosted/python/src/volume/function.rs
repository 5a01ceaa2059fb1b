//! A Python function as a local step.

use std::fmt;

use gabion::Result;
use gabion_volume::{Dtype, LocalStep, Metadata, Mode, Stencil, Tile, Window};
use pyo3::prelude::*;

use super::sink::empty_array;
use crate::array::Array;
use crate::error::{attached, detached};
use crate::options::Options;

pub(super) struct Function {
    /// The function. It gets a tile's place along t, c, z, y and x, and an array of three axes for
    /// each window. It returns the tile, without the halo and in the right type.
    function: Py<PyAny>,
    name: String,
    /// All that decides the function's result, if that can be told.
    identity: String,
    halo: Vec<u64>,
    mode: Mode,
    dtype: Dtype,
    voxel_ns: f64,
    voxel_bytes: u64,
}

impl Function {
    pub(super) fn new(options: &Options<'_>) -> PyResult<Self> {
        Ok(Self {
            function: options.required("function")?,
            name: options.required("name")?,
            identity: options.required("identity")?,
            halo: options.required("halo")?,
            mode: options.required_text("mode")?,
            dtype: options.required_text("dtype")?,
            voxel_ns: options.required("voxel_ns")?,
            voxel_bytes: options.required("voxel_bytes")?,
        })
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { identity, halo, mode, dtype, .. } = self;
        write!(formatter, "Function({identity}, {halo:?}, {mode:?}, {dtype})")
    }
}

/// Copies a `window` into a new NumPy array.
fn array_of<'py>(py: Python<'py>, window: &Window<'_>) -> PyResult<Bound<'py, PyAny>> {
    let shape @ [depth, height, width] = window.shape();
    let array = empty_array(py, &shape.map(|len| len as u64), window.dtype())?;
    let bytes = array.call_method1("reshape", (-1,))?.call_method1("view", ("uint8",))?;
    let mut bytes = Array::new(&bytes)?;
    let fill = |bytes: &mut [u8]| {
        let places = (0..depth).flat_map(|z| (0..height).map(move |y| (z, y)));
        for (row, (z, y)) in bytes.chunks_mut(width * window.dtype().bytes()).zip(places) {
            row.copy_from_slice(window.row_bytes(z, y));
        }
        Ok(())
    };
    detached(py, || bytes.with_bytes_mut(fill))?;
    Ok(array)
}

/// Copies a `result` of the shape and the type of `output` into that.
fn fill(output: &mut Tile<'_>, result: &Array) -> Result<()> {
    let [depth, height, width] = output.shape();
    let dtype = output.dtype();
    let row_bytes = width * dtype.bytes();
    let mut plane = vec![0; height * row_bytes];
    for z in 0..depth {
        result.read(&[z as u64..z as u64 + 1, 0..height as u64, 0..width as u64], &mut plane)?;
        // A view of other bytes as bool can hold any of them.
        if dtype == Dtype::Bool {
            for byte in &mut plane {
                *byte = u8::from(*byte != 0);
            }
        }
        for (y, row) in plane.chunks(row_bytes).enumerate() {
            output.row_bytes_mut(z, y).copy_from_slice(row);
        }
    }
    Ok(())
}

impl LocalStep for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        let halo = input.spread(&self.halo, 0, "halos")?;
        let stencil = Stencil::new(self.dtype).halo(halo).modes([self.mode; 3]);
        Ok(stencil.array_function(self.voxel_ns, self.voxel_bytes))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        let [z, y, x] = output.corner();
        let place = [output.time(), output.channel(), z, y, x];
        attached(|py| {
            let arrays =
                PyResult::<Vec<_>>::from_iter(inputs.iter().map(|window| array_of(py, window)))?;
            let result = Array::new(&self.function.bind(py).call1((place, arrays))?)?;
            detached(py, || fill(output, &result))
        })
    }
}
