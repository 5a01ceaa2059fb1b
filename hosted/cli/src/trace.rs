//! `--trace`: records the library's spans, and writes those of all ranks as one Chrome trace.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use gabion::io::File;
use gabion::{Error, Rank, Result, World};
use parking_lot::Mutex;
use serde_json::json;
use tracing::field::{Field, Visit};
use tracing::{Subscriber, span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// The events of a process take at most 8 MiB. Reads and writes get half of that, so that they
/// cannot crowd out the spans of blocks.
const MAX_EVENT_COUNT: usize = 128 << 10;
const EVENTS_PER_WRITE: usize = 4096;
/// How each trace starts.
const START: &str = "{\"droppedEvents\":";

#[derive(Clone, Copy, Default)]
struct Event {
    name: &'static str,
    rank: u32,
    thread: u32,
    block: Option<u32>,
    start_ns: u64,
    end_ns: u64,
}

#[derive(Clone)]
pub(crate) struct Recorder(Arc<Shared>);

struct Shared {
    path: PathBuf,
    started: Instant,
    /// The wall clock at `started`, which lines up the processes.
    epoch: Duration,
    events: Mutex<Vec<Event>>,
    dropped_count: AtomicU64,
}

impl Recorder {
    /// Starts to record, for a file at `path` that must be none of the command's own `files`.
    pub(crate) fn install(path: &Path, files: &[&Path]) -> Result<Self> {
        let resolve = |path: &Path| {
            let absolute = std::path::absolute(path).ok()?;
            absolute
                .canonicalize()
                .ok()
                .or(Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?)))
        };
        // A volume may be a folder, where only a new name is harmless.
        let replaces = |trace: &Path, file: PathBuf| {
            trace == file || (trace.starts_with(file) && trace.exists())
        };
        let mut files = files.iter().filter_map(|file| resolve(file));
        if resolve(path).is_some_and(|trace| files.any(|file| replaces(&trace, file))) {
            return Err(Error::Usage(format!(
                "the trace {path:?} would replace the input or the output"
            )));
        }
        if !is_replaceable(path) {
            return Err(Error::Usage(format!(
                "the trace {path:?} would replace a file that is no trace; choose another name"
            )));
        }
        let recorder = Self(Arc::new(Shared {
            path: path.to_owned(),
            started: Instant::now(),
            epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            events: Mutex::default(),
            dropped_count: AtomicU64::new(0),
        }));
        let subscriber = tracing_subscriber::registry().with(recorder.clone());
        tracing::subscriber::set_global_default(subscriber).map_err(Error::other)?;
        Ok(recorder)
    }

    /// Runs `work`, and then writes the trace. Each rank writes its own events.
    pub(crate) fn record<T>(&self, world: &World, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let file = File::create(world, &self.0.path)?;
        let value = work()?;
        let origin = world.all_reduce_pairwise(self.0.epoch, Duration::min)?;
        let events: Vec<_> =
            self.0.events.lock().extract_if(.., |event| event.rank == world.rank().0).collect();
        let texts =
            || events.chunks(EVENTS_PER_WRITE).map(|events| render(events, self.0.epoch - origin));
        let own = (
            texts().map(|text| text.len() as u64).sum::<u64>(),
            self.0.dropped_count.swap(0, Relaxed),
        );
        let (lengths, dropped_counts): (Vec<_>, Vec<_>) =
            world.all_gather(&own)?.into_iter().unzip();

        let head = format!("{START}{},\"traceEvents\":[\n", dropped_counts.iter().sum::<u64>());
        let start_of = |rank: usize| head.len() as u64 + lengths[..rank].iter().sum::<u64>();
        let mut offset = start_of(world.rank().index());
        for text in texts() {
            file.write_at(offset, text.as_bytes())?;
            offset += text.len() as u64;
        }
        if world.rank() == Rank::HEAD {
            let name = |rank| {
                let args = json!({"name": format!("rank {rank}")});
                json!({"ph": "M", "name": "process_name", "pid": rank, "args": args})
            };
            let names: Vec<_> =
                (0..world.rank_count()).map(|rank| name(rank).to_string()).collect();
            let tail = format!("{}\n]}}\n", names.join(",\n"));
            file.write_vectored_at([
                (0, head.as_bytes()),
                (start_of(lengths.len()), tail.as_bytes()),
            ])?;
        }
        file.close().map(|()| value)
    }

    fn now_ns(&self) -> u64 {
        self.0.started.elapsed().as_nanos() as u64
    }
}

/// Returns whether a trace may take the place of what is at `path`. An input may draw on other
/// files, as an NRRD header or a virtual dataset does, and these are not known before it is open.
fn is_replaceable(path: &Path) -> bool {
    let holds_data = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    if !holds_data || path.extension().is_some_and(|extension| extension == "json") {
        return true;
    }
    let mut start = [0; START.len()];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == START.as_bytes()
}

fn render(events: &[Event], delay: Duration) -> String {
    let line = |&Event { name, rank, thread, block, start_ns, end_ns }: &Event| {
        let start_us = (start_ns + delay.as_nanos() as u64) as f64 / 1e3;
        let duration_us = (end_ns - start_ns) as f64 / 1e3;
        let args = block.map_or(json!({}), |block| json!({"block": block}));
        let event = json!({
            "ph": "X", "name": name, "pid": rank, "tid": thread,
            "ts": start_us, "dur": duration_us, "args": args,
        });
        format!("{event},\n")
    };
    events.iter().map(line).collect()
}

impl Visit for Event {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "rank" => self.rank = value as u32,
            "block" => self.block = Some(value as u32),
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(
        &self,
        attributes: &span::Attributes<'_>,
        id: &span::Id,
        context: Context<'_, S>,
    ) {
        static THREAD_COUNT: AtomicU32 = AtomicU32::new(0);
        thread_local!(static THREAD: u32 = THREAD_COUNT.fetch_add(1, Relaxed) + 1);
        let name = attributes.metadata().name();
        let thread = THREAD.with(|&thread| thread);
        let mut event = Event { name, thread, start_ns: self.now_ns(), ..Event::default() };
        attributes.record(&mut event);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(event);
        }
    }

    fn on_close(&self, id: span::Id, context: Context<'_, S>) {
        let Some(event) =
            context.span(&id).and_then(|span| span.extensions_mut().remove::<Event>())
        else {
            return;
        };
        let mut events = self.0.events.lock();
        let max_count = if event.name == "io" { MAX_EVENT_COUNT / 2 } else { MAX_EVENT_COUNT };
        if events.len() < max_count {
            events.push(Event { end_ns: self.now_ns(), ..event });
        } else {
            self.0.dropped_count.fetch_add(1, Relaxed);
        }
    }
}
