//! The local steps. Each is a [`LocalStep`](crate::LocalStep), or makes some from its options.

mod cast;
mod downsample;
mod mask;
mod smooth;
mod threshold;

pub use self::cast::Cast;
pub use self::downsample::{Downsample, Method};
pub use self::mask::Mask;
pub use self::smooth::Smooth;
pub(crate) use self::threshold::{Comparison, NotZero};
pub use self::threshold::{Cutoff, Threshold};
