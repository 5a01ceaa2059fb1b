//! One link of a chain.

use std::fmt::Debug;
use std::sync::Arc;

use gabion::Result;

use super::Walk;
use crate::LocalStep;
use crate::engine::{Destination, Stream};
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
