//! A store that is being written at an address.
//!
//! An object store cannot rename. A store becomes visible by its metadata, which is written last.
//! Where an older store is in the way, the chunks first go below a hidden prefix, so that the older
//! one survives a run that fails. The commit then hides it, and has the server copy the chunks
//! over.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::location::{Bucket, Location, NODE_NAMES, Part, join_keys};
use super::node::Node;
use super::replace::is_part_of_volume;
use crate::format::Problem;

const DRAFT: &str = ".gabion-draft";
/// The object that names the run which is writing. A run that finds another's name there has lost.
const WRITER: &str = ".gabion-writer";

pub(super) struct Upload {
    pub(super) bucket: Arc<dyn Bucket>,
    pub(super) root: String,
}

/// What rank 0 has claimed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ticket {
    token: String,
    /// Where the chunks go.
    pub(super) prefix: String,
}

impl Upload {
    /// Shows `visit` the keys below the root that `is_wanted` picks by their names.
    fn visit(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(Vec<String>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.bucket.list(&self.root, &mut |mut keys| {
            keys.retain(|key| is_wanted(self.name_of(key)));
            if keys.is_empty() { Ok(()) } else { visit(keys) }
        })
    }

    fn name_of<'k>(&self, key: &'k str) -> &'k str {
        key[self.root.len()..].trim_start_matches('/')
    }

    fn delete(&self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Problem> {
        self.visit(is_wanted, |keys| self.bucket.delete(keys))
    }

    /// Checks that only one Zarr volume is in the way, or what a failed run has left. Returns
    /// whether there is a volume.
    fn require_replaceable(&self) -> Result<bool, Problem> {
        let old = Node::read(Location::Remote(self.bucket.clone(), self.root.clone()))?;
        let is_ours = |name: &str| name.starts_with(DRAFT) || name == WRITER;
        let has_writer = self.writer()?.is_some();
        let is_known = |name: &str| {
            is_ours(name)
                || ((old.is_some() || has_writer) && is_part_of_volume(old.as_ref(), name))
        };
        self.visit(
            |name| !is_known(name),
            |keys| {
                Err(format!(
                    "there is more or other than one Zarr volume, and {:?} would be lost",
                    self.name_of(&keys[0])
                )
                .into())
            },
        )?;
        Ok(old.is_some())
    }

    fn writer(&self) -> Result<Option<Vec<u8>>, Problem> {
        let mut token = Vec::new();
        Ok(self
            .bucket
            .get(&join_keys(&self.root, WRITER), Part::Whole, 64, &mut token)?
            .map(|_| token))
    }

    pub(super) fn claim(&self) -> Result<Ticket, Problem> {
        let has_old = self.require_replaceable()?;
        let token = format!("{:016x}", RandomState::new().hash_one(0));
        self.bucket.put(&join_keys(&self.root, WRITER), token.clone().into())?;
        // A chunk that a failed run has left would be read where this run writes none.
        self.delete(|name| name != WRITER && (!has_old || name.starts_with(DRAFT)))?;
        let prefix = if has_old {
            join_keys(&self.root, &format!("{DRAFT}/{token}"))
        } else {
            self.root.clone()
        };
        Ok(Ticket { token, prefix })
    }

    /// Makes the store visible with these `files` of metadata.
    pub(super) fn commit(
        &self,
        Ticket { token, prefix }: &Ticket,
        files: Vec<(String, Value)>,
    ) -> Result<(), Problem> {
        if self.writer()?.as_deref() != Some(token.as_bytes()) {
            return Err("another run has begun to write it".into());
        }
        if *prefix != self.root {
            self.require_replaceable()?;
            self.bucket.delete(NODE_NAMES.map(|name| join_keys(&self.root, name)).into())?;
            self.delete(|name| name != WRITER && !name.starts_with(DRAFT))?;
            self.bucket.list(prefix, &mut |keys| {
                let pair = |key: String| [key.clone(), join_keys(&self.root, &key[prefix.len()..])];
                self.bucket.copy(keys.into_iter().map(pair).collect())
            })?;
        }
        for (name, content) in files {
            self.bucket.put(&join_keys(&self.root, &name), format!("{content:#}\n").into())?;
        }
        if *prefix != self.root {
            self.delete(|name| name.starts_with(DRAFT))?;
        }
        self.bucket.delete(vec![join_keys(&self.root, WRITER)])
    }
}
