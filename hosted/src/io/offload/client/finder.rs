//! Finds this process's connection to a service on its host, or makes one in the version that the
//! service speaks.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use gabion_core::io::offload::Outage;
use gabion_core::io::v2::Versions;
use parking_lot::Mutex;

use super::connection::{Connection, describe};
use super::first_version::FirstVersionLink;
use super::link::{Link, NAPS};
use super::socket::SocketLink;
use crate::io::offload::control::{self, Header, State};
use crate::io::storage::path::require_regular;

const SPOKEN: Versions = Versions { oldest: 1, ..Versions::SERVED };
/// A service that has its control file, and does not serve within this time, has stalled.
const MAX_START_TIME: Duration = Duration::from_secs(5);
const RESTART_VARIABLE: &str = "GABION_RESTART_SECONDS";
const DEFAULT_RESTART_TIME: Duration = Duration::from_secs(10);

/// Each service that this process has used.
static KNOWN: Mutex<Vec<Known>> = Mutex::new(Vec::new());

struct Known {
    path: PathBuf,
    /// The device and the inode of the service's control file.
    identity: [u64; 2],
    connection: Weak<Connection>,
}

impl Connection {
    /// Returns the process's connection to the service at `path`, which is made if need be.
    pub(crate) fn to(path: &Path) -> io::Result<Arc<Self>> {
        let name = format!("the offload service at {path:?}");
        let restart_time = restart_time()?;
        let absolute = std::path::absolute(path)?;
        let mut known = KNOWN.lock();
        let identity = || path.metadata().map_or([0; 2], |found| [found.dev(), found.ino()]);
        let own = known.iter().filter(|one| one.identity == identity() || one.path == absolute);
        let own = Vec::from_iter(own.map(|one| one.connection.upgrade()));
        if let Some(connection) = own.iter().flatten().find(|connection| connection.poll()) {
            return Ok(connection.clone());
        }
        // A service that was there before may be just restarting.
        let patience = if own.is_empty() { Duration::ZERO } else { restart_time };
        let (link, root) = connect(path, patience).map_err(|cause| refusal(&name, path, cause))?;
        let connection = Arc::new(Self::new(name, Some(path.into()), root, link, restart_time));
        known.retain(|one| one.path != absolute);
        let weak = Arc::downgrade(&connection);
        known.push(Known { path: absolute, identity: identity(), connection: weak });
        Ok(connection)
    }
}

/// Returns how long a client waits for a service to start again.
fn restart_time() -> io::Result<Duration> {
    let Some(text) = std::env::var_os(RESTART_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_RESTART_TIME);
    };
    let seconds = text.to_string_lossy().trim().parse().ok();
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| {
        io::Error::other(format!("{RESTART_VARIABLE} needs a number such as 30, not {text:?}"))
    })
}

fn outage_of(cause: &io::Error) -> Option<Outage> {
    match cause.kind() {
        io::ErrorKind::NotFound => Some(Outage::Absent),
        _ => cause.get_ref()?.downcast_ref().copied(),
    }
}

fn refusal(name: &str, path: &Path, cause: io::Error) -> io::Error {
    io::Error::other(match outage_of(&cause) {
        Some(Outage::Crashed) => {
            let message = File::open(path).ok().and_then(|file| control::crash_message(&file));
            describe(name, Outage::Crashed, message)
        }
        Some(outage) => describe(name, outage, None),
        None => format!("{name} cannot be reached: {cause}"),
    })
}

/// Returns a link and the service's root. It waits at most for `patience` for a service that is
/// absent.
fn connect(path: &Path, patience: Duration) -> io::Result<(Box<dyn Link>, PathBuf)> {
    let started = Instant::now();
    loop {
        match try_connect(path) {
            Ok(Some(connected)) => return Ok(connected),
            Ok(None) if started.elapsed() > patience + MAX_START_TIME => {
                return Err(io::Error::other(Outage::Stalled));
            }
            Ok(None) => {}
            Err(cause)
                if matches!(outage_of(&cause), Some(Outage::Absent | Outage::Crashed))
                    && started.elapsed() < patience => {}
            Err(cause) => return Err(cause),
        }
        std::thread::sleep(NAPS.nap(started.elapsed()));
    }
}

/// Tries to connect once. Returns `None` while the service is starting, and has not said which
/// version it speaks.
fn try_connect(path: &Path) -> io::Result<Option<(Box<dyn Link>, PathBuf)>> {
    require_regular(path.metadata()?)?;
    let file = File::open(path)?;
    let Header { version, state } = Header::read(&file).map_err(io::Error::other)?;
    SPOKEN.agree(Versions { oldest: version, newest: version }).map_err(io::Error::other)?;
    match state {
        State::Crashed => Err(io::Error::other(Outage::Crashed)),
        State::Starting if control::has_service(&file) => Ok(None),
        State::Starting => Err(io::Error::other(Outage::Absent)),
        State::Serving if version == 1 => {
            let link = FirstVersionLink::connect(path)?;
            let root = link.root.clone();
            Ok(Some((Box::new(link), root)))
        }
        State::Serving => {
            let link = SocketLink::connect(path)?;
            let root = link.root.clone();
            Ok(Some((Box::new(link), root)))
        }
    }
}
