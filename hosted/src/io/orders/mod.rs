//! Orders from the head to concentrators that are not about bytes: open, measure, close and report.

pub(super) mod execute;
pub(super) mod fanout;
