//! `--graph`.

use crate::folder::mentions;
use nn_test_support::{fail, folder, nn, succeed};
use serde_json::Value;
use std::fs;

#[test]
fn bench_lists_each_replay_before_and_after_the_passes() {
    let folder = folder();
    let write = |name: &str| {
        let file = folder.path().join(name);
        let args =
            "bench replay/mlp step/mlp replay/lstm --seconds 0 --batch 2 --channels 8 --json";
        succeed(nn().args(args.split(' ')).arg("--graph").arg(&file));
        fs::read_to_string(file).unwrap()
    };
    let text = write("graph.txt");
    mentions(&text, &["# replay/mlp, recorded: 10 calls", "# replay/lstm, optimized", "rate~"]);
    let updates = Vec::from_iter(text.lines().filter(|line| line.contains("adam_update")));
    assert_eq!(updates.len(), 2 * (4 + 6));
    assert_eq!(updates.iter().filter(|line| line.contains("  # ")).count(), 4 + 6);
    assert_eq!(write("graph.dot").matches("digraph {").count(), 4);
}

#[test]
fn train_writes_its_graph_and_learns_the_same() {
    let folder = folder();
    let file = folder.path().join("graph.txt");
    let train = |more: &[&str]| {
        let args = ["train", "--backend", "cpu", "--model", "cnn", "--steps", "4", "--json"];
        serde_json::from_str::<Value>(&succeed(nn().args(args).args(more))).unwrap()
    };
    let listed = train(&["--graph", file.to_str().unwrap()]);
    assert_eq!(listed["first_losses"], train(&[])["first_losses"]);
    let text = fs::read_to_string(file).unwrap();
    mentions(&text, &["# cnn, recorded", "# cnn, optimized", "conv2d"]);
    assert!(text.contains("  # "), "{text}");
}

#[test]
fn a_file_that_is_needed_or_a_workload_with_no_graph_is_refused() {
    let folder = folder();
    let file = folder.path().join("file");
    let message = fail(nn().args(["bench", "step/mlp", "--graph"]).arg(&file), 1);
    mentions(&message, &["--graph", "replay/"]);
    for flag in ["--save", "--trace"] {
        let message = fail(nn().args(["train", flag]).arg(&file).arg("--graph").arg(&file), 1);
        mentions(&message, &["would overwrite", flag, "--graph"]);
    }
    assert!(!file.exists());
}
