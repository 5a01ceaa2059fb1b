//! What ImageJ, OME and tifffile write into the description of a first page.

use tiff::decoder::Decoder;
use tiff::decoder::ifd::Value;
use tiff::tags::Tag;

use super::page::{Page, Stream};
use crate::format::geometry::unit_named;
use crate::format::{Geometry, Problem, channels, time_series};

const MAX_TEXT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Notes {
    /// The array that tifffile wrote.
    pub(super) shape: Option<Vec<u64>>,
    pub(super) is_ome: bool,
    /// Whether some page is not the plane with its number.
    pub(super) is_shuffled: bool,
    depth: Option<u64>,
    /// Along z, y and x, each with its unit.
    lengths: Option<[(f64, Option<f64>); 3]>,
}

impl Notes {
    pub(super) fn of(decoder: &mut Decoder<Stream<'_>>) -> Result<Self, Problem> {
        let mut tags = decoder.image_ifd();
        if tags.find_entry(Tag::Unknown(34_412)).is_some() {
            return Err("it is a Zeiss LSM file, whose pages may be channels or times".into());
        }
        let len = tags.find_entry(Tag::ImageDescription).map_or(0, |entry| entry.count());
        let mut bytes = vec![0; len.min(MAX_TEXT_BYTES) as usize];
        tags.find_tag_bytes(Tag::ImageDescription, &mut bytes, 0)?;
        let text = String::from_utf8_lossy(&bytes);
        match text.trim_matches(|c: char| c == '\0' || c.is_whitespace()) {
            text if text.starts_with("ImageJ=") => Self::of_imagej(text, decoder),
            text if text.starts_with('<') && text.ends_with("OME>") => Self::of_ome(text),
            text => Self::of_tifffile(text, &Page::of(decoder)?),
        }
    }

    fn of_imagej(text: &str, decoder: &mut Decoder<Stream<'_>>) -> Result<Self, Problem> {
        let get = |key: &str| {
            let mut fields = text.lines().filter_map(|line| line.split_once('='));
            fields.find(|field| field.0.trim() == key).map(|field| field.1.trim())
        };
        let number = |key| {
            get(key)
                .map(|text| {
                    text.parse::<f64>().map_err(|_| format!("ImageJ's {key} cannot be {text:?}"))
                })
                .transpose()
        };
        require_one_volume(number("frames")?, number("channels")?)?;
        let unit = |key| get(key).or(get("unit")).and_then(unit_named);
        let mut size = |tag| match decoder.find_tag(tag) {
            Ok(Some(Value::Rational(count, length))) => f64::from(length) / f64::from(count),
            _ => 1.0,
        };
        let (z, y, x) = (number("spacing")?, size(Tag::YResolution), size(Tag::XResolution));
        let lengths = [(z.unwrap_or(1.0), unit("zunit")), (y, unit("yunit")), (x, unit("unit"))];
        let is_calibrated = get("unit").is_some() || z.is_some();
        let depth = number("images")?.map(|count| count as u64);
        Ok(Self { depth, lengths: is_calibrated.then_some(lengths), ..Self::default() })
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
                return Err(
                    format!("it holds {} OME images, and a volume is one", images.len()).into()
                );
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
        Ok(Self {
            shape: None,
            is_shuffled,
            is_ome: true,
            depth: number("SizeZ").map(|count| count as u64),
            lengths: Some(lengths),
        })
    }

    /// A program that crops a file may keep its description, so one that does not fit is left aside.
    fn of_tifffile(text: &str, page: &Page) -> Result<Self, Problem> {
        #[derive(serde::Deserialize)]
        struct Shaped {
            shape: Vec<u64>,
            #[serde(default)]
            axes: String,
        }
        let Ok(Shaped { shape, axes }) = serde_json::from_str(text) else {
            return Ok(Self::default());
        };
        let width =
            |name| axes.chars().zip(&shape).find(|axis| axis.0 == name).map(|axis| *axis.1 as f64);
        require_one_volume(width('T'), width('C'))?;
        let long =
            |shape: &[u64]| Vec::from_iter(shape.iter().copied().filter(|&width| width != 1));
        Ok(Self {
            shape: long(&shape).ends_with(&long(&page.shape)).then_some(shape),
            ..Self::default()
        })
    }

    /// The number of pages that it promises.
    pub(super) fn depth(&self, page: &Page) -> Option<u64> {
        let len = self
            .shape
            .as_ref()
            .map(|shape| shape.iter().fold(1, |all: u64, &width| all.saturating_mul(width)));
        self.depth.or(len.and_then(|len| len.checked_div(page.shape[0] * page.shape[1])))
    }

    pub(super) fn geometry(&self, axis_count: usize) -> Geometry {
        self.lengths.map(|all| Geometry::of_lengths(&all[3 - axis_count..])).unwrap_or_default()
    }
}

fn require_one_volume(frames: Option<f64>, colours: Option<f64>) -> Result<(), Problem> {
    match (frames, colours) {
        (Some(count), _) if count > 1.0 => Err(time_series(count)),
        (_, Some(count)) if count > 1.0 => {
            Err(format!("{}; if they are slices, save it with the axes ZYX", channels(count))
                .into())
        }
        _ => Ok(()),
    }
}
