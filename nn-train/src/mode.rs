//! Whether operations are being recorded.

use std::cell::Cell;

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread records operations for their gradients. It does, outside [`no_grad`].
#[must_use = "this only asks: no_grad turns recording off"]
pub fn ad_enabled() -> bool {
    ENABLED.get()
}

/// Runs `body` with nothing recorded on this thread, so that no tensor is kept for a backward pass.
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    with_ad(false, body)
}

pub(crate) fn with_ad<R>(is_enabled: bool, body: impl FnOnce() -> R) -> R {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            ENABLED.set(self.0);
        }
    }

    let _restore = Restore(ENABLED.replace(is_enabled));
    body()
}
