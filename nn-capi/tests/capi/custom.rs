//! The example of a plugin's own operation, as C and the `nn` program meet it.

use crate::{Tree, here};
use nn_test_support::{command, fail, root, succeed};
use serde_json::{Value as Json, json};
use std::fs;

fn example(file: &str) -> String {
    fs::read_to_string(root().join("examples/c-custom-plugin").join(file)).unwrap()
}

/// A tree with the example's library, manifest and case file.
fn installed() -> Option<Tree> {
    let tree = Tree::new(&[])?;
    tree.plugin(&root().join("examples/c-custom-plugin/acme.c"), "acme", &["-std=c99", "-lm"]);
    for file in ["acme.toml", "acme.jsonl"] {
        fs::write(tree.plugin_file(file), example(file)).unwrap();
    }
    Some(tree)
}

/// The exit status, the report and the standard error of `nn check acme`.
fn check(tree: &Tree, args: &[&str]) -> (i32, Json, String) {
    let mut nn = tree.nn();
    let run = nn.current_dir(tree.path("")).args(["check", "acme", "--json"]).args(args);
    let output = run.output().unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap();
    (output.status.code().unwrap(), report, String::from_utf8(output.stderr).unwrap())
}

#[test]
fn c_lists_and_calls_it() {
    let Some(tree) = installed() else { return };
    let output = succeed(&mut command(tree.host(&here("c/custom.c"), &[])));
    let listed: Json = serde_json::from_str(output.strip_suffix("passed\n").unwrap()).unwrap();
    assert_eq!(listed[0]["name"], "acme.distances");
    assert_eq!(
        (&listed[0]["inputs"][1]["name"], &listed[0]["dtypes"]),
        (&json!("b"), &json!(["f32"]))
    );
    let p = json!({"name": "p", "required": false, "kind": "real", "default": "2.0"});
    assert_eq!(listed[0]["params"], json!([p]));
}

#[test]
fn manifest_and_list_show_it() {
    let Some(tree) = installed() else { return };
    let library = tree.plugin_file("libnn_acme.so");
    let written = succeed(tree.nn().arg("manifest").arg(library).args(["--cases", "acme.jsonl"]));
    assert_eq!(written, example("acme.toml"));

    let text = succeed(tree.nn().arg("list"));
    assert!(
        text.contains("acme.distances(a, b; p: real = 2.0) -> y  in f32  The p-norm"),
        "{text}"
    );
    let list: Json = serde_json::from_str(&succeed(tree.nn().args(["list", "--json"]))).unwrap();
    let acme = list.as_array().unwrap().iter().find(|entry| entry["name"] == "acme").unwrap();
    assert_eq!(acme["operations"], json!({"acme.distances": ["f32"]}));
    assert_eq!(
        acme["custom"][0]["params"],
        json!([{"name": "p", "kind": "real", "default": "2.0"}])
    );
    assert_eq!((&acme["ignored"], &acme["warnings"]), (&json!([]), &json!([])));
}

#[test]
fn eval_calls_it() {
    let Some(tree) = installed() else { return };
    let cases = example("acme.jsonl");
    let manhattan = cases.lines().nth(1).unwrap();
    let misplaced = manhattan.replace(r#""args":{"p":1}"#, r#""p":1"#);
    fs::write(tree.path("two.jsonl"), [manhattan, &misplaced].join("\n")).unwrap();
    let eval = |backend: &str| -> Vec<Json> {
        let text =
            succeed(tree.nn().arg("eval").arg(tree.path("two.jsonl")).args(["--backend", backend]));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let answers = eval("acme");
    assert_eq!(answers[0]["outputs"][0]["data"], json!([0.0, 7.0, 17.0, 7.0, 0.0, 16.0]));
    assert_eq!(
        answers[1]["error"],
        r#"acme.distances: a case has no key "p": that belongs in "args""#
    );
    assert!(eval("cpu")[0]["error"].as_str().unwrap().contains("there is no fallback"));
}

#[test]
fn check_runs_the_manifests_cases_unasked() {
    let Some(tree) = installed() else { return };
    for args in [&[][..], &["--only", "acme.distances"], &["--dtype", "f32"]] {
        let (status, report, stderr) = check(&tree, args);
        assert!(status == 0 && stderr.is_empty(), "{stderr}");
        assert_eq!((&report["passed"], &report["unchecked"]), (&json!(7), &json!([])), "{report}");
    }
    assert_eq!(check(&tree, &["--only", "matmul"]).1["passed"], 0);
    assert!(check(&tree, &["--only", "acme.other"]).2.contains("are acme.distances"));

    let cases = tree.plugin_file("acme.jsonl");
    let refusal = fail(tree.nn().args(["check", "acme", "--save"]).arg(&cases), 1);
    assert!(refusal.contains("would overwrite a plugin's case file"), "{refusal}");
    fs::remove_file(cases).unwrap();
    let (status, _, stderr) = check(&tree, &[]);
    assert!(status == 1 && stderr.contains("cannot read the case file"), "{stderr}");
}

#[test]
fn check_fails_a_wrong_result_and_a_line_that_is_no_test() {
    let Some(tree) = installed() else { return };
    let cases = example("acme.jsonl");
    let right = cases.lines().nth(1).unwrap();
    let without_outputs = right.split(r#","outputs""#).next().unwrap();
    let lines = [
        format!("\u{feff}{right}\r\n"),
        right.replace("17", "18"),
        right.replace("distances", "distance"),
        format!("{without_outputs}}}"),
        format!(r#"{without_outputs},"outputs":[]}}"#),
        format!(r#"{without_outputs},"error":true}}"#),
    ];
    fs::write(tree.path("mine.jsonl"), lines.join("\n")).unwrap();
    let (status, report, _) = check(&tree, &["--cases", "mine.jsonl"]);
    assert_eq!(
        (status, &report["passed"], &report["failed"]),
        (1, &json!(1), &json!(5)),
        "{report}"
    );
    assert_eq!(report["failures"][0]["name"], "line 3 of the cases, manhattan");
    assert_eq!(report["failures"][0]["case"], lines[1]);
}

#[test]
fn check_says_what_has_no_cases() {
    let Some(tree) = installed() else { return };
    let cases = example("acme.jsonl");
    let refusals: Vec<_> = cases.lines().filter(|line| line.contains(r#""error""#)).collect();
    fs::write(tree.path("refusals.jsonl"), refusals.join("\n")).unwrap();
    tree.write_manifest(&tree.plugin_file("libnn_acme.so"), "acme");
    for args in [&[][..], &["--cases", "refusals.jsonl"]] {
        let (_, report, stderr) = check(&tree, args);
        assert_eq!(report["unchecked"], json!(["acme.distances f32"]));
        assert!(stderr.contains("were not checked: acme.distances f32"), "{stderr}");
    }

    let manifest = example("acme.toml").replace("\"acme.distances\"", "\"acme.other\"");
    fs::write(tree.plugin_file("acme.toml"), manifest).unwrap();
    let (status, _, stderr) = check(&tree, &[]);
    assert!(status == 1 && stderr.contains("the library lacks: acme.other f32"), "{stderr}");
}
