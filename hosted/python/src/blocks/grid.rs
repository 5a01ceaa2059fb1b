//! A grid of blocks. It always has four axes; the package gives those that it lacks one place.

use gabion::blocks::{self, BlockId, Bounds, Decomposition};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

use crate::error::exception;
use crate::options::{Options, With};

pub(super) const AXIS_COUNT: usize = 4;

/// The start and the end of a box along each axis.
type Ends = [(i64, i64); AXIS_COUNT];

#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct Grid {
    decomposition: Decomposition<i64, AXIS_COUNT>,
}

impl Grid {
    pub(super) fn link(&self, id: BlockId) -> blocks::Link {
        self.decomposition.link(id)
    }
}

#[pymethods]
impl Grid {
    #[new]
    fn new(options: Options<'_>) -> PyResult<Self> {
        let mut grid = blocks::Grid::new(options.required("shape")?)
            .divisions(options.required("divisions")?)
            .ghosts_by_axis(options.required("ghosts")?)
            .periodic(options.required("periodic")?)
            .with_some(options.optional("blocks")?, blocks::Grid::blocks);
        if options.required("faces_only")? {
            grid = grid.faces_only();
        }
        let decomposition = grid.decompose().map_err(|error| exception(options.py(), error))?;
        Ok(Self { decomposition })
    }

    pub(super) fn block_count(&self) -> u32 {
        self.decomposition.block_count()
    }

    fn divisions(&self) -> [u32; AXIS_COUNT] {
        self.decomposition.divisions()
    }

    /// Returns a block's position, its core, and its bounds with the ghosts.
    fn cell(&self, id: i64) -> PyResult<([u32; AXIS_COUNT], Ends, Ends)> {
        if !(0..self.block_count().into()).contains(&id) {
            return Err(PyIndexError::new_err(format!("the grid has no block {id}")));
        }
        let cell = self.decomposition.cell(BlockId(id as u32));
        let ends = |bounds: Bounds<i64, AXIS_COUNT>| {
            std::array::from_fn(|axis| (bounds.min[axis], bounds.max[axis]))
        };
        Ok((cell.position, ends(cell.core), ends(cell.bounds)))
    }
}
