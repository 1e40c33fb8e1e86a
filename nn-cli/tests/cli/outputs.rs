//! Nothing that a command writes may spoil its result, or replace a file that it needs.

use crate::folder::{Folder, mentions};
use crate::idx::{self, NAMES};
use nn_test_support::{Need, fail, have, succeed};
use serde_json::Value;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

const CASE: &str = r#"{"op":"neg","inputs":[{"dtype":"f32","shape":[1],"data":[2]}]}"#;

#[test]
fn what_a_plugin_prints_goes_to_standard_error() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    // The second has no line end, and stays in C's buffer until the process exits.
    folder.plugin(
        "loud",
        &[r#"ON_ENTRY=puts("early"); fflush(stdout)"#, r#"ON_OPEN=printf("late")"#],
    );
    folder.write("cases", CASE);
    for (args, key) in [
        ("eval cases --backend loud", "/outputs"),
        ("train --steps 1 --backend loud", "/test_accuracy"),
        ("bench call --seconds 0.01 --backend loud", "/seconds"),
        ("check loud --only neg --small", "/passed"),
        ("list", "/0/status"),
    ] {
        let mut nn = folder.nn();
        let output = nn.current_dir(folder.path()).args(args.split(' ')).arg("--json").output();
        let output = output.unwrap();
        let result = serde_json::from_slice::<Value>(&output.stdout);
        assert!(result.is_ok_and(|it| it.pointer(key).is_some()), "{args}: {output:?}");
        mentions(&String::from_utf8_lossy(&output.stderr), &["early", "late"]);
    }
}

#[test]
fn an_output_onto_a_file_in_use_is_refused_by_any_path() {
    let folder = idx::folder_of(idx::files(), |name| format!("data/{name}"));
    let at = |name: &str| folder.path().join(name);
    let nn = |args: &str| {
        let mut nn = folder.nn();
        nn.current_dir(folder.path()).args(args.split(' '));
        nn
    };
    succeed(&mut nn("train --data data --steps 1 --save run"));
    symlink("run", at("soft")).unwrap();
    fs::hard_link(at("run"), at("hard")).unwrap();
    folder.write("cases", CASE);
    folder.manifest("some", "");
    fs::set_permissions(folder.write("locked", "kept"), Permissions::from_mode(0o444)).unwrap();

    let images = format!("data/{}", NAMES[0]);
    let contents =
        || ["run", "cases", "some.toml", "locked", &images].map(|it| fs::read(at(it)).unwrap());
    let before = contents();
    for (args, why) in [
        ("train --data data --resume run --trace run", "--resume"),
        ("train --data data --resume run --trace data/../run", "--resume"),
        ("train --data data --resume run --trace soft", "--resume"),
        ("train --data data --resume soft --trace hard", "--resume"),
        ("train --save run --trace hard", "--save"),
        ("train --save new --trace ./new", "--save"),
        (&format!("train --data data --trace {images}"), "a data file"),
        (&format!("train --data data --save {images}"), "a data file"),
        ("eval cases --trace ./cases", "the case file"),
        ("bench call --trace some.toml", "a plugin's file"),
        ("check cpu --only neg --save some.toml", "a plugin's file"),
        ("train --trace locked", "read-only"),
        ("train --save locked", "read-only"),
        ("check cpu --only neg --save locked", "read-only"),
    ] {
        let message = fail(&mut nn(args), 1);
        assert!(message.contains(why) && !message.contains("epoch"), "{args}: {message}");
        assert!(contents() == before && !at("new").exists(), "{args}");
    }
    let cases = File::open(at("cases")).unwrap();
    mentions(&fail(nn("eval - --trace cases").stdin(cases), 1), &["the case file"]);
    for args in ["eval cases --trace result", "train --save result", "train --save /dev/stdout"] {
        let result = File::create(at("result")).unwrap();
        mentions(&fail(nn(args).stdout(result), 1), &["standard output"]);
    }
    assert!(contents() == before);

    // Any other file is replaced whole, but only by a command that gets to compute.
    let old = "x".repeat(100_000);
    let trace = folder.write("trace", &old);
    for args in ["eval missing --trace", "check nonesuch --save"] {
        for file in ["trace", "new"] {
            fail(nn(args).arg(file), 1);
        }
        assert!(fs::read_to_string(&trace).unwrap() == old && !at("new").exists(), "{args}");
    }
    succeed(&mut nn("eval cases --trace trace"));
    let calls = || serde_json::from_slice::<Vec<Value>>(&fs::read(&trace).unwrap()).unwrap();
    assert!(calls().iter().any(|call| call["name"] == "neg"));
    succeed(&mut nn("eval /dev/null --trace trace"));
    assert!(calls().is_empty());
    succeed(nn("eval cases --trace /dev/stderr").stderr(File::create(&trace).unwrap()));
    assert!(!calls().is_empty());
}
