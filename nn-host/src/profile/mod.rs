//! Where a program's time goes, by operation.

mod at_exit;
mod measure;
mod totals;

pub(crate) use at_exit::start_for_process;
pub use totals::ProfileRow;

use crate::watch::{Watcher, any_profile};
use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use totals::Totals;

/// The totals of each running profile.
static RUNNING: Mutex<Vec<Arc<Mutex<Totals>>>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn for_each_running(mut body: impl FnMut(&mut Totals)) {
    lock(&RUNNING).iter().for_each(|totals| body(&mut lock(totals)));
}

/// Counts a fallback of the operation with this name.
pub(crate) fn note_fallback(name: &'static str) {
    if any_profile() {
        for_each_running(|totals| totals.row(name).fallbacks += 1);
    }
}

/// Times the calls of every thread and backend, a graph's included, until it is dropped. Then it
/// prints a table to standard error.
///
/// ```
/// let _profile = nn_host::Profile::start();
/// let x = nn_host::open("cpu")?.tensor(&[[1.0_f32, 2.0], [3.0, 4.0]])?;
/// x.matmul(&x)?.relu()?;
/// # Ok::<(), nn_host::Error>(())
/// ```
///
/// ```text
/// operation                     time  share     calls  fallbacks
/// matmul                     21.40µs  84.6%         1          0
/// relu                        3.90µs  15.4%         1          0
/// ```
///
/// `NN_PROFILE=1` does the same for any program, from its first backend to its exit. Several
/// profiles can run at once, and beside any `tracing` subscriber.
#[must_use = "dropping it ends the profile"]
pub struct Profile {
    totals: Arc<Mutex<Totals>>,
    prints: bool,
    _watcher: Watcher,
}

impl Profile {
    /// Starts a profile. On a GPU it gives the device's time where that has timestamps, and the table
    /// says whose time it is.
    ///
    /// It waits for a GPU after each call. So the program runs slower than the rows add up to, and
    /// a failure of queued work is the error of the call itself.
    pub fn start() -> Self {
        Self::with(Totals::new(true))
    }

    /// Starts a profile of the host's time in each call, which on a GPU is the time to queue it.
    #[doc(hidden)]
    pub fn start_without_waiting() -> Self {
        Self::with(Totals::new(false))
    }

    fn with(totals: Totals) -> Self {
        let totals = Arc::new(Mutex::new(totals));
        lock(&RUNNING).push(totals.clone());
        Self { totals, prints: true, _watcher: Watcher::profile() }
    }

    /// The operations so far, with the longest time first.
    pub fn rows(&self) -> Vec<ProfileRow> {
        lock(&self.totals).rows()
    }

    /// Ends it without printing, and gives its [rows](Self::rows).
    pub fn stop(mut self) -> Vec<ProfileRow> {
        self.prints = false;
        self.rows()
    }

    fn print(&self) {
        let _ = std::io::stderr().write_all(format!("{self}\n").as_bytes());
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|totals| !Arc::ptr_eq(totals, &self.totals));
        if self.prints {
            self.print();
        }
    }
}

/// The table so far.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The writer may make calls, which take the lock.
        let totals = lock(&self.totals).clone();
        totals.fmt(f)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Profile").field(&self.rows()).finish()
    }
}
