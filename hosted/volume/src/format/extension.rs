//! Keeps an output from taking a name that would mislead the program that opens it next.

use std::path::Path;

use crate::error::argument;

/// The extensions of well-known formats of volumes, pictures, tables and archives.
const WELL_KNOWN: &str = "am arrow avif bmp btf bz2 csv czi dcm eps feather gif gz h5 hdf hdf5 hdr \
    heic html ims img jp2 jpeg jpg json jxl lif lsm map mat mgz mha mhd mrc mrcs n5 nc nd2 nhdr \
    nii npy npz nrrd nxs ods parquet pdf pgm png ppm raw rec stk svg tif tiff tsv vti vtk webp xls \
    xlsx xz zarr zip zst";

/// Whether `extension`, in lower case, names a format.
pub(super) fn is_well_known(extension: &str) -> bool {
    WELL_KNOWN.split_whitespace().any(|known| known == extension)
}

/// Fails if the extension of `path` names another format than `own` does.
pub(crate) fn require_extension(path: &Path, own: &str) -> gabion::Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if extension == own || !is_well_known(&extension) {
        return Ok(());
    }
    let format = own.to_uppercase();
    Err(argument(format!("cannot write {path:?}: it would be a {format} file; name it .{own}")))
}
