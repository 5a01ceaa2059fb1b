//! What every concentrator does at the storage: transfers with checksums, and work near storage.
//!
//! A rank's threads, an offload service and the firmware all run this code, each on its own
//! [`Files`]. It is for the other crates of the same version, and is no part of the API.

mod checked;
mod counter;
mod files;
mod reader;
mod scan;
mod totals;
mod work;

pub use checked::{check_list, fill_list};
pub use counter::Counter;
pub use files::{FileIndex, Files, Subfile};
pub use scan::{EqualBins, Histogram, KeyInterval, Scan, ValueType};
pub use totals::Totals;
pub use work::{MAX_ARGUMENT_BYTES, Workspace, verify_result_bytes};

pub use crate::kernels::crc::{CASTAGNOLI, IEEE, Polynomial, crc32c};
