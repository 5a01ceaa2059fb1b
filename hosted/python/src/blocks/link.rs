//! A block's way to its messages, for the length of one call of the user's function.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use gabion::blocks::{BlockId, Context, Neighbor};
use gabion::{Error, Result};
use pyo3::prelude::*;

use super::grid::AXIS_COUNT;
use crate::error::detached;

/// A neighbour's id, direction and wrap.
#[derive(FromPyObject, IntoPyObject)]
struct Edge(u32, [i8; AXIS_COUNT], [i8; AXIS_COUNT]);

impl From<Neighbor> for Edge {
    fn from(neighbor: Neighbor) -> Self {
        Self(neighbor.block().0, neighbor.direction(), neighbor.wrap())
    }
}

#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct Link {
    #[pyo3(get)]
    id: u32,
    /// The only thread that may use the context.
    thread: ThreadId,
    /// The address of a [`Context`]. It is null while that is in use, and once the loan has ended.
    context: AtomicPtr<()>,
}

impl Link {
    /// Calls `work` with a link that serves until it returns.
    pub(super) fn lend<T>(
        py: Python<'_>,
        context: &mut Context<'_>,
        work: impl FnOnce(&Bound<'_, Self>) -> PyResult<T>,
    ) -> PyResult<T> {
        let id = context.id().0;
        let thread = thread::current().id();
        let context = AtomicPtr::new(std::ptr::from_mut(context).cast());
        let link = Bound::new(py, Self { id, thread, context })?;
        let _loan = Loan(link.get());
        work(&link)
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || {
            let refusal = || Error::other("a link serves only the call and the thread that got it");
            if thread::current().id() != self.thread {
                return Err(refusal());
            }
            let address = self.context.swap(std::ptr::null_mut(), Relaxed);
            // SAFETY: An address that is not null is that of a context which `lend` has borrowed
            // further up this thread's stack. The swap makes this its only use.
            let context = unsafe { address.cast::<Context<'_>>().as_mut() }.ok_or_else(refusal)?;
            let outcome = work(context);
            self.context.store(address, Relaxed);
            outcome
        })
    }
}

/// Ends the loan of a context, however the call ends.
struct Loan<'a>(&'a Link);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.context.store(std::ptr::null_mut(), Relaxed);
    }
}

#[pymethods]
impl Link {
    fn neighbors(&self, py: Python<'_>) -> PyResult<Vec<Edge>> {
        self.with(py, |context| Ok(context.neighbors().iter().copied().map(Edge::from).collect()))
    }

    fn send(&self, py: Python<'_>, to: Edge, bytes: &[u8]) -> PyResult<()> {
        let Edge(id, direction, wrap) = to;
        let neighbor = Neighbor::new(BlockId(id)).with_direction(direction).with_wrap(wrap);
        self.with(py, |context| context.send(neighbor, bytes))
    }

    fn receive(&self, py: Python<'_>) -> PyResult<Vec<(Edge, Vec<u8>)>> {
        self.with(py, |context| {
            let mut received = Vec::new();
            for message in context.messages()? {
                let message = message?;
                received.push((message.sender().into(), message.into_vec()?));
            }
            Ok(received)
        })
    }
}
