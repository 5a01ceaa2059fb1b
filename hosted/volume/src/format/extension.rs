//! Keeps an output from taking a name that would mislead the program that opens it next.

use std::path::Path;

use crate::error::argument;

/// The extensions of well-known formats of volumes and archives. An output with any other extension
/// that names none of Gabion's formats is a `.npy` file.
const OF_VOLUMES: &str = "am bz2 csv czi dcm gz hdr ims img jpg mat mgz mha mhd mrcs n5 nc nhdr \
    npz nrrd png vti vtk xz zip zst";
/// The further extensions that a picture must not have.
const OF_OTHERS: &str = "arrow avif bmp btf eps feather gif h5 hdf hdf5 heic html jp2 jpeg json \
    jxl lif lsm map mrc nd2 nii npy nxs ods parquet pdf pgm ppm raw rec stk svg tif tiff tsv webp \
    xls xlsx zarr";

fn lists(list: &str, extension: &str) -> bool {
    list.split_whitespace().any(|known| known == extension)
}

/// Returns whether `extension`, in lower case, names a format of volumes that Gabion does not
/// write.
pub(super) fn is_foreign(extension: &str) -> bool {
    lists(OF_VOLUMES, extension)
}

/// Fails if the extension of `path` names another format than PNG.
pub(crate) fn require_png(path: &Path) -> gabion::Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if extension == "png" || !(is_foreign(&extension) || lists(OF_OTHERS, &extension)) {
        return Ok(());
    }
    Err(argument(format!("cannot write {path:?}: it would be a PNG file; name it .png")))
}
