//! What ImageJ, OME, MetaMorph and tifffile say about a stack, in the directory of its first page.

use tiff::tags::Tag;

use super::calibration::{Calibration, gdal_scale};
use super::directory::Directory;
use super::metamorph;
use super::ome::{self, Image};
use super::page::Page;
use super::spacing::Spacing;
use crate::coding::{Sample, Scale};
use crate::format::{Problem, StatedScale, json, seconds_in};
use crate::{Axis, Dtype, Unit};

const ZEISS_LSM: Tag = Tag::Unknown(34_412);
const FLUOVIEW: Tag = Tag::Unknown(34_361);
/// How ImageJ's description starts.
const IMAGEJ: &str = "ImageJ=";

#[derive(Default)]
pub(super) struct Notes {
    /// The array that tifffile wrote.
    pub(super) array: Option<Array>,
    pub(super) ome: Option<Image>,
    /// The axes that count its planes, slowest first, if one of them is time or channels.
    pub(super) leading: Option<Vec<(Axis, u64)>>,
    pub(super) time_step_seconds: Option<f64>,
    /// The number of planes that the description promises for the whole file.
    pub(super) depth: Option<u64>,
    /// Whether the file's uint16 stand for int16.
    is_biased: bool,
    pub(super) spacing: Option<Spacing>,
    pub(super) stated_scale: Option<StatedScale>,
    pub(super) warnings: Vec<String>,
}

impl Notes {
    pub(super) fn of(directory: &Directory<'_>, page: &Page) -> Result<Self, Problem> {
        if directory.count(ZEISS_LSM).is_some() {
            let cause = "it is a Zeiss LSM file, whose pages may be channels or times";
            return Err(Problem::new(cause, "save each channel as a TIFF stack with Fiji"));
        }
        let text = directory.text(Tag::ImageDescription)?;
        let mut notes = if text.starts_with(IMAGEJ) {
            Self::of_imagej(&text, directory, page)?
        } else if ome::is_description(&text) {
            Self::of_ome(Image::parse(&text, &directory.file.path)?)
        } else if let Some(plane_count @ 2..) = directory.count(metamorph::PLANES) {
            Self::of_metamorph(directory, page, plane_count)?
        } else {
            Self { array: Array::of(&text, page)?, ..Self::default() }
        };
        let is_scanimage = text.starts_with("state.")
            || text.contains("scanimage.SI")
            || text.starts_with("frameNumbers");
        if is_scanimage || directory.count(FLUOVIEW).is_some() {
            let warning = "its microscope may have saved channels or times among its pages; \
                all are read as slices";
            notes.warnings.push(warning.into());
        }
        notes.warnings.extend(page.encoding.warning().map(String::from));
        if notes.stated_scale.is_none() {
            notes.stated_scale = gdal_scale(directory)?;
        }
        if notes.spacing.is_none() {
            notes.spacing = metamorph::spacing(directory).or(Spacing::of_resolution(directory)?);
        }
        Ok(notes)
    }

    /// Returns what the samples of `page` stand for.
    pub(super) fn calibration(&self, page: &Page) -> Calibration {
        let sample = if self.is_biased { Sample::Biased } else { page.encoding.sample };
        let scale = self.stated_scale.as_ref().and_then(|stated| stated.scale.clone());
        Calibration { sample, scale }
    }

    /// Checks a later `page` of this stack. It has ImageJ's description only if files were joined.
    pub(super) fn require_same_calibration(
        &self,
        directory: &Directory<'_>,
        page: &Page,
    ) -> Result<(), Problem> {
        let text = directory.text(Tag::ImageDescription)?;
        if !text.starts_with(IMAGEJ) {
            return Ok(());
        }
        let own = Self::of_imagej(&text, directory, page)?;
        self.calibration(page).require_same(&own.calibration(page))
    }

    fn of_imagej(text: &str, directory: &Directory<'_>, page: &Page) -> Result<Self, Problem> {
        let get = |key: &str| {
            let mut fields = text.lines().filter_map(|line| line.split_once('='));
            fields.find(|field| field.0.trim() == key).map(|field| field.1.trim())
        };
        let number = |key| {
            let parse = |text: &str| {
                text.parse::<f64>().map_err(|_| format!("ImageJ's {key} cannot be {text:?}"))
            };
            get(key).map(parse).transpose()
        };
        let count = |key| number(key).map(|count| count.map(|count| count as u64));
        let counts = [count("images")?, count("frames")?, count("slices")?, count("channels")?];
        let mut notes = Self { depth: counts[0], ..Self::default() };
        if let Some(leading) = hyperstack(counts, get("order").unwrap_or("czt")) {
            notes.depth = Some(leading.iter().map(|&(_, len)| len).fold(1, u64::saturating_mul));
            notes.leading = Some(leading);
        }
        let time_unit_seconds = seconds_in(get("tunit").unwrap_or("s"));
        let time_step = number("finterval").unwrap_or_default().zip(time_unit_seconds);
        notes.time_step_seconds =
            time_step.map(|(step, seconds)| step * seconds).filter(|step| step.is_normal());
        let unit = |key| get(key).or(get("unit")).and_then(Unit::named);
        let size = |tag| directory.fraction(tag).map(|density| 1.0 / density.unwrap_or(1.0));
        let depth_size = number("spacing")?;
        if get("unit").is_some() || depth_size.is_some() {
            notes.spacing = Some(Spacing::new([
                (depth_size.unwrap_or(f64::NAN), unit("zunit")),
                (size(Tag::YResolution)?, unit("yunit")),
                (size(Tag::XResolution)?, unit("unit")),
            ]));
        }
        // `cf` numbers the calibration function, of which 0 is the straight line c0 + c1 x.
        let is_uint16 = page.encoding.sample == Sample::Plain(Dtype::U16);
        match (number("cf")?, number("c0")?, number("c1")?) {
            (None, ..) | (Some(0.0), Some(0.0), Some(1.0)) => {}
            (Some(0.0), Some(-32_768.0), Some(1.0)) if is_uint16 => notes.is_biased = true,
            (Some(0.0), Some(intercept), Some(slope)) => {
                let statement = format!("ImageJ calibrates a value x as {intercept} + {slope} x");
                let scale = Some(Scale::new(slope, intercept));
                notes.stated_scale = Some(StatedScale { statement, scale });
            }
            (Some(_), ..) => {
                let statement = "ImageJ calibrates its values with a curve".into();
                notes.stated_scale = Some(StatedScale { statement, scale: None });
            }
        }
        Ok(notes)
    }

    pub(super) fn of_ome(image: Option<Image>) -> Self {
        let Some(image) = image else { return Self::default() };
        let is_series = image.leading.iter().any(|(axis, _)| !axis.is_spatial());
        Self {
            depth: image.plane_count,
            leading: is_series.then(|| image.leading.clone()),
            spacing: image.spacing.clone(),
            time_step_seconds: image.time_step_seconds,
            ome: Some(image),
            ..Self::default()
        }
    }

    fn of_metamorph(
        directory: &Directory<'_>,
        page: &Page,
        plane_count: u64,
    ) -> Result<Self, Problem> {
        if page.encoding.is_compressed() {
            let cause = "it is a compressed MetaMorph stack, which lists only its first plane";
            return Err(Problem::new(
                cause,
                "save it as a multi-page TIFF, or without compression",
            ));
        }
        let mut notes = Self { depth: Some(plane_count), ..Self::default() };
        if directory.fraction(metamorph::PLANES)? == Some(0.0) {
            let warning = "MetaMorph gives its planes no distance, so they may be times; \
                they are read as slices";
            notes.warnings.push(warning.into());
        }
        Ok(notes)
    }
}

/// One array that tifffile wrote. A file holds several if they were appended.
pub(super) struct Array {
    pub(super) shape: Vec<u64>,
    pub(super) names: Vec<Option<Axis>>,
    pub(super) name: Option<String>,
    /// Whether only the array's first plane has a directory.
    pub(super) is_truncated: bool,
}

impl Array {
    /// Reads the description `text` of `page`. A program that crops a file may keep its
    /// description, so one that does not fit is left aside.
    pub(super) fn of(text: &str, page: &Page) -> Result<Option<Self>, Problem> {
        let fields = match text.strip_prefix("shape=") {
            // Until 2015, tifffile wrote `shape=(5, 9, 11)`.
            Some(tuple) => {
                let widths = tuple.trim_matches(['(', ')', ',']).replace('L', "");
                json::parse(&format!("{{\"shape\": [{widths}]}}"))
            }
            None if text.starts_with('{') => json::parse(text),
            None => return Ok(None),
        };
        let fields = fields.unwrap_or_default();
        let Ok(shape) = <Vec<u64> as serde::Deserialize>::deserialize(&fields["shape"]) else {
            return Ok(None);
        };
        let letters = fields["axes"].as_str().unwrap_or_default().chars();
        let mut names = Vec::from_iter(letters.map(|letter| Axis::named(&letter.to_string())));
        names.resize(shape.len(), None);
        let long =
            |shape: &[u64]| Vec::from_iter(shape.iter().copied().filter(|&width| width != 1));
        if !long(&shape).ends_with(&long(&page.shape)) {
            return Ok(None);
        }
        let name = fields["name"].as_str().map(str::to_owned);
        Ok(Some(Self { shape, names, name, is_truncated: fields["truncated"] == true }))
    }

    /// Returns how many planes like those of `page` it has.
    pub(super) fn depth(&self, page: &Page) -> u64 {
        self.shape.iter().copied().fold(1, u64::saturating_mul) / page.plane_len()
    }
}

/// Returns the long axes that count the planes of an ImageJ stack, if one of them is time or
/// channels. `order` names them, fastest first.
fn hyperstack(
    [images, frames, slices, channels]: [Option<u64>; 4],
    order: &str,
) -> Option<Vec<(Axis, u64)>> {
    let [frames, channels] = [frames, channels].map(|count| count.unwrap_or(1).max(1));
    let frame_count = frames.saturating_mul(channels);
    let slices = slices.or(images.map(|images| images / frame_count)).unwrap_or(1);
    let mut axes = vec![(Axis::T, frames), (Axis::Z, slices), (Axis::C, channels)];
    axes.retain(|&(_, len)| len > 1);
    axes.sort_by_key(|(axis, _)| std::cmp::Reverse(order.to_lowercase().find(&axis.to_string())));
    (frame_count > 1).then_some(axes)
}
