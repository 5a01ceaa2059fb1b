//! Who writes a draft, and whether that process still runs.
//!
//! A lock cannot say, because many cluster file systems keep each lock within its host. A draft's
//! name therefore says who made it, and only the kernel that ran that process declares it dead.

use std::fmt;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

pub(super) const PREFIX: &str = ".gabion-partial-";
const MAX_HOST_BYTES: usize = 24;
/// The `space` of a process that cannot find out its own.
const UNKNOWN_SPACE: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    Running,
    Dead,
    /// The writer ran on another host, in another container, or before the last boot.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Writer {
    /// The name of the host, which is only for messages.
    host: String,
    /// A number that is equal for processes that run under one boot of one kernel, and see each
    /// other's ids.
    space: u64,
    pid: u32,
    /// When the process started, which tells it from a later process with the same id.
    start_ticks: u64,
}

impl Writer {
    pub(super) fn this_process() -> Self {
        static KNOWN: Mutex<Option<Writer>> = Mutex::new(None);
        // A forked child has another id, and may find the lock held for ever.
        let Some(mut known) = KNOWN.try_lock() else { return Self::read_from_system() };
        match &*known {
            Some(own) if own.pid == std::process::id() && own.space != UNKNOWN_SPACE => own.clone(),
            _ => known.insert(Self::read_from_system()).clone(),
        }
    }

    fn read_from_system() -> Self {
        let system = rustix::system::uname();
        let node = system.nodename().to_bytes();
        let plain = |&byte: &u8| if byte.is_ascii_alphanumeric() { byte as char } else { '_' };
        let host = node.iter().take(MAX_HOST_BYTES).map(plain).collect();
        let pid = std::process::id();
        // The `/proc` of another namespace lists other processes under these ids.
        let status = Status::read("self").filter(|status| status.pid == pid);
        match (status, space(node)) {
            (Some(status), Some(space)) => {
                Self { host, space, pid, start_ticks: status.start_ticks }
            }
            _ => Self { host, space: UNKNOWN_SPACE, pid, start_ticks: 0 },
        }
    }

    /// Returns a hidden name that has never been used: the prefix, this writer, and 64 random bits.
    pub(super) fn new_name(&self) -> String {
        let Self { host, space, pid, start_ticks } = self;
        let random = RandomState::new().hash_one(pid);
        format!("{PREFIX}{host}-{space:x}-{pid}-{start_ticks}-{random:x}")
    }

    /// Creates the writer that gave out `name`.
    pub(super) fn of_name(name: &str) -> Option<Self> {
        let parts = Vec::from_iter(name.strip_prefix(PREFIX)?.split('-'));
        let [host, space, pid, start_ticks, random] = parts[..] else { return None };
        u64::from_str_radix(random, 16).ok()?;
        Some(Self {
            host: host.to_owned(),
            space: u64::from_str_radix(space, 16).ok()?,
            pid: pid.parse().ok()?,
            start_ticks: start_ticks.parse().ok()?,
        })
    }

    pub(super) fn liveness(&self) -> Liveness {
        if self.space == UNKNOWN_SPACE || self.space != Self::this_process().space {
            return Liveness::Unknown;
        }
        let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) else {
            return Liveness::Unknown;
        };
        match Status::read(&self.pid.to_string()) {
            Some(now) if now.has_ended || now.start_ticks != self.start_ticks => Liveness::Dead,
            Some(_) => Liveness::Running,
            None if test_kill_process(pid) == Err(Errno::SRCH) => Liveness::Dead,
            // `/proc` may hide other users' processes.
            None => Liveness::Unknown,
        }
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "process {} on {}", self.pid, self.host)
    }
}

/// Computes this process's `space`. Half of it is from the boot's random id, and half from the
/// host's name and the namespaces.
fn space(node: &[u8]) -> Option<u64> {
    let boot = crc32fast::hash(&fs::read("/proc/sys/kernel/random/boot_id").ok()?);
    let mut view = crc32fast::Hasher::new();
    view.update(node);
    for namespace in ["/proc/self/ns/pid", "/proc/self/ns/time"] {
        view.update(fs::read_link(namespace).unwrap_or_default().as_os_str().as_bytes());
    }
    Some(u64::from(boot) << 32 | u64::from(view.finalize()))
}

/// What `/proc/PID/stat` says.
struct Status {
    pid: u32,
    /// Whether the process has ended, and only waits for its parent to collect it.
    has_ended: bool,
    start_ticks: u64,
}

impl Status {
    fn read(process: &str) -> Option<Self> {
        // These count from the first field after the program's name, which may hold any byte.
        const STATE: usize = 0;
        const THREAD_COUNT: usize = 17;
        const START_TICKS: usize = 19;
        let bytes = fs::read(format!("/proc/{process}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let (head, tail) = text.rsplit_once(") ")?;
        let fields = Vec::from_iter(tail.split(' '));
        Some(Self {
            pid: head.split(' ').next()?.parse().ok()?,
            start_ticks: fields.get(START_TICKS)?.parse().ok()?,
            has_ended: fields[STATE] == "Z" && fields[THREAD_COUNT] == "1",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_new_each_time_and_leads_back_to_its_writer() {
        let writer = Writer::this_process();
        let name = writer.new_name();
        assert_ne!(name, writer.new_name());
        assert_eq!(Writer::of_name(&name), Some(writer));
    }

    #[test]
    fn only_its_own_kernel_declares_a_writer_dead() {
        let this = Writer::this_process();
        let earlier = Writer { start_ticks: this.start_ticks - 1, ..this.clone() };
        let elsewhere = Writer { space: !this.space, ..earlier.clone() };
        assert_eq!(this.liveness(), Liveness::Running);
        assert_eq!(earlier.liveness(), Liveness::Dead);
        assert_eq!(elsewhere.liveness(), Liveness::Unknown);
    }
}
