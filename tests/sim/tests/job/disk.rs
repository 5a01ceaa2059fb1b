//! A rank's disks, which do less than they are asked, fail for a while or for good, and fill up.

use std::collections::BTreeMap;
use std::io;

use gabion::blocks::Storage;
use gabion::simulation::Disk;
use parking_lot::Mutex;

use super::dice::Dice;
use super::network::Host;
use super::plan::Plan;

const EINTR: i32 = 4;
pub(super) const EIO: i32 = 5;
const EAGAIN: i32 = 11;
pub(super) const ENOSPC: i32 = 28;
/// A passing fault is over after this many failures in a row.
const MAX_PASSING_COUNT: u32 = 3;

/// Decides about the system calls on subfiles, which are real.
pub(super) fn subfile_disk(host: &Host, plan: &Plan) -> Disk {
    let (host, faults, mut dice) = (host.clone(), &plan.faults, host.dice());
    let rates = [faults.broken_rate, faults.full_rate, faults.passing_rate, faults.short_rate];
    let (mut is_broken, mut passing_count) = (false, 0);
    Box::new(move |is_write| {
        let [breaks, is_full, fails_briefly, is_short] = rates.map(|rate| dice.one_in(rate));
        is_broken |= breaks && is_write;
        // A read that fails for good would be retried for a tenth of a real second.
        if is_write && (is_broken || is_full) {
            host.note(if is_broken { "a broken disk" } else { "a full disk" });
            return Err(if is_broken { EIO } else { ENOSPC });
        }
        if fails_briefly && passing_count < MAX_PASSING_COUNT {
            host.note("a passing disk error");
            passing_count += 1;
            return Err(if is_write { EINTR } else { dice.pick(&[EINTR, EIO, EAGAIN]) });
        }
        passing_count = 0;
        if is_short {
            host.note("a short transfer");
            return Ok(1 + dice.index(200));
        }
        Ok(usize::MAX)
    })
}

/// Keeps spilled bytes in memory.
pub(super) struct SpillStorage {
    host: Host,
    full_rate: u64,
    damage_rate: u64,
    state: Mutex<State>,
}

struct State {
    dice: Dice,
    pieces: BTreeMap<u64, Vec<u8>>,
    put_count: u64,
}

impl SpillStorage {
    pub(super) fn new(host: &Host, plan: &Plan) -> Self {
        let state = Mutex::new(State { dice: host.dice(), pieces: BTreeMap::new(), put_count: 0 });
        let (full_rate, damage_rate) = (plan.faults.full_rate, plan.faults.damage_rate);
        Self { host: host.clone(), full_rate, damage_rate, state }
    }
}

impl Storage for SpillStorage {
    fn put(&self, bytes: &[u8]) -> io::Result<u64> {
        let State { dice, pieces, put_count } = &mut *self.state.lock();
        if dice.one_in(self.full_rate) {
            self.host.note("a full disk");
            return Err(io::Error::from_raw_os_error(ENOSPC));
        }
        self.host.note("a spill");
        *put_count += 1;
        pieces.insert(*put_count, bytes.to_vec());
        Ok(*put_count)
    }

    fn get(&self, key: u64, bytes: &mut [u8]) -> io::Result<()> {
        let State { dice, pieces, .. } = &mut *self.state.lock();
        bytes.copy_from_slice(&pieces[&key]);
        if dice.one_in(self.damage_rate) {
            self.host.note("a damaged spill");
            bytes[dice.index(bytes.len())] ^= 1;
        }
        Ok(())
    }

    fn remove(&self, key: u64, len: usize) {
        assert_eq!(self.state.lock().pieces.remove(&key).map(|piece| piece.len()), Some(len));
    }
}
