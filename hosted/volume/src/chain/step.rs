//! One link of a chain.

use std::fmt::Debug;
use std::sync::Arc;

use gabion::Result;

use super::Walk;
use crate::engine::{Destination, Producer, Stream};
use crate::error::in_step;
use crate::{LocalStep, Select, Volume};

/// The need of a step that reads all of its input.
pub(crate) const ALL_VOXELS: u64 = u64::MAX;

/// A step of a [`Volume`](crate::Volume): one of this crate's, or any [`LocalStep`].
#[derive(Clone, Debug)]
pub struct Step(pub(crate) Arc<dyn Operation>);

/// What a step does in each of the two walks along its chain. Its calls are collective.
pub(crate) trait Operation: Debug + Send + Sync {
    fn name(&self) -> &str;

    /// Lists the *side inputs*: the volumes that the step reads besides its main input. Each
    /// appears as often as the step asks the walk for it.
    fn side_inputs(&self) -> Vec<&Volume> {
        Vec::new()
    }

    /// Estimates how many voxels the step reads of each input, if `own_need` voxels of its result
    /// are read.
    fn input_need(&self, own_need: u64) -> u64 {
        own_need
    }

    fn as_select(&self) -> Option<&Select> {
        None
    }

    /// Returns the result of the step on `input`.
    fn apply(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Stream>;

    /// Writes the result, if the step is the last. A global step needs no scratch array for that.
    fn write(
        &self,
        walk: &mut Walk<'_>,
        input: Stream,
        destination: &mut dyn Destination,
    ) -> Result<()> {
        let result = self.apply(walk, input).map_err(|error| in_step(self.name(), error))?;
        walk.planner.write(result, destination)
    }
}

#[derive(Debug)]
struct Local {
    step: Arc<dyn LocalStep>,
    others: Vec<Volume>,
}

impl Operation for Local {
    fn name(&self) -> &str {
        self.step.name()
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        self.others.iter().collect()
    }

    fn apply(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let mut inputs = vec![input];
        for other in &self.others {
            let other = walk.side_input(other, &inputs[0].metadata, "another input")?;
            inputs.push(other);
        }
        Stream::of_step(self.step.clone(), inputs)
    }
}

impl<S: LocalStep + 'static> From<S> for Step {
    fn from(step: S) -> Self {
        Self::with_inputs(step, [])
    }
}

/// A step that makes its result in a pass over all of its input.
pub(crate) trait GlobalStep: Debug + Send + Sync + 'static {
    type Pass: Producer;

    fn name(&self) -> &str;

    /// Lists the step's side inputs, as [`Operation::side_inputs`] does.
    fn side_inputs(&self) -> Vec<&Volume> {
        Vec::new()
    }

    /// Checks the step's options against `input`, and does all the work that comes before its last
    /// pass. *Collective.*
    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Self::Pass>;

    /// Gives the `walk` what the pass has found.
    fn report(_pass: Self::Pass, _walk: &mut Walk<'_>) {}
}

impl Walk<'_> {
    /// Returns the result of `step` on `input`, in a scratch array. What it finds is not reported.
    pub(crate) fn keep(&mut self, step: &impl GlobalStep, input: Stream) -> Result<Stream> {
        let mut pass = step.pass(self, input)?;
        self.planner.keep(&mut pass)
    }
}

#[derive(Debug)]
struct Global<S>(S);

impl<S: GlobalStep> Operation for Global<S> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        self.0.side_inputs()
    }

    fn input_need(&self, _: u64) -> u64 {
        ALL_VOXELS
    }

    fn apply(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let mut pass = self.0.pass(walk, input)?;
        let result = walk.planner.keep(&mut pass)?;
        S::report(pass, walk);
        Ok(result)
    }

    fn write(
        &self,
        walk: &mut Walk<'_>,
        input: Stream,
        destination: &mut dyn Destination,
    ) -> Result<()> {
        let mut pass = self.0.pass(walk, input).map_err(|error| in_step(self.name(), error))?;
        walk.planner.produce(&mut pass, destination)?;
        S::report(pass, walk);
        Ok(())
    }
}

impl Step {
    /// Creates a local step that also gets a window of each of `others`, after that of its input.
    /// They have the input's shape, but one without time or channels serves each.
    pub fn with_inputs(step: impl LocalStep + 'static, others: impl Into<Vec<Volume>>) -> Self {
        Self(Arc::new(Local { step: Arc::new(step), others: others.into() }))
    }

    pub(crate) fn global(step: impl GlobalStep) -> Self {
        Self(Arc::new(Global(step)))
    }
}
