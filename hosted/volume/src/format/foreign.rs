//! Names the formats that Gabion does not read, so that a refusal can say what to do.

use super::{Problem, npy};

const EXPORT: &str = "export it as a TIFF stack, for example with Fiji";

/// A format, by the bytes that it has at an offset.
struct Foreign {
    offset: usize,
    magic: &'static [u8],
    name: &'static str,
    advice: &'static str,
}

const fn starting(magic: &'static [u8], name: &'static str, advice: &'static str) -> Foreign {
    Foreign { offset: 0, magic, name, advice }
}

const FORMATS: [Foreign; 12] = [
    starting(b"PK\x03\x04", "a zip or .npz archive", "unpack the .npy file or Zarr store in it"),
    starting(b"\xff\xfe", "UTF-16 text", "save a header as UTF-8"),
    starting(b"\xfd7zXZ\0", "packed with xz", "unpack it with unxz"),
    starting(b"\x28\xb5\x2f\xfd", "packed with zstd", "unpack it with unzstd"),
    starting(b"CDF", "a classic netCDF file", "make it netCDF-4 with `nccopy -k nc4`"),
    starting(b"\x0e\x03\x13\x01", "an HDF4 file", "make it HDF5 with h4toh5"),
    starting(b"MATLAB 5", "a MATLAB file of before version 7.3", "save it with -v7.3"),
    starting(b"\x89PNG", "a PNG picture", EXPORT),
    starting(b"\xff\xd8\xff", "a JPEG picture", EXPORT),
    starting(b"ObjectType", "a MetaImage file", "save it as NRRD, for example with SimpleITK"),
    starting(b"ZISRAWFILE", "a Zeiss CZI file", EXPORT),
    Foreign { offset: 128, ..starting(b"DICM", "a DICOM file", "make it NIfTI with dcm2niix") },
];

/// Says what is wrong with a file that has this `start`, and none of the formats that are read.
pub(super) fn refusal(start: &[u8]) -> Problem {
    if start.is_empty() {
        return "it is empty".into();
    }
    if npy::MAGIC.starts_with(start) {
        return "it is truncated inside its header".into();
    }
    let matches = |format: &&Foreign| {
        start.get(format.offset..).is_some_and(|bytes| bytes.starts_with(format.magic))
    };
    match FORMATS.iter().find(matches) {
        Some(format) => Problem::new(format!("it is {}", format.name), format.advice),
        None => Problem::new(
            "it is not a .npy file, TIFF, HDF5, NIfTI, Analyze, MRC or NRRD",
            "a raw file needs its shape and type, as --shape and --dtype",
        ),
    }
}
