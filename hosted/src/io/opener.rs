//! The head's part in opening a file. The other ranks only learn the outcome, so a
//! file system sees one rank's metadata calls and not thousands.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::{FileId, Layout, Placement, SubfileIndex};
use serde::{Deserialize, Serialize};

use super::Options;
use super::control::Order;
use super::descriptor::{Access, Subfile, SubfilePaths};
use super::direct::Direct;
use super::draft::{FileDraft, create_scratch};
use super::duty::{Duty, Rewrite, release};
use super::offload::{Catalog, Connection, Listing, Offload, Opening};
use super::path::require_regular;
use super::route::Route;
use super::set::{self, Config, Content, Set, SetDraft};
use super::watch::{FileWatch, Pin, Share};
use crate::error::Cause;
use crate::{Error, Result, World};

const SCRATCH_STRIPE_BYTES: u64 = 4 << 20;

pub(super) struct Opener<'a> {
    pub(super) world: &'a World,
    pub(super) id: FileId,
}

/// What the other ranks learn of a file that the head has opened.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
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
    pub(super) fn of(route: &Route) -> Self {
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

    /// The same file, as the ranks reach it that have this `listing` of its subfiles.
    pub(super) fn offloaded(self, listing: Listing) -> Self {
        Self { iocs: Vec::new(), listing: Some(listing), direct: None, ..self }
    }

    /// Whether it tells each rank where all the subfiles are.
    pub(super) fn is_direct(&self) -> bool {
        self.direct.as_ref().is_some_and(|own| own.subfiles.len() == self.subfile_count as usize)
    }

    /// Whether joining can fail on one rank and not on another.
    pub(super) fn may_fail_here(&self) -> bool {
        self.listing.is_some() || self.direct.is_some()
    }

    /// Makes this rank's route to the file.
    pub(super) fn join(self, world: &World, id: FileId) -> Result<Route> {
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

impl Opener<'_> {
    pub(super) fn open(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        if let Some(catalog) = Catalog::serving(path, options) {
            return self.open_remote(&catalog, Opening::Open, path);
        }
        match Content::of(path, options)? {
            Content::Plain(path) => self.open_plain(options, &path),
            Content::Striped(set) => self.open_set(options, *set),
        }
    }

    /// Opens a file whose storage only a service of the MPI job can see.
    fn open_remote(
        &self,
        catalog: &Catalog,
        opening: Opening,
        path: &Path,
    ) -> Result<(Route, Duty)> {
        let (description, file) = catalog.open(opening, path)?;
        Ok((description.join(self.world, self.id)?, Duty::Remote(file)))
    }

    pub(super) fn open_plain(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        let failure = |cause| Error::file("open", path, cause);
        // Opening a pipe would wait for its writer.
        let found = path.metadata().and_then(require_regular).map_err(failure)?;
        let identity = Some([found.dev(), found.ino(), 0]);
        let duty = if options.is_writable && options.is_in_place {
            Duty::Preallocated(Pin::new(path)?)
        } else if options.is_writable {
            Duty::InPlace(Pin::new(path)?)
        } else if options.is_watched {
            let paths = vec![std::path::absolute(path).map_err(failure)?];
            Duty::Watched(FileWatch::for_reader(self.world, vec![Share::at_head(paths)])?)
        } else {
            Duty::None
        };
        let service = service(options).map_err(failure)?;
        if let Some(service) = service.filter(|own| options.is_writable || own.reaches(path)) {
            let route = self.offload_plain(service, options, path, path).map_err(failure)?;
            return Ok((Route { identity, ..route }, duty));
        }
        let file = fs::File::options().read(true).write(options.is_writable).open(path);
        let file = file.map_err(failure)?;
        let route = self.host_plain(options, [path; 2], Arc::new(file))?;
        Ok((Route { identity, ..route }, duty))
    }

    pub(super) fn open_set(&self, options: &Options, set: Set) -> Result<(Route, Duty)> {
        self.open_set_unless(options, set, |set, problems| set.require_whole(&problems))
    }

    /// Opens `set`, unless `judge` refuses it for its missing, short and foreign subfiles.
    pub(super) fn open_set_unless(
        &self,
        options: &Options,
        set: Set,
        judge: impl FnOnce(&Set, Vec<String>) -> Result<()>,
    ) -> Result<(Route, Duty)> {
        let access = access(options);
        let mut route = self.set_route(&set.stub, &set.config, options, access)?;
        route.identity = set.identity();
        let mut duty = Duty::None;
        if options.is_watched && !options.is_writable {
            let mut shares = shares(&route, &set);
            shares.push(Share::at_head(vec![set.config_path(), set.stub.clone()]));
            duty = Duty::Watched(FileWatch::for_reader(self.world, shares)?);
        }
        let checked = host_set(&mut route, options, &set, (access, 0)).and_then(|lengths| {
            // HDF5's own driver changes a set's length without its checksums. The first read says
            // so.
            let read = |offset, bytes: &mut [u8]| match route.read_at(offset, bytes) {
                Err(_) if route.has_checksums => set.peek(offset, bytes),
                outcome => outcome,
            };
            judge(&set, set.check(&lengths, &read).1)?;
            route.direct = direct(options, &set.stub, set.all_paths(), access)?;
            if options.is_writable {
                let subfiles = FileWatch::for_writer(self.world, shares(&route, &set))?;
                duty = Duty::Rewritten(Rewrite::begin(set, subfiles)?.into());
            }
            Ok(())
        });
        checked.inspect_err(|_| drop(release(&route, false)))?;
        Ok((route, duty))
    }

    /// Opens the subfiles of a whole `set` with empty checksum files, for the head alone to fill.
    pub(super) fn open_for_renewal(&self, options: &Options, set: &Set) -> Result<(Route, Duty)> {
        let reading = Access::default();
        let mut route = self.set_route(&set.stub, &set.config, options, reading)?;
        let access = Access { is_writable: true, renews_checksums: true, ..reading };
        let hosted = host_set(&mut route, options, set, (access, set.subfile_mode()));
        let opened = hosted.and_then(|lengths| require_opened(set, lengths, "renew"));
        opened.inspect_err(|_| drop(release(&route, false)))?;
        Ok((route, Duty::None))
    }

    pub(super) fn create(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        if let Some(catalog) = Catalog::serving(path, options) {
            return self.open_remote(&catalog, Opening::Create, path);
        }
        let (route, draft) = self.draft_plain(options, path)?;
        Ok((route, Duty::Plain { draft, replaces: Some(options.clone().into()) }))
    }

    pub(super) fn draft_plain(&self, options: &Options, path: &Path) -> Result<(Route, FileDraft)> {
        let failure = |cause| Error::file("create", path, cause);
        set::destination(path)?;
        let service = service(options).map_err(failure)?;
        let draft =
            FileDraft::start(path, service.is_some() || options.is_direct()).map_err(failure)?;
        let (options, name) =
            (&options.clone().writable(true), draft.hidden_name().unwrap_or(path));
        let route = match service {
            Some(service) => self.offload_plain(service, options, path, name).map_err(failure)?,
            None => self.host_plain(options, [path, name], draft.file.clone())?,
        };
        Ok((route, draft))
    }

    pub(super) fn scratch(&self, folder: &Path) -> Result<(Route, Duty)> {
        let file = create_scratch(folder)
            .map_err(|cause| Error::file("make a scratch file in", folder, cause))?;
        Ok((self.host_plain(&Options::new(), [folder; 2], Arc::new(file))?, Duty::None))
    }

    pub(super) fn striped_scratch(&self, folder: &Path) -> Result<(Route, Duty)> {
        let options = Options::new().placement(Placement::PerNode(1));
        let hosts = options.chosen_ranks(self.world)?;
        let layout = Layout::new(SCRATCH_STRIPE_BYTES, hosts.len() as u32);
        let route = self.route(folder, layout.map_err(Error::transport)?, hosts);
        let (holder_count, worker_count) =
            (self.world.rank_count(), options.chosen_worker_count()?);
        let order = |(subfile, &host): (u32, &Rank)| {
            let (file, folder) = (self.id.0, folder.into());
            (host, Order::Scratch { file, subfile, folder, holder_count, worker_count })
        };
        let orders = (0..).zip(&route.iocs).map(order);
        let failures: Vec<Option<Cause>> =
            self.world.io().command(self.world.endpoint(), orders)?;
        if let Some(cause) = failures.into_iter().flatten().next() {
            release(&route, false)?;
            return Err(Error::file("make a scratch file in", folder, cause.into()));
        }
        Ok((route, Duty::None))
    }

    pub(super) fn create_set(&self, options: &Options, stub: &Path) -> Result<(Route, Duty)> {
        if let Some(catalog) = Catalog::serving(stub, options) {
            return self.open_remote(&catalog, Opening::CreateSet, stub);
        }
        let layout = options.chosen_layout(options.chosen_ranks(self.world)?.len())?;
        let concentrator_count = options.chosen_ranks(self.world)?.len().max(1) as u32;
        let concentrator_count = concentrator_count.min(layout.subfile_count());
        let draft = SetDraft::create(stub, options, layout, concentrator_count, None)?;
        let access = Access { is_new: true, is_writable: true, ..access(options) };
        let mut route = self.set_route(stub, &draft.set.config, options, access)?;
        let hosted = host_set(&mut route, options, &draft.set, (access, draft.mode()?));
        let created = hosted.and_then(|lengths| {
            require_opened(&draft.set, lengths, "create")?;
            draft.keep_old_permissions()?;
            route.direct = direct(options, stub, draft.set.all_paths(), access)?;
            FileWatch::for_writer(self.world, shares(&route, &draft.set))
        });
        let subfiles = created.inspect_err(|_| drop(release(&route, true)))?;
        Ok((route, Duty::NewSet { draft: draft.into(), subfiles }))
    }

    /// A route to a set whose subfiles are not open yet.
    fn set_route(
        &self,
        stub: &Path,
        config: &Config,
        options: &Options,
        access: Access,
    ) -> Result<Route> {
        let has_several_writers = match options.offload {
            Some(_) => self.world.host_rank_count() < self.world.rank_count(),
            None => options.is_direct() && self.world.rank_count() > 1,
        };
        if config.has_checksums && access.is_writable && has_several_writers {
            return Err(several_writers(stub));
        }
        let iocs = if options.is_direct() {
            vec![Rank::HEAD]
        } else {
            options.chosen_ranks(self.world)?
        };
        Ok(Route { has_checksums: config.has_checksums, ..self.route(stub, config.layout, iocs) })
    }

    fn route(&self, path: &Path, layout: Layout, mut iocs: Vec<Rank>) -> Route {
        iocs.truncate(layout.subfile_count() as usize);
        let (id, path, world) = (self.id, path.to_owned(), self.world.clone());
        Route {
            id,
            path,
            layout,
            has_checksums: false,
            identity: None,
            iocs,
            offload: None,
            direct: None,
            world,
        }
    }

    /// A route to the plain file `path`, which for now is called `name`.
    fn offload_plain(
        &self,
        service: Arc<Connection>,
        options: &Options,
        path: &Path,
        name: &Path,
    ) -> io::Result<Route> {
        let (offload, mut lengths) =
            Offload::open(service, [SubfilePaths::plain(name)].into_iter(), access(options), 0)?;
        lengths.remove(0)?;
        Ok(Route { offload: Some(offload), ..self.route(path, Layout::PLAIN, Vec::new()) })
    }

    /// A route to the plain file `path`, which for now is called `name`.
    fn host_plain(
        &self,
        options: &Options,
        [path, name]: [&Path; 2],
        file: Arc<fs::File>,
    ) -> Result<Route> {
        let direct = direct(options, path, [SubfilePaths::plain(name)], access(options))?;
        let subfile = Subfile::pinned(file, access(options));
        let subfiles = [(0, subfile.map_err(|cause| Error::file("open", path, cause))?)].into();
        self.world.io().host(
            self.id,
            subfiles,
            holder_count(self.world, options),
            options.chosen_worker_count()?,
        )?;
        Ok(Route { direct, ..self.route(path, Layout::PLAIN, vec![Rank::HEAD]) })
    }
}

/// The refusal of a set with checksums that several concentrators would write.
pub(super) fn several_writers(stub: &Path) -> Error {
    Error::Usage(format!(
        "{stub:?} has checksums, so each subfile needs one concentrator for all who write; direct \
         placement, and an offload service on each host, give it several"
    ))
}

/// How a file that exists is opened.
fn access(&Options { is_writable, syncs_each_write, is_in_place, .. }: &Options) -> Access {
    Access { is_writable, syncs_each_write, preallocates: is_in_place, ..Access::default() }
}

/// Fails with the first of the `lengths` of the subfiles of `set` that is an error.
fn require_opened(set: &Set, lengths: Vec<io::Result<u64>>, action: &'static str) -> Result<()> {
    for (index, length) in set.indices().zip(lengths) {
        length.map_err(|cause| Error::file(action, &set.subfile(index), cause))?;
    }
    Ok(())
}

/// The number of ranks that use each concentrator.
fn holder_count(world: &World, options: &Options) -> u32 {
    if options.is_direct() { 1 } else { world.rank_count() }
}

fn direct(
    options: &Options,
    path: &Path,
    subfiles: impl IntoIterator<Item = SubfilePaths>,
    access: Access,
) -> Result<Option<Direct>> {
    let worker_count = options.chosen_worker_count()?;
    let direct = options.is_direct().then(|| Direct::describe(subfiles, access, worker_count));
    direct.transpose().map_err(|cause| Error::file("open", path, cause))
}

fn service(options: &Options) -> io::Result<Option<Arc<Connection>>> {
    options.offload.as_deref().map(Connection::to).transpose()
}

/// Has each concentrator open its own subfiles, and returns all their lengths. A service gives new
/// ones the permission bits `mode`.
fn host_set(
    route: &mut Route,
    options: &Options,
    set: &Set,
    (access, mode): (Access, u32),
) -> Result<Vec<io::Result<u64>>> {
    let failure =
        |cause| Error::file(if access.is_new { "create" } else { "open" }, &set.stub, cause);
    if let Some(service) = service(options).map_err(failure)? {
        let (offload, lengths) =
            Offload::open(service, set.all_paths(), access, mode).map_err(failure)?;
        route.offload = Some(offload);
        return Ok(lengths);
    }
    let route = &*route;
    let (world, count, hosts) = (&route.world, route.layout.subfile_count(), route.hosts());
    let (file, holder_count, worker_count) =
        (route.id.0, holder_count(world, options), options.chosen_worker_count()?);
    let own =
        |host: Rank| (0..count).filter(move |&index| route.ioc_of(SubfileIndex(index)) == host);
    let order = |&host: &Rank| {
        let subfiles = own(host).map(|index| (index, set.paths(SubfileIndex(index)))).collect();
        (host, Order::Open { file, subfiles, access, holder_count, worker_count })
    };
    let answers: Vec<Vec<Result<u64, Cause>>> =
        world.io().command(world.endpoint(), hosts.iter().map(order))?;
    let mut lengths: Vec<_> =
        hosts.iter().flat_map(|&host| own(host)).zip(answers.into_iter().flatten()).collect();
    lengths.sort_by_key(|&(index, _)| index);
    Ok(lengths.into_iter().map(|(_, length)| length.map_err(Into::into)).collect())
}

/// The subfiles of `set`, by the rank that touches them. The head sees those of an offload service.
fn shares(route: &Route, set: &Set) -> Vec<Share> {
    let mut paths = BTreeMap::<Rank, Vec<PathBuf>>::new();
    for index in set.indices() {
        paths.entry(route.ioc_of(index)).or_default().push(set.subfile(index));
    }
    paths.into_iter().map(|(rank, paths)| Share { rank, paths }).collect()
}
