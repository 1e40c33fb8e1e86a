//! What keeps this crate's state on the host right while a [graph](nn_host::graph) is recorded.
//!
//! A replay runs none of the code around the calls. So each use of such state either tells the
//! recording how to repeat it, or keeps it from giving a graph.

use crate::error;
use nn_host::Result;
use nn_host::graph::{is_recording, require};
use std::sync::{Arc, Weak};

/// Lets a recording fail, since a replay would miss what happens now.
#[inline]
pub(crate) fn refuse(what: &str, remedy: &str) {
    if is_recording() {
        let why = error!(Invalid, "record: {what}, which no replay would repeat. {remedy}");
        require(move || Err(why.clone()));
    }
}

/// State as a graph refers to it, without keeping it alive.
pub(crate) struct Watched<T> {
    state: Weak<T>,
    name: &'static str,
}

impl<T: Send + Sync + 'static> Watched<T> {
    pub fn new(state: &Arc<T>, name: &'static str) -> Self {
        Self { state: Arc::downgrade(state), name }
    }

    /// States that a replay needs it alive, and in a state that passes `check`.
    pub fn require(self, check: impl Fn(&T) -> Result<()> + Send + 'static) {
        require(move || check(&*self.get()?));
    }

    pub fn get(&self) -> Result<Arc<T>> {
        self.state.upgrade().ok_or_else(|| {
            let name = self.name;
            error!(Stale, "replay: {name} that the graph uses has been dropped. Record again.")
        })
    }
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), name: self.name }
    }
}
