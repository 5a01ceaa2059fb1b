//! The steps, and their own options. Each is a command, and a step of `gabion run`.

mod filters;
mod masks;
mod measure;
mod objects;
mod values;

use std::path::Path;

use clap::Subcommand;
use gabion_volume::{Input, Step, Volume};

pub(super) use self::measure::give_out_to_measure;
use crate::invocation::with;

/// The options of one step.
pub(crate) trait StepOptions {
    fn step(&self) -> Step;

    /// Lists the files that the options name.
    fn paths(&self) -> Vec<&Path> {
        Vec::new()
    }
}

/// Registers each step under its name, with the type of its options.
macro_rules! steps {
    ($($name:ident: $options:ty,)*) => {
        #[derive(Debug, Subcommand)]
        pub(crate) enum StepArguments {
            $($name($options),)*
        }

        impl StepArguments {
            pub(crate) fn options(&self) -> &dyn StepOptions {
                match self {
                    $(Self::$name(options) => options,)*
                }
            }
        }
    };
}

steps! {
    Smooth: filters::SmoothOptions,
    Median: filters::MedianOptions,
    Minimum: filters::MinimumOptions,
    Maximum: filters::MaximumOptions,
    Mean: filters::MeanOptions,
    Tophat: filters::TophatOptions,
    Gradient: filters::GradientOptions,
    Laplace: filters::LaplaceOptions,
    Threshold: masks::ThresholdOptions,
    Erode: masks::ErodeOptions,
    Dilate: masks::DilateOptions,
    Opening: masks::OpeningOptions,
    Closing: masks::ClosingOptions,
    FillHoles: masks::FillHolesOptions,
    ClearBorder: masks::ClearBorderOptions,
    Label: objects::LabelOptions,
    Distance: objects::DistanceOptions,
    Maxima: objects::MaximaOptions,
    Watershed: objects::WatershedOptions,
    Separate: objects::SeparateOptions,
    Measure: measure::MeasureOptions,
    Mask: values::MaskOptions,
    Cast: values::CastOptions,
    Downsample: values::DownsampleOptions,
}

/// Returns the volume of a file that a step reads besides its input.
fn volume(path: &Path, dataset: Option<&str>) -> Volume {
    Volume::open(with(Input::new(path), dataset, Input::dataset))
}
