//! A sound plugin is not blamed for what the process or the user lacks.

use crate::folder::{Folder, mentions, text};
use nn_host::Registry;
use nn_test_support::{self as support, Need, have, succeed};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs::File;
use std::{env, iter};

#[test]
fn too_few_file_handles_never_reject_a_plugin() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.plugin("good", &[]);
    let mut statuses = BTreeSet::new();
    for limit in 4..=24 {
        let mut sh = support::command("sh");
        sh.args(["-c", &format!("ulimit -n {limit} && exec \"$0\" list --json")]);
        sh.arg(support::nn().get_program());
        sh.env("NN_PLUGIN_DEFAULTS", "0").env("NN_PLUGIN_PATH", folder.path());
        // With the fewest, the program itself may not start.
        let Ok(entries) = serde_json::from_slice::<Vec<Value>>(&sh.output().unwrap().stdout) else {
            continue;
        };
        for entry in entries.iter().filter(|entry| entry["name"] == "good") {
            statuses.insert(text(&entry["status"]).to_string());
            if entry["status"] != "available" {
                mentions(text(&entry["remedy"]), &["ulimit"]);
            }
        }
    }
    assert_eq!(Vec::from_iter(statuses), ["available", "unavailable"]);
}

#[test]
fn the_remedy_follows_the_cause() {
    if !have(Need::COMPILERS) {
        return;
    }
    let says = |why: &str| format!("ON_LIST=return nn_fail(error, NN_INTERNAL, \"{why}\")");
    let cases = [
        ("handles", says("/dev/flux: Too many open files"), "`ulimit -n`"),
        ("memory", says("mmap: Cannot allocate memory"), "Free some memory"),
        ("access", says("/dev/flux: Permission denied"), "Give this user access"),
        ("driver", says("no flux driver"), "driver"),
        ("killed", "ON_ENTRY=raise(SIGKILL)".into(), "comes from outside"),
        ("aborts", "ON_ENTRY=abort()".into(), "its author"),
    ];
    let folder = Folder::new();
    for (name, define, _) in &cases {
        folder.plugin(name, &[define]);
    }
    let listing = folder.list();
    for (name, _, remedy) in cases {
        mentions(text(&listing.get(name)["remedy"]), &[remedy]);
    }
}

#[test]
fn a_stray_librarys_remedy_overwrites_no_manifest() {
    let folder = Folder::new();
    folder.write("libnn_kept.so", "");
    folder.write("kept.toml", "name = 'other'\nabi = 1\nlibrary = 'elsewhere.so'");
    folder.write("libnn_two words.so", "");
    let listing = folder.list();
    let remedy = text(&listing.get("kept")["remedy"]);
    assert!(remedy.contains("kept.toml") && !remedy.contains('>'), "{remedy}");
    mentions(text(&listing.get("two words")["remedy"]), &["words.so' > '", "words.toml'"]);
}

#[test]
fn a_registry_loads_a_plugin_once_the_shortage_is_over() {
    const MANIFEST: &str = "NN_TEST_MANIFEST";
    if !have(Need::COMPILERS) {
        return;
    }
    let Some(manifest) = env::var_os(MANIFEST) else {
        // It uses up the file handles, so it runs in a process of its own.
        let folder = Folder::new();
        let mut sh = support::command("sh");
        sh.args(["-c", "ulimit -n 64 && exec \"$0\" once_the_shortage_is_over"]);
        sh.arg(env::current_exe().unwrap()).env(MANIFEST, folder.plugin("good", &[]));
        return mentions(&succeed(&mut sh), &["1 passed"]);
    };
    let registry = Registry::in_folders([manifest]);
    let handles: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
    let error = registry.open("good").unwrap_err();
    drop(handles);
    mentions(&error.to_string(), &["too many open files", "`ulimit -n`"]);
    assert_eq!(registry.open("good").unwrap().name(), "good");
}
