//! The head's part in opening and closing a file. The other ranks only learn the outcome, so a
//! file system sees one rank's metadata calls and not thousands.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::{FileId, Layout, SubfileIndex};

use super::Options;
use super::control::Order;
use super::descriptor::{Access, Subfile};
use super::direct::Direct;
use super::draft::{Draft, require_regular};
use super::offload::{Connection, Offload};
use super::route::Route;
use super::set::{self, Length, Set, SetDraft};
use crate::error::Cause;
use crate::{Error, Result, World};

/// What the head must do when the file is closed.
pub(super) enum Duty {
    None,
    /// Give a new plain file its name, in place of a set if that name is one's stub.
    Plain(Draft, Option<Box<Set>>),
    NewSet(Box<SetDraft>),
    /// Even out the subfiles of a set that was written in place.
    Rewritten(Box<Set>),
}

pub(super) struct Opener<'a> {
    pub(super) world: &'a World,
    pub(super) id: FileId,
}

impl Opener<'_> {
    pub(super) fn open(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        if let Some(set) = Set::behind(path, options)? {
            return self.open_set(options, set);
        }
        let failure = |cause| Error::file("open", path, cause);
        // Opening a pipe would wait for its writer.
        path.metadata().and_then(require_regular).map_err(failure)?;
        let service = service(options).map_err(failure)?;
        if let Some(service) = service.filter(|own| options.is_writable || own.reaches(path)) {
            let route = self.offload_plain(service, options, path, path).map_err(failure)?;
            return Ok((route, Duty::None));
        }
        let file = fs::File::options().read(true).write(options.is_writable).open(path);
        let file = file.map_err(failure)?;
        Ok((self.host_plain(options, [path; 2], Arc::new(file))?, Duty::None))
    }

    pub(super) fn open_set(&self, options: &Options, mut set: Set) -> Result<(Route, Duty)> {
        let access @ Access { is_writable, .. } = access(options);
        let mut route = self.route(&set.stub, set.config.layout, options.chosen_ranks(self.world)?);
        let checked = host_set(&mut route, options, &set, (access, 0)).and_then(|lengths| {
            set.require_whole(
                &set.check(&lengths, &|offset, bytes| route.read_at(offset, bytes)).1,
            )?;
            route.direct = direct(options, &set.stub, set.subfiles(), access)?;
            if is_writable { set.record_length(Length::Open) } else { Ok(()) }
        });
        checked.inspect_err(|_| drop(release(&route, false)))?;
        Ok((route, if is_writable { Duty::Rewritten(set.into()) } else { Duty::None }))
    }

    pub(super) fn create(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        let old_set = set::prepare_to_replace(path, options)?;
        self.create_in_place_of(options, path, old_set)
    }

    pub(super) fn create_in_place_of(
        &self,
        options: &Options,
        path: &Path,
        old_set: Option<Set>,
    ) -> Result<(Route, Duty)> {
        let failure = |cause| Error::file("create", path, cause);
        let service = service(options).map_err(failure)?;
        let draft =
            Draft::start(path, service.is_some() || options.is_direct()).map_err(failure)?;
        let (options, name) =
            (&options.clone().writable(true), draft.hidden_name().unwrap_or(path));
        let route = match service {
            Some(service) => self.offload_plain(service, options, path, name).map_err(failure)?,
            None => self.host_plain(options, [path, name], draft.file.clone())?,
        };
        Ok((route, Duty::Plain(draft, old_set.map(Box::new))))
    }

    pub(super) fn scratch(&self, folder: &Path) -> Result<(Route, Duty)> {
        let file = tempfile::tempfile_in(folder)
            .map_err(|cause| Error::file("make a scratch file in", folder, cause))?;
        Ok((self.host_plain(&Options::new(), [folder; 2], Arc::new(file))?, Duty::None))
    }

    pub(super) fn create_set(&self, options: &Options, stub: &Path) -> Result<(Route, Duty)> {
        let iocs = options.chosen_ranks(self.world)?;
        let mut route = self.route(stub, options.chosen_layout(iocs.len())?, iocs);
        let draft = SetDraft::create(stub, options, route.layout, route.iocs.len().max(1) as u32)?;
        let access =
            Access { is_new: true, is_writable: true, syncs_each_write: options.syncs_each_write };
        let created = host_set(&mut route, options, &draft.set, (access, draft.mode()?)).and_then(
            |lengths| {
                let failed = (0..)
                    .map(SubfileIndex)
                    .zip(lengths)
                    .find_map(|(index, length)| Some((index, length.err()?)));
                match failed {
                    Some((index, cause)) => {
                        Err(Error::file("create", &draft.set.subfile(index), cause))
                    }
                    None => direct(options, stub, draft.set.subfiles(), access),
                }
            },
        );
        route.direct = created.inspect_err(|_| drop(release(&route, true)))?;
        Ok((route, Duty::NewSet(draft.into())))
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
    if options.is_direct() {
        route.iocs = vec![Rank::HEAD];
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

/// Has each concentrator close its subfiles, and perhaps remove them.
fn release(route: &Route, removes: bool) -> Result<()> {
    if let Some(offload) = &route.offload {
        // The journal removes the subfiles, which the head can see.
        return offload.close().map_err(|cause| Error::file("write", &route.path, cause));
    }
    let orders =
        route.hosts().into_iter().map(|host| (host, Order::Close { file: route.id.0, removes }));
    let errors: Vec<Vec<(u32, Cause)>> =
        route.world.io().command(route.world.endpoint(), orders)?;
    let first = errors.into_iter().flatten().next();
    first.map_or(Ok(()), |(_, cause)| Err(Error::file("write", &route.path, cause.into())))
}

impl Duty {
    /// Closes the file at its concentrators, and drops what was created.
    pub(super) fn discard(self, route: &Route) -> Result<()> {
        release(route, matches!(self, Self::NewSet(_)))
    }

    /// Closes the file at its concentrators, and makes what was written the file.
    pub(super) fn fulfil(self, route: &Route, is_durable: bool) -> Result<()> {
        let flush = || {
            let mut bytes = 0;
            if matches!(self, Self::NewSet(_) | Self::Rewritten(_)) {
                // A hole at the end of a subfile would look like a loss.
                bytes = route.size()?;
                route.set_size(bytes)?;
            }
            if is_durable { route.sync().map(|()| bytes) } else { Ok(bytes) }
        };
        let bytes = match flush() {
            Ok(bytes) => release(route, false).map(|()| bytes)?,
            Err(error) => return self.discard(route).and(Err(error)),
        };
        let failure = |cause| Error::file("write", &route.path, cause);
        match self {
            Self::None => Ok(()),
            Self::Plain(draft, None) => draft.publish(is_durable).map_err(failure),
            Self::Plain(draft, Some(old)) => {
                let inode = draft.file.metadata().map_err(failure)?.ino();
                old.retire((&route.path, inode), || draft.publish(is_durable).map_err(failure))
            }
            Self::NewSet(draft) => draft.publish(bytes, is_durable),
            Self::Rewritten(mut set) => set.record_length(Length::Closed(bytes)),
        }
    }
}
