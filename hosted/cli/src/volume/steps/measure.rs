//! The step that measures objects. As the last step, its table may be OUT.

use std::path::{Path, PathBuf};

use clap::Args;
use gabion_volume::{Measure, Step};

use super::{StepArguments, StepOptions, volume};
use crate::invocation::with;
use crate::options::examples;
use crate::values::List;
use crate::volume::WriteArguments;

/// Write a table of the size, shape and intensity of each label, as regionprops_table does
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion measure grains.tif grains.csv --intensity scan.tif --voxel-size 6.5um",
    "gabion run mask.tif labels.tif label ! measure --table parts.csv"
))]
pub(crate) struct MeasureOptions {
    /// Also measure the values of this volume in each object
    #[arg(long, value_name = "FILE")]
    intensity: Option<PathBuf>,
    /// Which array of FILE, if it holds several
    #[arg(long, value_name = "NAME", requires = "intensity")]
    intensity_dataset: Option<String>,
    /// Join the two ends of every spatial axis, or of those listed, as in --periodic=0,2
    #[arg(long, value_name = "AXES", num_args = 0..=1, require_equals = true)]
    periodic: Option<Option<List<usize>>>,
    /// Write the table here, and pass the labels on [default: OUT is the table]
    #[arg(long, value_name = "FILE.csv")]
    table: Option<PathBuf>,
}

impl StepOptions for MeasureOptions {
    fn step(&self) -> Step {
        let measure = Measure::new(self.table.as_ref().expect("it has been given its table"));
        let dataset = self.intensity_dataset.as_deref();
        let intensity = self.intensity.as_ref().map(|path| volume(path, dataset));
        let measure = with(measure, intensity, Measure::intensity);
        match &self.periodic {
            None => measure.into(),
            Some(None) => measure.periodic().into(),
            Some(Some(axes)) => measure.periodic_axes(&axes.0[..]).into(),
        }
    }

    fn paths(&self) -> Vec<&Path> {
        self.table.iter().chain(&self.intensity).map(PathBuf::as_path).collect()
    }
}

/// Makes OUT the table of a last `measure` that has none of its own. An error says why that cannot
/// be.
pub(in crate::volume) fn give_out_to_measure(
    steps: &mut [StepArguments],
    WriteArguments { output, .. }: &mut WriteArguments,
) -> Result<(), String> {
    for (later_count, step) in steps.iter_mut().rev().enumerate() {
        let StepArguments::Measure(MeasureOptions { table: table @ None, .. }) = step else {
            continue;
        };
        let path = &output.path;
        if later_count > 0 {
            return Err("measure: other steps follow it, so it needs --table FILE.csv".into());
        }
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            return Err(format!(
                "measure: OUT is the table, and {path:?} is no .csv file; \
                to write the labels as well, add --table FILE.csv"
            ));
        }
        if output.describes_volume() {
            return Err(
                "measure: OUT is a table, so the options of an output volume do not apply".into()
            );
        }
        *table = Some(path.clone());
        output.is_table = true;
    }
    Ok(())
}
