//! Turns the arguments of `split` and `fuse` into calls of the library.

use gabion::Result;
use gabion::io::{Copier, Options};

use crate::arguments::{FuseArguments, SplitArguments};
use crate::report::Report;
use crate::setting::{Setting, offloaded, stripes, with};

/// A copying thread's buffer and its requests in flight take less than this.
const THREAD_BYTES: u64 = 1 << 20;

fn copier(Setting { world, options, progress }: &Setting<'_>) -> Copier {
    let affordable = options
        .memory
        .map_or(u64::MAX, |bytes| bytes / u64::from(world.process_rank_count()) / THREAD_BYTES);
    let thread_count =
        affordable.max(1).min(options.threads.unwrap_or(world.thread_share()) as u64);
    with(Copier::new(world).threads(thread_count as usize), progress.reporter(), Copier::progress)
}

pub(crate) fn split(setting: &Setting<'_>, arguments: &SplitArguments) -> Result<Report> {
    let options = offloaded(stripes(&arguments.stripes), &arguments.offload);
    let copier = copier(setting).options(options).sync(arguments.sync);
    let (layout, logical_bytes) = copier.split(&arguments.file, &arguments.stub)?;
    let (stripe_bytes, subfile_count) = (layout.stripe_bytes(), layout.subfile_count());
    Ok(Report::Split {
        stub: arguments.stub.display().to_string(),
        stripe_bytes,
        subfile_count,
        logical_bytes,
    })
}

pub(crate) fn fuse(setting: &Setting<'_>, arguments: &FuseArguments) -> Result<Report> {
    let copier = copier(setting).options(offloaded(Options::new(), &arguments.offload));
    let (copier, set, output) =
        (copier.sync(arguments.sync), &arguments.set, arguments.output.as_deref());
    let (output, logical_bytes) = if arguments.remove {
        copier.fuse_and_remove(set, output)
    } else {
        copier.fuse(set, output)
    }?;
    Ok(Report::Fuse { output: output.display().to_string(), logical_bytes })
}
