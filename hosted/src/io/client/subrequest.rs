//! One command of a call, with the bytes that it sends and returns.

use gabion_accel::near::fill_list;
use gabion_core::Rank;
use gabion_core::driver::io::Fault;
use gabion_core::io::v2::{Command, Operation};

use super::completion::Loan;
use crate::io::packet;
use crate::transport::Buffer;

/// One command of a call, and the concentrator that it is for. A call has one subrequest for each
/// stripe that it touches, or more if a stripe is long.
#[derive(Clone, Copy)]
pub(crate) struct Subrequest {
    pub(crate) ioc: Rank,
    pub(crate) command: Command,
    /// The bytes of a transfer, or the room for a result.
    pub(crate) loan: Loan,
    /// The arguments of work near storage.
    pub(crate) arguments: Loan,
}

impl Subrequest {
    /// Returns the room that the subrequest takes in a packet, besides its command.
    pub(crate) fn sent_bytes(&self) -> usize {
        let Command { operation, .. } = self.command;
        let data_bytes = if operation.sends_data() { self.loan.len() } else { 0 };
        let extra_bytes =
            if operation.sends_extra() { packet::extra_bytes(&self.command) } else { 0 };
        data_bytes + extra_bytes
    }

    /// Appends the data and the extra that the subrequest sends to `body`.
    ///
    /// # Safety
    /// The subrequest's loans must stand.
    pub(crate) unsafe fn pack(&self, body: &mut Buffer) {
        let Self { command, loan, arguments, .. } = self;
        if command.operation.sends_data() {
            // SAFETY: The caller's promise.
            body.extend(unsafe { loan.bytes() });
        }
        if command.operation.sends_extra() && command.extra.bytes > 0 {
            let extra =
                &mut body.grow(packet::extra_bytes(command))[..command.extra.bytes as usize];
            // SAFETY: The caller's promise.
            unsafe {
                match command.operation {
                    Operation::Write => fill_list(command.offset, loan.bytes(), extra),
                    _ => extra.copy_from_slice(arguments.bytes()),
                }
            }
        }
    }

    /// Splits what the subrequest returns off the front of `rest`: its data, and its checksum list.
    pub(crate) fn unpack<'a>(
        &self,
        outcome: Result<u64, Fault>,
        rest: &mut &'a [u8],
    ) -> Option<[&'a [u8]; 2]> {
        match (self.command.operation, outcome) {
            (Operation::Read, _) => {
                let data = rest.split_off(..self.loan.len())?;
                let list = rest.split_off(..packet::extra_bytes(&self.command))?;
                Some([data, &list[..self.command.extra.bytes as usize]])
            }
            (operation, Ok(len)) if operation.is_long() && self.loan.len() > 0 => {
                let result = rest.split_off(..len as usize)?;
                (result.len() <= self.loan.len()).then_some([result, &[]])
            }
            _ => Some([&[], &[]]),
        }
    }
}
