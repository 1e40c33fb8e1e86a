//! The tree of `cargo xtask dist` and `cargo xtask install`.

use crate::folder::{Folder, Listing, text};
use nn_test_support::{self as support, Need, PLUGIN_FOLDER, PLUGINS, have, succeed};
use serde_json::Value;
use std::fs;
use std::path::Path;

#[test]
fn a_moved_tree_finds_its_plugins_and_trains_with_no_variable_set() {
    let (tree, parent) = (support::tree(&PLUGINS), Folder::new());
    let moved = parent.path().join("moved here");
    fs::rename(tree.path(), &moved).unwrap();
    let nn = || {
        let mut nn = support::command(moved.join("bin/nn"));
        nn.env_clear().current_dir("/");
        nn
    };
    let manifest = |name: &str| moved.join(PLUGIN_FOLDER).join(format!("{name}.toml"));

    let listing = Listing::of(&mut nn(), &["--timeout", "120"]);
    for name in PLUGINS {
        let entry = listing.get(name);
        assert_eq!(Path::new(text(&entry["source"])), manifest(name));
        if ["cpu", "reference"].contains(&name) || have(Need::VULKAN) {
            assert_eq!(entry["status"], "available", "{entry}");
        }
    }
    let json = succeed(nn().args(["train", "--backend", "cpu", "--json"]));
    let result: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(Path::new(text(&result["source"])), manifest("cpu"));
    assert!(result["test_accuracy"].as_f64().unwrap() >= 0.95);
}
