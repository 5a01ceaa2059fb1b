//! Where a volume's voxels are in space, as far as its file says.

pub(super) const MICROMETRE: f64 = 1e-6;

/// Each unit's length in metres, under its names. OME-Zarr uses the first, and ImageJ the second.
const UNITS: [(f64, &[&str]); 7] = [
    (1.0, &["meter", "m", "metre"]),
    (0.0254, &["inch", "inch", "in"]),
    (1e-2, &["centimeter", "cm"]),
    (1e-3, &["millimeter", "mm"]),
    (MICROMETRE, &["micrometer", "micron", "microns", "um", "µm", "μm", "\\u00b5m"]),
    (1e-9, &["nanometer", "nm"]),
    (1e-10, &["angstrom", "angstrom", "å", "\\u00c5"]),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Geometry {
    /// The size of a voxel along each axis. It is empty if that is not known.
    pub(crate) spacing: Vec<f64>,
    /// In metres.
    pub(super) unit: Option<f64>,
    /// Whether the file states no size along some axis, so that `spacing` has another axis's there.
    pub(super) is_partly_assumed: bool,
    pub(super) pose: Option<Pose>,
    /// What only a file of the same format can hold.
    pub(super) original: Original,
}

/// In a space whose axes point right, forward and up.
#[derive(Clone, Debug)]
pub(super) struct Pose {
    /// From one voxel to the next, along each axis.
    pub(super) steps: Vec<[f64; 3]>,
    pub(super) origin: [f64; 3],
}

#[derive(Clone, Debug, Default)]
pub(super) enum Original {
    #[default]
    None,
    Nifti(super::nifti::Forms),
    Mrc(Box<::mrc::Header>),
}

pub(super) fn unit_named(name: &str) -> Option<f64> {
    let name = name.trim().to_lowercase();
    UNITS.iter().find(|(_, names)| names.contains(&&*name)).map(|&(metres, _)| metres)
}

impl Geometry {
    /// Files mark a size that they do not know as 0 or NaN. The last known size takes its place.
    pub(super) fn new(sizes: Vec<f64>, unit: Option<f64>) -> Self {
        let Some(&last_known) = sizes.iter().rfind(|size| size.is_normal()) else {
            return Self { unit, ..Self::default() };
        };
        let fill = |&size: &f64| if size.is_normal() { size.abs() } else { last_known.abs() };
        let spacing = sizes.iter().map(fill).collect();
        let is_partly_assumed = !sizes.iter().all(|size| size.is_normal());
        Self { spacing, unit, is_partly_assumed, ..Self::default() }
    }

    /// From sizes that each have a unit of their own. It takes the last unit.
    pub(super) fn of_lengths(lengths: &[(f64, Option<f64>)]) -> Self {
        let unit = lengths.iter().rev().find_map(|&(_, unit)| unit);
        let convert =
            |&(size, own): &(f64, Option<f64>)| size * own.zip(unit).map_or(1.0, |(a, b)| a / b);
        Self::new(lengths.iter().map(convert).collect(), unit)
    }

    /// The same in `unit`. Sizes without a unit stay as they are.
    pub(super) fn in_unit(&self, unit: f64) -> Self {
        let (factor, mut this) = (self.unit.map_or(1.0, |own| own / unit), self.clone());
        let pose =
            this.pose.iter_mut().flat_map(|pose| pose.steps.iter_mut().chain([&mut pose.origin]));
        pose.flatten().chain(&mut this.spacing).for_each(|length| *length *= factor);
        Self { unit: self.unit.map(|_| unit), ..this }
    }

    /// The names of its unit in OME-Zarr and in ImageJ.
    pub(super) fn unit_names(&self) -> Option<[&'static str; 2]> {
        let found = UNITS.iter().find(|&&(metres, _)| Some(metres) == self.unit);
        found.map(|(_, names)| [names[0], names[1]])
    }

    /// The size along the axis that is `count` from the last.
    pub(super) fn size_from_end(&self, count: usize) -> Option<f64> {
        self.spacing.iter().rev().nth(count).copied()
    }
}
