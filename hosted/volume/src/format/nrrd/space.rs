//! The fields that place the voxels in space.

use std::array::from_fn;

use super::header::{Header, numbers_in};
use crate::format::{Axes, Problem};
use crate::metadata::{Geometry, Pose};
use crate::{Axis, Unit};

/// The step from one voxel to the next along an axis. It is empty for an axis that is not in space.
pub(super) type Direction = Vec<f64>;

/// Gives the geometry of the axes that are kept, and adds to `warnings`.
pub(super) fn geometry(
    header: &Header,
    stored_shape: &[u64],
    axes: &Axes,
    names: &[Option<Axis>],
    warnings: &mut Vec<String>,
) -> Result<Geometry, Problem> {
    let directions = directions(header)?;
    if directions.is_empty() {
        return of_spacings(header, axes);
    }
    let units = header.get("space units").or(header.get("units")).unwrap_or_default();
    let unit = units.split('"').find_map(Unit::named);
    let directions = match directions.len() {
        count if count == axes.stored_count => {
            Vec::from_iter(axes.kept.iter().map(|&axis| directions[axis].clone()))
        }
        // Some programs leave out the `none` of a fourth axis.
        count if count == axes.kept.len() => directions,
        count if count == names.iter().flatten().filter(|name| name.is_spatial()).count() => {
            let mut own = directions.into_iter();
            let mut all = Vec::new();
            for name in names {
                let is_spatial = name.is_some_and(Axis::is_spatial);
                let direction = if is_spatial { own.next() } else { None };
                all.push(direction.unwrap_or_default());
            }
            all
        }
        _ => {
            warnings.push("its space directions do not suit its axes, and are left out".into());
            return Ok(Geometry::default());
        }
    };
    let length = |step: &Direction| step.iter().map(|part| part * part).sum::<f64>().sqrt();
    let geometry = Geometry::new(directions.iter().map(length).collect(), unit);
    let is_spatial = |axis: usize| names[axis].is_none_or(Axis::is_spatial);
    if let Some(axis) =
        (0..directions.len()).find(|&axis| directions[axis].is_empty() && is_spatial(axis))
    {
        if stored_shape[axes.kept[axis]] > 1 {
            warnings.push(format!(
                "its axis {axis} has no direction in space, and may count channels or times; \
                it is read as a spatial axis without an orientation, unless --axes names it"
            ));
        }
        return Ok(geometry);
    }
    Ok(Geometry { pose: pose(header, &directions)?, ..geometry })
}

/// Reads `spacings` and `units`, which have one entry for each axis.
fn of_spacings(header: &Header, axes: &Axes) -> Result<Geometry, Problem> {
    let text = header.get("spacings").unwrap_or_default().replace("none", "nan");
    let sizes: Vec<f64> = numbers_in(&text).ok_or_else(|| header.invalid("spacings"))?;
    if sizes.len() != axes.stored_count {
        return Ok(Geometry::default());
    }
    let names = header.get("units").or(header.get("space units")).unwrap_or_default();
    let units =
        Vec::from_iter(names.split_whitespace().map(|name| Unit::named(name.trim_matches('"'))));
    let length = |&axis: &usize| (sizes[axis], units.get(axis).copied().flatten());
    Ok(Geometry::of_lengths(&Vec::from_iter(axes.kept.iter().map(length))))
}

/// Reads a list such as `none (1,0,0) (0,1,0)`.
pub(super) fn directions(header: &Header) -> Result<Vec<Direction>, Problem> {
    const NAME: &str = "space directions";
    let text = header.get(NAME).unwrap_or_default().to_lowercase().replace("none", "()");
    let mut directions = Vec::new();
    for vector in text.split_terminator(')') {
        let parts: Direction = numbers_in(vector).ok_or_else(|| header.invalid(NAME))?;
        let is_known = parts.iter().all(|part| part.is_finite());
        directions.push(if is_known { parts } else { Vec::new() });
    }
    Ok(directions)
}

fn pose(header: &Header, directions: &[Direction]) -> Result<Option<Pose>, Problem> {
    let space = header.get("space").unwrap_or_default().to_lowercase();
    let signs = match space.trim_end_matches("-time") {
        "right-anterior-superior" | "ras" | "rast" => [1.0, 1.0, 1.0],
        "left-anterior-superior" | "las" | "last" => [-1.0, 1.0, 1.0],
        "left-posterior-superior" | "lps" | "lpst" => [-1.0, -1.0, 1.0],
        _ => return Ok(None),
    };
    let turn = |parts: &Direction| from_fn(|axis| signs[axis] * parts.get(axis).unwrap_or(&0.0));
    let origin = match header.get("space origin") {
        Some("none") => Vec::new(),
        _ => header.numbers("space origin")?,
    };
    Ok(Some(Pose { steps: directions.iter().map(turn).collect(), origin: turn(&origin) }))
}
