//! One link of a chain.

use std::fmt::Debug;
use std::sync::Arc;

use gabion::Result;

use super::Walk;
use crate::LocalStep;
use crate::engine::{Destination, Producer, Stream};
use crate::error::in_step;

/// A step of a [`Volume`](crate::Volume): one of this crate's, or any [`LocalStep`].
#[derive(Clone, Debug)]
pub struct Step(pub(crate) Arc<dyn Operation>);

/// What a step does in each of the two walks along its chain. Its calls are collective.
pub(crate) trait Operation: Debug + Send + Sync {
    fn name(&self) -> &str;

    /// The result of the step on `input`.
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
struct Local(Arc<dyn LocalStep>);

impl Operation for Local {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        Stream::of_step(self.0.clone(), vec![input])
    }
}

impl<S: LocalStep + 'static> From<S> for Step {
    fn from(step: S) -> Self {
        Self(Arc::new(Local(Arc::new(step))))
    }
}

/// A step that makes its result in a pass over all of its input.
pub(crate) trait GlobalStep: Debug + Send + Sync + 'static {
    type Pass: Producer;

    fn name(&self) -> &str;

    /// Checks its options against `input`, and does all that comes before its last pass.
    /// *Collective.*
    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Self::Pass>;

    /// Gives the `walk` what the pass has found.
    fn report(_pass: Self::Pass, _walk: &mut Walk<'_>) {}
}

impl Walk<'_> {
    /// The result of `step` on `input`, in a scratch array. What it finds is not reported.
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
    pub(crate) fn global(step: impl GlobalStep) -> Self {
        Self(Arc::new(Global(step)))
    }
}
