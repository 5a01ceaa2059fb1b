//! Chains of steps on volumes, and the calls that run them.

mod description;
mod function;
mod runner;
mod sink;
mod source;
mod steps;

use std::path::PathBuf;

use gabion_volume::{Axis, Input, Step, Volume};
use pyo3::prelude::*;

pub(crate) use self::description::Description;
pub(crate) use self::runner::Runner;
use self::source::{ArraySource, StandIn, TileSource};
use crate::array::Array;
use crate::error::exception;
use crate::options::{Options, With};

#[pyclass(frozen, from_py_object, module = "gabion._native")]
#[derive(Clone)]
pub(crate) struct Chain(Volume);

#[pymethods]
impl Chain {
    #[staticmethod]
    fn open(path: PathBuf, options: Options<'_>) -> PyResult<Self> {
        let wrong = |error| exception(options.py(), error);
        let axes = options.optional::<String>("axes")?.map(|letters| Axis::parse_all(&letters));
        let mut input = Input::new(path)
            .apply_scale(options.required("apply_scale")?)
            .with_some(options.optional::<String>("dataset")?, Input::dataset)
            .with_some(options.optional::<Vec<u64>>("shape")?, Input::shape)
            .with_some(axes.transpose().map_err(wrong)?, Input::axes)
            .with_some(options.optional_text("voxel_size")?, Input::voxel_size)
            .with_some(options.optional_text("crop")?, Input::crop)
            .with_some(options.optional::<String>("channel")?, Input::channel)
            .with_some(options.optional("time")?, Input::time);
        if let Some(name) = options.optional::<String>("dtype")? {
            input = input.dtype_named(&name).map_err(wrong)?;
        }
        Ok(Self(Volume::open(input)))
    }

    /// Creates the chain that reads `array`, which has the shape and the type of `description`.
    #[staticmethod]
    fn of_array(array: &Bound<'_, PyAny>, description: &Description) -> PyResult<Self> {
        let array = Array::new(array)?;
        let metadata = description.metadata.clone();
        Ok(Self(Volume::from_source(ArraySource { array, metadata })))
    }

    /// Creates the chain that reads tiles. `read` gets the start and the end along each axis, and
    /// returns that box as an array.
    #[staticmethod]
    fn of_tiles(read: Py<PyAny>, description: &Description) -> Self {
        Self(Volume::from_source(TileSource { read, metadata: description.metadata.clone() }))
    }

    /// Creates a volume that can only be described. It spares opening the real one for each step.
    #[staticmethod]
    fn stand_in(description: &Description) -> Self {
        Self(Volume::from_source(StandIn(description.metadata.clone())))
    }

    fn then(&self, name: &str, options: Options<'_>) -> PyResult<Self> {
        let preview = options.optional::<PathBuf>("preview")?;
        let step = steps::step(name, &options)?.with_some(preview, Step::with_preview);
        Ok(Self(self.0.clone().then(step)))
    }
}
