//! Decides whether a pass reads its inputs where they are, or from scratch copies.

use gabion::Result;

use super::copy::CopyPass;
use super::scratch::Scratch;
use super::{Demand, OutputShape, Producer, Stream, Tiling};
use crate::job::Job;

/// A way through scratch is taken only if it is this many times as fast, or the only one that fits.
const MIN_SCRATCH_GAIN: f64 = 3.0;

/// One way to do a pass.
pub(super) struct Route {
    pub(super) tiling: Tiling,
    /// Whether the chunked inputs are first *staged*: copied to scratch arrays.
    pub(super) is_staged: bool,
    pub(super) total: Total,
}

/// What some passes take together.
#[derive(Clone, Copy)]
pub(super) struct Total {
    pub(super) cost_ns: f64,
    needed_bytes: u64,
    pub(super) fits: bool,
}

impl Total {
    fn of(tiling: &Tiling) -> Self {
        Self { cost_ns: tiling.cost_ns, needed_bytes: tiling.needed_bytes, fits: tiling.fits }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            cost_ns: self.cost_ns + other.cost_ns,
            needed_bytes: self.needed_bytes.max(other.needed_bytes),
            fits: self.fits && other.fits,
        }
    }

    /// Returns whether this route through scratch is better than a `direct` one.
    pub(super) fn beats(self, direct: Self) -> bool {
        match (self.fits, direct.fits) {
            (true, true) => MIN_SCRATCH_GAIN * self.cost_ns < direct.cost_ns,
            (false, false) => self.needed_bytes < direct.needed_bytes,
            (fits, _) => fits,
        }
    }
}

impl Route {
    pub(super) fn direct(job: &Job<'_>, inputs: &[Stream], demand: &Demand<'_>) -> Self {
        let tiling = Tiling::choose(job, inputs, demand);
        Self { total: Total::of(&tiling), tiling, is_staged: false }
    }

    pub(super) fn choose(job: &Job<'_>, inputs: &[Stream], demand: &Demand<'_>) -> Result<Self> {
        let direct = Self::direct(job, inputs, demand);
        if direct.is_good() || inputs.iter().all(|input| input.chunked_leaves().is_empty()) {
            return Ok(direct);
        }
        let mut copies = Vec::new();
        let mut stage = |leaf: &Stream| {
            copies.push(Self::for_staging(job, leaf).total);
            Ok(Scratch::planned(&leaf.metadata))
        };
        let inputs = inputs.iter().map(|input| input.replace_chunked(&mut stage));
        let staged = Self::direct(job, &inputs.collect::<Result<Vec<_>>>()?, demand);
        let total = copies.into_iter().fold(staged.total, Total::and);
        Ok(if total.beats(direct.total) {
            Self { total, is_staged: true, ..staged }
        } else {
            direct
        })
    }

    /// Creates the route of the pass that stages `leaf`.
    pub(super) fn for_staging(job: &Job<'_>, leaf: &Stream) -> Self {
        let copy = CopyPass([leaf.clone()]);
        let levels = Scratch::level(&leaf.metadata);
        let output = OutputShape { levels: &levels, dtype: leaf.metadata.dtype };
        Self::direct(job, copy.inputs(), &copy.demand(output))
    }

    /// Returns whether this route is so good that no route through scratch can beat it.
    pub(super) fn is_good(&self) -> bool {
        self.total.fits && self.tiling.waste < MIN_SCRATCH_GAIN
    }
}
