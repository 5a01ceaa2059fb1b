//! The attributes of an array, with xarray's ways of storing `_FillValue`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::format::packing;

pub(super) struct Attributes<'a> {
    pub(super) metadata: &'a Value,
    pub(super) own: &'a Value,
}

impl Attributes<'_> {
    /// Returns whether the array's fill value is xarray's `_FillValue`. In version 2, xarray keeps
    /// `_FillValue` as the array's fill value. Other programs name the axes as xarray does, and
    /// mean nothing by a fill value of 0.
    fn has_xarrays_fill(&self) -> bool {
        let has = |name| self.own.get(name).is_some();
        let is_meant = has("scale_factor") || self.metadata["fill_value"].as_f64() != Some(0.0);
        self.metadata["zarr_format"] == 2 && has("_ARRAY_DIMENSIONS") && is_meant
    }
}

impl packing::Attributes for Attributes<'_> {
    fn numbers(&self, name: &str) -> Option<Vec<f64>> {
        let value = match name {
            "_FillValue" if self.has_xarrays_fill() => &self.metadata["fill_value"],
            _ => self.own.get(name)?,
        };
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        Some(values.iter().filter_map(number).collect())
    }

    fn text(&self, name: &str) -> Option<String> {
        self.own[name].as_str().map(str::to_owned)
    }
}

/// Reads a number. In version 3, xarray writes a float's eight bytes in Base64.
fn number(value: &Value) -> Option<f64> {
    let Value::String(text) = value else { return value.as_f64() };
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    Some(f64::from_le_bytes(bytes.try_into().ok()?))
}
