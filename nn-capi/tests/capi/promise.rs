//! The compatibility promise of docs/abi.md.
//!
//! Each release's folder in `tests/frozen` holds its headers, and a host and plugins built against
//! them. Once that release is out, nothing there may be edited.

use crate::header::{header, tokens};
use crate::{Tree, here};
use nn_test_support::{command, root, succeed};
use std::fs;
use std::path::PathBuf;

const FIRST: &str = "0.1.0";

fn frozen(release: &str) -> PathBuf {
    root().join("tests/frozen").join(release).join("c")
}

/// A tree with one variant of a release's plugin.
pub fn with_frozen_plugin(release: &str, variant: &str) -> Option<Tree> {
    let tree = Tree::new(&[])?;
    let headers = format!("-I{}", frozen(release).display());
    let library = tree.plugin(&frozen(release).join("plugin.c"), "frozen", &[&headers, variant]);
    tree.write_manifest(&library, "frozen");
    Some(tree)
}

/// Runs a release's host on one variant of its plugin, and gives what they print.
fn run(release: &str, variant: &str) -> Option<String> {
    let tree = with_frozen_plugin(release, variant)?;
    // The first host includes "../c/check.h", which the compiler finds from the second folder.
    let [headers, checks] = [frozen(release), here("c")].map(|it| format!("-I{}", it.display()));
    Some(succeed(&mut command(tree.host(&frozen(release).join("host.c"), &[&headers, &checks]))))
}

/// The host checks every result, and prints which backend served each call.
const ALL_ITS_OWN: &str = "neg: own\nabs: fallback\nadam: own\nadam with l2: own\n";

#[test]
fn a_frozen_host_runs_on_a_frozen_plugin() {
    run(FIRST, "-DAS_RELEASED").inspect(|output| assert_eq!(*output, ALL_ITS_OWN));
}

#[test]
fn a_shorter_table_is_not_read_past_its_end() {
    run(FIRST, "-DSHORTER").inspect(|output| assert_eq!(*output, ALL_ITS_OWN));
}

#[test]
fn a_longer_table_with_unknown_rows_and_flags_works() {
    run(FIRST, "-DLONGER").inspect(|output| assert_eq!(*output, ALL_ITS_OWN));
}

#[test]
fn a_plugin_for_abi_1_0_is_not_sent_l2() {
    let want = ALL_ITS_OWN.replace("l2: own", "l2: fallback");
    run(FIRST, "-DOLDER").inspect(|output| assert_eq!(*output, want));
}

#[test]
fn a_frozen_graph_runs_on_the_extensions_of_abi_1_2() {
    for variant in ["-DAS_RELEASED", "-DLONGER"] {
        let Some(output) = run("0.1.1", variant) else { return };
        assert_eq!(output, "pack\nprepare 2\nrun\n190 260 330\nrelease\n");
    }
}

/// Structs that lie in arrays which carry the size of an element.
const ELEMENTS: &str =
    "NnRow NnOperand NnOption NnInstruction NnCustomOp NnCustomParam NnListedCall NnListedBuffer";

/// Each macro, function and typedef of a header. A struct that can grow loses its end, so that it
/// is the start of a longer one.
fn promises(text: &str) -> Vec<String> {
    let joined = text.replace("\\\n", " ");
    let (directives, code): (Vec<_>, Vec<_>) =
        joined.lines().partition(|line| line.starts_with('#'));
    let is_version = |line: &str| {
        ["ABI", "API"].iter().any(|it| line.starts_with(&format!("#define NN_{it}_MINOR ")))
    };
    let macros = directives.iter().filter(|line| line.starts_with("#define") && !is_version(line));
    let macros = macros.map(|line| match tokens(line) {
        defaults if line.contains("_DEFAULTS") => defaults.trim_end_matches("} ").into(),
        other => other,
    });
    let code = tokens(&code.join("\n"));
    let mut found: Vec<String> = macros.collect();
    for start in [" typedef ", " NN_API ", " NN_PLUGIN_EXPORT "] {
        for (at, _) in code.match_indices(start) {
            let plain = &code[at..=at + code[at..].find(';').unwrap()];
            found.push(match code[at..].split_once("} ") {
                Some((body, rest)) if plain.contains('{') => {
                    let name = rest.split(' ').next().unwrap();
                    let grows = body.contains("{ size_t size ;")
                        || (body.contains("{ size_t struct_size ;") && name != "NnCustomHeader")
                        || name.ends_with("Info")
                        || ELEMENTS.split(' ').any(|element| element == name);
                    if grows { body.into() } else { format!("{body}}} {name} ;") }
                }
                _ => plain.into(),
            });
        }
    }
    found
}

#[test]
fn the_headers_keep_all_that_the_frozen_ones_declare() {
    for (release, name) in
        [FIRST, "0.1.1"].into_iter().flat_map(|it| [(it, "nn.h"), (it, "nn_plugin.h")])
    {
        let promised = promises(&fs::read_to_string(frozen(release).join(name)).unwrap());
        let present = tokens(&header(name));
        let broken: Vec<_> = promised.iter().filter(|text| !present.contains(*text)).collect();
        assert!(
            promised.len() > 200 && broken.is_empty(),
            "{name} has changed or lost {broken:#?}"
        );
    }
}
