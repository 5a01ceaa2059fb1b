//! A position in a file, for code that wants a stream.

use std::io::{self, SeekFrom};

use gabion_core::io::MAX_FILE_BYTES;

use crate::io::File;
use crate::{Error, Result};

/// A stream over a [`File`], with the traits of `std::io` and of `embedded-io`. It does not buffer.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    file: &'a File,
    position: u64,
}

impl File {
    /// Creates a stream over the file that starts at offset 0.
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { file: self, position: 0 }
    }
}

impl embedded_io::Error for Error {
    fn kind(&self) -> embedded_io::ErrorKind {
        match self {
            Self::File { cause, .. } => cause.kind().into(),
            _ => embedded_io::ErrorKind::Other,
        }
    }
}

impl embedded_io::ErrorType for Cursor<'_> {
    type Error = Error;
}

impl embedded_io::Read for Cursor<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize> {
        // Another rank may have changed the length since the last call.
        let len = self.file.size()?.saturating_sub(self.position).min(bytes.len() as u64);
        self.file.read_at(self.position, &mut bytes[..len as usize])?;
        self.position += len;
        Ok(len as usize)
    }
}

impl embedded_io::Write for Cursor<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.file.write_at(self.position, bytes)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl embedded_io::Seek for Cursor<'_> {
    fn seek(&mut self, target: embedded_io::SeekFrom) -> Result<u64> {
        let position = match target {
            embedded_io::SeekFrom::Start(position) => Some(position),
            embedded_io::SeekFrom::Current(step) => self.position.checked_add_signed(step),
            embedded_io::SeekFrom::End(step) => self.file.size()?.checked_add_signed(step),
        };
        let refusal =
            || Error::file("seek in", self.file.path(), io::ErrorKind::InvalidInput.into());
        self.position =
            position.filter(|&position| position <= MAX_FILE_BYTES).ok_or_else(refusal)?;
        Ok(self.position)
    }
}

impl io::Read for Cursor<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok(embedded_io::Read::read(self, bytes)?)
    }
}

impl io::Write for Cursor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(embedded_io::Write::write(self, bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Seek for Cursor<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        Ok(embedded_io::Seek::seek(self, target.into())?)
    }
}
