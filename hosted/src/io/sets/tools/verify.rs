//! Checks a set or a checkpoint against its checksums. The concentrators read it, and only their
//! verdicts travel.

use std::ops::Range;
use std::path::{Path, PathBuf};

use gabion_accel::near::verify_result_bytes;
use gabion_core::Rank;
use gabion_core::driver::io::checksums::PIECE_BYTES;
use gabion_core::driver::io::{Fault, read_words};
use gabion_core::io::SubfileIndex;
use gabion_core::io::v2::{Command, Operation};
use serde::{Deserialize, Serialize};

use super::inspect::as_text;
use super::remote::at_service;
use crate::io::file::close_action::{Disposal, release};
use crate::io::file::near::{Outcome, Pipeline, slices};
use crate::io::offload::Call;
use crate::io::sets::Set;
use crate::io::{File, Options};
use crate::{Result, World, blocks};

/// A report lists this many damaged ranges, and counts the rest.
const MAX_LISTED_COUNT: usize = 1000;

/// Checks the [checksums](Options::checksums) of a set, or those within a checkpoint.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verifier {
    world: World,
    options: Options,
    renews: bool,
}

/// What a [`Verifier`] has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// The plain file, or the set's stub.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// The bytes that were compared with a checksum, or got a new one.
    pub checked_bytes: u64,
    /// Whether the checksums were made anew.
    pub is_renewed: bool,
    /// The first 1,000 ranges that do not match their checksums.
    pub damage: Vec<Damage>,
    /// All that is wrong, in words. A file without checksums has that problem. If there are none,
    /// every byte is as it was written.
    pub problems: Vec<String>,
}

/// A range of a subfile, or of a plain file, in which at least one byte is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    /// The subfile, or the plain file.
    #[serde(serialize_with = "as_text")]
    pub file: PathBuf,
    /// The first byte of the range, counted in that file.
    pub offset: u64,
    /// The length of the range.
    pub bytes: u64,
}

impl Verifier {
    /// Creates a verifier on `world`, with the default options.
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), options: Options::new(), renews: false }
    }

    /// Sets how sets are found and served.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets whether a set is accepted as it is now, and gets new checksums. Do that after a program
    /// without Gabion has changed it, or to give a set its first.
    pub fn renew(self, renews: bool) -> Self {
        Self { renews, ..self }
    }

    /// Checks the set or the checkpoint at `path`. *Collective.*
    ///
    /// # Errors
    /// If it cannot be found, or changes meanwhile. A renewal also fails for a plain file, and for
    /// a set that is not whole. Damage is no error, but one of the result's problems.
    pub fn run(&self, path: impl AsRef<Path>) -> Result<Verification> {
        let path = path.as_ref();
        let call = Call::Verify { renews: self.renews };
        let verify = || match at_service(&self.world, &self.options, call, &[path])? {
            Some(verification) => Ok(verification),
            None if self.renews => self.renew_set(path),
            None => self.verify(path),
        };
        self.world.abort_on_error(verify())
    }

    fn reading(&self) -> Options {
        self.options.clone().writable(false).watch(true)
    }

    fn verify(&self, path: &Path) -> Result<Verification> {
        let options = self.reading();
        let mut found = None;
        let mut report = Verification::default();
        let file = File::start(&self.world, |opener| {
            let Some(set) = Set::behind(path, &options)? else {
                return opener.open_plain(&options, path);
            };
            opener.open_set_unless(&options, found.insert(set).clone(), |set, problems| {
                report.problems = problems;
                report.problems.extend(set.stub_problem());
                Ok(())
            })
        })?;
        let report = self.world.broadcast(Rank::HEAD, || {
            report.path = file.path().to_owned();
            let mut findings =
                Findings { report, file: &file, set: found.as_ref(), damage_count: 0 };
            if file.has_checksums() {
                findings.check_subfiles()?
            } else {
                findings.check_checkpoint()?
            }
            Ok(findings.finish())
        })?;
        file.close().map(|()| report)
    }

    /// Gives a set new checksums. The config says that it has none until all are new, so a run that
    /// is killed leaves a set without any.
    fn renew_set(&self, path: &Path) -> Result<Verification> {
        let options = self.reading();
        let mut found = None;
        let watched = File::start(&self.world, |opener| {
            let set = found.insert(Set::locate(path, &options)?);
            set.require_whole(&Vec::from_iter(set.stub_problem()))?;
            let had_checksums = std::mem::take(&mut set.config.has_checksums);
            let (route, _) = opener.open_set(&options, set.clone())?;
            release(&route, Disposal::Keep)?;
            if had_checksums {
                set.record_checksums(false)?;
            }
            opener.open_set(&options, set.clone())
        })?;
        let file = File::start(&self.world, |opener| {
            let mut set = found.clone().expect("the head has found the set");
            set.config.has_checksums = true;
            opener.open_for_renewal(&options, &set)
        })?;
        let checked_bytes = self.world.broadcast(Rank::HEAD, || {
            let bytes = for_each_slice(&file, Operation::Renew, |_, outcome| match outcome {
                Ok(_) => Ok(()),
                Err(fault) => Err(file.route.error("renew", fault)),
            })?;
            file.sync().map(|()| bytes)
        })?;
        let path = file.path().to_owned();
        file.close()?;
        watched.close()?;
        self.world.broadcast(Rank::HEAD, || {
            found.expect("the head has found the set").record_checksums(true)
        })?;
        Ok(Verification { path, checked_bytes, is_renewed: true, ..Verification::default() })
    }
}

/// Runs `operation` on all that the subfiles of `file` and their checksums cover, and gives `take`
/// each outcome. Returns the bytes that were covered.
fn for_each_slice(
    file: &File,
    operation: Operation,
    mut take: impl FnMut(SubfileIndex, Outcome<'_>) -> Result<()>,
) -> Result<u64> {
    let route = &file.route;
    let mut lengths = Vec::new();
    let mut pipeline = Pipeline::new(route, |subfile, outcome: Outcome<'_>| match outcome {
        Ok((bytes, _)) => {
            lengths.push((subfile, bytes));
            Ok(())
        }
        Err(fault) => take(subfile, Err(fault)),
    });
    for subfile in (0..route.layout.subfile_count()).map(SubfileIndex) {
        pipeline.push(
            Command::new(Operation::Coverage, route.target(subfile), 0, 0),
            &[],
            0,
            subfile,
        )?;
    }
    pipeline.finish()?;
    let longest_bytes = lengths.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
    let mut pipeline = Pipeline::new(route, take);
    // All subfiles advance together, so that each concentrator has work.
    for Range { start, end } in slices(0..longest_bytes, Command::MAX_LONG_BYTES) {
        for &(subfile, subfile_bytes) in lengths.iter().filter(|(_, bytes)| *bytes > start) {
            let bytes = end.min(subfile_bytes) - start;
            let result_bytes =
                if operation == Operation::Verify { verify_result_bytes(bytes) } else { 0 };
            let command = Command::new(operation, route.target(subfile), start, bytes);
            pipeline.push(command, &[], result_bytes, subfile)?;
        }
    }
    pipeline.finish()?;
    file.size().or(Ok(lengths.iter().map(|&(_, bytes)| bytes).sum()))
}

/// A report while it is being made.
struct Findings<'a> {
    report: Verification,
    file: &'a File,
    set: Option<&'a Set>,
    damage_count: u64,
}

impl Findings<'_> {
    fn check_subfiles(&mut self) -> Result<()> {
        let file = self.file;
        let is_whole = self.report.problems.is_empty();
        self.report.checked_bytes = for_each_slice(file, Operation::Verify, |subfile, outcome| {
            match outcome {
                Ok((len, room)) => {
                    let ranges = room.get(..len as usize);
                    let ranges =
                        ranges.ok_or_else(|| file.route.error("verify", Fault::Unknown))?;
                    for [start, end] in ranges.chunks(2 * size_of::<u64>()).map(read_words) {
                        self.add_damage(
                            subfile,
                            start..end.max(start + PIECE_BYTES as u64),
                            "their checksums",
                        );
                    }
                }
                Err(fault @ (Fault::Outage | Fault::UnknownRequest)) => {
                    return Err(file.route.error("verify", fault));
                }
                // A subfile that could not be opened has its problem already.
                Err(Fault::NoSubfile | Fault::ChecksumFile | Fault::Storage(_)) if !is_whole => {}
                Err(fault) => {
                    let name = self.name_of(subfile);
                    let cause = file.route.cause(fault);
                    self.report.problems.push(format!("{name} cannot be read: {cause}"));
                }
            }
            Ok(())
        })?;
        Ok(())
    }

    fn check_checkpoint(&mut self) -> Result<()> {
        if !self.report.problems.is_empty() {
            return Ok(());
        }
        let Some(survey) = blocks::verify_checkpoint(self.file)? else {
            self.report.problems.push(match self.set {
                Some(_) => "it has no checksums; `gabion verify --renew` makes them".into(),
                None => "it has no checksums: it is a plain file, and no checkpoint".into(),
            });
            return Ok(());
        };
        self.report.checked_bytes = survey.checked_bytes;
        for (part, range) in survey.damaged {
            // A part may span many stripes, but has one range in each subfile.
            let layout = self.file.layout();
            for subfile in (0..layout.subfile_count()).map(SubfileIndex) {
                let [start, end] =
                    [range.start, range.end].map(|at| layout.subfile_bytes(subfile, at));
                if start < end {
                    self.add_damage(subfile, start..end, &format!("the checksum of {part}"));
                }
            }
        }
        Ok(())
    }

    fn path_of(&self, subfile: SubfileIndex) -> PathBuf {
        self.set.map_or(self.file.path().to_owned(), |set| set.subfile(subfile))
    }

    fn name_of(&self, subfile: SubfileIndex) -> String {
        let kind = if self.set.is_some() { "subfile" } else { "file" };
        format!("{kind} {:?}", self.path_of(subfile).file_name().unwrap_or_default())
    }

    /// Lists a `range` of `subfile` that does not match what `checksums` names.
    fn add_damage(&mut self, subfile: SubfileIndex, range: Range<u64>, checksums: &str) {
        self.damage_count += 1;
        if self.report.damage.len() < MAX_LISTED_COUNT {
            let Range { start, end } = range;
            let name = self.name_of(subfile);
            self.report
                .problems
                .push(format!("bytes {start} to {end} of {name} do not match {checksums}"));
            self.report.damage.push(Damage {
                file: self.path_of(subfile),
                offset: start,
                bytes: end - start,
            });
        }
    }

    fn finish(mut self) -> Verification {
        let unlisted_count = self.damage_count - self.report.damage.len() as u64;
        if unlisted_count > 0 {
            self.report.problems.push(format!("{unlisted_count} more ranges do not match"));
        }
        self.report
    }
}
