//! One rank's disk, which does less than it is asked, fails for a while or for good, and fills up.

use std::collections::BTreeMap;

use gabion_core::io::{Fault, Step, Transfer};

use crate::plan::SPAN_US;
use crate::stage::Stage;

const EINTR: Fault = Fault::Storage(4);
pub(crate) const EIO: Fault = Fault::Storage(5);
const EAGAIN: Fault = Fault::Storage(11);
pub(crate) const ENOSPC: Fault = Fault::Storage(28);
/// A passing fault is over after this many failures of one transfer.
const MAX_PASSING_COUNT: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Subfile(u32),
    Spill(u32),
}

pub(crate) struct Disk {
    pub(crate) files: BTreeMap<Key, Vec<u8>>,
    breaks_at_us: u64,
    free_bytes: u64,
}

/// A read or a write under way, as the core drives it.
pub(crate) struct Call {
    key: Key,
    offset: u64,
    pub(crate) bytes: Vec<u8>,
    is_read: bool,
    pub(crate) transfer: Transfer,
    passing_count: u32,
}

impl Call {
    pub(crate) fn read(key: Key, offset: u64, len: u64) -> Self {
        let (bytes, transfer) = (vec![0xee; len as usize], Transfer::read(len));
        Self { key, offset, bytes, is_read: true, transfer, passing_count: 0 }
    }

    pub(crate) fn write(key: Key, offset: u64, bytes: Vec<u8>) -> Self {
        let transfer = Transfer::write(bytes.len() as u64);
        Self { key, offset, bytes, is_read: false, transfer, passing_count: 0 }
    }
}

impl Disk {
    pub(crate) fn new(Stage { plan, dice, .. }: &mut Stage<'_>) -> Self {
        let mut limit = |odds, most| if dice.one_in(odds) { dice.below(most) } else { u64::MAX };
        let breaks_at_us = limit(plan.faults.broken, SPAN_US);
        Self {
            files: BTreeMap::new(),
            breaks_at_us,
            free_bytes: limit(plan.faults.full, plan.owned_bytes()),
        }
    }

    pub(crate) fn file(&mut self, key: Key, stage: &mut Stage<'_>) -> Result<&mut Vec<u8>, Fault> {
        if stage.now_us < self.breaks_at_us {
            return Ok(self.files.entry(key).or_default());
        }
        stage.has_lost_writes = true;
        stage.notes.insert("a broken disk");
        Err(EIO)
    }

    /// Makes one system call. Yields the outcome, or else how long to wait before the next.
    pub(crate) fn step(
        &mut self,
        call: &mut Call,
        stage: &mut Stage<'_>,
    ) -> Result<Result<(), Fault>, u64> {
        let result = self.attempt(call, stage);
        match call.transfer.handle_result(result) {
            Step::Resume(wait_us) => Err(wait_us),
            Step::ZeroRest => {
                call.bytes[call.transfer.done_bytes() as usize..].fill(0);
                Ok(Ok(()))
            }
            Step::Done(outcome) => Ok(outcome),
        }
    }

    fn attempt(&mut self, call: &mut Call, stage: &mut Stage<'_>) -> Result<u64, Fault> {
        let free_bytes = self.free_bytes as usize;
        let file = self.file(call.key, stage)?;
        let (faults, done) = (&stage.plan.faults, call.transfer.done_bytes() as usize);
        if call.passing_count < MAX_PASSING_COUNT && stage.dice.one_in(faults.passing) {
            call.passing_count += 1;
            stage.notes.insert("a passing disk error");
            return Err(if call.is_read { stage.dice.pick(&[EINTR, EIO, EAGAIN]) } else { EINTR });
        }
        let (start, mut len) = (call.offset as usize + done, call.bytes.len() - done);
        if stage.dice.one_in(faults.short) {
            len = 1 + stage.dice.index(len);
            stage.notes.insert("a short transfer");
        }
        if call.is_read {
            let stored = &file[start.min(file.len())..(start + len).min(file.len())];
            call.bytes[done..][..stored.len()].copy_from_slice(stored);
            return Ok(stored.len() as u64);
        }
        len = len.min(file.len().saturating_add(free_bytes).saturating_sub(start));
        if len == 0 {
            stage.has_lost_writes = true;
            stage.notes.insert("a full disk");
            return Err(ENOSPC);
        }
        let added_bytes = (start + len).saturating_sub(file.len());
        file.resize(file.len() + added_bytes, 0);
        file[start..][..len].copy_from_slice(&call.bytes[done..][..len]);
        self.free_bytes -= added_bytes as u64;
        Ok(len as u64)
    }
}
