//! What the commands share when they turn their arguments into calls of a library.

use gabion::{World, io};

use crate::options::{OffloadArguments, Options, StripeArguments};
use crate::progress::Progress;

/// What every command that does long work is given.
pub(crate) struct Invocation<'a> {
    pub(crate) world: &'a World,
    pub(crate) options: &'a Options,
    pub(crate) progress: &'a Progress,
}

/// Applies an option if it was given.
pub(crate) fn with<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

pub(crate) fn stripes(arguments: &StripeArguments) -> io::Options {
    let options = with(
        io::Options::new().checksums(arguments.checksums),
        arguments.subfiles,
        io::Options::subfiles,
    );
    with(options, arguments.stripe_size, io::Options::stripe_bytes)
}

pub(crate) fn offloaded(options: io::Options, arguments: &OffloadArguments) -> io::Options {
    with(options, arguments.path.as_ref(), io::Options::offload)
}
