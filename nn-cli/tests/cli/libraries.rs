//! Libraries that are broken, foreign, crashing or hanging. None may hide another.

use crate::folder::{Folder, Listing, mentions, text};
use abi_stable::StableAbi;
use nn_host::discovery::{Candidate, Manifest};
use nn_plugin_api::{abi, sdk};
use nn_test_support::{Need, c_library, fail, have, succeed};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

const CRASH: &str = "ON_ENTRY=raise(SIGKILL)";
const HANG: &str = "ON_ENTRY=for (;;) pause()";

#[test]
fn each_bad_library_is_explained_beside_a_good_one() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let good = fs::read(folder.library("good", &[])).unwrap();
    folder.manifest("good", "");
    let mut zero_tail = good.clone();
    zero_tail[good.len() / 2..].fill(0);
    let mut other_processor = good.clone();
    other_processor[if cfg!(target_os = "macos") { 4 } else { 18 }] = 21;
    let mut cases = vec![
        ("empty", Vec::new(), "is empty"),
        ("half", good[..good.len() / 2].to_vec(), "truncated"),
        ("text", b"<html>404 Not Found</html>".to_vec(), "not a shared library"),
        ("windows", [b"MZ".as_slice(), &[0; 200]].concat(), "built for Windows"),
        ("processor", other_processor, "another processor"),
        ("misnamed", good, "is the backend \"good\""),
    ];
    if cfg!(target_os = "linux") {
        cases.push(("zeros", zero_tail, "truncated or damaged"));
    }
    for (name, bytes, _) in &cases {
        folder.write(format!("lib{name}.so"), bytes);
        folder.manifest(name, "");
    }
    let built = [
        ("major", "ON_ENTRY=plugin.abi_major = 2", "built for ABI 2."),
        ("null", "ON_ENTRY=return NULL", "gave no table"),
        ("unbound", "ON_OPEN=missing_function()", "missing_function"),
        ("entryless", "nn_plugin_entry=other_entry", "does not export nn_plugin_entry"),
        ("exits", "ON_ENTRY=exit(0)", "ended the process"),
        ("crashes", CRASH, "crashed"),
    ];
    for (name, define, _) in built {
        folder.plugin(name, &[define]);
    }
    folder.manifest("missing", "");
    folder.manifest("pipe", "");
    succeed(std::process::Command::new("mkfifo").arg(folder.path().join("libpipe.so")));

    let listing = folder.list();
    assert_eq!(listing.get("good")["status"], "available");
    let causes = cases.iter().map(|case| (case.0, case.2)).chain(built.map(|it| (it.0, it.2)));
    for (name, cause) in causes.chain([("missing", "no such file"), ("pipe", "not a regular")]) {
        listing.explains(name, "rejected", &[&format!("lib{name}.so"), cause]);
    }
}

#[test]
fn a_library_cut_at_any_length_is_refused_before_it_is_loaded() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let whole = fs::read(folder.library("whole", &[])).unwrap();
    for length in (16..whole.len()).step_by(97).chain([whole.len() - 1]) {
        let error = Manifest::of_library(folder.write("cut.so", &whole[..length])).unwrap_err();
        mentions(&error.to_string(), &["cut.so", "truncated"]);
    }
}

#[test]
fn another_layout_is_refused_only_under_the_same_minor() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let wrong = format!("LAYOUT={:p}", abi::NnHost::LAYOUT);
    let right = format!("LAYOUT={:p}", sdk::layout());
    let load =
        |name, defines: &[&str]| Candidate::from_manifest(folder.plugin(name, defines)).devices();
    let same = "NN_PLUGIN_MINOR=NN_ABI_MINOR";
    mentions(&load("wrong", &[&wrong, same]).unwrap_err().reason, &["libwrong.so", "lays out"]);
    load("right", &[&right, same]).unwrap();
    load("older", &[&wrong, "ON_ENTRY=plugin.abi_minor = 0"]).unwrap();
    load("newer", &[&wrong, "ON_ENTRY=plugin.abi_minor = 99"]).unwrap();
}

#[test]
fn plugins_with_the_same_symbols_answer_for_themselves() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    for name in ["one", "two"] {
        let devices = Candidate::from_manifest(folder.plugin(name, &[])).devices().unwrap();
        assert_eq!(devices[0].name, format!("{name} device"));
    }
}

#[test]
fn a_linked_library_finds_its_helper_beside_the_target_or_the_link() {
    if !have(Need::COMPILERS) || !cfg!(target_os = "linux") {
        return;
    }
    let (real, links) = (Folder::new(), Folder::new());
    let source = real.write("helper.c", "const char *helper_name(void) { return \"helped\"; }\n");
    let helper = real.path().join("libhelper.so.1");
    c_library(&source, &helper, &["-Wl,-soname,libhelper.so.1"]);
    let flags = [helper.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"];
    let library = real.linked_library("needy", &["DEVICE=helper_name()"], &flags);
    symlink(library, links.path().join("libneedy.so")).unwrap();
    links.manifest("needy", "");
    assert_eq!(links.list().get("needy")["devices"][0]["name"], "helped");

    let moved = links.path().join("libhelper.so.1");
    fs::rename(&helper, &moved).unwrap();
    assert_eq!(links.list().get("needy")["devices"][0]["name"], "helped");
    fs::remove_file(moved).unwrap();
    links.list().explains("needy", "rejected", &["does not load", "libhelper.so.1"]);
}

#[test]
fn a_shorter_table_is_not_read_past_its_end() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder
        .plugin("old", &["ON_ENTRY=plugin.size = offsetof(NnPlugin, version)", "ON_LIST=abort()"]);
    let listing = folder.list();
    assert_eq!(listing.summary(), ["old available"]);
    assert_eq!(listing.get("old")["operations"], serde_json::json!({"neg": ["f32"]}));
}

#[test]
fn a_plugin_says_why_it_is_unavailable() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.plugin("driver", &["ON_LIST=return nn_fail(error, NN_INTERNAL, \"no flux driver\")"]);
    folder.plugin("binary", &["ON_ENTRY=plugin.platforms = \"plan9\""]);
    folder.library("declared", &[CRASH]);
    folder.manifest("declared", "platforms = [\"plan9\"]");
    let listing = folder.list();
    listing.explains("driver", "unavailable", &["no flux driver"]);
    listing.explains("binary", "unavailable", &["only on plan9"]);
    listing.explains("declared", "unavailable", &["only on plan9"]);
}

#[test]
fn a_thousand_manifests_with_a_crash_and_a_hang_are_all_explained() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.plugin("good", &[]);
    folder.plugin("crashes", &["ON_ENTRY=raise(SIGSEGV); raise(SIGSEGV)"]);
    folder.plugin("hangs", &[HANG]);
    folder.write("libempty.so", "");
    folder.manifest("empty", "");
    let libraries = ["good", "hangs", "empty", "missing"];
    for i in 0..996 {
        let text = format!("name = 'p{i}'\nabi = 1\nlibrary = 'lib{}.so'", libraries[i % 4]);
        folder.write(format!("p{i}.toml"), text);
    }
    let listing = Listing::of(&mut folder.nn(), &["--timeout", "4"]);
    assert_eq!(listing.0.len(), 1000);
    assert_eq!(listing.get("good")["status"], "available");
    listing.explains("crashes", "rejected", &["libcrashes.so", "crashed", "SIGSEGV"]);
    listing.explains("hangs", "rejected", &["libhangs.so", "hung", "4 s"]);
    listing.explains("empty", "rejected", &["libempty.so", "is empty"]);
    for i in 0..996 {
        let cause = ["is the backend \"good\"", "hung", "is empty", "no such file"][i % 4];
        listing.explains(&format!("p{i}"), "rejected", &[cause]);
    }
}

#[test]
fn nn_manifest_survives_a_library_that_crashes_or_hangs() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    for (name, define, cause) in [("a", CRASH, "crashed"), ("b", HANG, "hung")] {
        let library = folder.library(name, &[define]);
        let timeout = if cause == "hung" { "0.3" } else { "60" };
        let error = fail(folder.nn().args(["manifest", "--timeout", timeout]).arg(library), 1);
        mentions(&error, &[&format!("lib{name}.so"), cause]);
    }
}

#[test]
fn a_hanging_child_does_not_outlive_a_killed_parent() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let pipe = folder.path().join("pipe");
    succeed(std::process::Command::new("mkfifo").arg(&pipe));
    folder.plugin(
        "hangs",
        &[r#"ON_ENTRY=FILE *f = fopen("pipe", "w"); sleep(60); fputs("alive", f); fclose(f)"#],
    );
    let mut parent =
        folder.nn().args(["list", "--timeout", "100"]).current_dir(folder.path()).spawn().unwrap();
    let from_child = fs::File::open(pipe).unwrap();
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert_eq!(std::io::read_to_string(from_child).unwrap(), "");
}

#[test]
fn no_control_code_reaches_the_terminal_and_no_chatter_the_result() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let chatter = r#"ON_ENTRY=printf("out\033[2J"); fputs("err\033[2J\n", stderr); host->log(1, "log\033[2J")"#;
    folder.library("loud", &[chatter, r#"DEVICE="dev\033[2J\302\233""#]);
    folder.manifest("loud", r#"version = "v\u001b[2J\u009b\r""#);
    folder.plugin(
        "why",
        &[r#"ON_LIST=return nn_fail(error, NN_INTERNAL, "why\033[2J\nfake available")"#],
    );
    folder.write("file\x1b[2J.toml", "name = \"\\u001b[2J\"");
    folder.write("raw.toml", "\x1b[2J");
    folder.write("lib.toml", "name = 'x'\nabi = 1\nlibrary = \"\\u001b[2J\"");
    for args in [&["list"][..], &["list", "--verbose"], &["list", "--json", "--verbose"]] {
        let output = folder.nn().args(args).output().unwrap();
        let all = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!all.chars().any(|c| c.is_control() && c != '\n'), "{all:?}");
        assert!(!all.contains("\nfake"), "{all}");
        mentions(&all, &["dev\\", "why\\", "out\\", "err\\", "log\\", "file\\"]);
    }
    assert_eq!(folder.list().get("loud")["status"], "available");
    let manifest = succeed(folder.nn().arg("manifest").arg(folder.path().join("libloud.so")));
    assert_eq!(Manifest::parse(manifest.as_bytes()).unwrap().name, "loud");
}

#[test]
fn a_plugin_that_anyone_can_overwrite_gets_a_warning() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let (library, manifest) = (folder.library("open", &[]), folder.manifest("open", ""));
    let warns_of = |path: &std::path::Path, mode| {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        let warnings = folder.list().get("open")["warnings"].as_array().unwrap().clone();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        warnings.iter().any(|it| text(it).contains(&format!("`chmod o-w {}`", path.display())))
    };
    for path in [&library, &manifest, folder.path()] {
        assert!(warns_of(path, 0o757), "{path:?}");
        assert!(!warns_of(path, 0o775), "{path:?}");
    }
    assert!(!warns_of(folder.path(), 0o1777));
}
