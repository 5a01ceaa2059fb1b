//! The names that a client may ask an IOC to open.

use crate::io::Fault;

/// A path that stays below the storage's root, provided that the storage follows no link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a>(&'a [u8]);

impl<'a> Name<'a> {
    /// The longest name.
    pub const MAX_BYTES: usize = 1024;

    /// Checks a path whose parts are joined by `/`.
    ///
    /// # Errors
    /// [`Fault::BadName`] if it is too long or holds a zero, or a part is empty, `.` or `..`.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Fault> {
        let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
        let is_valid = bytes.len() <= Self::MAX_BYTES && Self(bytes).parts().all(is_plain);
        if is_valid { Ok(Self(bytes)) } else { Err(Fault::BadName) }
    }

    /// Returns the folders that lead to the file, from the root on.
    pub fn folders(self) -> impl Iterator<Item = &'a [u8]> {
        let mut parts = self.parts();
        parts.next_back();
        parts
    }

    /// Returns the last part.
    pub fn file(self) -> &'a [u8] {
        self.parts().next_back().unwrap_or_default()
    }

    fn parts(self) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == b'/')
    }
}
