//! The thread of a rank that writes and closes one file while the program goes on.
//!
//! The threads of all ranks make their collective calls in a team of their own. They need
//! nothing more of the program, so it can wait for its own rank's thread at any time. A failure
//! ends the world, and so reaches whichever call comes next.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::collective::Team;
use crate::error::catch;
use crate::io::File;
use crate::{Error, Result, World};

#[derive(Default)]
pub(crate) struct BackgroundWriter(Mutex<State>);

#[derive(Default)]
struct State {
    /// The team of all ranks' writer threads. It is opened for the first file.
    team: Option<Arc<Team>>,
    running: Option<Running>,
}

struct Running {
    path: PathBuf,
    thread: JoinHandle<()>,
}

impl BackgroundWriter {
    /// Waits for the last file, and then has the thread run `work` on the next. The world that
    /// `work` gets is the one for its collective calls. The caller must [wait](Self::wait) before
    /// it drops its own `world`. *Collective.*
    pub(crate) fn start(
        &self,
        world: &World,
        file: File,
        work: impl FnOnce(&World, File) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut state = self.0.lock();
        state.join();
        let open = || Team::open(world.endpoint(), None, world.rank_count());
        let team = state.team.get_or_insert_with(open).clone();
        let path = file.path().to_owned();
        let world = world.with_team(team);
        let file = file.with_world(world.clone());
        let run = move || {
            if let Err(error) = catch(|| work(&world, file)) {
                world.abort(&error);
            }
        };
        let thread = thread::Builder::new().name("gabion-writer".into()).spawn(run);
        state.running = Some(Running { path, thread: thread.map_err(Error::no_thread)? });
        Ok(())
    }

    /// Waits until the file is closed, or the world has failed.
    pub(crate) fn wait(&self) {
        self.0.lock().join();
    }

    /// Waits as [`Self::wait`] does, if the file may be the one at `path`. A folder can be spelled
    /// in many ways, so only the last parts of the paths are compared.
    pub(crate) fn wait_for_name(&self, path: &Path) {
        let mut state = self.0.lock();
        if state.running.as_ref().is_some_and(|own| own.path.file_name() == path.file_name()) {
            state.join();
        }
    }
}

impl State {
    fn join(&mut self) {
        if let Some(running) = self.running.take() {
            running.thread.join().expect("the thread catches its panics");
        }
    }
}
