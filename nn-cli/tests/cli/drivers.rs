//! What `nn list` says of Vulkan's drivers.
#![cfg(target_os = "linux")]

use nn_test_support::{Need, command, have, tree};
use std::path::Path;

/// The standard output and error of `nn list`, with the `vulkan` plugin and no desktop.
fn list(variables: &[(&str, &Path)]) -> [String; 2] {
    let tree = tree(&["vulkan"]);
    let mut nn = command(tree.path().join("bin/nn"));
    nn.arg("list").env_remove("XDG_RUNTIME_DIR").env_remove("NODEVICE_SELECT");
    let output = nn.envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn a_machine_with_no_desktop_gets_no_error() {
    if have(Need::VULKAN) {
        let [listing, errors] = list(&[]);
        assert!(listing.contains("vulkan") && !listing.contains("unavailable"), "{listing}");
        assert!(!errors.lines().any(|line| line.starts_with("error")), "{errors}");
    }
}

#[test]
fn the_remedy_for_a_driver_that_fails_to_load_tells_why() {
    if !have(Need::VULKAN) {
        return;
    }
    let folder = nn_test_support::folder();
    let manifest = folder.path().join("broken.json");
    let driver = r#"{"library_path": "./libbroken.so", "api_version": "1.3.0"}"#;
    let text = format!(r#"{{"file_format_version": "1.0.0", "ICD": {driver}}}"#);
    std::fs::write(&manifest, text).unwrap();
    std::fs::write(folder.path().join("libbroken.so"), "not a library").unwrap();
    let mut variables = vec![("VK_DRIVER_FILES", &*manifest), ("VK_ICD_FILENAMES", &*manifest)];
    let [listing, _] = list(&variables);
    assert!(listing.contains("VK_LOADER_DEBUG=error"), "{listing}");

    variables.push(("VK_LOADER_DEBUG", Path::new("error")));
    let shown = list(&variables).concat();
    assert!(shown.contains("libbroken.so"), "{shown}");
}
