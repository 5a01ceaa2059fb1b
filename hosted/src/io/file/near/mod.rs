//! Work near storage, as a client asks for it. The concentrators read the bytes, and only results
//! travel. Each part of such work keeps its order with other requests as a read does.

mod copy;
mod crc;
mod gather;
mod pipeline;
mod scan;

pub use gabion_accel::near::ValueType;
pub(crate) use pipeline::{Outcome, Pipeline, slices};
pub use scan::{Scan, Summary};
