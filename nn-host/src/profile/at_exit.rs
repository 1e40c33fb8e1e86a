//! The profile that `NN_PROFILE` asks for.

use super::Profile;
use std::ffi::c_int;
use std::sync::OnceLock;

/// The profile, and the process that started it.
static PROFILE: OnceLock<(Profile, u32)> = OnceLock::new();

unsafe extern "C" {
    fn atexit(function: extern "C" fn()) -> c_int;
}

/// Starts the profile that is printed when the process exits, unless it runs already.
pub(crate) fn start_for_process() {
    PROFILE.get_or_init(|| {
        // SAFETY: the function cannot unwind, and uses only statics. Where this code is a library
        // that is unloaded, the C library calls it then.
        unsafe { atexit(print) };
        (Profile::start(), std::process::id())
    });
}

/// A forked child would repeat its parent's rows.
extern "C" fn print() {
    if let Some((profile, process)) = PROFILE.get()
        && *process == std::process::id()
        && !profile.rows().is_empty()
    {
        profile.print();
    }
}
