//! A volume as an input and a chain of steps, and the calls that run one.

mod custom;
mod node;
mod report;
mod selection;
mod step;
mod visit;
mod walk;

use std::path::PathBuf;
use std::sync::Arc;

use gabion::Result;

pub use self::custom::Sink;
use self::custom::SinkDestination;
use self::node::Node;
pub use self::report::{Components, Figures, Finding, Info, Report};
pub use self::selection::Crop;
pub(crate) use self::selection::Selection;
pub use self::step::Step;
pub(crate) use self::step::{ALL_VOXELS, GlobalStep, Operation};
pub(crate) use self::walk::Walk;
use crate::error::argument;
use crate::job::Job;
use crate::{Input, Output, Plan, Runtime, Source};

/// An input, and the steps that follow it. It is only a description: no file is touched until it
/// is written or summarized.
///
/// Each time point and channel is processed by itself. Local steps fuse into one pass, without a
/// file between them. If a chain uses two clones of a volume, that is computed once, unless
/// computing it again is cheaper than keeping it in scratch. The
/// [crate's page](crate#errors) says what an error leaves behind.
#[derive(Clone, Debug)]
#[must_use]
pub struct Volume {
    node: Arc<Node>,
    preview: Option<PathBuf>,
}

impl Volume {
    /// Creates the volume of a file, a folder or an address.
    pub fn open(input: Input) -> Self {
        Self { node: Arc::new(Node::Input(Box::new(input))), preview: None }
    }

    /// Creates the volume whose voxels `source` gives.
    pub fn from_source(source: impl Source + 'static) -> Self {
        Self { node: Arc::new(Node::Source(Arc::new(source))), preview: None }
    }

    /// Adds a step. A chain has at most 1,000.
    pub fn then(self, step: impl Into<Step>) -> Self {
        Self { node: Arc::new(Node::of_step(self.node, step.into())), ..self }
    }

    /// Has a run also draw the three slices through the middle of its result, as a PNG file. Labels
    /// are drawn in colour over the input. Of a series it shows the first time point and channel.
    pub fn preview(self, path: impl Into<PathBuf>) -> Self {
        Self { preview: Some(path.into()), ..self }
    }

    /// Describes the result of the last step. It reads no voxels, unless a whole TIFF or HDF5 file
    /// is compressed.
    ///
    /// # Errors
    /// If an input cannot be opened, or an option does not suit it.
    pub fn info(&self, runtime: &Runtime) -> Result<Info> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            let metadata = walk.stream(self)?.metadata;
            walk.require_selection_met()?;
            let format = walk.first_format();
            walk.close_inputs()?;
            Ok(Info { format, metadata })
        })
    }

    /// Says what [`write`](Self::write) would do, and changes nothing.
    ///
    /// # Errors
    /// If an input cannot be opened, an option is wrong, or the budget is too small.
    pub fn plan(&self, runtime: &Runtime, output: &Output) -> Result<Plan> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            let mut draft = output.prepare(job)?;
            let plan = walk.plan(self, &mut *draft)?;
            walk.require_folders(Some(&*draft))?;
            walk.close_inputs().map(|()| plan)
        })
    }

    /// Computes the volume, and writes it to `output`, which appears whole or not at all.
    ///
    /// # Errors
    /// As for [`plan`](Self::plan), or if a file is damaged, changes meanwhile or cannot be
    /// written.
    pub fn write(&self, runtime: &Runtime, output: &Output) -> Result<Report> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            let mut draft = output.prepare(job)?;
            walk.plan(self, &mut *draft)?;
            let fingerprint = if output.is_resumed {
                let nodes = self.node.full_description();
                let preview = &self.preview;
                Some(walk.fingerprint(&format!("{nodes} {preview:?} {output:?}"))?)
            } else {
                None
            };
            draft.claim(job, fingerprint)?;
            walk.claim_side_files()?;
            walk.write(self, &mut *draft)?;
            walk.close_inputs()?;
            job.agree(job.check())?;
            draft.commit(job)?;
            walk.finish()
        })
    }

    /// Says what [`run`](Self::run) would do, and changes nothing.
    ///
    /// # Errors
    /// As for [`plan`](Self::plan).
    pub fn plan_run(&self, runtime: &Runtime) -> Result<Plan> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            walk.stream(self)?;
            let plan = walk.end_dry_walk(None)?;
            walk.require_folders(None)?;
            walk.close_inputs().map(|()| plan)
        })
    }

    /// Runs the steps for their tables and their findings, and writes no volume. It suits a chain
    /// that ends in a [`Measure`](crate::Measure).
    ///
    /// # Errors
    /// As for [`write`](Self::write).
    pub fn run(&self, runtime: &Runtime) -> Result<Report> {
        Job::run(runtime, |job| {
            if runtime.stripes.is_some() {
                return Err(argument("only a volume can be striped"));
            }
            let mut walk = Walk::new(job);
            walk.stream(self)?;
            walk.end_dry_walk(None)?;
            walk.claim_side_files()?;
            walk.stream(self)?;
            walk.close_inputs()?;
            walk.finish()
        })
    }

    /// Returns the bytes of the PNG file that [`preview`](Self::preview) would draw. Local steps
    /// compute only its slices.
    ///
    /// # Errors
    /// As for [`write`](Self::write).
    pub fn picture(&self, runtime: &Runtime) -> Result<Vec<u8>> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            walk.picture(self)?;
            walk.end_dry_walk(None)?;
            walk.claim_side_files()?;
            let picture = walk.picture(self)?;
            walk.close_inputs()?;
            walk.finish()?;
            job.at_head(|| picture.encode())
        })
    }

    /// Computes the volume, and hands it to `sink`.
    ///
    /// # Errors
    /// As for [`write`](Self::write), or if `sink` fails.
    pub fn write_to(&self, runtime: &Runtime, sink: Arc<dyn Sink>) -> Result<Report> {
        Job::run(runtime, |job| {
            if runtime.stripes.is_some() {
                return Err(argument("only a file can be striped"));
            }
            let mut walk = Walk::new(job);
            let mut destination = SinkDestination(sink.clone());
            walk.write(self, &mut destination)?;
            walk.end_dry_walk(None)?;
            walk.claim_side_files()?;
            walk.write(self, &mut destination)?;
            walk.close_inputs()?;
            job.agree(sink.commit())?;
            walk.finish()
        })
    }
}
