//! Each step, from its name and its options.

use std::path::PathBuf;

use gabion_volume::{BoxFilter, Cast, ClearBorder, Cutoff, Derivative, Distance, Downsample};
use gabion_volume::{FillHoles, Threshold, Volume, Watershed};
use gabion_volume::{Label, Mask, Maxima, Measure, Morphology, Select, Separate, Smooth, Step};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Chain;
use super::function::Function;
use crate::options::{Options, With};

/// The axes whose two ends are joined.
#[derive(FromPyObject)]
enum Periodic {
    All(bool),
    Axes(Vec<usize>),
}

/// What is taken along one axis.
#[derive(FromPyObject)]
enum Pick {
    Index(u64),
    Range(u64, u64, u64),
}

pub(super) fn step(name: &str, options: &Options<'_>) -> PyResult<Step> {
    let radius = || options.required_text("radius");
    let sigma = || options.required_text("sigma");
    Ok(match name {
        "smooth" => {
            let smooth = Smooth::with_lengths(sigma()?).truncate(options.required("truncate")?);
            smooth.mode(options.required_text("mode")?).into()
        }
        "gradient" => derivative(Derivative::gradient(sigma()?), options)?,
        "laplace" => derivative(Derivative::laplace(sigma()?), options)?,
        "median" => box_filter(BoxFilter::median, options)?,
        "minimum" => box_filter(BoxFilter::minimum, options)?,
        "maximum" => box_filter(BoxFilter::maximum, options)?,
        "mean" => box_filter(BoxFilter::mean, options)?,
        "tophat" => box_filter(BoxFilter::tophat, options)?,
        "threshold" => threshold(options)?,
        "erode" => Morphology::erode(radius()?).into(),
        "dilate" => Morphology::dilate(radius()?).into(),
        "opening" => Morphology::opening(radius()?).into(),
        "closing" => Morphology::closing(radius()?).into(),
        "fill_holes" => {
            FillHoles::new().connectivity(options.required_text("connectivity")?).into()
        }
        "clear_border" => ClearBorder::new().into(),
        "label" => label(options)?,
        "distance" => {
            Distance::new().with_some(options.optional_text("spacing")?, Distance::spacing).into()
        }
        "maxima" => Maxima::new(options.required("height")?).into(),
        "watershed" => Watershed::new(options.required::<Chain>("markers")?.0)
            .connectivity(options.required_text("connectivity")?)
            .with_some(volume(options, "mask")?, Watershed::mask)
            .into(),
        "separate" => separate(options)?,
        "measure" => measure(options)?,
        "mask" => Mask::with(options.required::<Chain>("with_")?.0).into(),
        "cast" => Cast::to(options.required_text("to")?)
            .with_some(options.optional("range")?, |cast, [low, high]: [f64; 2]| {
                cast.range(low, high)
            })
            .into(),
        "downsample" => Downsample::new(options.required::<Vec<u64>>("factor")?)
            .with_some(options.optional_text("method")?, Downsample::method)
            .into(),
        "select" => select(options)?,
        "function" => {
            let others = options.required::<Vec<Chain>>("others")?.into_iter().map(|chain| chain.0);
            Step::with_inputs(Function::new(options)?, Vec::from_iter(others))
        }
        _ => return Err(PyValueError::new_err(format!("there is no step {name}"))),
    })
}

fn volume(options: &Options<'_>, name: &str) -> PyResult<Option<Volume>> {
    Ok(options.optional::<Chain>(name)?.map(|chain| chain.0))
}

fn derivative(step: Derivative, options: &Options<'_>) -> PyResult<Step> {
    Ok(step.truncate(options.required("truncate")?).mode(options.required_text("mode")?).into())
}

fn box_filter(filter: fn(Vec<u64>) -> BoxFilter, options: &Options<'_>) -> PyResult<Step> {
    Ok(filter(options.required("size")?).mode(options.required_text("mode")?).into())
}

fn threshold(options: &Options<'_>) -> PyResult<Step> {
    let threshold = Threshold::new()
        .with_some(options.optional_text::<Cutoff>("above")?, Threshold::above)
        .with_some(options.optional_text::<Cutoff>("below")?, Threshold::below)
        .with_some(volume(options, "within")?, Threshold::within);
    Ok(threshold.into())
}

fn label(options: &Options<'_>) -> PyResult<Step> {
    let label = match (options.optional("threshold")?, options.required("by_value")?) {
        (None, false) => Label::of_mask(),
        (None, true) => Label::by_value(),
        (Some(threshold), false) => Label::new(threshold),
        (Some(_), true) => return Err(PyValueError::new_err("by_value takes no threshold")),
    };
    let label = label
        .connectivity(options.required_text("connectivity")?)
        .min_size(options.required("min_size")?)
        .with_some(options.optional("max_size")?, Label::max_size)
        .with_some(options.optional_text("sigma")?.map(Smooth::with_lengths), Label::smooth)
        .with_some(options.optional::<PathBuf>("table")?, Label::table);
    Ok(match options.required("periodic")? {
        Periodic::All(false) => label.into(),
        Periodic::All(true) => label.periodic().into(),
        Periodic::Axes(axes) => label.periodic_axes(axes).into(),
    })
}

fn separate(options: &Options<'_>) -> PyResult<Step> {
    let separate = Separate::new(options.required("height")?)
        .min_size(options.required("min_size")?)
        .with_some(options.optional("max_size")?, Separate::max_size)
        .with_some(options.optional_text("spacing")?, Separate::spacing)
        .with_some(options.optional::<PathBuf>("table")?, Separate::table);
    Ok(separate.into())
}

fn measure(options: &Options<'_>) -> PyResult<Step> {
    let measure = Measure::in_memory()
        .with_some(options.optional::<PathBuf>("table")?, Measure::table)
        .with_some(volume(options, "intensity")?, Measure::intensity);
    Ok(match options.required("periodic")? {
        Periodic::All(false) => measure.into(),
        Periodic::All(true) => measure.periodic().into(),
        Periodic::Axes(axes) => measure.periodic_axes(axes).into(),
    })
}

fn select(options: &Options<'_>) -> PyResult<Step> {
    let mut select = Select::new();
    for pick in options.required::<Vec<Pick>>("picks")? {
        select = match pick {
            Pick::Index(index) => select.index(index),
            Pick::Range(start, end, step) => select.range(start..end, step),
        };
    }
    Ok(select.into())
}
