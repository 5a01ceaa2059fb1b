//! Goes along a chain, first dry and then for real, and holds what both walks share: the open
//! inputs, and the files that steps write besides the output.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::Result;
use gabion::io::File;

use super::node::{Node, NodeId};
use super::selection::Selected;
use super::visit::Visited;
use super::{Finding, Report, Volume, custom};
use crate::engine::{Destination, Plan, Planner, Stream};
use crate::error::{argument, in_file_of, unwritable};
use crate::format::{Draft, Opened, is_address, real_path};
use crate::job::Job;
use crate::label::Totals;
use crate::{Column, Components, Metadata};

pub(crate) struct Walk<'a> {
    pub(crate) planner: Planner<'a>,
    /// The open inputs, in the order in which a walk meets them.
    inputs: Vec<Opened>,
    /// How many of the inputs the current walk has met.
    met_count: usize,
    has_source: bool,
    /// What was selected of the input of the chain that is being walked.
    pub(super) selected: Option<Selected>,
    /// The next input takes the axes of one of these that has its shape, unless it names its own.
    models: Vec<Metadata>,
    /// For each node, about how many voxels each of its readers needs.
    pub(super) needs: HashMap<NodeId, Vec<u64>>,
    /// The nodes that have been visited, and have readers to come.
    pub(super) visited: HashMap<NodeId, Visited>,
    side_files: Vec<SideFile>,
    pub(crate) findings: Vec<Finding>,
    /// The table that goes into the report.
    pub(crate) columns: Vec<Column>,
    /// What the last `label` found.
    pub(crate) totals: Option<Totals>,
}

/// A table or a picture that a step writes besides the output.
struct SideFile {
    path: PathBuf,
    file: Option<Arc<File>>,
}

/// Fails if the folder that is to hold the output at `path` is missing.
fn require_parent(path: &Path) -> Result<()> {
    match real_path(path).parent() {
        Some(folder) if !Path::new(".").join(folder).is_dir() => {
            Err(unwritable(path, "its folder does not exist"))
        }
        _ => Ok(()),
    }
}

impl<'a> Walk<'a> {
    pub(crate) fn new(job: &'a Job<'a>) -> Self {
        Self {
            planner: Planner::dry(job),
            inputs: Vec::new(),
            met_count: 0,
            has_source: false,
            selected: None,
            models: Vec::new(),
            needs: HashMap::new(),
            visited: HashMap::new(),
            side_files: Vec::new(),
            findings: Vec::new(),
            columns: Vec::new(),
            totals: None,
        }
    }

    /// Opens an input, or meets it again in the real walk.
    pub(super) fn start(&mut self, origin: &Node) -> Result<Stream> {
        let job = self.planner.job;
        let models = std::mem::take(&mut self.models);
        let input = match origin {
            Node::Input(input) => input,
            Node::Source(source) => {
                self.has_source = true;
                self.selected = None;
                return Ok(custom::stream(source.clone()));
            }
            Node::Step { .. } => unreachable!("a chain starts at an input"),
        };
        if self.planner.is_dry {
            let opened = Opened::header(job, input)?;
            if let Some(bytes) = opened.unpacked_bytes() {
                self.planner
                    .note_unpacking(format!("unpack {:?} into scratch", opened.path()), bytes);
            }
            self.inputs.push(opened);
        } else {
            self.inputs[self.met_count].unpack(job, input)?;
        }
        let whole = self.inputs[self.met_count].stream(input, &models)?;
        self.met_count += 1;
        let selected = input.selection.resolve(&whole.metadata)?;
        let stream = selected.apply(whole)?;
        self.selected = Some(selected);
        Ok(stream)
    }

    /// Returns the result of `volume` as a side input of a step whose main input has the metadata
    /// `main`. The result gets the selection of the chain's input, and the shape of `main`.
    /// `option` is the step's option that names the side input, for errors.
    pub(crate) fn side_input(
        &mut self,
        volume: &Volume,
        main: &Metadata,
        option: &str,
    ) -> Result<Stream> {
        let mut selected = self.selected.take();
        let whole = selected.as_ref().map(|selected| selected.whole.clone());
        // Other names for its axes would change what a step or another reader makes of it.
        if matches!(*volume.node, Node::Input(_)) && self.needs[&volume.node.id()].len() == 1 {
            self.models = whole.into_iter().chain([main.clone()]).collect();
        }
        let stream = self.take_volume(volume).map_err(|error| in_file_of(option, error))?;
        self.require_selection_met()?;
        if let Some([own, theirs]) = stream.metadata.conflicting_names(main) {
            let warning = format!(
                "its axes in space are {own}, and the volume's are {theirs}; they are matched by \
                their order, and not by their names"
            );
            match volume.node.origin() {
                Node::Input(input) => self.planner.job.warn(input.path(), &warning),
                _ => self.planner.job.warn_of_run(&format!("an array: {warning}")),
            }
        }
        let fitted = super::selection::fit(stream, selected.as_mut(), main, option);
        self.selected = selected;
        fitted
    }

    /// Fails if the last chain that was walked asks for a time point or a channel that no input
    /// has.
    pub(super) fn require_selection_met(&self) -> Result<()> {
        self.selected.as_ref().map_or(Ok(()), Selected::require_met)
    }

    /// Writes the result of `volume` to `destination`.
    pub(super) fn write(
        &mut self,
        volume: &Volume,
        destination: &mut dyn Destination,
    ) -> Result<()> {
        // A last step can write its result itself, unless a preview must read that too.
        if let Node::Step { input, step, .. } = &*volume.node
            && volume.preview.is_none()
        {
            self.visit_ancestors(&volume.node)?;
            let input = self.take(input)?.result;
            return step.0.write(self, input, destination);
        }
        let result = self.stream(volume)?;
        self.planner.write(result, destination)
    }

    /// Does the whole dry walk for an output.
    pub(super) fn plan(&mut self, volume: &Volume, draft: &mut dyn Draft) -> Result<Plan> {
        self.write(volume, draft)?;
        self.end_dry_walk(Some(draft))
    }

    /// Checks that no output would harm an input or another output, and that all passes fit.
    pub(crate) fn end_dry_walk(&mut self, draft: Option<&dyn Draft>) -> Result<Plan> {
        self.require_selection_met()?;
        self.planner.job.at_head(|| self.check_paths(draft))?;
        self.met_count = 0;
        self.planner.end_dry_walk()
    }

    fn check_paths(&self, draft: Option<&dyn Draft>) -> Result<()> {
        let mut taken = Vec::new();
        if let Some(draft) = draft {
            for input in &self.inputs {
                input.protect(draft.path(), draft.is_label_image())?;
            }
            taken.push(real_path(draft.path()));
        }
        for SideFile { path, .. } in &self.side_files {
            for input in &self.inputs {
                input.protect(path, false)?;
            }
            let real = real_path(path);
            if taken.iter().any(|other| real.starts_with(other)) {
                return Err(argument(format!("{path:?} is another output, or lies inside one")));
            }
            taken.push(real);
        }
        Ok(())
    }

    /// Fails if the folder of an output is missing, or if the output may not replace a folder that
    /// has its name. A real run finds that out by making its drafts.
    pub(super) fn require_folders(&self, draft: Option<&dyn Draft>) -> Result<()> {
        self.planner.job.at_head(|| {
            for side_file in &self.side_files {
                require_parent(&side_file.path)?;
            }
            let Some(draft) = draft.filter(|draft| !is_address(draft.path())) else {
                return Ok(());
            };
            let path = draft.path();
            if path.is_dir() {
                draft.require_folder_replaceable().map_err(|cause| unwritable(path, cause))?;
            }
            // The folder of an image's labels is made on demand.
            if draft.is_label_image() { Ok(()) } else { require_parent(path) }
        })
    }

    /// Returns the file at `path`, which appears just after the output. A dry walk only notes the
    /// path.
    pub(crate) fn side_file(&mut self, path: &Path) -> Option<Arc<File>> {
        if self.planner.is_dry {
            self.side_files.push(SideFile { path: path.to_owned(), file: None });
            return None;
        }
        self.side_files.iter().find(|side| side.path == path)?.file.clone()
    }

    pub(crate) fn claim_side_files(&mut self) -> Result<()> {
        for SideFile { path, file } in &mut self.side_files {
            *file = Some(Arc::new(File::create(self.planner.job.world, path)?));
        }
        Ok(())
    }

    /// Returns a number that stands for this build, the `command` and the state of all inputs.
    pub(super) fn fingerprint(&self, command: &str) -> Result<u64> {
        if self.has_source {
            return Err(argument(
                "a run cannot resume if it cannot tell whether its source has changed",
            ));
        }
        self.planner.job.at_head(|| {
            let mut hasher = DefaultHasher::new();
            (env!("CARGO_PKG_VERSION"), command).hash(&mut hasher);
            for input in &self.inputs {
                input.fingerprint()?.hash(&mut hasher);
            }
            Ok(hasher.finish())
        })
    }

    pub(super) fn first_format(&self) -> Option<&'static str> {
        if self.has_source { None } else { self.inputs.first().map(Opened::format) }
    }

    /// Fails unless every input is read through an offload service.
    pub(crate) fn require_offloaded(&self) -> Result<()> {
        let Some(input) = self.inputs.iter().find(|input| !input.is_offloaded()) else {
            return Ok(());
        };
        let path = input.path();
        Err(argument(format!(
            "{path:?} is a folder, or is outside the root of the offload service"
        )))
    }

    /// Fails if an input has changed, so this comes before an output is committed. All streams must
    /// have been dropped.
    pub(crate) fn close_inputs(&mut self) -> Result<()> {
        self.planner.close_scratch()?;
        let job = self.planner.job;
        self.inputs.drain(..).try_for_each(|input| input.close(job))
    }

    /// Gives the side files their names.
    pub(crate) fn finish(self) -> Result<Report> {
        let job = self.planner.job;
        for file in self.side_files.into_iter().filter_map(|side| side.file) {
            let file = Arc::into_inner(file).expect("its step has ended");
            if job.runtime.is_synced { file.close_synced() } else { file.close() }?;
        }
        let run = job.report(self.planner.block_count)?;
        let components = self.totals.map(|Totals { count, voxel_count, largest }| Components {
            count,
            foreground: voxel_count,
            largest,
            run,
        });
        Ok(Report { findings: self.findings, components, columns: self.columns, run })
    }
}
