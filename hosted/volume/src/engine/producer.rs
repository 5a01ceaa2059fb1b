//! A pass that makes a volume, as the planner sees it.

use gabion::Result;

use super::{Demand, OutputShape, PassOutput, Stream, Tiling};
use crate::Metadata;
use crate::job::Job;

/// A pass that makes a volume: a copy of a stream, or a global step.
pub(crate) trait Producer {
    /// Returns the name of the producer's step.
    fn name(&self) -> Option<&str>;

    /// Returns the streams that the producer reads. They have the shape of its result.
    fn inputs(&self) -> &[Stream];

    /// Describes the result. A type that is known only late is given as the widest.
    fn metadata(&self) -> &Metadata;

    /// Returns how far the producer [advances](Job::advance) the job in all.
    fn work_count(&self) -> u64;

    /// Returns whether the producer skips the tasks that a journal marks as done.
    fn is_resumable(&self) -> bool {
        false
    }

    fn demand<'a>(&'a self, output: OutputShape<'a>) -> Demand<'a>;

    /// Starts the `output` and fills it. The producer reads `inputs` in place of its own, because
    /// they may have been staged. *Collective.*
    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        output: &mut PassOutput<'_>,
    ) -> Result<()>;
}
