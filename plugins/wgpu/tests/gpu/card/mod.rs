//! What a real GPU would show, without one: the shaders that a card gets, under a card's arithmetic
//! and through AMD's compiler.

mod arithmetic;
mod assembly;
mod memory;
mod radv;
mod speed;

use crate::rig::Rig;
use nn_test_support::{Need, c_library, command, folder, have, succeed};
use std::path::Path;

/// Tells the test program that it runs behind the shim.
const BEHIND_SHIM: &str = "NN_TEST_BEHIND_SHIM";

/// Where the conformance kit leaves its shaders, for AMD's compiler.
const KITS_SHADERS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/card-shaders.txt");

/// What `shim.c` makes of lavapipe.
#[derive(Clone, Copy, PartialEq)]
enum Shim {
    CardArithmetic,
    /// It runs nothing. RADV then also has a device that only compiles.
    Stub,
}

/// Runs the calling test again in a process that has the shim, and says whether this is that one.
fn is_behind(shim: Shim) -> bool {
    if std::env::var_os(BEHIND_SHIM).is_some() {
        return true;
    }
    if !have(Need::VULKAN) || !have(Need::VULKAN_HEADERS) || !have(Need::COMPILERS) {
        return false;
    }
    let folder = folder();
    let loader = succeed(command("cc").arg("-print-file-name=libvulkan.so"));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu/card/shim.c");
    let loader = format!("-DLOADER={:?}", loader.trim());
    let stub = format!("-DIS_STUB={}", u8::from(shim == Shim::Stub));
    c_library(&source, &folder.path().join("libvulkan.so.1"), &[&loader, &stub, "-ldl"]);

    let mut itself = command(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    itself.args(["--exact", "--nocapture", "--include-ignored", &test]);
    itself.env(BEHIND_SHIM, "1").env("LD_LIBRARY_PATH", folder.path());
    itself.env(
        "VK_LOADER_DRIVERS_SELECT",
        if shim == Shim::Stub { "*lvp*,*radeon*" } else { "*lvp*" },
    );
    // A cached shader has no assembly, and one of lavapipe's might be from before the shim.
    itself.env("RADV_FORCE_FAMILY", "navi21").env("MESA_SHADER_CACHE_DISABLE", "true");
    let output = succeed(&mut itself);
    print!("{output}");
    assert!(output.contains("1 passed"));
    false
}

fn card(settings: &[(&str, &str)]) -> Rig {
    Rig::new(&[&[("card_shaders", "on")], settings].concat()).unwrap()
}

/// The request for lavapipe, which comes after RADV's device.
fn lavapipe() -> String {
    let devices = <crate::rig::Native as nn_plugin_api::sdk::Plugin>::devices().unwrap();
    format!("{}:{}", crate::rig::NAME, devices.len() - 1)
}
