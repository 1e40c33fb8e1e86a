//! `nn bench`: what it runs and reports. No test here depends on a speed.

use crate::folder::{mentions, text};
use nn_test_support::{self as support, fail, succeed};
use serde_json::Value;

fn bench(args: &[&str]) -> Vec<Value> {
    let lines = succeed(support::nn().args(["bench", "--json", "--seconds", "0"]).args(args));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_family_runs_warm_with_no_fallback_allocation_or_readback() {
    let families =
        ["matmul/64", "conv", "memory", "ops", "derived", "step", "replay", "record/1000", "call"];
    let lines = bench(&[&families[..], &["--batch", "2", "--channels", "8"]].concat());
    assert_eq!(lines.len(), 1 + 8 + 7 + 26 + 2 + 4 + 4 + 2 + 1);
    for line in lines {
        assert!(
            line["seconds"].as_f64().unwrap() > 0.0 && line["dispatches"].as_f64().unwrap() >= 1.0,
            "{line}"
        );
        assert!(
            ["fallbacks", "allocations", "readbacks"].iter().all(|count| line[count] == 0.0),
            "{line}"
        );
    }
}

#[test]
fn a_replay_has_no_higher_peak_than_its_step() {
    let lines = bench(&["step/", "replay/"]);
    let (steps, replays) = lines.split_at(4);
    for (step, replay) in steps.iter().zip(replays) {
        assert!(replay["peak"].as_u64().unwrap() <= step["peak"].as_u64().unwrap(), "{replay}");
    }
}

#[test]
fn prefixes_and_sizes_choose_the_work() {
    let lines = bench(&[
        "matmul/3x5x7",
        "conv/1",
        "conv/1x1",
        "memory/add",
        "--batch",
        "2",
        "--channels",
        "4",
    ]);
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| text(&line["name"]))),
        ["matmul/3x5x7", "conv/1x1", "memory/add"]
    );
    assert_eq!(lines[0]["flops"], 210.0);
    assert_eq!(lines[1]["flops"], f64::from(2 * 2 * 56 * 56 * 16 * 4));
    assert_eq!(lines[2]["bytes"], 96.0);
}

#[test]
fn the_table_has_rates_and_limits() {
    let table = succeed(support::nn().args(["bench", "matmul/8x8x8", "--seconds", "0"]));
    mentions(&table, &["backend cpu", "limits: FMA", "matmul/8x8x8", "GFLOP/s", "dispatches"]);
}

#[test]
fn bad_requests_are_explained() {
    mentions(&fail(support::nn().args(["bench", "matmul/0x1x1"]), 2), &["no workload"]);
    mentions(&fail(support::nn().args(["bench", "--seconds", "nan"]), 2), &["--seconds"]);
    let args = ["bench", "step/gpt", "--channels", "7", "--json"];
    mentions(&fail(support::nn().args(args), 1), &["step/gpt", "width of 7"]);
}
