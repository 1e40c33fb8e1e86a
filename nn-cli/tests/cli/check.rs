//! `nn check`, on a plugin in C that is right and on the same one with each kind of fault.

use crate::folder::Listing;
use nn_test_support::{Need, TempDir, c_library, fail, folder, have, nn, plugins, root, succeed};
use serde_json::Value as Json;
use std::fs;
use std::path::PathBuf;

struct Plain {
    folder: TempDir,
    manifest: PathBuf,
}

impl Plain {
    fn with(fault: &str) -> Option<Self> {
        let folder = have(Need::COMPILERS).then(folder)?;
        let (library, manifest) =
            (folder.path().join("libplain.so"), folder.path().join("plain.toml"));
        let source = root().join("nn-cli/tests/cli/plain.c");
        c_library(&source, &library, &["-O1", &format!("-DFAULT={fault}"), "-lm"]);
        fs::write(&manifest, succeed(nn().arg("manifest").arg(library))).unwrap();
        Some(Self { folder, manifest })
    }

    /// The JSON of a check that must end with this status.
    fn check(&self, args: &[&str], status: i32) -> Json {
        let output =
            nn().args(["check", "--json"]).arg(&self.manifest).args(args).output().unwrap();
        let report: Json = serde_json::from_slice(&output.stdout).unwrap();
        let reasons =
            report["failures"].as_array().unwrap().iter().map(|it| (&it["name"], &it["reason"]));
        assert_eq!(output.status.code(), Some(status), "{:?}", reasons.collect::<Vec<_>>());
        report
    }
}

/// The subjects of the rows that failed.
fn failed(report: &Json) -> Vec<&str> {
    let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["failed"] != 0);
    rows.map(|row| row["subject"].as_str().unwrap()).collect()
}

fn reason(report: &Json) -> &str {
    report["failures"][0]["reason"].as_str().unwrap()
}

#[test]
fn plain_f32_loops_pass() {
    let Some(plain) = Plain::with("NONE") else { return };
    let report = plain.check(&[], 0);
    assert_eq!(report["failed"], 0);
    // Of the 448 cases of its rows, those with 16-bit weights need a cast that it lacks.
    assert!(report["passed"].as_u64() > Some(410), "{}", report["passed"]);
    assert!(report["unsupported"].as_u64() > Some(10_000));

    let mut by_name = nn();
    by_name.env("NN_PLUGIN_PATH", plain.folder.path());
    let text = succeed(
        by_name.args(["check", "plain", "--only", "neg,abs", "--dtype", "f32,i32", "--small"]),
    );
    let table: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        table[..3],
        [&["cases", "passed", "f32", "i32"][..], &["neg", "24", "-"], &["abs", "-", "-"]]
    );
    assert_eq!(text.lines().last(), Some("32 passed, 0 failed, 42 unsupported"));
}

#[test]
fn the_table_leaves_out_what_a_small_plugin_lacks() {
    let Some(plain) = Plain::with("NONE") else { return };
    let text = succeed(nn().args(["check", "--small"]).arg(&plain.manifest));
    let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    for start in ["neg ", "lt ", "le ", "matmul ", "softmax ", "layer_norm ", "Not shown"] {
        assert!(has_line(start), "{start}: {text}");
    }
    assert!(!has_line("abs ") && !text.contains("i64") && text.lines().count() < 15, "{text}");
}

#[test]
fn each_fault_fails_its_own_operations_and_no_other() {
    for (fault, operations, says) in [
        ("TAIL", &["matmul"][..], "(wrong elements: 1)"),
        ("TOO_FAR", &["neg"], "wrote outside output 0"),
        ("NO_STRIDES", &["neg"], "output 0"),
        ("NO_EPS", &["layer_norm"], "output 0 is"),
        ("SWAPPED", &["lt", "le"], "is true at"),
        ("LACKING", &["neg"], "serves no case"),
    ] {
        let Some(plain) = Plain::with(fault) else { return };
        let report = plain.check(&["--small"], 1);
        assert_eq!(failed(&report), operations, "{fault}");
        assert!(reason(&report).contains(says), "{fault}: {}", reason(&report));
    }
}

#[test]
fn a_failure_is_printed_and_saved_as_a_line_that_eval_replays() {
    let (Some(plain), Some(right)) = (Plain::with("SWAPPED"), Plain::with("NONE")) else { return };
    let saved = plain.folder.path().join("failures.jsonl");
    let mut check = nn();
    let output = check
        .args(["check", "--only", "lt", "--save"])
        .args([&saved, &plain.manifest])
        .output()
        .unwrap();
    let line = fs::read_to_string(&saved).unwrap().lines().next().unwrap().to_string();
    assert!(String::from_utf8_lossy(&output.stdout).lines().any(|printed| printed == line));
    let replay = |plugin: &Plain| {
        let answers = succeed(nn().arg("eval").arg(&saved).arg("--backend").arg(&plugin.manifest));
        serde_json::from_str::<Json>(answers.lines().next().unwrap()).unwrap()["outputs"].clone()
    };
    let expected = &serde_json::from_str::<Json>(&line).unwrap()["outputs"];
    assert_eq!(&replay(&right), expected);
    assert_ne!(&replay(&plain), expected);
}

#[test]
fn a_manifest_must_not_differ_from_its_library() {
    let Some(plain) = Plain::with("NONE") else { return };
    let written = fs::read_to_string(&plain.manifest).unwrap();
    fs::write(&plain.manifest, written.replace("\"softmax\"", "\"conv2d\"")).unwrap();
    let report = plain.check(&["--only", "neg", "--small"], 1);
    assert_eq!(failed(&report), ["manifest"]);
    assert!(reason(&report).contains("the library lacks: conv2d f32"), "{}", reason(&report));
    assert!(reason(&report).contains("the library has: softmax f32"), "{}", reason(&report));

    fs::write(&plain.manifest, "name = 'plain'\nabi = '1.0'\nlibrary = 'libplain.so'").unwrap();
    plain.check(&["--only", "neg", "--small"], 0);
}

#[test]
fn a_crash_or_a_hang_is_a_failure_with_its_case() {
    for (fault, says) in [("CRASH", "crashed"), ("HANG", "hung")] {
        let Some(plain) = Plain::with(fault) else { return };
        let report = plain.check(&["--timeout", "5"], 1);
        assert!(reason(&report).contains(says), "{}", reason(&report));
        let case: Json =
            serde_json::from_str(report["failures"][0]["case"].as_str().unwrap()).unwrap();
        assert_eq!(case["name"], "neg f32 0");
    }
}

#[test]
fn nothing_passed_is_a_failure() {
    let Some(plain) = Plain::with("NO_ROWS") else { return };
    let report = plain.check(&[], 1);
    assert_eq!([&report["passed"], &report["failed"]], [0, 0]);
}

#[test]
fn options_reach_the_backend_from_every_command() {
    for command in [&["check", "cpu"][..], &["train"], &["bench", "call"], &["eval", "-"]] {
        let message = fail(nn().args(command).args(["--option", "threads=many"]), 1);
        assert!(message.contains("many"), "{command:?}: {message}");
    }
    let plugins = plugins(&["cpu"]);
    let mut list = nn();
    list.env("NN_PLUGIN_PATH", plugins.path());
    Listing::of(&mut list, &["--option", "threads=many"]).explains("cpu", "unavailable", &["many"]);
}

#[test]
fn wrong_usage_is_status_2() {
    assert!(fail(nn().args(["check", "nonesuch"]), 1).contains("nonesuch"));
    for args in [&["--only", "frob"], &["--dtype", "f8"], &["--option", "threads"]] {
        assert!(fail(nn().args(["check", "cpu"]).args(args), 2).contains(args[1]));
    }
}
