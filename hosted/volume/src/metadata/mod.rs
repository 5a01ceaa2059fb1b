//! All that is known of a volume besides its voxels.

mod axis;
mod geometry;
mod unit;

pub use self::axis::Axis;
pub(crate) use self::axis::{Naming, complete, letters};
pub(crate) use self::geometry::{Geometry, Pose, Resampling};
pub use self::unit::{Lengths, Unit};
use crate::error::argument;
use crate::region::{C, Region, Shape, T, voxel_count};
use crate::{Dtype, VolumeError};

/// The shape, type and axes of a volume, and its place in space.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub(crate) shape: Vec<u64>,
    pub(crate) dtype: Dtype,
    pub(crate) axes: Vec<Axis>,
    pub(crate) naming: Naming,
    pub(crate) chunks: Option<Vec<u64>>,
    pub(crate) geometry: Geometry,
    /// The seconds from one time point to the next.
    pub(crate) time_step_seconds: Option<f64>,
    /// When the file's first time point is, in time steps.
    pub(crate) time_origin_steps: f64,
    /// Which of the file's time points is the first that was selected.
    pub(crate) first_time: u64,
    /// What the file says about each channel. It is empty if the file says nothing.
    pub(crate) channels: Vec<Channel>,
    /// Whether the values name objects, so that a mean of them means nothing.
    pub(crate) is_labels: bool,
}

/// What a file says about one channel.
#[derive(Clone, Debug, Default)]
pub(crate) struct Channel {
    pub(crate) name: Option<String>,
    /// The colour, as in `00FF00`.
    pub(crate) colour: Option<String>,
    /// The values that a viewer shows as black and at full brightness.
    pub(crate) window: Option<[f64; 2]>,
}

impl Metadata {
    /// Describes an array of this `shape`, slowest axis first. Up to three axes are taken to be in
    /// space; more need [names](Self::with_axes) before a step can work on them.
    ///
    /// # Errors
    /// Unless it has one to five axes.
    pub fn new(shape: impl Into<Vec<u64>>, dtype: Dtype) -> Result<Self, VolumeError> {
        let shape = shape.into();
        if !(1..=5).contains(&shape.len()) {
            let problem = format!("an array has {} axes, and a volume has 1 to 5", shape.len());
            return Err(VolumeError::Argument(problem));
        }
        let (axes, naming) = complete(&vec![None; shape.len()]);
        let spatial_axes = Vec::from_iter(0..shape.len().min(3));
        Ok(Self {
            shape,
            dtype,
            axes,
            naming,
            chunks: None,
            geometry: Geometry::default().pick(&spatial_axes),
            time_step_seconds: None,
            time_origin_steps: 0.0,
            first_time: 0,
            channels: Vec::new(),
            is_labels: false,
        })
    }

    /// Names the axes. This forgets the voxel size.
    ///
    /// # Errors
    /// Unless each axis gets a name of its own, and one is in space.
    pub fn with_axes(self, axes: impl Into<Vec<Axis>>) -> Result<Self, VolumeError> {
        let axes = axes.into();
        if axes.len() != self.shape.len() || !Axis::are_valid(&axes) {
            let names = letters(&axes);
            let shape = show_shape(&self.shape);
            return Err(VolumeError::Argument(format!(
                "the axes {names} do not suit {shape} voxels"
            )));
        }
        let spatial_axes = Vec::from_iter(0..axes.iter().filter(|axis| axis.is_spatial()).count());
        let geometry = Geometry::default().pick(&spatial_axes);
        Ok(Self { axes, naming: Naming::Stated, geometry, ..self })
    }

    /// States the size of a voxel. Sizes without a unit are in the one that it has, if any.
    ///
    /// # Errors
    /// Unless there is one positive size for all spatial axes, or one for each.
    pub fn with_voxel_size(mut self, sizes: &Lengths) -> Result<Self, VolumeError> {
        if !sizes.values.iter().all(|size| size.is_normal() && *size > 0.0) {
            return Err(VolumeError::Argument("a voxel size must be positive and finite".into()));
        }
        let values = self.for_each_axis(&sizes.values, "voxel sizes")?;
        self.geometry.set_spacing(&values, sizes.unit);
        Ok(self)
    }

    /// Says that the array is best read in chunks of this `shape`.
    ///
    /// # Errors
    /// Unless a chunk has a length above zero for each axis.
    pub fn with_chunks(self, shape: impl Into<Vec<u64>>) -> Result<Self, VolumeError> {
        let shape = shape.into();
        if shape.len() != self.shape.len() || shape.contains(&0) {
            let chunk = show_shape(&shape);
            let whole = show_shape(&self.shape);
            return Err(VolumeError::Argument(format!("{chunk} is no chunk of {whole} voxels")));
        }
        Ok(Self { chunks: Some(shape), ..self })
    }

    /// Returns the length of each axis, slowest first.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Returns the type of a voxel.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the name of each axis, unless there are more than three and nothing has named them.
    pub fn axes(&self) -> Option<&[Axis]> {
        (self.naming != Naming::Guessed).then_some(&self.axes)
    }

    /// Returns the shape of the chunks that the volume is stored in, if it has chunks.
    pub fn chunks(&self) -> Option<&[u64]> {
        self.chunks.as_deref()
    }

    /// Returns the size of a voxel along each spatial axis, where that is known.
    pub fn voxel_size(&self) -> &[Option<f64>] {
        &self.geometry.spacing
    }

    /// Returns the middle of the first voxel along each spatial axis. Where the voxel size is not
    /// known, it counts voxels.
    pub fn origin(&self) -> &[f64] {
        &self.geometry.origin
    }

    /// Returns the unit of the voxel size and the origin.
    pub fn unit(&self) -> Option<Unit> {
        self.geometry.unit
    }

    /// Returns the name of each channel. It is empty unless all have one.
    pub fn channel_names(&self) -> Vec<&str> {
        let names = self.channels.iter().map(|channel| channel.name.as_deref());
        Option::from_iter(names).unwrap_or_default()
    }

    /// Spreads `values`, of which there is one for all spatial axes or one for each, over the three
    /// axes of a [`Window`](crate::Window). The axes that the volume lacks come first, and get
    /// `missing`.
    ///
    /// # Errors
    /// If there is another number of values. The message calls them `what`.
    pub fn spread<V: Copy>(
        &self,
        values: &[V],
        missing: V,
        what: &str,
    ) -> Result<[V; 3], VolumeError> {
        let values = self.for_each_axis(values, what)?;
        let mut spread = [missing; 3];
        spread[3 - values.len()..].copy_from_slice(&values);
        Ok(spread)
    }

    /// Spreads `lengths` over z, y and x as numbers of voxels. They are that already unless they
    /// have a unit. The message of an error calls them `what`.
    pub(crate) fn in_voxels(&self, lengths: &Lengths, what: &str) -> Result<[f64; 3], VolumeError> {
        let mut values = self.spread(&lengths.values, 0.0, what)?;
        let Some(unit) = lengths.unit else { return Ok(values) };
        let names = self.axes.iter().filter(|axis| axis.is_spatial());
        let own_values = &mut values[3 - self.spatial_count()..];
        for ((value, size), name) in own_values.iter_mut().zip(&self.geometry.spacing).zip(names) {
            match size.zip(self.geometry.unit) {
                Some((size, own_unit)) => *value = *value * unit.over(own_unit) / size,
                None if *value == 0.0 => {}
                None => {
                    return Err(VolumeError::Argument(format!(
                        "the {what} have a unit, but the voxel size along {name} is not known in \
                        one; state it with --voxel-size"
                    )));
                }
            }
        }
        Ok(values)
    }

    /// Returns one of `values` for each spatial axis.
    fn for_each_axis<V: Copy>(&self, values: &[V], what: &str) -> Result<Vec<V>, VolumeError> {
        let count = self.spatial_count();
        match values {
            &[value] => Ok(vec![value; count]),
            _ if values.len() == count => Ok(values.into()),
            _ => {
                let kind = if count == self.shape.len() { "" } else { "spatial " };
                let given = values.len();
                let problem =
                    format!("there are {given} {what} for a volume of {count} {kind}axes");
                Err(VolumeError::Argument(problem))
            }
        }
    }

    pub(crate) fn spatial_count(&self) -> usize {
        self.geometry.spacing.len()
    }

    pub(crate) fn spatial_shape(&self) -> Vec<u64> {
        self.full_shape()[5 - self.spatial_count()..].into()
    }

    pub(crate) fn spatial_axes(&self) -> Vec<Axis> {
        self.axes.iter().copied().filter(|axis| axis.is_spatial()).collect()
    }

    /// Returns the names of its spatial axes and those of `other`, if both are stated and they
    /// differ.
    pub(crate) fn conflicting_names(&self, other: &Self) -> Option<[String; 2]> {
        let names = [self, other].map(|metadata| letters(&metadata.spatial_axes()));
        let are_stated = [self.naming, other.naming] == [Naming::Stated; 2];
        (are_stated && names[0] != names[1]).then_some(names)
    }

    pub(crate) fn position_of(&self, axis: Axis) -> Option<usize> {
        self.axes.iter().position(|&own| own == axis)
    }

    /// Returns the place of each axis among the engine's five. Spatial axes keep their order,
    /// whatever their names.
    pub(crate) fn slots(&self) -> Vec<usize> {
        let mut spatial_slots = 5 - self.spatial_count()..5;
        let mut slots = Vec::new();
        for axis in &self.axes {
            match axis {
                Axis::T => slots.push(T),
                Axis::C => slots.push(C),
                _ => slots.extend(spatial_slots.next()),
            }
        }
        slots
    }

    /// Moves one value for each axis to the engine's five axes.
    pub(crate) fn expand<V: Clone>(&self, values: &[V], missing: V) -> [V; 5] {
        let mut expanded = std::array::from_fn(|_| missing.clone());
        for (slot, value) in self.slots().into_iter().zip(values) {
            expanded[slot] = value.clone();
        }
        expanded
    }

    /// Picks, from a value for each of the engine's five axes, one for each axis.
    pub(crate) fn contract<V: Clone>(&self, values: &[V; 5]) -> Vec<V> {
        self.slots().into_iter().map(|slot| values[slot].clone()).collect()
    }

    /// Returns the shape along the engine's five axes.
    pub(crate) fn full_shape(&self) -> Shape {
        self.expand(&self.shape, 1)
    }

    pub(crate) fn whole(&self) -> Region {
        Region::whole(self.full_shape())
    }

    pub(crate) fn voxel_count(&self) -> u64 {
        voxel_count(&self.shape)
    }

    pub(crate) fn byte_count(&self) -> u64 {
        self.voxel_count().saturating_mul(self.dtype.bytes() as u64)
    }

    /// Returns whether the volume has an axis of time or of channels.
    pub(crate) fn is_series(&self) -> bool {
        self.spatial_count() < self.shape.len()
    }

    /// Fails unless it is known which axes are in space.
    pub(crate) fn require_named_axes(&self) -> gabion::Result<()> {
        if self.naming != Naming::Guessed {
            return Ok(());
        }
        let shape = show_shape(&self.shape);
        let example = letters(&self.axes);
        Err(argument(format!(
            "nothing says which axes of the {shape} voxels are in space; name them, \
            as in --axes {example}"
        )))
    }

    /// Returns the metadata of a result whose values have another meaning.
    pub(crate) fn with_new_values(&self, dtype: Dtype) -> Self {
        let forget = |channel: &Channel| Channel { window: None, ..channel.clone() };
        let channels = self.channels.iter().map(forget).collect();
        Self { dtype, channels, is_labels: false, ..self.clone() }
    }

    /// Drops the axis of time or of channels, if it has that.
    pub(crate) fn drop_axis(&mut self, axis: Axis) {
        let Some(position) = self.position_of(axis) else { return };
        self.axes.remove(position);
        self.shape.remove(position);
        if let Some(chunks) = &mut self.chunks {
            chunks.remove(position);
        }
    }

    /// Moves the metadata to a grid of this `shape`, which lies on the old one as `axes` say for z,
    /// y and x.
    pub(crate) fn resample(&mut self, shape: Shape, axes: [Resampling; 3]) {
        self.shape = self.contract(&shape);
        self.geometry.resample(&axes[3 - self.spatial_count()..]);
    }
}

/// Returns a shape as people write it: `76 x 94 x 79`.
pub(crate) fn show_shape(shape: &[u64]) -> String {
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" x ")
}
