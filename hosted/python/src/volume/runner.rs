//! One call that does work on a chain.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gabion_volume::{Column, Components, Finding, Output, Report, Run, Runtime, Stats, Volume};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pythonize::pythonize;
use serde::Serialize;

use super::sink::{PythonSink, array_of_bytes};
use super::source::Ends;
use super::{Chain, Description};
use crate::error::{detached, exception};
use crate::file::stripes;
use crate::options::{Options, With};
use crate::world::{Control, World};

#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct Runner {
    runtime: Runtime,
    has_other_ranks: bool,
}

/// What a run has found, as the package gives it to the user.
#[derive(Serialize)]
struct Written {
    findings: Vec<Finding>,
    #[serde(flatten)]
    components: Option<Totals>,
    run: Run,
}

/// What the last `label` has found.
#[derive(Serialize)]
struct Totals {
    count: u64,
    foreground: u64,
    largest: Vec<u64>,
}

#[pymethods]
impl Runner {
    #[new]
    fn new(world: &World, control: &Control, options: Options<'_>) -> PyResult<Self> {
        let world = world.get().map_err(|error| exception(options.py(), error))?;
        let done_bits = control.done_bits.clone();
        let warnings = control.warnings.clone();
        let runtime = Runtime::new(world)
            .cancel_on(control.is_cancelled.clone())
            .progress(move |done| done_bits.store(done.to_bits(), Relaxed))
            .warnings(move |warning| warnings.lock().push(warning.to_owned()))
            .with_some(options.optional("memory")?, Runtime::memory_bytes)
            .with_some(options.optional("threads")?, Runtime::threads)
            .with_some(options.optional("blocks")?, Runtime::blocks)
            .with_some(options.optional::<PathBuf>("spill_dir")?, Runtime::spill_dir)
            .with_some(options.optional::<PathBuf>("offload")?, Runtime::offload);
        Ok(Self { runtime, has_other_ranks: world.rank_count() > 1 })
    }

    fn describe(&self, py: Python<'_>, chain: &Chain) -> PyResult<Description> {
        Ok(Description { metadata: detached(py, || chain.0.info(&self.runtime))?.metadata })
    }

    /// Hands the voxels to the target that `start` returns. Among several ranks, it returns the
    /// boxes that this one has computed.
    fn compute(
        &self,
        py: Python<'_>,
        chain: &Chain,
        start: Py<PyAny>,
        chunk_shape: Option<Vec<u64>>,
    ) -> PyResult<Vec<Ends>> {
        let sink = Arc::new(PythonSink::new(start, chunk_shape, self.has_other_ranks));
        detached(py, || chain.0.write_to(&self.runtime, sink.clone()))?;
        Ok(sink.boxes.as_ref().map(|boxes| boxes.lock().clone()).unwrap_or_default())
    }

    fn write<'py>(
        &self,
        chain: &Chain,
        path: PathBuf,
        options: Options<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let output = Output::new(path)
            .resume(options.required("resume")?)
            .with_some(options.optional::<Vec<u64>>("chunks")?, Output::chunks)
            .with_some(options.optional::<Vec<u64>>("shards")?, Output::shards)
            .with_some(options.optional_text("compressor")?, Output::compressor)
            .with_some(options.optional("zarr_version")?, Output::zarr_version)
            .with_some(options.optional_text("levels")?, Output::levels);
        let runtime = self.runtime.clone().sync(options.required("sync")?);
        let runtime = runtime.with_some(stripes(&options)?, Runtime::striped);
        let volume =
            chain.0.clone().with_some(options.optional::<PathBuf>("preview")?, Volume::preview);
        let py = options.py();
        if options.required("dry_run")? {
            return Ok(pythonize(py, &detached(py, || volume.plan(&runtime, &output))?)?);
        }
        let Report { findings, components, run, .. } =
            detached(py, || volume.write(&runtime, &output))?;
        let components = components.map(|Components { count, foreground, largest, .. }| Totals {
            count,
            foreground,
            largest,
        });
        Ok(pythonize(py, &Written { findings, components, run })?)
    }

    fn stats<'py>(&self, chain: &Chain, options: Options<'py>) -> PyResult<Bound<'py, PyAny>> {
        let stats = Stats::new().bins(options.required("bins")?);
        let stats = stats.quantiles(options.required::<Vec<f64>>("quantiles")?);
        let summary = detached(options.py(), || stats.of(&self.runtime, &chain.0))?;
        Ok(pythonize(options.py(), &summary)?)
    }

    /// Runs a chain that ends in `measure`, and returns the columns of its table.
    fn measure<'py>(&self, py: Python<'py>, chain: &Chain) -> PyResult<Bound<'py, PyDict>> {
        let table = PyDict::new(py);
        // Each column is freed as soon as it has been copied.
        for Column { name, dtype, bytes, .. } in
            detached(py, || chain.0.run(&self.runtime))?.columns
        {
            table.set_item(
                name,
                array_of_bytes(py, &[(bytes.len() / dtype.bytes()) as u64], dtype, &bytes)?,
            )?;
        }
        Ok(table)
    }

    fn picture(&self, py: Python<'_>, chain: &Chain) -> PyResult<Vec<u8>> {
        detached(py, || chain.0.picture(&self.runtime))
    }
}
