//! Graphs from C, on each kind of plugin, and `NN_PROFILE`.

use crate::examples::{figure, shipped, with_tiny_plugin};
use crate::promise::with_frozen_plugin;
use crate::{Tree, here, passes};
use nn_test_support::{command, fail, succeed};
use std::process::Command;

/// As in graph_step.c.
const REPLAYS: f64 = 20.0;

/// A program that checks a replayed training step against eager calls, and prints how the calls of
/// the replays were served.
fn step(tree: &Tree, backend: &str) -> Command {
    let mut step = command(tree.host(&here("c/graph_step.c"), &[]));
    step.env("NN_BACKEND", backend);
    step
}

#[test]
fn graphs_record_run_and_vary() {
    passes("graphs");
}

#[test]
fn a_misused_graph_gets_a_status_and_a_message() {
    passes("graph_misuse");
}

#[test]
fn a_training_step_replays_on_the_shipped_plugins() {
    let Some(tree) = Tree::new(&shipped()) else { return };
    for backend in shipped() {
        let output = succeed(step(&tree, backend).env("NN_STRICT", "1"));
        assert!(figure(&output, "kernels.adam_update") == 2.0 * REPLAYS, "{output}");
        assert!(figure(&output, "kernels.pointwise") >= REPLAYS, "{output}");
    }
}

#[test]
fn a_training_step_replays_on_the_tiny_c_plugin() {
    let Some(tree) = with_tiny_plugin() else { return };
    let output = succeed(&mut step(&tree, "tiny"));
    // The step has six products, and that of the constants is not run again.
    assert_eq!(figure(&output, "kernels.matmul"), 5.0 * REPLAYS, "{output}");
    assert_eq!(figure(&output, "kernels.relu"), REPLAYS, "{output}");
    assert_eq!(figure(&output, "fallbacks.adam_update"), 2.0 * REPLAYS, "{output}");
}

#[test]
fn a_training_step_replays_on_plugins_built_against_the_frozen_header() {
    for variant in ["-DAS_RELEASED", "-DSHORTER", "-DLONGER", "-DOLDER"] {
        let Some(tree) = with_frozen_plugin("0.1.0", variant) else { return };
        let output = succeed(&mut step(&tree, "frozen"));
        assert_eq!(figure(&output, "kernels.neg"), REPLAYS, "{output}");
        // Its kernel declines these betas.
        assert_eq!(figure(&output, "fallbacks.adam_update"), 2.0 * REPLAYS, "{output}");
    }
}

#[test]
fn nn_profile_prints_one_table_when_a_c_program_exits() {
    let Some(tree) = Tree::new(&shipped()) else { return };
    for backend in shipped() {
        let table = fail(step(&tree, backend).env("NN_PROFILE", "1"), 0);
        assert_eq!(table.matches("share     calls  fallbacks").count(), 1, "{table}");
        let row = table.lines().find(|line| line.starts_with("adam_update")).expect(&table);
        // Two parameters in each of 21 eager steps, the recorded one and the replays.
        assert_eq!(row.split_whitespace().skip(3).collect::<Vec<_>>(), ["84", "0"], "{row}");
        let says_whose = table.contains("its own clock") || table.contains("the host's time");
        assert_eq!(says_whose, backend != "cpu", "{table}");
    }
    assert_eq!(fail(step(&tree, "cpu").env("NN_PROFILE", "0"), 0), "");
    let message = fail(step(&tree, "cpu").env("NN_PROFILE", "please"), 1);
    assert!(message.contains("NN_PROFILE must be 0 or 1"), "{message}");
}
