//! Open files, and a subfile that is one or two of them.

use gabion_core::driver::io::checksums::{self, HEADER};
use gabion_core::driver::io::{Fault, Step, Transfer};

/// The number of an open file. Numbers are small, so they may index a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIndex(pub u32);

/// The calls on open files. Each future is polled until it is ready, without being woken.
#[expect(async_fn_in_trait, reason = "a future stays on the core that made it")]
pub trait Files {
    /// Reads some bytes from `offset` on, and returns their number, which is zero at the end of the
    /// file.
    async fn read(&self, file: FileIndex, offset: u64, into: &mut [u8]) -> Result<u64, Fault>;

    /// Writes some bytes at `offset`, and returns their number.
    async fn write(&self, file: FileIndex, offset: u64, from: &[u8]) -> Result<u64, Fault>;

    /// Sets the length of the file.
    async fn truncate(&self, file: FileIndex, bytes: u64) -> Result<(), Fault>;

    /// Returns the length of the file.
    async fn size(&self, file: FileIndex) -> Result<u64, Fault>;

    /// Puts the file on the medium.
    async fn sync(&self, file: FileIndex) -> Result<(), Fault>;

    /// Waits for this many microseconds. Long work calls it with zero now and then, so that other
    /// work gets a turn.
    async fn pause(&self, wait_us: u64);
}

/// A subfile, and its checksum file if it has one.
#[derive(Debug)]
pub struct Subfile<'a, F> {
    /// The storage in which both files are open.
    pub files: &'a F,
    /// The subfile.
    pub data: FileIndex,
    /// The subfile's checksum file.
    pub checksums: Option<FileIndex>,
}

impl<F: Files> Subfile<'_, F> {
    /// Fills `into` from `offset` on, with zeros past the end, and checks nothing. An error comes
    /// with the bytes that were read before it.
    pub async fn read_unchecked(&self, offset: u64, into: &mut [u8]) -> Result<(), (u64, Fault)> {
        read_all(self.files, self.data, offset, into).await
    }

    /// Returns the length of the subfile.
    pub async fn size(&self) -> Result<u64, Fault> {
        self.files.size(self.data).await
    }

    /// The length that the subfile or its checksums cover, whichever is greater.
    pub async fn coverage(&self) -> Result<u64, Fault> {
        let bytes = self.size().await?;
        let Some(checksums) = self.checksums else { return Ok(bytes) };
        Ok(bytes.max(checksums::covered_bytes(self.files.size(checksums).await?)))
    }

    /// Puts the subfile and its checksums on the medium.
    pub async fn sync(&self) -> Result<(), Fault> {
        if let Some(checksums) = self.checksums {
            self.files.sync(checksums).await?;
        }
        self.files.sync(self.data).await
    }

    /// Empties the checksum file, so that it stands for a subfile of zeros.
    pub async fn reset_checksums(&self) -> Result<(), Fault> {
        let Some(checksums) = self.checksums else { return Ok(()) };
        self.files.truncate(checksums, 0).await?;
        write_all(self.files, checksums, 0, &HEADER).await.map_err(|(_, fault)| fault)
    }

    /// Checks that the checksum file has the magic number and this build's version.
    pub async fn check_header(&self) -> Result<(), Fault> {
        let Some(checksums) = self.checksums else { return Ok(()) };
        let mut header = [0; HEADER.len()];
        read_all(self.files, checksums, 0, &mut header).await.map_err(|(_, fault)| fault)?;
        if header == HEADER { Ok(()) } else { Err(Fault::ChecksumFile) }
    }
}

/// Fills `into`, with zeros past the end. An error comes with the bytes that were read before it.
pub(super) async fn read_all(
    files: &impl Files,
    file: FileIndex,
    offset: u64,
    into: &mut [u8],
) -> Result<(), (u64, Fault)> {
    let mut transfer = Transfer::read(into.len() as u64);
    loop {
        let done_bytes = transfer.done_bytes();
        let rest = &mut into[done_bytes as usize..];
        match transfer.handle_result(files.read(file, offset + done_bytes, rest).await) {
            Step::Resume(0) => {}
            Step::Resume(wait_us) => files.pause(wait_us).await,
            Step::ZeroRest => {
                rest.fill(0);
                return Ok(());
            }
            Step::Done(outcome) => return outcome.map_err(|fault| (transfer.done_bytes(), fault)),
        }
    }
}

/// Writes all of `from`. An error comes with the bytes that were written before it.
pub(super) async fn write_all(
    files: &impl Files,
    file: FileIndex,
    offset: u64,
    from: &[u8],
) -> Result<(), (u64, Fault)> {
    let mut transfer = Transfer::write(from.len() as u64);
    loop {
        let done_bytes = transfer.done_bytes();
        let result = files.write(file, offset + done_bytes, &from[done_bytes as usize..]).await;
        if let Step::Done(outcome) = transfer.handle_result(result) {
            return outcome.map_err(|fault| (transfer.done_bytes(), fault));
        }
    }
}
