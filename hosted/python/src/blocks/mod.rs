//! A master whose blocks are Python objects.

mod grid;
mod link;
mod object;

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use gabion::blocks::{BlockId, Context, Master, MasterBuilder, Pattern, Schedule, Step};
use gabion::{Error, Result, io};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub(crate) use self::grid::Grid;
pub(crate) use self::link::Link;
use self::object::Object;
use crate::error::{attached, detached};
use crate::file;
use crate::options::{Options, With};
use crate::process::ProcessBound;
use crate::world::World;

const MAGIC: &str = "gabion-python";
const VERSION: u32 = 1;

/// The state of a checkpoint whose blocks are [pickled](object).
#[derive(Serialize, Deserialize)]
struct State {
    magic: Magic,
    version: Version,
    pickle: ByteBuf,
}

/// Only [`MAGIC`] can be read as one, so a foreign checkpoint is refused before any block is made.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Magic(String);

impl TryFrom<String> for Magic {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text == MAGIC { Ok(Self(text)) } else { Err("it is not Python's") }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(try_from = "u32")]
struct Version(u32);

impl TryFrom<u32> for Version {
    type Error = &'static str;

    fn try_from(version: u32) -> Result<Self, Self::Error> {
        if version == VERSION { Ok(Self(version)) } else { Err("it is of a later version") }
    }
}

#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct Blocks(ProcessBound<Mutex<Master<Object>>>);

/// The first exception of a pass.
///
/// Among several ranks it ends the world, so that none waits in vain. A single rank only skips its
/// other blocks, and keeps them all.
struct Failure {
    ends_world: bool,
    first: OnceLock<Error>,
}

impl Failure {
    fn new(master: &Master<Object>) -> Self {
        Self { ends_world: master.world().rank_count() > 1, first: OnceLock::new() }
    }

    /// Runs `work`, unless earlier work has failed.
    fn attempt(&self, work: impl FnOnce(Python<'_>) -> PyResult<()>) -> Result<()> {
        if self.first.get().is_some() {
            return Ok(());
        }
        match attached(work) {
            Err(error) if !self.ends_world => {
                self.first.get_or_init(|| error);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn into_result(self) -> Result<()> {
        self.first.into_inner().map_or(Ok(()), Err)
    }
}

/// Replaces a `block` by what `work` returns for it, its link and its `step` of a reduction.
fn visit(
    py: Python<'_>,
    work: &Py<PyAny>,
    block: &mut Object,
    context: &mut Context<'_>,
    step: Option<&Step<'_>>,
) -> PyResult<()> {
    let step = step.map(|step| {
        let [incoming, outgoing] =
            [step.incoming(), step.outgoing()].map(|ids| Vec::from_iter(ids.map(|id| id.0)));
        (step.round(), incoming, outgoing)
    });
    *block = Link::lend(py, context, |link| work.call1(py, (block.get(), link, step)))?.into();
    Ok(())
}

impl Blocks {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Master<Object>) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || work(&mut self.0.get()?.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl Blocks {
    #[new]
    fn new(world: &World, options: Options<'_>) -> PyResult<Self> {
        let memory = options.optional("memory")?;
        let threads = options.optional("threads")?;
        let resident_count = options.optional("resident_blocks")?;
        let spill_dir: Option<PathBuf> = options.optional("spill_dir")?;
        let master = detached(options.py(), || {
            Master::builder(world.get()?)
                .with_some(memory, MasterBuilder::memory_bytes)
                .with_some(threads, MasterBuilder::threads)
                .with_some(resident_count, MasterBuilder::resident_blocks)
                .with_some(spill_dir, MasterBuilder::spill_dir)
                .build()
        })?;
        Ok(Self(ProcessBound::new(Mutex::new(master))))
    }

    /// Adds the blocks of a grid. `make` gets the id of a block.
    fn add_grid(&self, py: Python<'_>, grid: &Grid, make: Py<PyAny>) -> PyResult<()> {
        self.with(py, |master| {
            let failure = Failure::new(master);
            let make = |id: BlockId| {
                let mut block = Object::default();
                failure.attempt(|py| {
                    block = make.call1(py, (id.0,))?.into();
                    Ok(())
                })?;
                Ok(block)
            };
            master.add_all(grid.block_count(), |id| grid.link(id), make)?;
            if failure.first.get().is_some() {
                master.clear()?;
            }
            failure.into_result()
        })
    }

    fn for_each(&self, py: Python<'_>, work: Py<PyAny>) -> PyResult<()> {
        self.with(py, |master| {
            let failure = Failure::new(master);
            master.for_each(|block, context| {
                failure.attempt(|py| visit(py, &work, block, context, None))
            })?;
            failure.into_result()
        })
    }

    fn exchange(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, Master::exchange)
    }

    fn reduce(&self, py: Python<'_>, work: Py<PyAny>, pattern: &str, radix: u32) -> PyResult<()> {
        let pattern = match pattern {
            "merge" => Pattern::Merge,
            "swap" => Pattern::Swap,
            "all_reduce" => Pattern::AllReduce,
            "broadcast" => Pattern::Broadcast,
            _ => {
                return Err(PyValueError::new_err(
                    "the patterns are merge, swap, all_reduce and broadcast",
                ));
            }
        };
        self.with(py, |master| {
            let block_count =
                master.world().all_reduce_pairwise(master.len() as u32, |a, b| a + b)?;
            if block_count == 0 {
                return Ok(());
            }
            let failure = Failure::new(master);
            master.reduce(
                pattern,
                &Schedule::new(block_count, radix),
                |block, context, step| {
                    failure.attempt(|py| visit(py, &work, block, context, Some(step)))
                },
            )?;
            failure.into_result()
        })
    }

    fn ids(&self, py: Python<'_>) -> PyResult<Vec<u32>> {
        self.with(py, |master| Ok(master.ids().map(|id| id.0).collect()))
    }

    fn get(&self, py: Python<'_>, id: u32) -> PyResult<Option<Py<PyAny>>> {
        self.with(py, |master| {
            let block = master.get_mut(BlockId(id))?;
            Ok(Python::attach(|py| block.get().map(|object| object.clone_ref(py))))
        })
    }

    fn set(&self, py: Python<'_>, id: u32, block: Py<PyAny>) -> PyResult<()> {
        self.with(py, |master| {
            *master.get_mut(BlockId(id))? = block.into();
            Ok(())
        })
    }

    fn spilled_bytes(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |master| Ok(master.statistics().spilled_bytes))
    }

    fn checkpoint(&self, path: PathBuf, state: Vec<u8>, options: Options<'_>) -> PyResult<()> {
        let stripes = file::stripes(&options)?;
        let state =
            State { magic: Magic(MAGIC.into()), version: Version(VERSION), pickle: state.into() };
        self.with(options.py(), |master| {
            master.checkpoint(file::create(master.world(), path, stripes)?, &state)
        })
    }

    fn restore(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<u8>> {
        self.with(py, |master| {
            match master.restore::<State>(io::File::open(master.world(), &path)?) {
                Err(Error::Encoding(cause)) => Err(Error::Usage(format!(
                    "{path:?} is no checkpoint that this package can restore: {cause}"
                ))),
                outcome => Ok(outcome?.pickle.into_vec()),
            }
        })
    }
}
