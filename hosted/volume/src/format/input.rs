//! The options of an input.

use std::path::PathBuf;

use crate::chain::Selection;
use crate::coding::{Coding, Sample};
use crate::{Axis, Crop, Dtype, Lengths, VolumeError};

/// A volume to read: `.npy`, raw, TIFF, Zarr, HDF5, NIfTI, Analyze, MRC or NRRD.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    pub(super) path: PathBuf,
    pub(super) shape: Option<Vec<u64>>,
    pub(super) sample: Option<Sample>,
    pub(super) is_big_endian: bool,
    pub(super) dataset: Option<String>,
    pub(super) applies_scale: bool,
    pub(super) axes: Option<Vec<Axis>>,
    pub(super) voxel_size: Option<Lengths>,
    pub(crate) selection: Selection,
}

impl Input {
    /// Creates the file or folder at `path`, or the Zarr store at an `s3://` or `https://` address.
    /// Its format is recognized by its content.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            shape: None,
            sample: None,
            is_big_endian: false,
            dataset: None,
            applies_scale: false,
            axes: None,
            voxel_size: None,
            selection: Selection::default(),
        }
    }

    /// Gives the shape of a raw file, slowest axis first.
    pub fn shape(self, shape: impl Into<Vec<u64>>) -> Self {
        Self { shape: Some(shape.into()), ..self }
    }

    /// Gives the type of a raw file's voxels.
    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { sample: Some(Sample::Plain(dtype)), ..self }
    }

    /// Gives the type and the byte order of a raw file's voxels, by one of NumPy's names or codes,
    /// such as `uint8` or `>f2`. Float16 is read as float32.
    ///
    /// # Errors
    /// If `name` is no type that can be read.
    pub fn dtype_named(self, name: &str) -> Result<Self, VolumeError> {
        let Coding { sample, is_big_endian, .. } = Coding::parse(name)?;
        Ok(Self { sample: Some(sample), is_big_endian, ..self })
    }

    /// Sets whether a raw file is big-endian. By default it is not.
    pub fn big_endian(self, is_big_endian: bool) -> Self {
        Self { is_big_endian, ..self }
    }

    /// Names the array to read, in an HDF5 file or a Zarr group.
    pub fn dataset(self, name: impl Into<String>) -> Self {
        Self { dataset: Some(name.into()), ..self }
    }

    /// Sets whether a scale that the file states is applied, which gives float64: netCDF's
    /// `scale_factor` and missing values, or ImageJ's or GDAL's calibration. By default the stored
    /// values are read, with a [warning](crate::Runtime::warnings).
    pub fn apply_scale(self, applies_scale: bool) -> Self {
        Self { applies_scale, ..self }
    }

    /// Names the axes, where the file does not or names them wrongly. Axes of length one that the
    /// format drops may be named too.
    pub fn axes(self, axes: impl Into<Vec<Axis>>) -> Self {
        Self { axes: Some(axes.into()), ..self }
    }

    /// States the size of a voxel, in place of any that the file states.
    pub fn voxel_size(self, sizes: Lengths) -> Self {
        Self { voxel_size: Some(sizes), ..self }
    }

    /// Takes only a box. The origin moves along, and only the chunks in the box are read.
    pub fn crop(mut self, crop: Crop) -> Self {
        self.selection.crop = Some(crop);
        self
    }

    /// Takes one channel, by its index or else its name, and drops the axis. A negative index
    /// counts from the end.
    pub fn channel(mut self, channel: impl ToString) -> Self {
        self.selection.channel = Some(channel.to_string());
        self
    }

    /// Takes one time point, and drops the axis. A negative index counts from the end.
    pub fn time(mut self, index: i64) -> Self {
        self.selection.time = Some(index);
        self
    }

    pub(crate) fn path(&self) -> &std::path::Path {
        &self.path
    }
}
