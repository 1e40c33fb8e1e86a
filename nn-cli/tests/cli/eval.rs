//! `nn eval`, with a comparison of its own that shares no code with the program.

use crate::folder::{Folder, mentions};
use nn_test_support::{Need, fail, folder, have, nn, plugins, root, succeed};
use serde_json::{Value as Json, json};
use std::fs;

fn lines(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn is_near(got: &Json, want: &Json, dtype: &Json, case: &Json) -> bool {
    let is_float = ["f16", "bf16", "f32", "f64"].iter().any(|float| dtype == float);
    let Some((got, want)) = got.as_f64().zip(want.as_f64()).filter(|_| is_float) else {
        return got == want;
    };
    let [got, want] = [got, want].map(|x| if dtype == "f64" { x } else { f64::from(x as f32) });
    (got - want).abs()
        <= case["atol"].as_f64().unwrap() + case["rtol"].as_f64().unwrap() * want.abs()
}

fn is_right(answer: &Json, case: &Json) -> bool {
    let Some(outputs) = case["outputs"].as_array() else { return answer["error"].is_string() };
    let same = |(output, want): (usize, &Json)| {
        let got = &answer["outputs"][output];
        let Some(shape) = want["shape"].as_array() else { return got.is_null() };
        let count = shape.iter().map(|length| length.as_u64().unwrap() as usize).product();
        let wanted = |i| want.get("fill").unwrap_or(&want["data"][i]);
        (&got["dtype"], &got["shape"]) == (&want["dtype"], &want["shape"])
            && got["data"].as_array().is_some_and(|data| data.len() == count)
            && (0..count).all(|i| is_near(&got["data"][i], wanted(i), &want["dtype"], case))
    };
    answer["outputs"].is_array() && outputs.iter().enumerate().all(same)
}

/// Whether f32 is among a case's dtypes, and the others are those of indices and masks.
fn is_f32(case: &Json) -> bool {
    let tensors =
        ["inputs", "outputs"].into_iter().flat_map(|list| case[list].as_array()).flatten();
    let dtypes: Vec<_> = tensors.filter_map(|tensor| tensor["dtype"].as_str()).collect();
    let casts_i64 = case["op"] == "cast" && dtypes.contains(&"i64");
    dtypes.contains(&"f32")
        && !casts_i64
        && dtypes.iter().all(|dtype| ["f32", "i32", "i64", "bool"].contains(dtype))
}

fn every_case_is_right_on(backend: &str) {
    let (plugins, files) = (plugins(&[backend]), folder());
    let texts = fs::read_dir(root().join("nn-check/cases")).unwrap();
    let texts = texts.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let (f32s, others): (Vec<_>, Vec<_>) =
        lines(&texts.collect::<String>()).into_iter().partition(is_f32);
    assert!(f32s.len() > 250 && others.len() > 50, "{} and {}", f32s.len(), others.len());
    for (cases, strict) in [(f32s, "1"), (others, "0")] {
        let file = files.path().join("cases.jsonl");
        fs::write(&file, cases.iter().map(|case| format!("{case}\n")).collect::<String>()).unwrap();
        let mut eval = nn();
        eval.env("NN_PLUGIN_PATH", plugins.path()).env("NN_STRICT", strict);
        let answers = lines(&succeed(eval.arg("eval").arg(file).args(["--backend", backend])));
        assert_eq!(answers.len(), cases.len());
        let wrong = answers
            .iter()
            .zip(&cases)
            .filter(|(answer, case)| answer["name"] != case["name"] || !is_right(answer, case));
        let wrong: Vec<_> =
            wrong.map(|(answer, _)| format!("{:.300}", answer.to_string())).collect();
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

#[test]
fn every_case_is_right_on_reference() {
    every_case_is_right_on("reference");
}

#[test]
fn every_case_is_right_on_cpu() {
    every_case_is_right_on("cpu");
}

#[test]
fn every_case_is_right_on_vulkan() {
    if have(Need::VULKAN) {
        every_case_is_right_on("vulkan");
    }
}

const CASE: &str = r#"{"name":"é","op":"neg","inputs":[{"dtype":"f32","shape":[],"data":[2]}]}"#;

fn from_standard_input(bytes: &[u8]) -> Vec<Json> {
    let files = folder();
    let file = files.path().join("cases");
    fs::write(&file, bytes).unwrap();
    lines(&succeed(nn().args(["eval", "-"]).stdin(fs::File::open(file).unwrap())))
}

#[test]
fn files_load_as_people_save_them() {
    let answer = json!({"name": "é", "outputs": [{"dtype": "f32", "shape": [], "data": [-2.0]}]});
    let windows = format!("\u{feff}{CASE}\r\n{CASE}\r\n");
    for bytes in [
        format!("\n  {CASE}\n \t\n\n{CASE}").into_bytes(),
        format!("\u{feff}{CASE}\n\u{feff}{CASE}\n").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ] {
        assert_eq!(from_standard_input(&bytes), [answer.clone(), answer.clone()]);
    }
    assert!(from_standard_input(b"").is_empty());
}

#[test]
fn a_bad_line_is_named_by_its_number_and_the_next_one_runs() {
    let answers = from_standard_input(&[b"\n\xff{\n", CASE.as_bytes()].concat());
    assert_eq!((answers.len(), &answers[0]["name"]), (2, &json!("line 2")));
    assert!(answers[0]["error"].is_string() && answers[1]["outputs"].is_array());
}

#[test]
fn a_missing_file_or_backend_is_status_1() {
    assert!(fail(nn().args(["eval", "nonesuch.jsonl"]), 1).contains("cannot read nonesuch.jsonl"));
    assert!(fail(nn().arg("eval").arg(root()), 1).contains("cannot read"));
    assert!(fail(nn().args(["eval", "-", "--backend", "nonesuch"]), 1).contains("nonesuch"));
}

#[test]
fn a_fallback_is_logged_once_for_each_operation() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.plugin("tiny", &[]);
    // The plugin has a kernel only for neg in f32.
    let cases = ["neg", "abs", "sign", "abs"].map(|op| CASE.replace("neg", op) + "\n").concat();
    let file = folder.write("cases", cases.repeat(3) + &cases.replace("f32", "f64"));
    let output = folder.nn().arg("eval").arg(file).args(["--backend", "tiny"]).output().unwrap();
    let answers = lines(&String::from_utf8_lossy(&output.stdout));
    assert_eq!(answers.iter().filter(|answer| answer["outputs"].is_array()).count(), 16);
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(log.lines().count(), 3, "{log}");
    for (line, call) in log.lines().zip(["abs in f32", "sign in f32", "neg in f64"]) {
        mentions(line, &["\"tiny\"", call, "falls back"]);
    }
}
