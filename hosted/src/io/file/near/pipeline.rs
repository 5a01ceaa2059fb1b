//! Keeps some long commands in flight, and hands their answers over in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gabion_core::driver::io::Fault;
use gabion_core::io::MAX_FILE_BYTES;
use gabion_core::io::v2::Command;

use crate::Result;
use crate::io::client::completion::Completion;
use crate::io::client::subrequest::Subrequest;
use crate::io::file::route::Route;

/// The most commands in flight. That is enough to keep the workers of a few concentrators busy.
const MAX_COMMAND_COUNT: usize = 64;
const MAX_BUFFER_BYTES: usize = 4 << 20;

/// What a command has returned: the number in its answer, and the room for its result.
pub(crate) type Outcome<'a> = Result<(u64, &'a [u8]), Fault>;

struct InFlight<T> {
    note: T,
    completion: Arc<Completion>,
    buffer_bytes: usize,
    argument_bytes: usize,
}

/// Long commands in flight. `take` gets the note and the outcome of each, in order. Dropping a
/// pipeline waits for its commands.
pub(crate) struct Pipeline<'a, T, F> {
    route: &'a Route,
    take: F,
    in_flight: VecDeque<InFlight<T>>,
    buffer_bytes: usize,
}

impl<'a, T, F: FnMut(T, Outcome<'_>) -> Result<()>> Pipeline<'a, T, F> {
    pub(crate) fn new(route: &'a Route, take: F) -> Self {
        Self { route, take, in_flight: VecDeque::new(), buffer_bytes: 0 }
    }

    /// Sends `command` with these `arguments`, and with room for a result of `result_bytes`.
    pub(crate) fn push(
        &mut self,
        mut command: Command,
        arguments: &[u8],
        result_bytes: usize,
        note: T,
    ) -> Result<()> {
        while self.in_flight.len() >= MAX_COMMAND_COUNT || self.buffer_bytes >= MAX_BUFFER_BYTES {
            self.take_oldest()?;
        }
        let argument_bytes = arguments.len();
        let buffer_bytes = arguments.len() + result_bytes;
        let mut buffer = vec![0; buffer_bytes];
        buffer[..argument_bytes].copy_from_slice(arguments);
        command.extra.bytes = argument_bytes as u32;
        command.data.bytes = result_bytes as u32;
        let (completion, mut loan) = Completion::owning(self.route.layout, buffer);
        let arguments = loan.take(argument_bytes);
        let subrequest = Subrequest { arguments, ..self.route.subrequest(command, loan) };
        self.route.submit(&completion, std::iter::once(subrequest))?;
        self.in_flight.push_back(InFlight { note, completion, buffer_bytes, argument_bytes });
        self.buffer_bytes += buffer_bytes;
        Ok(())
    }

    /// Takes the answers that are still to come.
    pub(crate) fn finish(mut self) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.take_oldest()?;
        }
        Ok(())
    }

    fn take_oldest(&mut self) -> Result<()> {
        let Some(oldest) = self.in_flight.pop_front() else { return Ok(()) };
        self.buffer_bytes -= oldest.buffer_bytes;
        self.route.finish(&oldest.completion)?;
        let buffer = oldest.completion.take_bytes();
        let outcome = oldest.completion.outcome();
        (self.take)(oldest.note, outcome.map(|value| (value, &buffer[oldest.argument_bytes..])))
    }
}

impl<T, F> Drop for Pipeline<'_, T, F> {
    fn drop(&mut self) {
        for InFlight { completion, .. } in &self.in_flight {
            // The caller has an earlier error to report.
            let _ = self.route.finish(completion);
        }
    }
}

/// Cuts `range` into consecutive slices of at most `max_bytes`.
pub(crate) fn slices(range: Range<u64>, max_bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(max_bytes as usize).map(move |start| start..end.min(start + max_bytes))
}

/// Returns the `bytes` from `offset` on, if a file can have them.
pub(crate) fn checked_range(
    route: &Route,
    action: &'static str,
    offset: u64,
    bytes: u64,
) -> Result<Range<u64>> {
    match offset.checked_add(bytes) {
        Some(end @ ..=MAX_FILE_BYTES) => Ok(offset..end),
        _ => Err(route.error(action, Fault::Range)),
    }
}
