//! The options of a call, as the package hands them over: a dict, in which `None` asks for the
//! default.

use std::fmt::Display;
use std::str::FromStr;

use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

#[derive(FromPyObject)]
pub(crate) struct Options<'py>(Bound<'py, PyDict>);

impl<'py> Options<'py> {
    pub(crate) fn py(&self) -> Python<'py> {
        self.0.py()
    }

    pub(crate) fn optional<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        let Some(value) = self.0.get_item(name)?.filter(|value| !value.is_none()) else {
            return Ok(None);
        };
        let refusal = |cause: PyErr| {
            if cause.is_instance_of::<PyOverflowError>(self.py()) {
                return PyValueError::new_err(format!("{name}={value:?} is out of range"));
            }
            PyTypeError::new_err(format!("{name}={value:?}: {}", cause.value(self.py())))
        };
        value.extract::<T>().map(Some).map_err(|cause| refusal(cause.into()))
    }

    pub(crate) fn required<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        self.optional(name)?.ok_or_else(|| PyTypeError::new_err(format!("{name} cannot be None")))
    }

    /// Returns an option that comes as the text that the command takes for it.
    pub(crate) fn optional_text<T: FromStr<Err: Display>>(
        &self,
        name: &str,
    ) -> PyResult<Option<T>> {
        self.optional::<String>(name)?.map(|text| parse(name, &text)).transpose()
    }

    pub(crate) fn required_text<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<T> {
        parse(name, &self.required::<String>(name)?)
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> PyResult<T> {
    text.parse().map_err(|cause| PyValueError::new_err(format!("{name}={text:?}: {cause}")))
}

/// Gives a builder an option, if that has a value.
pub(crate) trait With: Sized {
    fn with_some<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<B> With for B {}
