//! All that is known of a volume besides its voxels.

use gabion_volume::{Axis, Metadata};
use pyo3::prelude::*;

use crate::error::exception;
use crate::options::Options;

#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct Description {
    pub(super) metadata: Metadata,
}

#[pymethods]
impl Description {
    #[new]
    fn new(options: Options<'_>) -> PyResult<Self> {
        let wrong = |error| exception(options.py(), error);
        let shape = options.required::<Vec<u64>>("shape")?;
        let dtype = options.required_text("dtype")?;
        let mut metadata = Metadata::new(shape, dtype).map_err(wrong)?;
        if let Some(letters) = options.optional::<String>("axes")? {
            metadata = Axis::parse_all(&letters)
                .and_then(|axes| metadata.with_axes(axes))
                .map_err(wrong)?;
        }
        if let Some(sizes) = options.optional_text("voxel_size")? {
            metadata = metadata.with_voxel_size(&sizes).map_err(wrong)?;
        }
        Ok(Self { metadata })
    }

    fn with_chunks(&self, py: Python<'_>, shape: Vec<u64>) -> PyResult<Self> {
        let metadata = self.metadata.clone().with_chunks(shape);
        Ok(Self { metadata: metadata.map_err(|error| exception(py, error))? })
    }

    #[getter]
    fn shape(&self) -> &[u64] {
        self.metadata.shape()
    }

    #[getter]
    fn dtype(&self) -> String {
        self.metadata.dtype().to_string()
    }

    #[getter]
    fn axes(&self) -> Option<String> {
        Some(self.metadata.axes()?.iter().map(Axis::to_string).collect())
    }

    #[getter]
    fn chunks(&self) -> Option<&[u64]> {
        self.metadata.chunks()
    }

    #[getter]
    fn voxel_size(&self) -> &[Option<f64>] {
        self.metadata.voxel_size()
    }

    #[getter]
    fn origin(&self) -> &[f64] {
        self.metadata.origin()
    }

    #[getter]
    fn unit(&self) -> Option<String> {
        Some(self.metadata.unit()?.to_string())
    }

    #[getter]
    fn channel_names(&self) -> Vec<&str> {
        self.metadata.channel_names()
    }
}
