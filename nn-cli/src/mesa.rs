//! Keeps Mesa quiet on a machine with no desktop.

use std::env;
use std::path::Path;

/// Turns off Mesa's layer that sorts devices as the desktop prefers. With no session it prints an
/// error for each Vulkan instance, and nn sorts the devices by itself. It stays on for a user who
/// picks a device through it.
///
/// # Safety
/// No other thread may be running, since this changes the environment.
pub unsafe fn skip_device_selection() {
    let has_session =
        env::var_os("XDG_RUNTIME_DIR").is_some_and(|folder| Path::new(&folder).is_absolute());
    let is_wanted =
        ["MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().any(|name| env::var_os(name).is_some());
    if cfg!(target_os = "linux") && !has_session && !is_wanted {
        // SAFETY: the caller promises that no other thread can be reading the environment.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
}
