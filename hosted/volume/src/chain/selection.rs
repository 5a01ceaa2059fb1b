//! The part of an input that a chain starts from.

use std::str::FromStr;

use gabion::Result;

use crate::engine::Stream;
use crate::error::argument;
use crate::metadata::{Resampling, letters, show_shape};
use crate::region::{C, Region, T, Z, spatial};
use crate::steps::Downsample;
use crate::{Axis, Metadata, VolumeError};

/// Python slices of the spatial axes, read from text such as `10:200,:,64:` or `-100:,::2`.
///
/// As in Python, a negative index counts from the end, an end beyond the axis is cut off, and axes
/// that are left out are taken whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crop(Vec<Slice>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slice {
    start: Option<i64>,
    stop: Option<i64>,
    step: u64,
}

impl FromStr for Crop {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        let list = text.trim().trim_start_matches('[').trim_end_matches([']', ',']);
        let refusal = |item: &str| {
            let problem = format!(
                "{:?} is no slice, such as 10:200, 5:6, -50: or ::2; a step is positive",
                item.trim()
            );
            VolumeError::Argument(problem)
        };
        let slices = list.split(',').map(|item| Slice::parse(item).ok_or_else(|| refusal(item)));
        slices.collect::<Result<_, _>>().map(Self)
    }
}

impl Slice {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = Vec::new();
        for part in text.split(':').map(str::trim) {
            let number = if part.is_empty() { None } else { Some(part.parse::<i64>().ok()?) };
            numbers.push(number);
        }
        match numbers[..] {
            [start, stop] | [start, stop, None] => Some(Self { start, stop, step: 1 }),
            [start, stop, Some(step @ 1..)] => Some(Self { start, stop, step: step as u64 }),
            _ => None,
        }
    }

    fn range(self, len: u64) -> std::ops::Range<u64> {
        let place = |index: i64| match index {
            0.. => len.min(index as u64),
            _ => len.saturating_sub(index.unsigned_abs()),
        };
        self.start.map_or(0, place)..self.stop.map_or(len, place)
    }
}

/// The part of an input that the user asks for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) crop: Option<Crop>,
    /// The number or the name of a channel.
    pub(crate) channel: Option<String>,
    pub(crate) time: Option<i64>,
}

/// A selection of one input.
#[derive(Clone)]
pub(super) struct Selected {
    selection: Selection,
    pub(super) whole: Metadata,
    region: Region,
    /// The stride along z, y and x.
    steps: [u64; 3],
    /// For time and for channels, the error if the input lacks what is asked for, and no step's
    /// file has had that axis so far.
    unmet: [Option<String>; 2],
}

/// Returns the place that an `index` stands for on an axis of this `len`, as in Python.
fn place_of(index: i64, len: u64) -> Option<u64> {
    let place = if index < 0 { len.checked_add_signed(index)? } else { index as u64 };
    (place < len).then_some(place)
}

impl Selection {
    fn is_everything(&self) -> bool {
        self.crop.is_none() && self.channel.is_none() && self.time.is_none()
    }

    /// Returns the place of the time point that is asked for, if any is.
    fn time_of(&self, whole: &Metadata) -> Result<Option<u64>, String> {
        let Some(index) = self.time else { return Ok(None) };
        let place = place_of(index, whole.full_shape()[T]);
        place.map(Some).ok_or_else(|| absent(whole, &format!("time point {index}"), Axis::T))
    }

    /// Returns the place of the channel that is asked for, if any is.
    fn channel_of(&self, whole: &Metadata) -> Result<Option<u64>, String> {
        let Some(wanted) = &self.channel else { return Ok(None) };
        let names = whole.channel_names();
        let count = whole.full_shape()[C];
        let by_number = wanted.trim().parse().ok().and_then(|index| place_of(index, count));
        if let Some(place) = by_number.or_else(|| place_by_name(&names, wanted)) {
            return Ok(Some(place));
        }
        let what = format!("channel {wanted:?}");
        if names.is_empty() {
            return Err(absent(whole, &what, Axis::C));
        }
        Err(format!("there is no {what}, or more than one: they are {names:?}, numbered from 0"))
    }

    pub(super) fn resolve(&self, whole: &Metadata) -> Result<Selected> {
        if !self.is_everything() {
            whole.require_named_axes()?;
        }
        let mut region = whole.whole();
        let mut steps = [1; 3];
        let shape = whole.full_shape();
        let mut unmet = [None, None];
        for (slot, axis, place) in
            [(T, Axis::T, self.time_of(whole)), (C, Axis::C, self.channel_of(whole))]
        {
            match place {
                Ok(Some(place)) => region.0[slot] = place..place + 1,
                Ok(None) => {}
                Err(problem) if whole.position_of(axis).is_none() => unmet[slot] = Some(problem),
                Err(problem) => return Err(argument(problem)),
            }
        }
        let slices = self.crop.as_ref().map_or(&[][..], |crop| &crop.0);
        let first_slot = 5 - whole.spatial_count();
        if slices.len() > whole.spatial_count() {
            let given = slices.len();
            let count = whole.spatial_count();
            return Err(argument(format!(
                "the crop has {given} slices, but there are {count} spatial axes"
            )));
        }
        for (slot, slice) in (first_slot..).zip(slices) {
            region.0[slot] = slice.range(shape[slot]);
            steps[slot - Z] = slice.step.min(shape[slot].max(1));
            if region.0[slot].is_empty() {
                let (axis, len) = (slot - first_slot, shape[slot]);
                return Err(argument(format!(
                    "the crop leaves nothing of spatial axis {axis}, whose length is {len}"
                )));
            }
        }
        Ok(Selected { selection: self.clone(), whole: whole.clone(), region, steps, unmet })
    }
}

/// Says that `whole` has no such time point or channel.
fn absent(whole: &Metadata, what: &str, axis: Axis) -> String {
    match whole.position_of(axis) {
        Some(position) => {
            format!("there is no {what}: they are 0 to {}", whole.shape[position].max(1) - 1)
        }
        None => format!(
            "there is no {what}: the axes are {}; --axes names them otherwise",
            letters(&whole.axes)
        ),
    }
}

/// Returns the one channel that is called `wanted`, in any letter case.
fn place_by_name(names: &[&str], wanted: &str) -> Option<u64> {
    let is_wanted = |name: &str| name.trim().to_lowercase() == wanted.trim().to_lowercase();
    let places = Vec::from_iter((0..).zip(names).filter(|(_, name)| is_wanted(name)));
    if let [(place, _)] = places[..] { Some(place) } else { None }
}

impl Selected {
    pub(super) fn apply(&self, whole: Stream) -> Result<Stream> {
        if self.selection.is_everything() {
            return Ok(whole);
        }
        let mut metadata = whole.metadata.clone();
        let corner = self.region.corner();
        let resampling = |first: u64| Resampling { first: first as f64, step: 1.0 };
        metadata.resample(self.region.extent(), spatial(&corner).map(resampling));
        if self.selection.time.is_some() {
            metadata.first_time = corner[T];
            metadata.drop_axis(Axis::T);
        }
        if self.selection.channel.is_some() {
            metadata.channels = Vec::from_iter(metadata.channels.get(corner[C] as usize).cloned());
            metadata.drop_axis(Axis::C);
        }
        let part = whole.part(metadata, corner);
        if self.steps == [1; 3] { Ok(part) } else { Downsample::stride(part, self.steps) }
    }

    /// Fails if a time point or a channel was asked for that no input has.
    pub(super) fn require_met(&self) -> Result<()> {
        self.unmet.iter().flatten().next().map_or(Ok(()), |problem| Err(argument(problem)))
    }

    /// Resolves the same selection for the side input `other`, as far as that has the axes. The
    /// crop applies only if `crops` is true.
    fn for_side_input(&mut self, other: &Metadata, crops: bool) -> Result<Self> {
        let mut selection = self.selection.clone();
        if !crops {
            selection.crop = None;
        }
        // What the chain's input has resolved is taken by its place, unless `other` has the name.
        if self.whole.position_of(Axis::T).is_some() && selection.time.is_some() {
            selection.time = Some(self.region.0[T].start as i64);
        }
        if let Some(channel) = &mut selection.channel
            && self.whole.position_of(Axis::C).is_some()
            && place_by_name(&other.channel_names(), channel).is_none()
        {
            *channel = self.region.0[C].start.to_string();
        }
        match other.full_shape()[T] {
            ..=1 => selection.time = None,
            _ => self.unmet[T] = None,
        }
        match other.full_shape()[C] {
            ..=1 => selection.channel = None,
            _ => self.unmet[C] = None,
        }
        selection.resolve(other)
    }
}

/// Gives the side input `stream` the shape of the step's main input, whose metadata is `main`.
/// `selected` is the selection of the chain's input. `option` is the step's option that names the
/// side input, for errors.
pub(super) fn fit(
    mut stream: Stream,
    selected: Option<&mut Selected>,
    main: &Metadata,
    option: &str,
) -> Result<Stream> {
    let own_shape = show_shape(&stream.metadata.shape);
    if stream.metadata.shape != main.shape || stream.metadata.axes != main.axes {
        stream.metadata.require_named_axes()?;
    }
    let space = |metadata: &Metadata| spatial(&metadata.full_shape());
    if let Some(selected) = selected {
        let own = space(&stream.metadata);
        let crops = own != space(main) && own == space(&selected.whole);
        stream = selected.for_side_input(&stream.metadata, crops)?.apply(stream)?;
    }
    let own = stream.metadata.full_shape();
    let wanted = main.full_shape();
    let serves = |slot: usize| own[slot] == wanted[slot] || (slot < Z && own[slot] == 1);
    if !(0..5).all(serves) {
        let mut own_shape = own_shape;
        let mut main_shape = show_shape(&main.shape);
        if own_shape == main_shape {
            own_shape += &format!(" {}", letters(&stream.metadata.axes));
            main_shape += &format!(" {}", letters(&main.axes));
        }
        return Err(argument(format!(
            "the file of {option} has {own_shape} voxels, which do not suit the {main_shape} of \
            the volume"
        )));
    }
    let metadata = main.with_new_values(stream.metadata.dtype);
    Ok(stream.part(metadata, [0; 5]))
}
