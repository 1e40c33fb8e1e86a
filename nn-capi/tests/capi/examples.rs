//! The examples, built and run as their comments say. That of an own operation is in `custom`.

use crate::{Tree, valgrind};
use nn_test_support::{Need, PLUGINS, command, have, library, root, succeed};
use serde_json::Value as Json;
use std::env::consts::DLL_SUFFIX;
use std::path::PathBuf;
use std::process::Command;

fn example(file: &str) -> PathBuf {
    root().join("examples").join(file)
}

/// The number on the line that starts with this name.
#[track_caller]
pub fn figure(output: &str, name: &str) -> f64 {
    let value = output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.unwrap_or_else(|| panic!("no {name} in {output}")).parse().unwrap()
}

/// `cpu`, and the GPU backend where it can run.
pub fn shipped() -> Vec<&'static str> {
    if have(Need::VULKAN) { vec!["cpu", PLUGINS[2]] } else { vec!["cpu"] }
}

#[test]
fn the_c_host_trains_on_whichever_backend_is_named() {
    let Some(tree) = Tree::new(&shipped()) else { return };
    let program = tree.host(&example("c-host/train.c"), &[]);
    for backend in shipped() {
        let output = succeed(command(&program).env("NN_BACKEND", backend));
        assert!(output.starts_with(&format!("backend: {backend} ")), "{output}");
        assert!(
            figure(&output, "accuracy") > 0.97 && figure(&output, "fallbacks") == 0.0,
            "{output}"
        );
    }
}

#[test]
fn the_c_host_is_clean_under_valgrind() {
    let Some(tree) = have(Need::VALGRIND).then(|| Tree::new(&["cpu"])).flatten() else { return };
    let program = tree.host(&example("c-host/train.c"), &[]);
    assert!(figure(&succeed(valgrind(&program).env("NN_BACKEND", "cpu")), "accuracy") > 0.97);
}

#[test]
fn a_host_can_open_a_plugin_without_libnn() {
    let Some(tree) = Tree::new(&shipped()) else { return };
    let program = tree.path("bin/direct");
    tree.compile(&example("c-dlopen-host/direct.c"), &program, &["-ldl".into()]);
    for name in shipped() {
        let output =
            succeed(command(&program).arg(tree.plugin_file(&format!("libnn_{name}{DLL_SUFFIX}"))));
        assert_eq!(output, format!("{name}: [[58, 64], [139, 154]]\n"));
    }
}

#[test]
fn perl_trains_through_the_interface_of_peta_nn() {
    let Some(tree) = have(Need::PERL).then(|| Tree::new(&[])).flatten() else { return };
    let output =
        succeed(command("perl").env("LIBNN", tree.libnn()).arg(example("perl-host/train.pl")));
    assert!(
        output.starts_with("backend: cpu\navailable: cpu\n")
            && output.ends_with("line: 3.000 x -1.000\n"),
        "{output}"
    );
    assert_eq!(figure(&output, "accuracy"), 1.0);
}

/// Perl is told that it runs on macOS, and the loader can find only `libnn.dylib`.
#[test]
#[cfg(target_os = "linux")]
fn perl_asks_for_the_dylib_on_macos() {
    let Some(tree) = have(Need::PERL).then(|| Tree::new(&[])).flatten() else { return };
    let folder = nn_test_support::folder();
    std::os::unix::fs::symlink(tree.libnn(), folder.path().join("libnn.dylib")).unwrap();
    let code = "use FFI::Platypus; $^O = 'darwin'; require NN::Backend";
    let mut perl = command("perl");
    perl.arg("-I").arg(example("perl-host/lib")).args(["-e", code]);
    succeed(perl.env_remove("LIBNN").env("LD_LIBRARY_PATH", folder.path()));
}

fn json(command: &mut Command) -> Json {
    serde_json::from_str(&succeed(command.arg("--json"))).unwrap()
}

/// A plugin passes `nn check`, and trains as well as `cpu` with its own matmul and with fallbacks.
fn is_a_working_backend(tree: &Tree, name: &str) {
    let report = json(tree.nn().args(["check", name]));
    assert!(report["failed"] == 0 && report["passed"].as_u64() > Some(10), "{report}");

    let [own, cpu] =
        [name, "cpu"].map(|backend| json(tree.nn().args(["train", "--backend", backend])));
    let [accuracy, on_cpu] = [&own, &cpu].map(|run| run["test_accuracy"].as_f64().unwrap());
    assert!(own["backend"] == name && own["fallbacks"].as_u64() > Some(0), "{own}");
    assert!(accuracy > 0.9 && (accuracy - on_cpu).abs() < 0.01, "{own} and {cpu}");

    let output =
        succeed(command(tree.host(&example("c-host/train.c"), &[])).env("NN_BACKEND", name));
    assert!(figure(&output, "accuracy") > 0.97, "{output}");
    assert!(figure(&output, "kernels") >= 1000.0 && figure(&output, "fallbacks") > 0.0, "{output}");
}

pub fn with_tiny_plugin() -> Option<Tree> {
    let tree = Tree::new(&[])?;
    tree.plugin(&example("c-plugin/tiny.c"), "tiny", &[]);
    std::fs::copy(example("c-plugin/tiny.toml"), tree.plugin_file("tiny.toml")).unwrap();
    Some(tree)
}

#[test]
fn the_tiny_c_plugin_works_with_its_handwritten_manifest() {
    let Some(tree) = with_tiny_plugin() else { return };
    is_a_working_backend(&tree, "tiny");
}

#[test]
fn the_cblas_plugin_works() {
    let Some(tree) = have(Need::CBLAS).then(|| Tree::new(&[])).flatten() else { return };
    let flags = tree.pkg_config(&["--cflags", "--libs", "openblas"]);
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    tree.write_manifest(&tree.plugin(&example("c-blas-plugin/blas.c"), "blas", &flags), "blas");
    is_a_working_backend(&tree, "blas");
}

#[test]
fn the_rust_plugin_works() {
    let Some(tree) = Tree::new(&["reference"]) else { return };
    let installed = tree.plugin_file(&format!("libnn_simple{DLL_SUFFIX}"));
    std::fs::copy(library("nn-example-plugin", "nn_simple"), &installed).unwrap();
    tree.write_manifest(&installed, "simple");
    is_a_working_backend(&tree, "simple");
}

#[test]
fn the_first_programs_of_the_guides_work_together() {
    let Some(tree) = Tree::new(&[]) else { return };
    let [host, plugin] = ["c", "writing-a-backend"].map(|page| {
        let text = std::fs::read_to_string(root().join(format!("docs/{page}.md"))).unwrap();
        let (code, _) = text.split_once("```c\n").unwrap().1.split_once("```").unwrap();
        let source = tree.path(&format!("{page}.c"));
        std::fs::write(&source, code).unwrap();
        source
    });
    tree.write_manifest(&tree.plugin(&plugin, "mine", &[]), "mine");
    assert_eq!(json(tree.nn().args(["check", "mine"]))["failed"], 0);
    assert_eq!(succeed(command(tree.host(&host, &[])).env("NN_BACKEND", "mine")), "7 10 15 22\n");
}
