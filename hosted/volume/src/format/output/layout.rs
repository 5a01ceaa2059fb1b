//! How each format of single files lays a volume out: a header, and then a flat array or chunks.

use std::io::Write;

use flate2::write::GzEncoder;
use gabion::Result;

use super::Output;
use crate::coding::Sample;
use crate::engine::{Extent, Order, slab};
use crate::format::tiff::{self, Flavour};
use crate::format::{Compressor, hdf5, mrc, nifti, npy, raw};
use crate::job::Job;
use crate::metadata::show_shape;
use crate::region::{C, Shape, T, X, Y, Z};
use crate::{Axis, Dtype, Metadata};

/// A gzipped file is a series of gzip members, each with about this many voxels.
const MEMBER_LEN: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileFormat {
    Npy,
    Raw,
    Tiff(Flavour),
    Hdf5,
    Nifti,
    Mrc,
}

pub(in crate::format) struct Layout {
    /// The order of the voxels, and of the chunks.
    pub(in crate::format) order: Order,
    /// The type that the file has for the volume's.
    pub(in crate::format) dtype: Dtype,
    pub(in crate::format) header: Box<dyn Header>,
    pub(in crate::format) chunking: Option<Chunking>,
}

#[derive(Clone, Copy)]
pub(in crate::format) struct Chunking {
    pub(in crate::format) chunk: Shape,
    /// Whether chunks are whole also at the far edges, and those that hold only zeros are left out.
    pub(in crate::format) is_sparse: bool,
    pub(in crate::format) compressor: Compressor,
}

/// Gives the place of one chunk after the other.
pub(in crate::format) type NextExtent<'a> = dyn FnMut() -> Result<Extent> + 'a;

/// All that comes before the voxels. It is written last.
pub(in crate::format) trait Header {
    fn bytes(&self) -> u64;

    /// Writes just that many bytes, for a file of `file_bytes` in all.
    fn write(
        &self,
        out: &mut dyn Write,
        file_bytes: u64,
        next_extent: &mut NextExtent<'_>,
    ) -> Result<()>;
}

impl Header for Vec<u8> {
    fn bytes(&self) -> u64 {
        self.len() as u64
    }

    fn write(&self, out: &mut dyn Write, _: u64, _: &mut NextExtent<'_>) -> Result<()> {
        Ok(out.write_all(self)?)
    }
}

/// Returns the extents of a flat array, which no header asks for.
pub(super) fn no_extent() -> Result<Extent> {
    unreachable!("a flat array has no chunks")
}

impl Layout {
    fn flat(metadata: &Metadata, slots: impl IntoIterator<Item = usize>, header: Vec<u8>) -> Self {
        Self {
            order: Order::ending_in(slots),
            dtype: metadata.dtype,
            header: Box::new(header),
            chunking: None,
        }
    }

    /// Returns the layout of this flat array in gzip. Its members are compressed by all workers.
    pub(super) fn gzipped(self, shape: Shape) -> Result<Self> {
        let mut header = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        self.header.write(&mut header, 0, &mut no_extent)?;
        let chunking = Chunking {
            chunk: slab(shape, self.order, MEMBER_LEN),
            is_sparse: false,
            compressor: Compressor::GZIP,
        };
        Ok(Self { header: Box::new(header.finish()?), chunking: Some(chunking), ..self })
    }
}

impl FileFormat {
    /// Lays a volume out for `output`, and warns of what the format cannot keep.
    pub(super) fn layout(
        self,
        job: &Job<'_>,
        output: &Output,
        metadata: &Metadata,
    ) -> Result<Layout> {
        let Metadata { shape, dtype, .. } = metadata;
        let compressor = output.compressor.unwrap_or(Compressor::NONE);
        let usual_names = &Axis::ALL[5 - metadata.spatial_count()..];
        if !matches!(self, Self::Npy | Self::Raw | Self::Hdf5) {
            metadata.require_named_axes()?;
        }
        let layout = match self {
            Self::Npy => Ok(Layout::flat(metadata, metadata.slots(), npy::header(shape, *dtype))),
            Self::Raw
                if raw::of_name(&output.path)
                    .is_some_and(|named| named != (shape.clone(), Sample::Plain(*dtype))) =>
            {
                let sizes =
                    show_shape(&Vec::from_iter(shape.iter().rev().copied())).replace(' ', "");
                Err(format!("its name should end in _{sizes}_{dtype}.raw").into())
            }
            Self::Raw => Ok(Layout::flat(metadata, metadata.slots(), Vec::new())),
            _ if shape.contains(&0) => Err("its format cannot hold a volume without voxels".into()),
            Self::Hdf5 => {
                hdf5::layout(metadata, output.chunk(metadata, metadata.full_shape())?, compressor)
            }
            Self::Tiff(flavour) => tiff::layout(metadata, flavour, compressor).inspect(|layout| {
                output.warn_of_axes(job, metadata, layout.order.0, Some(usual_names));
            }),
            Self::Nifti => {
                let names = &[Axis::X, Axis::Y, Axis::Z][..metadata.spatial_count()];
                output.warn_of_axes(job, metadata, [Z, Y, X, T, C], Some(names));
                if metadata.unit().is_some() && metadata.voxel_size().contains(&None) {
                    let warning = "the voxel size along an axis is not known; it is stored as 0, \
                        which other programs may take for 1";
                    job.warn(&output.path, warning);
                }
                Ok(Layout::flat(metadata, [C, T, X, Y, Z], nifti::header(metadata)))
            }
            Self::Mrc if metadata.is_series() => {
                Err("MRC has neither time nor channels; choose one with --time and --channel"
                    .into())
            }
            Self::Mrc => {
                let upright =
                    metadata.geometry.pose.as_ref().and_then(|pose| pose.upright_directions());
                let keeps_names = upright.is_some() || mrc::is_original(&metadata.geometry);
                let names = if keeps_names { None } else { Some(usual_names) };
                output.warn_of_axes(job, metadata, Order::ENGINE.0, names);
                if metadata.unit().is_none() && metadata.voxel_size().iter().any(Option::is_some) {
                    job.warn(
                        &output.path,
                        "the voxel size has no unit, and will be read as ångströms",
                    );
                }
                let header = mrc::header(shape, mrc::stored(*dtype), &metadata.geometry);
                header.map(|header| Layout {
                    dtype: mrc::stored(*dtype),
                    ..Layout::flat(metadata, [], header)
                })
            }
        };
        layout.map_err(|problem| output.refusal(problem.cause()))
    }
}
