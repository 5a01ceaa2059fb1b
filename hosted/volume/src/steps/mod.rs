//! The local steps. Each is a [`LocalStep`](crate::LocalStep), or makes some from its options.

mod ball;
mod cast;
mod derivative;
mod downsample;
mod filter;
mod gaussian;
mod mask;
mod real;
mod select;
mod smooth;
mod threshold;

pub use self::ball::Morphology;
pub use self::cast::Cast;
pub use self::derivative::Derivative;
pub use self::downsample::{Downsample, Method};
pub use self::filter::BoxFilter;
pub use self::mask::Mask;
pub(crate) use self::real::ToReal;
pub use self::select::Select;
pub use self::smooth::Smooth;
pub(crate) use self::threshold::{Comparison, IsZero, NotZero};
pub use self::threshold::{Cutoff, Threshold};
