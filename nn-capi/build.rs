//! Gives libnn the name that programs find it by.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => "-Wl,-install_name,@rpath/libnn.dylib",
        Ok("windows") => return,
        // Worker threads and thread-local destructors would outlive a `dlclose`.
        _ => "-Wl,-soname,libnn.so.1,-z,nodelete",
    };
    println!("cargo::rustc-cdylib-link-arg={argument}");
}
