//! The head's part in opening a file. The other ranks only learn the outcome, so a
//! file system sees one rank's metadata calls and not thousands.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::{FileId, Layout, Placement, SubfileIndex};

use super::Options;
use super::control::Order;
use super::descriptor::{Access, Subfile};
use super::direct::Direct;
use super::draft::{FileDraft, create_scratch};
use super::duty::{Duty, Rewrite, release};
use super::offload::{Connection, Offload};
use super::path::require_regular;
use super::route::Route;
use super::set::{self, Content, Set, SetDraft};
use super::watch::{FileWatch, Pin, Share};
use crate::error::Cause;
use crate::{Error, Result, World};

const SCRATCH_STRIPE_BYTES: u64 = 4 << 20;

pub(super) struct Opener<'a> {
    pub(super) world: &'a World,
    pub(super) id: FileId,
}

impl Opener<'_> {
    pub(super) fn open(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        match Content::of(path, options)? {
            Content::Plain(path) => self.open_plain(options, &path),
            Content::Striped(set) => self.open_set(options, *set),
        }
    }

    pub(super) fn open_plain(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        let failure = |cause| Error::file("open", path, cause);
        // Opening a pipe would wait for its writer.
        path.metadata().and_then(require_regular).map_err(failure)?;
        let duty = if options.is_writable {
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
            return Ok((route, duty));
        }
        let file = fs::File::options().read(true).write(options.is_writable).open(path);
        let file = file.map_err(failure)?;
        Ok((self.host_plain(options, [path; 2], Arc::new(file))?, duty))
    }

    pub(super) fn open_set(&self, options: &Options, set: Set) -> Result<(Route, Duty)> {
        let access = access(options);
        let mut route = self.set_route(&set.stub, set.config.layout, options)?;
        let mut duty = Duty::None;
        if options.is_watched && !options.is_writable {
            let mut shares = shares(&route, &set);
            shares.push(Share::at_head(vec![set.config_path(), set.stub.clone()]));
            duty = Duty::Watched(FileWatch::for_reader(self.world, shares)?);
        }
        let checked = host_set(&mut route, options, &set, (access, 0)).and_then(|lengths| {
            set.require_whole(
                &set.check(&lengths, &|offset, bytes| route.read_at(offset, bytes)).1,
            )?;
            route.direct = direct(options, &set.stub, set.subfiles(), access)?;
            if options.is_writable {
                let subfiles = FileWatch::for_writer(self.world, shares(&route, &set))?;
                duty = Duty::Rewritten(Rewrite::begin(set, subfiles)?.into());
            }
            Ok(())
        });
        checked.inspect_err(|_| drop(release(&route, false)))?;
        Ok((route, duty))
    }

    pub(super) fn create(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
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
        let layout = options.chosen_layout(options.chosen_ranks(self.world)?.len())?;
        let mut route = self.set_route(stub, layout, options)?;
        let concentrator_count = options.chosen_ranks(self.world)?.len().max(1) as u32;
        let concentrator_count = concentrator_count.min(layout.subfile_count());
        let draft = SetDraft::create(stub, options, layout, concentrator_count, None)?;
        let access =
            Access { is_new: true, is_writable: true, syncs_each_write: options.syncs_each_write };
        let hosted = host_set(&mut route, options, &draft.set, (access, draft.mode()?));
        let created = hosted.and_then(|lengths| {
            for (index, length) in draft.set.indices().zip(lengths) {
                length.map_err(|cause| Error::file("create", &draft.set.subfile(index), cause))?;
            }
            draft.keep_old_permissions()?;
            route.direct = direct(options, stub, draft.set.subfiles(), access)?;
            FileWatch::for_writer(self.world, shares(&route, &draft.set))
        });
        let subfiles = created.inspect_err(|_| drop(release(&route, true)))?;
        Ok((route, Duty::NewSet { draft: draft.into(), subfiles }))
    }

    /// A route to a set whose subfiles are not open yet.
    fn set_route(&self, stub: &Path, layout: Layout, options: &Options) -> Result<Route> {
        let iocs = if options.is_direct() {
            vec![Rank::HEAD]
        } else {
            options.chosen_ranks(self.world)?
        };
        Ok(self.route(stub, layout, iocs))
    }

    fn route(&self, path: &Path, layout: Layout, mut iocs: Vec<Rank>) -> Route {
        iocs.truncate(layout.subfile_count() as usize);
        let (id, path, world) = (self.id, path.to_owned(), self.world.clone());
        Route { id, path, layout, iocs, offload: None, direct: None, world }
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
            Offload::open(service, [PathBuf::from(name)].into_iter(), access(options), 0)?;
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
        let direct = direct(options, path, [name.to_owned()], access(options))?;
        let subfiles = [(0, Subfile::pinned(file, options.syncs_each_write))].into_iter().collect();
        self.world.io().host(
            self.id,
            subfiles,
            holder_count(self.world, options),
            options.chosen_worker_count()?,
        )?;
        Ok(Route { direct, ..self.route(path, Layout::PLAIN, vec![Rank::HEAD]) })
    }
}

/// How a file that exists is opened.
fn access(&Options { is_writable, syncs_each_write, .. }: &Options) -> Access {
    Access { is_new: false, is_writable, syncs_each_write }
}

/// The number of ranks that use each concentrator.
fn holder_count(world: &World, options: &Options) -> u32 {
    if options.is_direct() { 1 } else { world.rank_count() }
}

fn direct(
    options: &Options,
    path: &Path,
    subfiles: impl IntoIterator<Item = PathBuf>,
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
            Offload::open(service, set.subfiles(), access, mode).map_err(failure)?;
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
        let subfiles =
            own(host).map(|index| (index, set.subfile(SubfileIndex(index)).into())).collect();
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
