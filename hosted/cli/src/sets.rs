//! Turns the arguments of the commands on sets into calls of the library.

use gabion::io::{self, Collector, Copier, Options, Verifier};
use gabion::{Error, Rank, Result};

use crate::arguments::{
    CollectArguments, CopyArguments, CpArguments, FuseArguments, RemoveArguments, SplitArguments,
    VerifyArguments,
};
use crate::invocation::{Invocation, offloaded, stripes, with};
use crate::report::Report;

/// A copying thread's buffer and its requests in flight take less than this.
const THREAD_BYTES: u64 = 1 << 20;

fn copier(Invocation { world, options, progress }: &Invocation<'_>) -> Copier {
    let affordable = options
        .memory
        .map_or(u64::MAX, |bytes| bytes / u64::from(world.process_rank_count()) / THREAD_BYTES);
    let thread_count =
        affordable.max(1).min(options.threads.unwrap_or(world.thread_share()) as u64);
    with(Copier::new(world).threads(thread_count as usize), progress.reporter(), Copier::progress)
}

pub(crate) fn split(invocation: &Invocation<'_>, arguments: &SplitArguments) -> Result<Report> {
    let options = offloaded(stripes(&arguments.stripes), &arguments.offload);
    let copier = copier(invocation).options(options).sync(arguments.sync);
    let (layout, logical_bytes) = copier.split(&arguments.file, &arguments.stub)?;
    let stripe_bytes = layout.stripe_bytes();
    let subfile_count = layout.subfile_count();
    Ok(Report::Split {
        stub: arguments.stub.display().to_string(),
        stripe_bytes,
        subfile_count,
        logical_bytes,
    })
}

pub(crate) fn fuse(invocation: &Invocation<'_>, arguments: &FuseArguments) -> Result<Report> {
    let copier = copier(invocation).options(offloaded(Options::new(), &arguments.offload));
    let copier = copier.sync(arguments.sync);
    let set = &arguments.set;
    let output = arguments.output.as_deref();
    let (output, logical_bytes) = if arguments.remove {
        copier.fuse_and_remove(set, output)
    } else {
        copier.fuse(set, output)
    }?;
    // Only a `fuse` that leaves the stub alone gets this far if the stub holds other data.
    let may_differ = arguments.output.is_some() && !arguments.remove;
    let stub_differs = may_differ
        && invocation.world.rank() == Rank::HEAD
        && io::inspect(set, &Options::new()).is_ok_and(|found| found.stub_differs);
    Ok(Report::Fuse { output: output.display().to_string(), logical_bytes, stub_differs })
}

pub(crate) fn copy(invocation: &Invocation<'_>, arguments: &CpArguments) -> Result<Report> {
    let CpArguments { checksums, offload, copy: CopyArguments { from, to, sync, .. } } = arguments;
    let options = offloaded(Options::new().checksums(*checksums), offload);
    let output = copier(invocation).options(options).sync(*sync).copy(from, to)?;
    Ok(Report::Placed { output: output.display().to_string() })
}

pub(crate) fn verify(invocation: &Invocation<'_>, arguments: &VerifyArguments) -> Result<Report> {
    // One worker is kept for short requests, of which there are none.
    let worker_count = invocation.options.threads.map(|count| count.saturating_add(1) as u32);
    let options =
        with(offloaded(Options::new(), &arguments.offload), worker_count, Options::workers);
    let verifier = Verifier::new(invocation.world).options(options).renew(arguments.renew);
    verifier.run(&arguments.set).map(Report::Verified)
}

pub(crate) fn rename(invocation: &Invocation<'_>, arguments: &CopyArguments) -> Result<Report> {
    let output = copier(invocation).sync(arguments.sync).rename(&arguments.from, &arguments.to)?;
    Ok(Report::Placed { output: output.display().to_string() })
}

/// Removes each path. As `rm` does, it goes on after a path that fails.
pub(crate) fn remove(arguments: &RemoveArguments) -> Result<Report> {
    let (mut file_count, mut bytes) = (0, 0);
    let mut failures = Vec::new();
    // A pattern such as `out.h5*` names a set's other files too, and they go with its stub.
    let was_there =
        Vec::from_iter(arguments.paths.iter().map(|path| path.symlink_metadata().is_ok()));
    for (path, was_there) in arguments.paths.iter().zip(was_there) {
        match io::remove(path, &Options::new()) {
            Ok(removal) => {
                file_count += removal.file_count;
                bytes += removal.bytes;
            }
            Err(error) => failures.push((path, was_there, error)),
        }
    }
    failures.retain(|(path, was_there, _)| !was_there || path.symlink_metadata().is_ok());
    if !failures.is_empty() {
        let messages = Vec::from_iter(failures.iter().map(|(.., error)| error.to_string()));
        return Err(Error::other(messages.join("; ")));
    }
    Ok(Report::Removed { file_count, bytes })
}

pub(crate) fn collect(arguments: &CollectArguments) -> Result<Report> {
    let collector = Collector::new().remove(arguments.remove);
    let found = with(collector, arguments.dead_after, Collector::dead_after).run(&arguments.dir)?;
    let free = found.iter().filter(|garbage| garbage.kept_because.is_none());
    let removable_bytes = free.map(|garbage| garbage.bytes).sum();
    Ok(Report::Collected { found, removable_bytes })
}
