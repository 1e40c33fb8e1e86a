//! `--profile` and `--trace`.

use nn_test_support::{fail, folder, nn};
use serde_json::Value;

#[test]
fn the_table_and_the_trace_count_the_same_calls() {
    let folder = folder();
    let file = folder.path().join("trace.json");
    let mut train = nn();
    train.args(["train", "--backend", "cpu", "--epochs", "2", "--profile", "--trace"]).arg(&file);
    let output = train.output().unwrap();
    let table = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{table}");

    // Twelve batches an epoch, and four parameters.
    let row = table.lines().find(|line| line.starts_with("adam_update")).expect(&table);
    assert_eq!(row.split_whitespace().skip(3).collect::<Vec<_>>(), ["96", "0"], "{row}");
    let slices: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert_eq!(slices.iter().filter(|slice| slice["name"] == "adam_update").count(), 96);
    let starts: Vec<f64> = slices.iter().map(|slice| slice["ts"].as_f64().unwrap()).collect();
    assert!(starts.is_sorted());
}

#[test]
fn a_trace_that_cannot_be_written_stops_the_run_before_it_starts() {
    let folder = folder();
    let file = folder.path().join("missing/trace.json");
    let message = fail(nn().args(["train", "--trace"]).arg(file), 1);
    assert!(message.contains("missing/trace.json") && !message.contains("epoch"), "{message}");
}

#[test]
fn commands_that_compute_in_a_child_take_no_profile() {
    for command in [&["list"][..], &["check", "cpu"]] {
        assert!(fail(nn().args(command).arg("--profile"), 2).contains("--profile"));
    }
}
