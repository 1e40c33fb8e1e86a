//! libnn as its users meet it: C, Python and Perl programs, run against an install tree.

mod cases;
mod custom;
mod examples;
mod generate;
mod graphs;
mod header;
mod promise;
mod signatures;

use nn_test_support::{Need, PLUGIN_FOLDER, TempDir, command, have, root, succeed};
use std::path::{Path, PathBuf};
use std::process::Command;

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];

fn here(file: &str) -> PathBuf {
    root().join("nn-capi/tests/capi").join(file)
}

/// An install tree, in which a test also builds its programs.
struct Tree(TempDir);

impl Tree {
    /// `None` means that the test cannot run here.
    fn new(plugins: &[&str]) -> Option<Self> {
        (have(Need::COMPILERS) && have(Need::PKG_CONFIG))
            .then(|| Self(nn_test_support::tree(plugins)))
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn plugin_file(&self, file: &str) -> PathBuf {
        self.path(PLUGIN_FOLDER).join(file)
    }

    fn libnn(&self) -> PathBuf {
        self.path(&format!("lib/libnn{}", std::env::consts::DLL_SUFFIX))
    }

    fn pkg_config(&self, args: &[&str]) -> Vec<String> {
        let mut pkg_config = command("pkg-config");
        let flags =
            succeed(pkg_config.env("PKG_CONFIG_PATH", self.path("lib/pkgconfig")).args(args));
        flags.split_whitespace().map(String::from).collect()
    }

    /// Compiles a C file. `args` come before the tree's headers, so they can name others.
    fn compile(&self, source: &Path, target: &Path, args: &[String]) {
        let mut cc = command("cc");
        cc.arg("-std=c11").args(STRICT).arg(source).args(args).arg("-o").arg(target);
        succeed(cc.args(self.pkg_config(&["--cflags", "nn"])));
    }

    /// Builds a program that links to libnn, and gives its path.
    fn host(&self, source: &Path, args: &[&str]) -> PathBuf {
        let program = self.path("bin").join(source.file_stem().unwrap());
        let mut args: Vec<String> =
            args.iter().chain(&["-lm", "-pthread"]).map(|&arg| arg.into()).collect();
        args.extend(self.pkg_config(&["--libs", "nn"]));
        self.compile(source, &program, &args);
        program
    }

    /// Builds a plugin into the tree, and gives the path of its library.
    fn plugin(&self, source: &Path, name: &str, args: &[&str]) -> PathBuf {
        let library = self.plugin_file(&format!("libnn_{name}.so"));
        std::fs::create_dir_all(self.path(PLUGIN_FOLDER)).unwrap();
        let args: Vec<String> =
            args.iter().chain(&["-O2", "-shared", "-fPIC"]).map(|&arg| arg.into()).collect();
        self.compile(source, &library, &args);
        library
    }

    fn write_manifest(&self, library: &Path, name: &str) {
        let manifest = succeed(self.nn().arg("manifest").arg(library));
        std::fs::write(self.plugin_file(&format!("{name}.toml")), manifest).unwrap();
    }

    fn nn(&self) -> Command {
        command(self.path("bin/nn"))
    }
}

/// A program under valgrind, which fails it for a memory error or a definite leak.
fn valgrind(program: &Path) -> Command {
    let mut valgrind = command("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99", "--leak-check=full", "--fair-sched=yes"]);
    valgrind.args(["--errors-for-leak-kinds=definite", "--show-leak-kinds=definite"]).arg(program);
    valgrind
}

/// Runs a program of `c/`, which checks itself. It runs under valgrind where that is installed.
fn passes(name: &str) {
    let Some(tree) = Tree::new(&["reference"]) else { return };
    let program = tree.host(&here(&format!("c/{name}.c")), &[]);
    let mut run = if have(Need::VALGRIND) { valgrind(&program) } else { command(program) };
    assert_eq!(succeed(run.current_dir(tree.path(""))), "passed\n");
}

#[test]
fn bad_input_gets_a_status_and_a_message() {
    passes("bad_input");
}

#[test]
fn tensors_scalars_programs_and_calls_by_name_work() {
    passes("calls");
}

#[test]
fn dlpack_shares_memory_both_ways() {
    passes("dlpack");
}

#[test]
fn discovery_counters_logs_and_threads_work() {
    passes("backends");
}
