//! Gives tests the real `nn` program, plugin libraries and install tree.
//!
//! Under `cargo xtask test` they are built already. Under a plain `cargo test`, each is built in
//! the dev profile when a test first asks for it. Every function panics where it fails.

mod gguf;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};
use xtask::build::{self, Built};
use xtask::{needs, tree};

pub use gguf::Gguf;
pub use tempfile::TempDir;
pub use xtask::build::{PLUGINS, cargo};
pub use xtask::needs::{FASHION_MNIST, Need};
pub use xtask::root;
pub use xtask::tree::PLUGIN_FOLDER;

/// Makes sure that a file of [`Built`] exists, and gives all that does so far.
fn built(key: &str, package: &str) -> Built {
    static BUILT: LazyLock<Mutex<Built>> = LazyLock::new(|| {
        let prebuilt = env::var(build::PREBUILT).map(|json| serde_json::from_str(&json).unwrap());
        let mut built = Built(prebuilt.unwrap_or_default());
        // Cargo has built the program for its own package's tests.
        built.0.extend(env::var_os("CARGO_BIN_EXE_nn").map(|path| ("nn".into(), path.into())));
        Mutex::new(built)
    });
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.0.contains_key(key) {
        built.build(&["--quiet", "--package", package]).unwrap();
    }
    built.clone()
}

fn built_with(plugins: &[&str]) -> Built {
    for name in plugins {
        library(&format!("nn-plugin-{name}"), &format!("nn_{name}"));
    }
    built("nn", "nn-cli")
}

/// The shared library of a workspace package, by its crate name. Do not change the file.
pub fn library(package: &str, name: &str) -> PathBuf {
    built(&format!("lib{name}"), package).library(name).unwrap().into()
}

/// A new empty folder, which is removed when it is dropped.
pub fn folder() -> TempDir {
    static PARENT: LazyLock<PathBuf> =
        LazyLock::new(|| build::target_folder().unwrap().join("tmp"));
    fs::create_dir_all(&*PARENT).unwrap();
    tempfile::Builder::new().prefix("test").tempdir_in(PARENT.canonicalize().unwrap()).unwrap()
}

/// A new folder with the library and the manifest `NAME.toml` of each of these plugins.
pub fn plugins(names: &[&str]) -> TempDir {
    let folder = folder();
    tree::add_plugins(&built_with(names), names, folder.path()).unwrap();
    folder
}

/// A new install tree, as `cargo xtask dist` lays it out, with these plugins.
pub fn tree(plugins: &[&str]) -> TempDir {
    library("nn-capi", "nn");
    let (built, folder) = (built_with(plugins), folder());
    tree::lay_out(&built, plugins, folder.path()).unwrap();
    // A program cannot start while a child that another test has just forked holds it open for
    // writing. The original was never open in this process.
    let program = folder.path().join("bin/nn");
    fs::remove_file(&program).unwrap();
    fs::hard_link(built.program("nn").unwrap(), program).unwrap();
    folder
}

/// A command that inherits none of nn's variables, nor Cargo's library path.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("NN_")) {
        command.env_remove(name);
    }
    command.env_remove("LD_LIBRARY_PATH").env_remove("DYLD_FALLBACK_LIBRARY_PATH");
    command
}

/// The `nn` program. It finds only the built-in `cpu` until you set `NN_PLUGIN_PATH`.
pub fn nn() -> Command {
    let mut nn = command(built_with(&[]).program("nn").unwrap());
    nn.env("NN_PLUGIN_DEFAULTS", "0");
    nn
}

/// Open MPI's launcher, for so many ranks of one thread each. A job that hangs is ended.
pub fn mpirun(ranks: usize) -> Command {
    let mut mpirun = command("mpirun");
    mpirun.args([
        "--oversubscribe",
        "--bind-to",
        "none",
        "--timeout",
        "240",
        "-n",
        &ranks.to_string(),
    ]);
    // The ranks share one machine, whose cores other tests need while a rank waits.
    mpirun.envs([("OMPI_MCA_btl", "self,vader"), ("OMPI_MCA_pml", "ob1")]);
    mpirun.envs([
        ("OMPI_MCA_mpi_yield_when_idle", "1"),
        ("NN_THREADS", "1"),
        ("NN_PLUGIN_DEFAULTS", "0"),
    ]);
    // Containers run the tests as root, and have no ssh.
    mpirun.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    mpirun.env("OMPI_MCA_plm_rsh_agent", "false");
    mpirun
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{command:?} failed ({status})\n{stdout}\n{stderr}");
    stdout
}

/// Runs a command that must exit with this status, and gives its standard error.
#[track_caller]
pub fn fail(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {}\n{stderr}", output.status);
    stderr
}

/// Compiles a C file against `include/` into a shared library, with warnings as errors.
#[track_caller]
pub fn c_library(source: &Path, library: &Path, args: &[&str]) {
    let mut cc = Command::new("cc");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I"]);
    succeed(cc.arg(root().join("include")).arg(source).arg("-o").arg(library).args(args));
}

/// Whether a test that needs this can run. Where it is missing, this says so with the command
/// that installs it, or panics under `CI=true`.
#[must_use]
#[track_caller]
pub fn have(need: Need) -> bool {
    if !need.applies() {
        return false;
    }
    let is_present = need.is_present();
    if !is_present {
        assert!(!needs::is_ci(), "with CI=true a skip is a failure: {}", need.skip_notice());
        // The test harness would swallow what `eprintln!` writes.
        let _ = writeln!(std::io::stderr(), "{}", need.skip_notice());
    }
    is_present
}
