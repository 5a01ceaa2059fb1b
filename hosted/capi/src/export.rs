//! Where a file's bytes lie, for programs that reach them from outside its world.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use gabion::Error;
use gabion::io::{File, subfiles};

use crate::argument::{In, Out};
use crate::bytes::gabion_bytes;
use crate::file::{gabion_file, gabion_file_options};
use crate::status::{gabion_status, guard};
use crate::world::gabion_world;

/// Stores the absolute paths of the subfiles that a reader of `path` gets, in the order of their
/// stripes. Each is one part, with a NUL behind it. A plain file has none. The caller owns
/// `*paths`, until `gabion_bytes_free`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_list_subfiles(
    path: In<'_, c_char>,
    options: In<'_, gabion_file_options<'_>>,
    paths: Out<'_, *mut gabion_bytes>,
) -> gabion_status {
    let list = || {
        let found = subfiles(path.path("path")?, &options.options("options")?.convert()?)?;
        let texts = found.into_iter().map(|path| CString::new(path.into_os_string().into_vec()));
        texts.collect::<Result<_, _>>().map(gabion_bytes::Paths).map_err(Error::other)
    };
    guard(|| paths.create("paths", list))
}

/// Describes a file with `GABION_PLACE_DIRECT` for `gabion_file_import` in other processes, which
/// must close it before this one does. The caller owns `*exported`, until `gabion_bytes_free`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_export(
    file: In<'_, gabion_file>,
    exported: Out<'_, *mut gabion_bytes>,
) -> gabion_status {
    let export = || Ok(gabion_bytes::One(file.get("file")?.0.export()?.into()));
    guard(|| exported.create("exported", export))
}

/// Opens the file that another process has exported, in a `world` of one rank. The caller keeps
/// `exported`, and owns `*file` until `gabion_file_close`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_import(
    world: In<'_, gabion_world>,
    exported: In<'_, c_void>,
    bytes: usize,
    file: Out<'_, *mut gabion_file>,
) -> gabion_status {
    let import = || File::import(&world.get("world")?.world, exported.bytes(bytes, "exported")?);
    guard(|| file.create("file", || Ok(gabion_file(Arc::new(import()?)))))
}
