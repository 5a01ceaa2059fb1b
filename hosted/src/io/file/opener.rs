//! The head's part in opening a file. The other ranks only learn the outcome, so a
//! file system sees one rank's metadata calls and not thousands.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::driver::io::FileId;
use gabion_core::io::{Layout, Placement, SubfileIndex};

use super::close_action::{CloseAction, Disposal, Rewrite, release, release_on_error};
use super::direct::Direct;
use super::route::Route;
use crate::error::Cause;
use crate::io::Options;
use crate::io::draft::{FileDraft, create_scratch};
use crate::io::offload::{Catalog, Connection, Offload, Opening};
use crate::io::orders::execute::Order;
use crate::io::sets::{self, Config, Content, Set, SetDraft};
use crate::io::storage::descriptor::{Access, Subfile, SubfilePaths};
use crate::io::storage::path::require_regular;
use crate::io::watch::{FileWatch, Pin, Share};
use crate::{Error, Result, World};

const SCRATCH_STRIPE_BYTES: u64 = 4 << 20;

pub(crate) struct Opener<'a> {
    pub(crate) world: &'a World,
    pub(crate) id: FileId,
}

impl Opener<'_> {
    pub(crate) fn open(&self, options: &Options, path: &Path) -> Result<(Route, CloseAction)> {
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
    ) -> Result<(Route, CloseAction)> {
        let (description, file) = catalog.open(opening, path)?;
        Ok((description.join(self.world, self.id)?, CloseAction::Remote(file)))
    }

    pub(crate) fn open_plain(
        &self,
        options: &Options,
        path: &Path,
    ) -> Result<(Route, CloseAction)> {
        let failure = |cause| Error::file("open", path, cause);
        // Opening a pipe would wait for its writer.
        let found = path.metadata().and_then(require_regular).map_err(failure)?;
        let identity = Some([found.dev(), found.ino(), 0]);
        let close_action = if options.is_writable && options.is_in_place {
            CloseAction::Preallocated(Pin::new(path)?)
        } else if options.is_writable {
            CloseAction::InPlace(Pin::new(path)?)
        } else if options.is_watched {
            let paths = vec![std::path::absolute(path).map_err(failure)?];
            CloseAction::Watched(FileWatch::for_reader(self.world, vec![Share::at_head(paths)])?)
        } else {
            CloseAction::None
        };
        let service = service(options).map_err(failure)?;
        if let Some(service) = service
            && (options.is_writable || service.reaches(path))
        {
            let route = self.offload_plain(service, options, path, path).map_err(failure)?;
            return Ok((Route { identity, ..route }, close_action));
        }
        let file = fs::File::options().read(true).write(options.is_writable).open(path);
        let file = file.map_err(failure)?;
        let route = self.host_plain(options, path, path, Arc::new(file))?;
        Ok((Route { identity, ..route }, close_action))
    }

    pub(crate) fn open_set(&self, options: &Options, set: Set) -> Result<(Route, CloseAction)> {
        self.open_set_unless(options, set, |set, problems| set.require_whole(&problems))
    }

    /// Opens `set`, unless `judge` refuses it for its missing, short and foreign subfiles.
    pub(crate) fn open_set_unless(
        &self,
        options: &Options,
        set: Set,
        judge: impl FnOnce(&Set, Vec<String>) -> Result<()>,
    ) -> Result<(Route, CloseAction)> {
        let access = access(options);
        let mut route = self.set_route(&set.stub, &set.config, options, access)?;
        route.identity = set.identity();
        let mut close_action = CloseAction::None;
        if options.is_watched && !options.is_writable {
            let mut shares = shares(&route, &set);
            shares.push(Share::at_head(vec![set.config_path(), set.stub.clone()]));
            close_action = CloseAction::Watched(FileWatch::for_reader(self.world, shares)?);
        }
        let checked = host_set(&mut route, options, &set, access, 0).and_then(|lengths| {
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
                close_action = CloseAction::Rewritten(Rewrite::begin(set, subfiles)?.into());
            }
            Ok(())
        });
        release_on_error(checked, &route, Disposal::Keep)?;
        Ok((route, close_action))
    }

    /// Opens the subfiles of a whole `set` with empty checksum files, for the head alone to fill.
    pub(crate) fn open_for_renewal(
        &self,
        options: &Options,
        set: &Set,
    ) -> Result<(Route, CloseAction)> {
        let reading = Access::default();
        let mut route = self.set_route(&set.stub, &set.config, options, reading)?;
        let access = Access { is_writable: true, renews_checksums: true, ..reading };
        let hosted = host_set(&mut route, options, set, access, set.subfile_mode());
        let opened = hosted.and_then(|lengths| require_opened(set, lengths, "renew"));
        release_on_error(opened, &route, Disposal::Keep)?;
        Ok((route, CloseAction::None))
    }

    pub(crate) fn create(&self, options: &Options, path: &Path) -> Result<(Route, CloseAction)> {
        if let Some(catalog) = Catalog::serving(path, options) {
            return self.open_remote(&catalog, Opening::Create, path);
        }
        let (route, draft) = self.draft_plain(options, path)?;
        Ok((route, CloseAction::Plain { draft, replaces: Some(options.clone().into()) }))
    }

    pub(crate) fn draft_plain(&self, options: &Options, path: &Path) -> Result<(Route, FileDraft)> {
        let failure = |cause| Error::file("create", path, cause);
        sets::destination(path)?;
        let service = service(options).map_err(failure)?;
        let draft =
            FileDraft::start(path, service.is_some() || options.is_direct()).map_err(failure)?;
        let options = &options.clone().writable(true);
        let name = draft.hidden_name().unwrap_or(path);
        let route = match service {
            Some(service) => self.offload_plain(service, options, path, name).map_err(failure)?,
            None => self.host_plain(options, path, name, draft.file.clone())?,
        };
        Ok((route, draft))
    }

    pub(crate) fn scratch(&self, folder: &Path) -> Result<(Route, CloseAction)> {
        let file = create_scratch(folder)
            .map_err(|cause| Error::file("make a scratch file in", folder, cause))?;
        Ok((self.host_plain(&Options::new(), folder, folder, Arc::new(file))?, CloseAction::None))
    }

    pub(crate) fn striped_scratch(&self, folder: &Path) -> Result<(Route, CloseAction)> {
        let options = Options::new().placement(Placement::PerNode(1));
        let hosts = options.chosen_ranks(self.world)?;
        let layout = Layout::new(SCRATCH_STRIPE_BYTES, hosts.len() as u32);
        let route = self.route(folder, layout.map_err(Error::transport)?, hosts);
        let holder_count = self.world.rank_count();
        let worker_count = options.chosen_worker_count()?;
        let order = |(subfile, &host): (u32, &Rank)| {
            let file = self.id.0;
            let folder = folder.into();
            (host, Order::Scratch { file, subfile, folder, holder_count, worker_count })
        };
        let orders = (0..).zip(&route.iocs).map(order);
        let failures: Vec<Option<Cause>> =
            self.world.io().command(self.world.endpoint(), orders)?;
        if let Some(cause) = failures.into_iter().flatten().next() {
            release(&route, Disposal::Keep)?;
            return Err(Error::file("make a scratch file in", folder, cause.into()));
        }
        Ok((route, CloseAction::None))
    }

    pub(crate) fn create_set(
        &self,
        options: &Options,
        stub: &Path,
    ) -> Result<(Route, CloseAction)> {
        if let Some(catalog) = Catalog::serving(stub, options) {
            return self.open_remote(&catalog, Opening::CreateSet, stub);
        }
        let host_count = options.chosen_ranks(self.world)?.len();
        let layout = options.chosen_layout(host_count)?;
        let concentrator_count = (host_count as u32).clamp(1, layout.subfile_count());
        let draft = SetDraft::create(stub, options, layout, concentrator_count, None)?;
        let access = Access { is_new: true, is_writable: true, ..access(options) };
        let mut route = self.set_route(stub, &draft.set.config, options, access)?;
        let hosted = host_set(&mut route, options, &draft.set, access, draft.mode()?);
        let created = hosted.and_then(|lengths| {
            require_opened(&draft.set, lengths, "create")?;
            draft.keep_old_permissions()?;
            route.direct = direct(options, stub, draft.set.all_paths(), access)?;
            FileWatch::for_writer(self.world, shares(&route, &draft.set))
        });
        let subfiles = release_on_error(created, &route, Disposal::Remove)?;
        Ok((route, CloseAction::NewSet { draft: draft.into(), subfiles }))
    }

    /// Creates a route to a set whose subfiles are not open yet.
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
        let id = self.id;
        let path = path.to_owned();
        let world = self.world.clone();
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

    /// Opens the plain file `path` at a `service`. While it is a draft, its `name` is another.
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

    /// Starts to serve the plain file `path` on this rank. While it is a draft, its `name` is
    /// another.
    fn host_plain(
        &self,
        options: &Options,
        path: &Path,
        name: &Path,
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

/// Creates the error for a set with checksums that several concentrators would write.
pub(crate) fn several_writers(stub: &Path) -> Error {
    Error::Usage(format!(
        "{stub:?} has checksums, so each subfile needs one concentrator for all who write; direct \
         placement, and an offload service on each host, give it several"
    ))
}

/// Returns how a file that exists is opened.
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

/// Returns the number of ranks that use each concentrator.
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
    if !options.is_direct() {
        return Ok(None);
    }
    let direct = Direct::describe(subfiles, access, worker_count);
    direct.map(Some).map_err(|cause| Error::file("open", path, cause))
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
    access: Access,
    mode: u32,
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
    let world = &route.world;
    let count = route.layout.subfile_count();
    let hosts = route.hosts();
    let file = route.id.0;
    let holder_count = holder_count(world, options);
    let worker_count = options.chosen_worker_count()?;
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

/// Returns the subfiles of `set`, by the rank that touches them. The head sees those of an offload
/// service.
fn shares(route: &Route, set: &Set) -> Vec<Share> {
    let mut paths = BTreeMap::<Rank, Vec<PathBuf>>::new();
    for index in set.indices() {
        paths.entry(route.ioc_of(index)).or_default().push(set.subfile(index));
    }
    paths.into_iter().map(|(rank, paths)| Share { rank, paths }).collect()
}
