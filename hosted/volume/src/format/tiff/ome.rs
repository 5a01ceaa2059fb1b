//! The OME-XML that describes an OME-TIFF: its axes, and the file and directory of each plane.

use std::collections::HashMap;
use std::fmt::Write;
use std::io::Read;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node};
use tiff::tags::Tag;

use super::directory::{MAX_DIRECTORY_COUNT, MAX_TEXT_BYTES, TiffFile, is_tiff};
use super::page::first_image;
use super::spacing::Spacing;
use crate::format::{Problem, seconds_in};
use crate::metadata::Channel;
use crate::region::{C, T, X, Y, Z};
use crate::{Axis, Dtype, Metadata, Unit};

const SCHEMA: &str = "http://www.openmicroscopy.org/Schemas/OME/2016-06";

pub(super) fn is_description(text: &str) -> bool {
    text.starts_with('<') && text.ends_with("OME>")
}

/// Returns whether a file with this `start` is OME-XML by itself, as a `.companion.ome` is.
pub(in crate::format) fn is_companion(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&start[..start.len().min(1024)]);
    text.trim_start_matches('\u{feff}').starts_with('<') && text.contains("<OME")
}

/// Where a plane lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plane {
    /// Its index among the other files, or `None` for the file that was named.
    pub(super) file: Option<u32>,
    pub(super) directory: u32,
}

pub(super) struct Image {
    /// The long axes that count the planes, slowest first.
    pub(super) leading: Vec<(Axis, u64)>,
    pub(super) plane_count: Option<u64>,
    pub(super) spacing: Option<Spacing>,
    pub(super) time_step_seconds: Option<f64>,
    pub(super) channels: Vec<Channel>,
    pub(super) other_files: Vec<PathBuf>,
    /// Where each plane lies, in C order. It is empty where the description lists none.
    pub(super) planes: Vec<Option<Plane>>,
    /// The file with the description, if that is not the one that was named.
    pub(super) metadata_file: Option<PathBuf>,
}

fn parse(text: &str) -> Result<Document<'_>, Problem> {
    Ok(Document::parse(text).map_err(|cause| format!("its OME-XML is damaged: {cause}"))?)
}

/// Returns the description in the file at `path`, which is OME-XML or a TIFF.
fn read_description(path: &Path) -> Result<String, Problem> {
    let mut file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    (&mut file).take(4).read_to_end(&mut bytes)?;
    if is_tiff(&bytes) {
        return first_image(&TiffFile::open(path)?)?.text(Tag::ImageDescription);
    }
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn count(node: Node<'_, '_>, name: &str) -> Result<Option<u64>, Problem> {
    let parse =
        |text: &str| text.trim().parse().map_err(|_| format!("OME's {name} cannot be {text:?}"));
    Ok(node.attribute(name).map(parse).transpose()?)
}

impl Image {
    /// Reads the description `text` of the file at `path`. `None` if that describes no image.
    pub(super) fn parse(text: &str, path: &Path) -> Result<Option<Self>, Problem> {
        let document = parse(text)?;
        let own_id = document.root_element().attribute("UUID");
        let link = document.descendants().find(|node| node.has_tag_name("BinaryOnly"));
        let Some(name) = link.and_then(|link| link.attribute("MetadataFile")) else {
            return Self::of(&document, path, own_id);
        };
        let metadata_file = path.with_file_name(name);
        if !metadata_file.is_file() {
            let cause = format!("its OME description is in {name:?}, which is missing");
            return Err(Problem::new(cause, "put that file beside it"));
        }
        let text = read_description(&metadata_file)
            .map_err(|problem| problem.within(format!("in {name:?}")))?;
        let image = Self::of(&parse(&text)?, path, own_id)?;
        Ok(image.map(|image| Self { metadata_file: Some(metadata_file), ..image }))
    }

    fn of(
        document: &Document<'_>,
        path: &Path,
        own_id: Option<&str>,
    ) -> Result<Option<Self>, Problem> {
        let images =
            Vec::from_iter(document.descendants().filter(|node| node.has_tag_name("Pixels")));
        let pixels = match images[..] {
            [] => return Ok(None),
            [pixels] => pixels,
            _ => {
                let cause = format!("it holds {} OME images, and a volume is one", images.len());
                return Err(Problem::new(cause, "save each by itself, with `bfconvert -series`"));
            }
        };
        let number = |name: &str| pixels.attribute(name).and_then(|text| text.parse::<f64>().ok());
        let order = pixels.attribute("DimensionOrder").unwrap_or("XYZCT");
        let mut leading = Vec::new();
        for (axis, letter) in [(Axis::T, 'T'), (Axis::C, 'C'), (Axis::Z, 'Z')] {
            let len = count(pixels, &format!("Size{letter}"))?.unwrap_or(1);
            leading.extend((len > 1).then_some((order.find(letter), axis, len)));
        }
        leading.sort_by_key(|&(position, ..)| std::cmp::Reverse(position));
        let leading = Vec::from_iter(leading.into_iter().map(|(_, axis, len)| (axis, len)));
        let plane_count = leading.iter().map(|&(_, len)| len).fold(1, u64::saturating_mul);

        let lengths = ["Z", "Y", "X"].map(|axis| {
            let unit = pixels.attribute(&*format!("PhysicalSize{axis}Unit")).unwrap_or("um");
            (number(&format!("PhysicalSize{axis}")).unwrap_or(0.0), Unit::named(unit))
        });
        let time_unit_seconds = seconds_in(pixels.attribute("TimeIncrementUnit").unwrap_or("s"));
        let channel = |node: Node<'_, '_>| Channel {
            name: node.attribute("Name").map(str::to_owned),
            ..Channel::default()
        };
        let mut image = Self {
            plane_count: (plane_count > 1 || pixels.has_attribute("SizeZ")).then_some(plane_count),
            leading,
            spacing: lengths
                .iter()
                .any(|(size, _)| size.is_normal())
                .then(|| Spacing::new(lengths)),
            time_step_seconds: number("TimeIncrement")
                .zip(time_unit_seconds)
                .map(|(step, seconds)| step * seconds)
                .filter(|step| step.is_normal()),
            channels: pixels
                .children()
                .filter(|node| node.has_tag_name("Channel"))
                .map(channel)
                .collect(),
            other_files: Vec::new(),
            planes: Vec::new(),
            metadata_file: None,
        };
        image.list_planes(pixels, path, own_id)?;
        Ok(Some(image))
    }

    /// Reads the `TiffData` of `pixels`. The file at `path` has the identifier `own_id`.
    fn list_planes(
        &mut self,
        pixels: Node<'_, '_>,
        path: &Path,
        own_id: Option<&str>,
    ) -> Result<(), Problem> {
        let plane_count = self.plane_count.unwrap_or(1);
        if plane_count > MAX_DIRECTORY_COUNT as u64 {
            return Err(format!("it has over {MAX_DIRECTORY_COUNT} planes").into());
        }
        let mut file_indices = HashMap::new();
        let mut listed_count = 0;
        for data in pixels.children().filter(|node| node.has_tag_name("TiffData")) {
            let id = data.children().find(|node| node.has_tag_name("UUID"));
            let is_own = |id: &Node<'_, '_>| own_id.is_some() && id.text().map(str::trim) == own_id;
            let name = id.filter(|id| !is_own(id)).and_then(|id| id.attribute("FileName"));
            let file = name.filter(|&name| path.file_name() != Some(name.as_ref())).map(|name| {
                *file_indices.entry(name).or_insert_with(|| {
                    self.other_files.push(path.with_file_name(name));
                    self.other_files.len() as u32 - 1
                })
            });
            let mut first = 0;
            for &(axis, len) in &self.leading {
                let index =
                    count(data, &format!("First{}", axis.to_string().to_uppercase()))?.unwrap_or(0);
                if index >= len {
                    return Err(format!(
                        "its OME description has a plane at {axis} = {index}, of {len}"
                    )
                    .into());
                }
                first = first * len + index;
            }
            let directory = count(data, "IFD")?;
            let usual_count = if directory.is_some() { 1 } else { plane_count };
            let own_count = count(data, "PlaneCount")?
                .or(count(data, "NumPlanes")?)
                .unwrap_or(usual_count)
                .min(plane_count - first);
            listed_count += own_count;
            if listed_count > 8 * MAX_DIRECTORY_COUNT as u64 {
                return Err("its OME description lists its planes many times over".into());
            }
            self.planes.resize(plane_count as usize, None);
            for step in 0..own_count {
                let directory =
                    directory.unwrap_or(0).saturating_add(step).try_into().unwrap_or(u32::MAX);
                self.planes[(first + step) as usize] = Some(Plane { file, directory });
            }
        }
        Ok(())
    }

    pub(super) fn has_other_files(&self) -> bool {
        !self.other_files.is_empty()
    }

    /// Returns whether some plane is not the page with its number.
    pub(super) fn is_scattered(&self) -> bool {
        let is_in_turn = |(directory, plane): (u32, &Option<Plane>)| {
            plane.is_none_or(|plane| plane.directory == directory)
        };
        // A file that was renamed still calls itself by its old name.
        let is_renamed = matches!(&self.other_files[..], [only] if !only.exists())
            && self.planes.iter().flatten().all(|plane| plane.file.is_some());
        let has_others = self.has_other_files() && !is_renamed;
        has_others || self.metadata_file.is_some() || !(0..).zip(&self.planes).all(is_in_turn)
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text
        .chars()
        .filter(|&letter| !letter.is_control() && letter != '\u{fffe}' && letter != '\u{ffff}')
    {
        match letter {
            ' '..='~' if !"&<>\"'".contains(letter) => escaped.push(letter),
            _ => write!(escaped, "&#{};", u32::from(letter)).expect("a string takes any text"),
        }
    }
    escaped
}

/// Returns the description of a volume whose planes follow each other in the order of the `leading`
/// slots.
pub(super) fn describe(metadata: &Metadata, leading: [usize; 3]) -> Result<String, Problem> {
    let pixel_type = match metadata.dtype {
        Dtype::Bool => "uint8".into(),
        Dtype::F32 => "float".into(),
        Dtype::F64 => "double".into(),
        Dtype::I64 | Dtype::U64 => {
            return Err("OME-TIFF has no 64-bit integers; add the step cast, or write .tif".into());
        }
        other => other.to_string(),
    };
    let shape = metadata.full_shape();
    let order = String::from_iter(leading.iter().rev().map(|&slot| ['T', 'C', 'Z'][slot]));
    let mut pixels = format!(
        "DimensionOrder=\"XY{order}\" Type=\"{pixel_type}\" BigEndian=\"{}\"",
        cfg!(target_endian = "big")
    );
    for (letter, slot) in [('X', X), ('Y', Y), ('Z', Z), ('C', C), ('T', T)] {
        pixels += &format!(" Size{letter}=\"{}\"", shape[slot]);
    }
    for (count, letter) in ['X', 'Y', 'Z'].into_iter().enumerate() {
        if let Some(size) = metadata.geometry.size_from_end(count) {
            let unit = escape(metadata.unit().map_or("reference frame", Unit::symbol));
            pixels +=
                &format!(" PhysicalSize{letter}=\"{size}\" PhysicalSize{letter}Unit=\"{unit}\"");
        }
    }
    if let Some(seconds) = metadata.time_step_seconds {
        pixels += &format!(" TimeIncrement=\"{seconds}\" TimeIncrementUnit=\"s\"");
    }
    let channels = String::from_iter((0..shape[C] as usize).map(|index| {
        let name = metadata.channels.get(index).and_then(|channel| channel.name.as_deref());
        let name = name.map_or(String::new(), |name| format!(" Name=\"{}\"", escape(name)));
        format!("<Channel ID=\"Channel:0:{index}\" SamplesPerPixel=\"1\"{name}/>")
    }));
    let plane_count = shape[T] * shape[C] * shape[Z];
    Ok(format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?><OME xmlns=\"{SCHEMA}\" Creator=\"Gabion\">\
        <Image ID=\"Image:0\"><Pixels ID=\"Pixels:0\" {pixels}>{channels}\
        <TiffData IFD=\"0\" PlaneCount=\"{plane_count}\"/></Pixels></Image></OME>"
    ))
}
