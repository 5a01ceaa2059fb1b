//! The bookkeeping for one rank's part of a shared window. It does not touch that memory.
//!
//! Each pool has an *account*, which pays for a buffer from its first use until its pages are
//! discarded, whichever rank holds it meanwhile.

use std::collections::BTreeMap;

use hashbrown::HashMap;

/// A range of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) offset: usize,
    pub(super) bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Account(u64);

#[derive(Debug, Default)]
struct Balance {
    limit_bytes: usize,
    used_bytes: usize,
    /// The offsets of buffers that are ready for another use, by their size.
    idle: HashMap<usize, Vec<usize>>,
}

#[derive(Debug)]
pub(super) struct Arena {
    total_bytes: usize,
    /// The length of each range without pages, by its offset.
    gaps: BTreeMap<usize, usize>,
    /// The account and the size of each buffer, by its offset.
    buffers: HashMap<usize, (Account, usize)>,
    balances: HashMap<Account, Balance>,
    account_count: u64,
    /// Buffers whose pages are to be discarded.
    unused: Vec<Place>,
}

impl Arena {
    pub(super) fn new(whole: Place) -> Self {
        let (buffers, balances, unused) = Default::default();
        let gaps = [(whole.offset, whole.bytes)].into();
        Self { total_bytes: whole.bytes, gaps, buffers, balances, account_count: 0, unused }
    }

    /// Opens an account. No account may take more than three quarters, so that the others get some.
    pub(super) fn open_account(&mut self, limit_bytes: u64) -> Account {
        let limit_bytes = limit_bytes.min(self.total_bytes as u64 / 4 * 3) as usize;
        self.account_count += 1;
        let account = Account(self.account_count);
        self.balances.insert(account, Balance { limit_bytes, ..Balance::default() });
        account
    }

    pub(super) fn close_account(&mut self, account: Account) {
        self.retire_idle(account);
        self.balances.remove(&account);
    }

    /// Returns an idle buffer of the account, of exactly `bytes`.
    pub(super) fn reuse(&mut self, account: Account, bytes: usize) -> Option<Place> {
        let offset = self.balances.get_mut(&account)?.idle.get_mut(&bytes)?.pop()?;
        Some(Place { offset, bytes })
    }

    /// Retires the account's idle buffers if they keep it from getting `bytes` more.
    pub(super) fn make_room(&mut self, account: Account, bytes: usize) {
        let Some(balance) = self.balances.get(&account) else { return };
        let idle_bytes: usize = balance.idle.iter().map(|(size, all)| size * all.len()).sum();
        let lacking_bytes = (balance.used_bytes + bytes).saturating_sub(balance.limit_bytes);
        if (1..=idle_bytes).contains(&lacking_bytes) {
            self.retire_idle(account);
        }
    }

    /// Returns a new buffer, in the first gap that holds it.
    pub(super) fn allocate(&mut self, account: Account, bytes: usize) -> Option<Place> {
        let balance = self.balances.get_mut(&account)?;
        if balance.used_bytes + bytes > balance.limit_bytes {
            return None;
        }
        let (&offset, &gap_bytes) = self.gaps.iter().find(|&(_, &gap_bytes)| gap_bytes >= bytes)?;
        self.gaps.remove(&offset);
        if gap_bytes > bytes {
            self.gaps.insert(offset + bytes, gap_bytes - bytes);
        }
        balance.used_bytes += bytes;
        self.buffers.insert(offset, (account, bytes));
        Some(Place { offset, bytes })
    }

    /// Records that the host had no pages for a new buffer. Its account then stops growing.
    pub(super) fn handle_no_memory(&mut self, place: Place) {
        if let Some(balance) = self.balances.get_mut(&self.buffers[&place.offset].0) {
            balance.used_bytes -= place.bytes;
            balance.limit_bytes = balance.used_bytes;
        }
        self.unused.push(place);
    }

    /// Records that the buffer at `offset` has come back.
    pub(super) fn handle_return(&mut self, offset: usize) {
        let (account, bytes) = self.buffers[&offset];
        match self.balances.get_mut(&account) {
            Some(balance) => balance.idle.entry(bytes).or_default().push(offset),
            None => self.unused.push(Place { offset, bytes }),
        }
    }

    /// Yields a range whose pages the caller must discard. It is a gap from now on.
    pub(super) fn poll_unused(&mut self) -> Option<Place> {
        let place = self.unused.pop()?;
        self.buffers.remove(&place.offset);
        let bytes = place.bytes + self.gaps.remove(&(place.offset + place.bytes)).unwrap_or(0);
        match self.gaps.range_mut(..place.offset).next_back() {
            Some((start, before)) if start + *before == place.offset => *before += bytes,
            _ => _ = self.gaps.insert(place.offset, bytes),
        }
        Some(place)
    }

    fn retire_idle(&mut self, account: Account) {
        let Some(balance) = self.balances.get_mut(&account) else { return };
        for (bytes, offsets) in balance.idle.drain() {
            balance.used_bytes -= bytes * offsets.len();
            self.unused.extend(offsets.into_iter().map(|offset| Place { offset, bytes }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_keeps_to_its_limit_and_all_room_comes_back() {
        let mut arena = Arena::new(Place { offset: 100, bytes: 1000 });
        let small = arena.open_account(30);
        let large = arena.open_account(u64::MAX);
        let first = arena.allocate(small, 20).unwrap();
        let held = [(); 3].map(|()| arena.allocate(large, 250).unwrap());
        assert_eq!([arena.allocate(small, 11), arena.allocate(large, 1)], [None; 2]);

        arena.handle_return(first.offset);
        assert_eq!(arena.reuse(large, 20), None);
        assert_eq!(arena.reuse(small, 20), Some(first));
        arena.handle_return(first.offset);
        arena.make_room(small, 31);
        assert_eq!(arena.poll_unused(), None, "that would not have helped");
        arena.make_room(small, 30);
        assert_eq!(arena.poll_unused(), Some(first));

        let refused = arena.allocate(small, 30).unwrap();
        arena.handle_no_memory(refused);
        assert_eq!((arena.poll_unused(), arena.allocate(small, 1)), (Some(refused), None));

        arena.close_account(large);
        for place in [held[0], held[2], held[1]] {
            arena.handle_return(place.offset);
            assert_eq!(arena.poll_unused(), Some(place));
        }
        assert_eq!(arena.gaps, [(100, 1000)].into());
    }
}
