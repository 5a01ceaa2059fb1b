//! An I/O concentrator for one subfile in RAM, without `std` or an allocator.

#![no_std]

use gabion_core::driver::io::{Fault, Op, Queue, Reply, Request};

const DISK_BYTES: usize = 4096;
const ENOSPC: u16 = 28;

/// The storage, and the requests that wait for it. Each comes with its buffer.
#[derive(Debug)]
pub struct RamDisk<'a> {
    queue: Queue<&'a mut [u8], 8>,
    bytes: heapless::Vec<u8, DISK_BYTES>,
}

impl<'a> RamDisk<'a> {
    /// An empty disk.
    pub const EMPTY: Self = Self { queue: Queue::new(), bytes: heapless::Vec::new() };

    /// Takes a request. A full queue gives the buffer back.
    pub fn submit(&mut self, request: Request, buffer: &'a mut [u8]) -> Result<(), &'a mut [u8]> {
        self.queue.handle_request(request, buffer, 0)
    }

    /// Serves one request. With slower storage, many tickets would be out at once: the queue holds
    /// back only the requests that conflict with them.
    pub fn serve(&mut self) -> Option<Reply> {
        let (ticket, buffer) = self.queue.poll_ready(0)?;
        let request = ticket.request();
        let is_sized = request.transfer_bytes() == buffer.len() as u64;
        let outcome = if is_sized { self.perform(request.op(), buffer) } else { Err(Fault::Range) };
        self.queue.handle_done(ticket, 0);
        Some(Reply { id: request.id(), outcome })
    }

    fn perform(&mut self, op: Op, buffer: &mut [u8]) -> Result<u64, Fault> {
        let size = self.bytes.len() as u64;
        match op {
            Op::Read { offset, bytes } => {
                let stored =
                    &self.bytes[offset.min(size) as usize..(offset + bytes).min(size) as usize];
                buffer.fill(0);
                buffer[..stored.len()].copy_from_slice(stored);
                Ok(bytes)
            }
            Op::Write { offset, bytes } => {
                self.resize(size.max(offset + bytes))?;
                self.bytes[offset as usize..][..buffer.len()].copy_from_slice(buffer);
                Ok(bytes)
            }
            Op::Truncate { bytes } => self.resize(bytes).map(|()| 0),
            Op::Size => Ok(size),
            Op::Sync => Ok(0),
            _ => Err(Fault::UnknownRequest),
        }
    }

    fn resize(&mut self, bytes: u64) -> Result<(), Fault> {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        self.bytes.resize(bytes, 0).map_err(|_| Fault::Storage(ENOSPC))
    }
}

#[test]
fn a_read_sees_the_write_before_it_and_a_full_disk_is_an_answer() {
    let (mut written, mut read, mut excess) = (*b"abc", [9; 5], [0]);
    let requests: [(_, &mut [u8]); 3] = [
        (Op::Write { offset: 1, bytes: 3 }, &mut written),
        (Op::Read { offset: 0, bytes: 5 }, &mut read),
        (Op::Write { offset: DISK_BYTES as u64, bytes: 1 }, &mut excess),
    ];
    let mut disk = RamDisk::EMPTY;
    for (op, buffer) in requests {
        disk.submit(Request::new(0, Default::default(), op).unwrap(), buffer).unwrap();
    }
    let outcomes = core::iter::from_fn(|| disk.serve()).map(|reply| reply.outcome);
    assert!(outcomes.eq([Ok(3), Ok(5), Err(Fault::Storage(ENOSPC))]));
    drop(disk);
    assert_eq!(&read, b"\0abc\0");
}
