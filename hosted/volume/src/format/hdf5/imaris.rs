//! Imaris pads each image to whole chunks, and keeps its true size in the group around it.

use super::attributes::Attributes;
use super::tree::{Target, Tree};
use crate::Unit;
use crate::format::packing::Attributes as _;
use crate::format::{Problem, show_shape};
use crate::metadata::Geometry;

/// Returns whether `path` is that of one channel at one time, at full resolution.
pub(super) fn is_full_image(path: &str) -> bool {
    path.starts_with("/DataSet/ResolutionLevel 0/") && path.ends_with("/Data")
}

pub(super) struct Image {
    /// The shape without the padding.
    pub(super) shape: Vec<u64>,
    pub(super) geometry: Geometry,
}

impl Image {
    /// Describes the dataset at `path`, which has this `stored_shape`, if it is an image of Imaris.
    pub(super) fn find(
        tree: &mut Tree<'_, '_>,
        path: &str,
        stored_shape: &[u64],
    ) -> Result<Option<Self>, Problem> {
        let Some((group_path, "Data")) = path.rsplit_once('/') else { return Ok(None) };
        let Target::Node(group) = tree.find(&tree.root(), group_path)? else { return Ok(None) };
        let group = group.object()?;
        let attributes = Attributes::of(&group)?;
        let widths = ["Z", "Y", "X"].map(|axis| number(&attributes, &format!("ImageSize{axis}")));
        let Some(widths) = Option::<Vec<f64>>::from_iter(widths) else { return Ok(None) };
        let shape = Vec::from_iter(widths.iter().map(|&width| width as u64));
        let fits = shape.iter().zip(stored_shape).all(|(own, &stored)| (1..=stored).contains(own));
        if stored_shape.len() != shape.len() || !fits {
            let own = show_shape(&shape);
            let stored = show_shape(stored_shape);
            return Err(
                format!("Imaris gives its size as {own}, but it holds {stored} voxels").into()
            );
        }
        Ok(Some(Self { shape, geometry: geometry(tree, &widths)? }))
    }

    pub(super) fn warning(&self, stored_shape: &[u64]) -> Option<String> {
        let own = show_shape(&self.shape);
        let stored = show_shape(stored_shape);
        let warning =
            format!("Imaris has padded its {own} voxels to {stored}; the padding is left out");
        (self.shape != stored_shape).then_some(warning)
    }
}

fn number(attributes: &Attributes<'_>, name: &str) -> Option<f64> {
    match attributes.text(name) {
        Some(text) => text.trim().parse().ok(),
        None => attributes.numbers(name)?.first().copied(),
    }
}

/// Finds the voxel size from the extent of the image, which has these `widths` in voxels.
fn geometry(tree: &mut Tree<'_, '_>, widths: &[f64]) -> Result<Geometry, Problem> {
    let Target::Node(info) = tree.find(&tree.root(), "/DataSetInfo/Image")? else {
        return Ok(Geometry::default());
    };
    let info = info.object()?;
    let attributes = Attributes::of(&info)?;
    // Imaris numbers its axes from x.
    let sizes = widths.iter().zip([2, 1, 0]).map(|(width, axis)| {
        let min = number(&attributes, &format!("ExtMin{axis}"))?;
        let max = number(&attributes, &format!("ExtMax{axis}"))?;
        Some((max - min) / width)
    });
    let unit = attributes.text("Unit").map_or(Some(Unit::MICROMETRE), |name| Unit::named(&name));
    Ok(Geometry::new(Option::from_iter(sizes).unwrap_or_default(), unit))
}
