//! What ImageJ, OME, MetaMorph and tifffile say about a stack, in the directory of its first page.

use tiff::tags::Tag;

use super::calibration::{Calibration, gdal_scale};
use super::directory::Directory;
use super::metamorph;
use super::page::Page;
use super::spacing::Spacing;
use crate::Dtype;
use crate::coding::{Sample, Scale};
use crate::format::geometry::unit_named;
use crate::format::problem::{channels, time_series};
use crate::format::{Problem, StatedScale, json};

const ZEISS_LSM: Tag = Tag::Unknown(34_412);
const FLUOVIEW: Tag = Tag::Unknown(34_361);
/// How ImageJ's description starts.
const IMAGEJ: &str = "ImageJ=";

#[derive(Default)]
pub(super) struct Notes {
    /// The array that tifffile wrote.
    pub(super) array: Option<Array>,
    pub(super) is_ome: bool,
    /// Whether some page is not the plane with its number.
    pub(super) is_shuffled: bool,
    /// The number of planes that it promises for the whole file.
    pub(super) depth: Option<u64>,
    /// Whether its uint16 stand for int16.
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
        } else if text.starts_with('<') && text.ends_with("OME>") {
            Self::of_ome(&text)?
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

    /// What the samples of `page` stand for.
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
        require_one_volume(number("frames")?, number("channels")?)?;
        let mut notes =
            Self { depth: number("images")?.map(|count| count as u64), ..Self::default() };
        let unit = |key| get(key).or(get("unit")).and_then(unit_named);
        let size = |tag| directory.fraction(tag).map(|density| 1.0 / density.unwrap_or(1.0));
        let depth_size = number("spacing")?;
        if get("unit").is_some() || depth_size.is_some() {
            notes.spacing = Some(Spacing::new([
                (depth_size.unwrap_or(1.0), unit("zunit")),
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

    fn of_ome(text: &str) -> Result<Self, Problem> {
        let document = roxmltree::Document::parse(text)
            .map_err(|cause| format!("its OME-XML is damaged: {cause}"))?;
        let images =
            Vec::from_iter(document.descendants().filter(|node| node.has_tag_name("Pixels")));
        let image = match images[..] {
            [] => return Ok(Self::default()),
            [image] => image,
            _ => {
                let cause = format!("it holds {} OME images, and a volume is one", images.len());
                return Err(Problem::new(cause, "save each by itself, with `bfconvert -series`"));
            }
        };
        let number = |name: &str| image.attribute(name).and_then(|text| text.parse::<f64>().ok());
        require_one_volume(number("SizeT"), number("SizeC"))?;
        let lengths = ["Z", "Y", "X"].map(|axis| {
            let unit = image.attribute(&*format!("PhysicalSize{axis}Unit")).unwrap_or("um");
            (number(&format!("PhysicalSize{axis}")).unwrap_or(0.0), unit_named(unit))
        });
        let mut planes = image.children().filter(|node| node.has_tag_name("TiffData"));
        let is_shuffled = planes.any(|plane| {
            plane.attribute("IFD").unwrap_or("0") != plane.attribute("FirstZ").unwrap_or("0")
        });
        let is_calibrated = lengths.iter().any(|(size, _)| size.is_normal());
        Ok(Self {
            is_shuffled,
            is_ome: true,
            depth: number("SizeZ").map(|count| count as u64),
            spacing: is_calibrated.then(|| Spacing::new(lengths)),
            ..Self::default()
        })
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
    pub(super) name: Option<String>,
    /// Whether only its first plane has a directory.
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
        let axes = fields["axes"].as_str().unwrap_or_default();
        let width =
            |name| axes.chars().zip(&shape).find(|axis| axis.0 == name).map(|axis| *axis.1 as f64);
        require_one_volume(width('T'), width('C'))?;
        let long =
            |shape: &[u64]| Vec::from_iter(shape.iter().copied().filter(|&width| width != 1));
        if !long(&shape).ends_with(&long(&page.shape)) {
            return Ok(None);
        }
        let name = fields["name"].as_str().map(str::to_owned);
        Ok(Some(Self { shape, name, is_truncated: fields["truncated"] == true }))
    }

    /// How many planes like those of `page` it has.
    pub(super) fn depth(&self, page: &Page) -> u64 {
        self.shape.iter().copied().fold(1, u64::saturating_mul) / page.plane_len()
    }
}

fn require_one_volume(frames: Option<f64>, colours: Option<f64>) -> Result<(), Problem> {
    match (frames, colours) {
        (Some(count), _) if count > 1.0 => Err(time_series(count)),
        (_, Some(count)) if count > 1.0 => Err(Problem::new(
            channels(count).cause(),
            "save each channel by itself, or if they are slices, save it with the axes ZYX",
        )),
        _ => Ok(()),
    }
}
