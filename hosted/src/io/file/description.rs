//! What the other ranks learn of a file that the head has opened.

use std::ffi::OsString;
use std::path::PathBuf;

use gabion_core::Rank;
use gabion_core::driver::io::FileId;
use gabion_core::io::Layout;
use serde::{Deserialize, Serialize};

use super::direct::Direct;
use super::route::Route;
use crate::io::offload::{Listing, Offload};
use crate::{Error, Result, World};

/// A file's [`Route`], in the form that travels from the head to the other ranks.
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    path: OsString,
    stripe_bytes: u64,
    subfile_count: u32,
    has_checksums: bool,
    identity: Option<[u64; 3]>,
    iocs: Vec<u32>,
    listing: Option<Listing>,
    direct: Option<Direct>,
}

impl Description {
    pub(crate) fn of(route: &Route) -> Self {
        Self {
            path: route.path.clone().into(),
            stripe_bytes: route.layout.stripe_bytes(),
            subfile_count: route.layout.subfile_count(),
            has_checksums: route.has_checksums,
            identity: route.identity,
            iocs: route.iocs.iter().map(|rank| rank.0).collect(),
            listing: route.offload.as_ref().map(|offload| offload.listing.clone()),
            direct: route.direct.clone(),
        }
    }

    /// Describes the same file for ranks that reach it through a service, by this `listing` of its
    /// subfiles.
    pub(crate) fn offloaded(self, listing: Listing) -> Self {
        Self { iocs: Vec::new(), listing: Some(listing), direct: None, ..self }
    }

    /// Returns whether the description tells each rank where all the subfiles are.
    pub(crate) fn is_direct(&self) -> bool {
        self.direct.as_ref().is_some_and(|own| own.subfiles.len() == self.subfile_count as usize)
    }

    /// Returns whether joining can fail on one rank and not on another.
    pub(crate) fn may_fail_here(&self) -> bool {
        self.listing.is_some() || self.direct.is_some()
    }

    /// Makes this rank's route to the file.
    pub(crate) fn join(self, world: &World, id: FileId) -> Result<Route> {
        let Self { has_checksums, identity, direct, .. } = self;
        let layout =
            Layout::new(self.stripe_bytes, self.subfile_count).map_err(Error::transport)?;
        let path = PathBuf::from(self.path);
        let failure = |cause| Error::file("open", &path, cause);
        let offload = self.listing.map(Offload::join).transpose().map_err(failure)?;
        let mut iocs = self.iocs.into_iter().map(Rank).collect();
        if let Some(direct) = &direct {
            direct.join(world.io(), id).map_err(failure)?;
            iocs = vec![world.rank()];
        }
        Ok(Route {
            id,
            path,
            layout,
            has_checksums,
            identity,
            iocs,
            offload,
            direct,
            world: world.clone(),
        })
    }
}
