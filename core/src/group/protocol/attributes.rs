//! The attributes that a process has staged, and those of others that it has stored.
//!
//! On the wire, a pair is a frame whose label is the key's length, and whose bytes are the key and
//! then the value.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bytes::Bytes;
use hashbrown::HashMap;

use super::{Name, Roster, Scope, frames};

type Pairs = BTreeMap<Box<str>, Bytes>;

#[derive(Debug, Default)]
pub(super) struct Attributes {
    staged: Pairs,
    stored: HashMap<Name, Pairs>,
}

impl Attributes {
    pub(super) fn stage(&mut self, key: &str, value: &[u8]) {
        self.staged.insert(key.into(), Bytes::copy_from_slice(value));
    }

    pub(super) fn staged(&self) -> Vec<u8> {
        let mut pairs = Vec::new();
        for (key, value) in &self.staged {
            frames::push(&mut pairs, key.len() as u64, &[key.as_bytes(), value]);
        }
        pairs
    }

    pub(super) fn get(&self, name: Name, key: &str) -> Option<Bytes> {
        self.stored.get(&name)?.get(key).cloned()
    }

    /// Stores the pairs of `name`. Each value is copied, so that one which outlives the others does
    /// not keep a whole modex in memory. `None` if the pairs are damaged.
    pub(super) fn store(&mut self, name: Name, pairs: &[u8]) -> Option<()> {
        for frame in frames::split(pairs) {
            let (key_bytes, place) = frame?;
            let (key, value) = pairs[place].split_at_checked(key_bytes)?;
            let key = str::from_utf8(key).ok()?.into();
            let value = Bytes::copy_from_slice(value);
            self.stored.entry(name).or_default().insert(key, value);
        }
        Some(())
    }

    /// Stores the result of a modex. `None` if it is damaged.
    pub(super) fn store_all(&mut self, scope: &Scope, roster: &Roster, all: &[u8]) -> Option<()> {
        for frame in frames::split(all) {
            let (index, place) = frame?;
            let index = u32::try_from(index).ok().filter(|&index| index < scope.len(roster))?;
            self.store(scope.name(index), &all[place])?;
        }
        Some(())
    }
}
