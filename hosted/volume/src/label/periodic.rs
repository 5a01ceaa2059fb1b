//! Which axes have their two ends joined.

use gabion::Result;

use crate::error::argument;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Periodic {
    All,
    /// These spatial axes, counted from the slowest.
    Axes(Vec<usize>),
}

impl Default for Periodic {
    fn default() -> Self {
        Self::Axes(Vec::new())
    }
}

impl Periodic {
    /// Returns whether z, y and x are periodic, in a volume of `axis_count` spatial axes.
    pub(crate) fn flags(&self, axis_count: usize) -> Result<[bool; 3]> {
        let axes = match self {
            Self::All => &Vec::from_iter(0..axis_count),
            Self::Axes(axes) => axes,
        };
        let mut flags = [false; 3];
        for &axis in axes {
            if axis >= axis_count {
                let last = axis_count - 1;
                return Err(argument(format!(
                    "axis {axis} cannot be periodic: the axes are 0 to {last}"
                )));
            }
            flags[3 - axis_count + axis] = true;
        }
        Ok(flags)
    }
}
