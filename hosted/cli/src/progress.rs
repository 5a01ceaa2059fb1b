//! The progress bar. It draws only on a terminal, and vanishes when it is dropped.

use std::fmt::Write;
use std::io::Write as _;

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};

const STEP_COUNT: u64 = 1000;

pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(is_wanted: bool) -> Self {
        // The work advances evenly, so the mean rate so far is a better guide than the recent one.
        let estimate = |state: &ProgressState, out: &mut dyn Write| {
            let left = state
                .elapsed()
                .mul_f64((STEP_COUNT - state.pos()) as f64 / state.pos().max(1) as f64);
            let _ = write!(out, "{:#}", HumanDuration(left));
        };
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {left} left")
            .expect("the template is valid");
        let bar = if is_wanted { ProgressBar::new(STEP_COUNT) } else { ProgressBar::hidden() };
        Self(bar.with_style(style.with_key("left", estimate)))
    }

    /// Returns a function that prints a line to stderr, above the bar.
    pub(crate) fn printer(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let bar = self.0.clone();
        // A closed stderr is no reason to stop the work.
        move |line| _ = bar.suspend(|| writeln!(std::io::stderr(), "{line}"))
    }

    /// Returns a function that takes the part of the work that is done, if the bar is visible.
    pub(crate) fn reporter(&self) -> Option<impl Fn(f64) + Send + Sync + use<>> {
        if self.0.is_hidden() {
            return None;
        }
        let bar = self.0.clone();
        Some(move |done: f64| bar.set_position(STEP_COUNT.min((done * STEP_COUNT as f64) as u64)))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
