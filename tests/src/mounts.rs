//! Mounts that behave as a cluster's file systems do. It takes FUSE, `bindfs` and `mergerfs`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

static SERIAL: AtomicU32 = AtomicU32::new(0);

/// Three views of one folder. Dropping them removes the folder.
#[derive(Debug)]
pub struct Mounts {
    home: PathBuf,
}

impl Mounts {
    /// Mounts a new, empty folder.
    ///
    /// # Panics
    /// If that fails.
    pub fn start() -> Self {
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let name = format!("gabion-{}-mounts-{serial}", std::process::id());
        let this = Self { home: std::env::temp_dir().join(name) };
        std::fs::create_dir(&this.home).expect("there is a temporary folder");
        let script = "mkdir disk host0 host1 renumbering
            bindfs disk host0
            bindfs disk host1
            mergerfs -o use_ino,inodecalc=path-hash,minfreespace=0 \"$PWD/disk\" renumbering";
        let status = Command::new("sh").current_dir(&this.home).args(["-ec", script]).status();
        assert!(status.is_ok_and(|status| status.success()), "bindfs or mergerfs failed");
        this
    }

    /// Returns the folder as host 0 or 1 sees it. Each has locks and caches of its own, and neither
    /// has `O_TMPFILE` or can exchange two names.
    pub fn host(&self, index: u32) -> PathBuf {
        self.home.join(format!("host{index}"))
    }

    /// Returns the folder with inode numbers that follow from paths, so that a rename changes them.
    pub fn renumbering(&self) -> PathBuf {
        self.home.join("renumbering")
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        // Some may never have been mounted.
        for folder in [self.host(0), self.host(1), self.renumbering()] {
            let _ = Command::new("fusermount").arg("-uz").arg(folder).output();
        }
        let _ = std::fs::remove_dir_all(&self.home);
    }
}

/// Returns whether `name` is what FUSE calls a removed file, until it has heard of that file's last
/// close.
pub fn is_unlinked(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".fuse_hidden")
}
