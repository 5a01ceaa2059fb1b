//! The results and statistics of a run.

use serde::Serialize;

use crate::region::{C, Region, T};
use crate::{Axis, Column, Metadata, Run};

/// What [`Volume::info`](crate::Volume::info) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The format of the input, such as `ome-zarr`, `tiff` or `hdf5`. A [`Source`](crate::Source)
    /// has none.
    pub format: Option<&'static str>,
    /// The volume after its last step.
    pub metadata: Metadata,
}

/// What [`Volume::write`](crate::Volume::write) found, and how it ran.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// What each step found in each time point and channel, in the order of the steps.
    pub findings: Vec<Finding>,
    /// What the last `label` found in all time points and channels together.
    pub components: Option<Components>,
    /// The table of the last [`Measure::in_memory`](crate::Measure::in_memory).
    pub columns: Vec<Column>,
    /// How the run went: its blocks, its time and its memory.
    pub run: Run,
}

/// What [`Label`](crate::Label) found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Components {
    /// The number of components. For a single time point and channel, that is the highest label.
    pub count: u64,
    /// The number of voxels that have a label.
    pub foreground: u64,
    /// The sizes of the ten largest components, in descending order.
    pub largest: Vec<u64>,
    /// How the run went: its blocks, its time and its memory.
    pub run: Run,
}

/// What one step found in one time point and channel.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The time point, if the volume has that axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub t: Option<u64>,
    /// The channel, if the volume has that axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub c: Option<u64>,
    /// The step, and its figures.
    #[serde(flatten)]
    pub figures: Figures,
}

/// The figures of a [`Finding`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "step", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Figures {
    /// The values that [`Threshold`](crate::Threshold) compared with.
    #[non_exhaustive]
    Threshold {
        /// The lower threshold.
        above: Option<f64>,
        /// The upper threshold.
        below: Option<f64>,
    },
    /// What [`Label`](crate::Label) found. The fields are those of [`Components`].
    #[non_exhaustive]
    Label {
        /// The number of components.
        count: u64,
        /// The number of voxels that have a label.
        foreground: u64,
        /// The sizes of the ten largest components.
        largest: Vec<u64>,
    },
    /// What [`Measure`](crate::Measure) found.
    #[non_exhaustive]
    Measure {
        /// The number of objects, each of which has a line in the table.
        objects: u64,
    },
}

impl Finding {
    pub(crate) fn new(metadata: &Metadata, frame: &Region, figures: Figures) -> Self {
        let [t, c] = metadata.frame_indices(frame);
        Self { t, c, figures }
    }
}

impl Metadata {
    /// Returns the time point and the channel of `frame`, as far as the volume has those axes.
    pub(crate) fn frame_indices(&self, frame: &Region) -> [Option<u64>; 2] {
        [(Axis::T, T), (Axis::C, C)]
            .map(|(axis, slot)| self.position_of(axis).map(|_| frame.0[slot].start))
    }
}
