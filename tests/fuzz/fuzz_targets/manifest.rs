//! Any bytes give either one printable line, or a manifest that reads back the same once written.

#![no_main]

use nn_host::discovery::Manifest;

libfuzzer_sys::fuzz_target!(|data: &[u8]| match Manifest::parse(data) {
    Ok(manifest) => assert_eq!(Manifest::parse(manifest.to_string().as_bytes()).unwrap(), manifest),
    Err(error) => assert!(!error.to_string().contains(char::is_control)),
});
