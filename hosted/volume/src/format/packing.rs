//! The attributes with which netCDF and xarray say what stored numbers stand for.

use super::StatedScale;
use crate::Dtype;
use crate::coding::Scale;

/// The most attributes that a warning names.
const MAX_PHRASE_COUNT: usize = 4;

/// The attributes of an array, in any format.
pub(super) trait Attributes {
    /// Returns the values of the attribute `name`, if it exists. There are none unless they are
    /// numbers.
    fn numbers(&self, name: &str) -> Option<Vec<f64>>;

    /// Returns the text of the attribute `name`, if it has one that can be read.
    fn text(&self, name: &str) -> Option<String>;
}

/// Finds the scale of an array whose stored numbers have this `dtype`.
pub(super) fn stated_scale(attributes: &impl Attributes, dtype: Dtype) -> Option<StatedScale> {
    let single = |name: &str, default: f64| match attributes.numbers(name).as_deref() {
        None => Some(default),
        Some(&[value]) if value.is_finite() => Some(value),
        Some(_) => None,
    };
    let (Some(slope), Some(intercept)) = (single("scale_factor", 1.0), single("add_offset", 0.0))
    else {
        let statement = "its scale_factor or add_offset is not one number".into();
        return Some(StatedScale { statement, scale: None });
    };
    let mut scale = Scale::new(slope, intercept);
    let mut phrases = Vec::new();
    if (slope, intercept) != (1.0, 0.0) {
        phrases.push(format!("the scale_factor {slope} and the add_offset {intercept}"));
    }
    let is_signed = matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64);
    let is_denied = attributes.text("_Unsigned").is_some_and(|text| text.to_lowercase() == "false");
    if is_signed && attributes.numbers("_Unsigned").is_some() && !is_denied {
        scale.unsigned_span = 256_f64.powi(dtype.bytes() as i32);
        phrases.push("the mark _Unsigned".into());
    }
    for name in ["_FillValue", "missing_value"] {
        for value in attributes.numbers(name).into_iter().flatten().filter(|value| !value.is_nan())
        {
            // An attribute may be more precise than the array.
            scale.missing.push(if dtype == Dtype::F32 { f64::from(value as f32) } else { value });
            phrases.push(format!("the {name} {value}"));
        }
    }
    if phrases.is_empty() {
        return None;
    }
    phrases.truncate(MAX_PHRASE_COUNT);
    Some(StatedScale {
        statement: format!("it has {}", phrases.join(", and ")),
        scale: Some(scale),
    })
}
