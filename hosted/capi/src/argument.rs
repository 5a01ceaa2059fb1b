//! The pointers that C passes, each checked for null and alignment before it is followed.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

use bytemuck::Pod;
use gabion::{Error, Result};

/// The most bytes that any version of an option struct will have.
const MAX_OPTIONS_BYTES: usize = 4096;

pub(crate) fn refusal(problem: impl Into<String>) -> Error {
    Error::Usage(problem.into())
}

/// Checks the address of the `count` values that the argument `name` points to, and returns it.
#[inline]
fn check<T>(pointer: *const T, count: usize, name: &str) -> Result<*mut T> {
    match count.checked_mul(size_of::<T>()).map(isize::try_from) {
        Some(Ok(0)) => Ok(ptr::dangling_mut()),
        Some(Ok(_)) if pointer.is_null() => Err(bad_argument(name, "is null")),
        Some(Ok(_)) if pointer.is_aligned() => Ok(pointer.cast_mut()),
        Some(Ok(_)) => Err(bad_argument(name, "is misaligned")),
        _ => Err(bad_argument(name, &format!("cannot have a length of {count}"))),
    }
}

#[cold]
fn bad_argument(name: &str, problem: &str) -> Error {
    refusal(format!("`{name}` {problem}"))
}

pub(crate) fn callback<F>(function: Option<F>, name: &str) -> Result<F> {
    function.ok_or_else(|| bad_argument(name, "is null"))
}

/// A `const T *`, to values that stay unchanged for `'a`.
#[repr(transparent)]
pub struct In<'a, T>(*const T, PhantomData<&'a T>);

impl<'a, T> In<'a, T> {
    #[inline]
    pub(crate) fn get(&self, name: &str) -> Result<&'a T> {
        self.slice(1, name).map(|values| &values[0])
    }

    #[inline]
    pub(crate) fn slice(&self, count: usize, name: &str) -> Result<&'a [T]> {
        // SAFETY: The caller's promise, for the count that it gave with the pointer.
        check(self.0, count, name).map(|start| unsafe { slice::from_raw_parts(start, count) })
    }
}

impl<'a, T> From<&'a [T]> for In<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self(values.as_ptr(), PhantomData)
    }
}

impl<'a> In<'a, c_void> {
    #[inline]
    pub(crate) fn bytes(&self, count: usize, name: &str) -> Result<&'a [u8]> {
        In(self.0.cast(), PhantomData).slice(count, name)
    }
}

impl<'a> In<'a, c_char> {
    fn string(&self) -> Option<&'a CStr> {
        if self.0.is_null() {
            return None;
        }
        // SAFETY: The caller's promise.
        Some(unsafe { CStr::from_ptr(self.0) })
    }

    pub(crate) fn optional_path(&self) -> Option<&'a Path> {
        self.string().map(|text| OsStr::from_bytes(text.to_bytes()).as_ref())
    }

    pub(crate) fn path(&self, name: &str) -> Result<&'a Path> {
        callback(self.optional_path(), name)
    }

    pub(crate) fn text(&self, name: &str) -> Result<&'a str> {
        self.path(name)?.to_str().ok_or_else(|| refusal(format!("`{name}` is not UTF-8")))
    }

    pub(crate) fn message(&self) -> String {
        self.string().unwrap_or(c"no reason was given").to_string_lossy().into_owned()
    }
}

/// A struct that starts with its size as a `size_t`, and whose fields default to zero.
///
/// # Safety
/// Any bytes must be a valid value, and the struct must not end in padding.
pub(crate) unsafe trait Growable {}

impl<T> In<'_, T> {
    /// Copies the options, which may come from an older or a newer header. Null gives the defaults.
    pub(crate) fn options(&self, name: &str) -> Result<T>
    where
        T: Growable,
    {
        // SAFETY: Zero is valid for a growable struct.
        let mut options: T = unsafe { std::mem::zeroed() };
        if self.0.is_null() {
            return Ok(options);
        }
        let size = *In::<usize>(self.0.cast(), PhantomData).get(name)?;
        if !(size_of::<usize>()..=MAX_OPTIONS_BYTES).contains(&size) {
            return Err(refusal(format!("`{name}->size` is {size}, and not the struct's sizeof")));
        }
        let known = size.min(size_of::<T>());
        let rest = In::<u8>(self.0.cast::<u8>().wrapping_add(known), PhantomData);
        if rest.slice(size - known, name)?.iter().any(|&byte| byte != 0) {
            return Err(refusal(format!("`{name}` sets a field that this library does not know")));
        }
        // SAFETY: Both structs have at least `known` bytes, and any bytes are valid.
        unsafe { ptr::copy_nonoverlapping(self.0.cast::<u8>(), (&raw mut options).cast(), known) };
        Ok(options)
    }
}

/// Returns the option's value, unless it was left at zero.
pub(crate) fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// Applies `set` to `builder` if there is a `value`.
pub(crate) fn with<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

/// A `T *`, to memory that is only written, and that nobody else uses for `'a`.
#[repr(transparent)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T> Out<'_, T> {
    /// Stores what `make` returns. `make` does not run if the pointer is null or misaligned.
    pub(crate) fn put(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
        let place = check(self.0, 1, name)?;
        let value = make()?;
        // SAFETY: The caller's promise.
        unsafe { place.write(value) };
        Ok(())
    }
}

impl<T> Out<'_, *mut T> {
    /// Hands the caller a new handle, or null after an error.
    pub(crate) fn create(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.offer(name, || make().map(Some))
    }

    /// As [`Self::create`], where null is also an answer.
    pub(crate) fn offer(self, name: &str, make: impl FnOnce() -> Result<Option<T>>) -> Result<()> {
        Out(self.0, self.1).put(name, || Ok(ptr::null_mut()))?;
        self.put(name, || Ok(make()?.map(Box::new).map_or(ptr::null_mut(), Box::into_raw)))
    }
}

impl<'a, T> Out<'a, T> {
    /// Returns the room for `count` values, which C need not have initialized. It may be taken
    /// once.
    pub(crate) fn slice(&self, count: usize, name: &str) -> Result<&'a mut [MaybeUninit<T>]> {
        let start = check(self.0.cast::<MaybeUninit<T>>(), count, name)?;
        // SAFETY: The caller's promise, for the count that it gave with the pointer.
        Ok(unsafe { slice::from_raw_parts_mut(start, count) })
    }
}

impl<'a> Out<'a, c_void> {
    /// Returns the room for `count` bytes, which C need not have initialized. Each range may be
    /// taken once.
    #[inline]
    pub(crate) fn bytes(&self, count: usize, name: &str) -> Result<&'a mut [MaybeUninit<u8>]> {
        Out(self.0.cast(), PhantomData).slice(count, name)
    }

    /// As [`Self::bytes`], filled with zeros, for a call that needs a plain slice.
    pub(crate) fn zeroed(&self, count: usize, name: &str) -> Result<&'a mut [u8]> {
        let bytes = self.bytes(count, name)?;
        bytes.fill(MaybeUninit::new(0));
        // SAFETY: Every byte has just been written.
        Ok(unsafe { bytes.assume_init_mut() })
    }
}

/// A `void *`, to values that are read and changed, and that nobody else uses for `'a`.
#[repr(transparent)]
pub struct InOut<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<'a> InOut<'a, c_void> {
    /// Creates a null pointer, for a callback to replace.
    pub(crate) fn null() -> Self {
        Self(ptr::null_mut(), PhantomData)
    }

    /// Returns the `count` values. They may be taken once.
    pub(crate) fn values<T: Pod>(&self, count: usize, name: &str) -> Result<&'a mut [T]> {
        let start = check(self.0.cast::<T>(), count, name)?;
        // SAFETY: The caller's promise, for the count that it gave with the pointer.
        Ok(unsafe { slice::from_raw_parts_mut(start, count) })
    }
}

/// A handle that [`Out::create`] made, and that the caller now gives back.
#[repr(transparent)]
pub struct Owned<T>(*mut T);

impl<T> Owned<T> {
    /// Takes the handle over, unless `allow` refuses. The caller then keeps it.
    pub(crate) fn take_if(self, name: &str, allow: impl FnOnce(&T) -> Result<()>) -> Result<T> {
        allow(In(self.0, PhantomData).get(name)?)?;
        // SAFETY: The handle came from a box, and the caller has promised not to use it again.
        Ok(*unsafe { Box::from_raw(self.0) })
    }

    pub(crate) fn take(self, name: &str) -> Result<T> {
        self.take_if(name, |_| Ok(()))
    }
}

/// A `void *` that only the caller's callbacks follow.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Opaque(pub(crate) *mut c_void);

// SAFETY: The header says on which threads callbacks run, and the caller makes its data fit that.
unsafe impl Send for Opaque {}
// SAFETY: As above.
unsafe impl Sync for Opaque {}
