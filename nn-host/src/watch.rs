//! Who wants to see each call. A tiny call reads one word to learn that nobody does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The recordings in its low half, and the profiles in its high half.
static WATCHERS: AtomicU64 = AtomicU64::new(0);

const ONE_RECORDING: u64 = 1;
const ONE_PROFILE: u64 = 1 << 32;

/// Counts a recording or a profile for as long as it lives.
pub(crate) struct Watcher(u64);

impl Watcher {
    pub fn recording() -> Self {
        Self::counted(ONE_RECORDING)
    }

    pub fn profile() -> Self {
        Self::counted(ONE_PROFILE)
    }

    fn counted(unit: u64) -> Self {
        WATCHERS.fetch_add(unit, Relaxed);
        Self(unit)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        WATCHERS.fetch_sub(self.0, Relaxed);
    }
}

#[inline(always)]
pub(crate) fn any_watcher() -> bool {
    WATCHERS.load(Relaxed) != 0
}

#[inline(always)]
pub(crate) fn any_thread_records() -> bool {
    !WATCHERS.load(Relaxed).is_multiple_of(ONE_PROFILE)
}

#[inline(always)]
pub(crate) fn any_profile() -> bool {
    WATCHERS.load(Relaxed) >= ONE_PROFILE
}
