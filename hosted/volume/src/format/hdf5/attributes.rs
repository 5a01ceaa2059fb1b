//! The attributes of an HDF5 object. Only those that are asked for are decoded, so the others may
//! be of any type.

use std::ops::Range;

use rust_hdf5::format::messages::attr_info::AttributeInfoMessage;
use rust_hdf5::format::messages::attribute::ATTR_FLAG_SPACE_SHARED;
use rust_hdf5::format::messages::attribute::ATTR_FLAG_TYPE_SHARED;
use rust_hdf5::format::messages::dataspace::DataspaceMessage;
use rust_hdf5::format::messages::datatype::DatatypeMessage;
use rust_hdf5::format::messages::{
    MSG_ATTR_INFO, MSG_ATTRIBUTE, MSG_DATASPACE, MSG_DATATYPE, MSG_FLAG_SHARED,
};

use super::element::Element;
use super::object::{DenseStorage, Object};
use crate::format::{Problem, packing};

/// An attribute's record starts with its heap ID, and goes on with the flags of its message.
const ID_RANGE: Range<usize> = 0..8;

pub(super) struct Attributes<'a> {
    object: &'a Object,
    messages: Vec<Vec<u8>>,
}

/// The parts of an attribute's message.
struct Parts<'a> {
    flags: u8,
    name: &'a [u8],
    datatype: &'a [u8],
    dataspace: &'a [u8],
    /// The values, and perhaps padding.
    data: &'a [u8],
}

impl<'a> Attributes<'a> {
    pub(super) fn of(object: &'a Object) -> Result<Self, Problem> {
        let file = &*object.file;
        let mut messages = Result::<Vec<_>, _>::from_iter(object.all(MSG_ATTRIBUTE))?;
        let Some(info) = object.first(MSG_ATTR_INFO)? else { return Ok(Self { object, messages }) };
        let (info, _) = AttributeInfoMessage::decode(&info, &file.context)?;
        if info.is_dense() {
            let storage =
                DenseStorage::read(file, info.fractal_heap_address, info.name_btree_address)?;
            for record in storage.records() {
                let is_shared =
                    record.get(ID_RANGE.end).is_some_and(|flags| flags & MSG_FLAG_SHARED != 0);
                messages.push(if is_shared {
                    object.shared_in_heap(MSG_ATTRIBUTE, &record[ID_RANGE])?
                } else {
                    storage.message(record, ID_RANGE)?
                });
            }
        }
        Ok(Self { object, messages })
    }

    fn find(&self, name: &str) -> Option<Parts<'_>> {
        let mut all = self.messages.iter().filter_map(|message| self.parts(message).ok());
        all.find(|parts| parts.name.strip_suffix(&[0]) == Some(name.as_bytes()))
    }

    fn parts<'m>(&self, message: &'m [u8]) -> Result<Parts<'m>, Problem> {
        let mut fields = self.object.file.fields(message);
        let (version, flags) = (fields.take(1)?[0], fields.take(1)?[0]);
        let lens = [fields.number(2)?, fields.number(2)?, fields.number(2)?];
        let character_set_bytes = usize::from(version >= 3);
        fields.take(character_set_bytes)?;
        let alignment = if version == 1 { 8 } else { 1 };
        let [name, datatype, dataspace] = lens.map(|len| {
            let padded = fields.take(len.next_multiple_of(alignment) as usize);
            padded.map(|padded| &padded[..len as usize])
        });
        let flags = if version == 1 { 0 } else { flags };
        Ok(Parts {
            flags,
            name: name?,
            datatype: datatype?,
            dataspace: dataspace?,
            data: fields.rest,
        })
    }

    /// Returns the strings of the attribute `name`, of any length, if it has at most a few.
    pub(super) fn texts(&self, name: &str) -> Option<Vec<String>> {
        const MAX_TEXT_COUNT: usize = 32;
        let file = &self.object.file;
        let (datatype, data) = self.values(&self.find(name)?).ok()?;
        let read = |stored: &[u8]| {
            let bytes = match datatype {
                DatatypeMessage::FixedString { .. } => stored.to_vec(),
                DatatypeMessage::VarLenString { .. } => {
                    let mut fields = file.fields(stored);
                    let len = fields.number(4).ok()?;
                    let address = fields.address().ok()?;
                    let index = fields.number(4).ok()?;
                    if len == 0 {
                        Vec::new()
                    } else {
                        file.heap_object(address, index as u32).ok()??
                    }
                }
                _ => return None,
            };
            Some(String::from_utf8_lossy(&bytes).trim_end_matches(['\0', ' ']).into())
        };
        data.chunks(datatype.element_size().max(1) as usize)
            .take(MAX_TEXT_COUNT)
            .map(read)
            .collect()
    }

    /// Returns the type of an attribute, and the bytes of its values.
    fn values<'m>(&self, parts: &Parts<'m>) -> Result<(DatatypeMessage, &'m [u8]), Problem> {
        let context = &self.object.file.context;
        let resolve = |shared_flag: u8, kind: u16, part: &[u8]| match parts.flags & shared_flag {
            0 => Ok(part.to_vec()),
            _ => self.object.shared(kind, part),
        };
        let datatype = resolve(ATTR_FLAG_TYPE_SHARED, MSG_DATATYPE, parts.datatype)?;
        let dataspace = resolve(ATTR_FLAG_SPACE_SHARED, MSG_DATASPACE, parts.dataspace)?;
        let (datatype, _) = DatatypeMessage::decode(&datatype, context)?;
        let (dataspace, _) = DataspaceMessage::decode(&dataspace, context)?;
        let count = dataspace.element_count().unwrap_or(u64::MAX);
        let len = count.saturating_mul(datatype.element_size().into());
        Ok((datatype, self.object.file.fields(parts.data).take(len as usize)?))
    }
}

impl packing::Attributes for Attributes<'_> {
    fn numbers(&self, name: &str) -> Option<Vec<f64>> {
        let parts = self.find(name)?;
        let numbers = self.values(&parts).and_then(|(datatype, data)| {
            let element = Element::of(&datatype)?;
            Ok(element.numbers(data.to_vec()))
        });
        Some(numbers.unwrap_or_default())
    }

    /// Reads only strings of a fixed length. Imaris keeps each character as a string of its own.
    fn text(&self, name: &str) -> Option<String> {
        let (datatype, data) = self.values(&self.find(name)?).ok()?;
        let DatatypeMessage::FixedString { .. } = datatype else { return None };
        Some(String::from_utf8_lossy(data).trim_end_matches(['\0', ' ']).into())
    }
}
