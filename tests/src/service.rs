//! An offload service in a process of its own.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The first start also builds the firmware.
const MAX_START_TIME: Duration = Duration::from_secs(600);

/// A running service. Dropping it kills it.
#[derive(Debug)]
pub struct Service {
    /// Its shared memory.
    pub path: PathBuf,
    child: Child,
}

impl Service {
    /// Runs `command`, and waits until the memory at `path` shows a new service, or its crash.
    ///
    /// # Panics
    /// If the command ends first.
    pub fn start(command: &mut Command, path: &Path) -> Self {
        let old_epoch = header(path).1;
        let started = Instant::now();
        let child = command.process_group(0).stdout(Stdio::piped()).spawn().expect("it starts");
        let mut this = Self { path: path.to_owned(), child };
        while !matches!(header(path), (1.., epoch) if epoch != old_epoch) {
            assert!(
                this.child.try_wait().is_ok_and(|status| status.is_none()),
                "{command:?} ended"
            );
            assert!(started.elapsed() < MAX_START_TIME, "{command:?} does not serve");
            std::thread::sleep(Duration::from_millis(5));
        }
        this
    }

    /// Boots the firmware, with more arguments for `qemu`.
    pub fn firmware(path: &Path, root: &Path, qemu: &[&str]) -> Self {
        let mut command = crate::cargo("xtask dpu");
        command.arg(path);
        Self::start(command.arg("--root").arg(root).arg("--").args(qemu), path)
    }

    /// Returns the process that was started.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends all processes of the service a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let line = format!("kill -{name} -{} 2>/dev/null", self.child.id());
        Command::new("sh").args(["-c", &line]).status().expect("sh starts");
    }

    /// Reads what the service prints, until that holds `text`.
    ///
    /// # Panics
    /// If it has not printed that after ten seconds.
    pub fn expect_log(&mut self, text: &str) {
        let mut stdout = self.child.stdout.take().expect("it is read once");
        let text = text.to_owned();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let mut log = String::new();
            let mut bytes = [0; 1024];
            while let Ok(len @ 1..) = stdout.read(&mut bytes) {
                log += &String::from_utf8_lossy(&bytes[..len]);
                if log.contains(&text) {
                    // The receiver is gone once it has heard of the text.
                    let _ = sender.send(());
                }
            }
        });
        receiver.recv_timeout(Duration::from_secs(10)).expect("the log holds the text");
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.signal("KILL");
        self.child.wait().expect("it was started");
    }
}

/// Returns the state and the epoch.
fn header(path: &Path) -> (u32, u32) {
    let mut words = [[0; 4]; 5];
    let read =
        std::fs::File::open(path).and_then(|mut file| file.read_exact(words.as_flattened_mut()));
    read.map_or((0, 0), |()| (u32::from_le_bytes(words[3]), u32::from_le_bytes(words[4])))
}
