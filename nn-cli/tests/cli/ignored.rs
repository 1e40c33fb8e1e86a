//! What the host passes over in a plugin, and how the commands tell of it.

use crate::folder::{Folder, Listing, mentions};
use nn_test_support::{self as support, Need, have, succeed};
use serde_json::json;
use std::process::Command;

fn all_output(nn: &mut Command) -> String {
    let output = nn.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

#[test]
fn a_row_that_the_host_cannot_use_is_named_by_manifest_check_and_list() {
    if !have(Need::COMPILERS) {
        return;
    }
    let rows = [
        ("{9999, NN_DTYPE_F32, 0, neg}", "row 1 of the library is ignored: its operation 9999"),
        ("{NN_OP_NEG, 77, 0, neg}", "row 2 of the library is ignored: its dtype 77 for neg"),
        ("{NN_OP_EXP, NN_DTYPE_BOOL, 0, neg}", "exp is not defined for bool"),
        ("{NN_OP_ABS, NN_DTYPE_F32, 0, NULL}", "its kernel for abs in f32 is null"),
        ("{NN_OP_NEG, NN_DTYPE_F32, 0, neg}", "row 5 of the library repeats neg in f32"),
        ("{NN_OP_NEG, NN_DTYPE_F32, 1 << 30, neg}", "unknown flags 0x40000000"),
    ];
    let folder = Folder::new();
    let library = folder.library("odd", &[&format!("MORE_ROWS={}", rows.map(|it| it.0).join(","))]);
    folder.manifest("odd", "");
    let library = library.to_str().unwrap();
    for args in [&["manifest", library][..], &["check", "odd", "--small"], &["list", "--verbose"]] {
        mentions(&all_output(folder.nn().args(args)), &rows.map(|it| it.1));
    }
    assert!(!succeed(folder.nn().args(["manifest", library])).contains("ignored"));
    assert_eq!(folder.list().get("odd")["operations"], json!({"neg": ["f32"]}));
}

#[test]
fn a_manifests_unknown_words_are_named_with_their_lines() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.library("odd", &[]);
    folder.manifest(
        "odd",
        "prioritty = 3\n[operations]\nf32 = ['neg', 'frob']\nf8 = []\npriority = 2",
    );
    let sentences = [
        "line 4 of the manifest: the unknown key \"prioritty\" is ignored.",
        "line 6 of the manifest: the unknown operation \"frob\" is ignored.",
        "line 7 of the manifest: the unknown dtype \"f8\" is ignored.",
        "line 8 of the manifest: `priority`, which must come before any [table], is ignored.",
    ];
    assert_eq!(folder.list().get("odd")["ignored"], json!(sentences));
    mentions(&all_output(folder.nn().args(["check", "odd", "--small"])), &sentences);
}

#[test]
fn nothing_of_the_bundled_plugins_is_ignored() {
    let names = ["cpu", "reference"];
    let plugins = support::plugins(&names);
    let listing = Listing::of(support::nn().env("NN_PLUGIN_PATH", plugins.path()), &[]);
    for name in names {
        assert_eq!(listing.get(name)["ignored"], json!([]));
    }
}
