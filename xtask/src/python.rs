//! The Python package: its tests, and its wheel.

use crate::build::{Built, PLUGINS, as_if_from_a_shell, cargo, target_folder};
use crate::needs::quiet_mesa;
use crate::tree::{add_plugins, add_plugins_with, copy, write};
use crate::{Result, root, run};
use std::env::{self, consts::ARCH};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// Names a Python that has what the PyTorch tests need, so that none is set up.
const TORCH_PYTHON: &str = "NN_TORCH_PYTHON";
/// The oldest glibc that the wheel runs on.
const GLIBC: &str = "2.28";

/// The plugins that the package carries as files. `cpu` is built in.
fn carried() -> Vec<&'static str> {
    PLUGINS.into_iter().filter(|&name| name != "cpu").collect()
}

/// The Python of a virtual environment in the target folder, with these requirements.
fn environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let folder = target_folder()?.join(name);
    let python = folder.join("bin/python");
    if !folder.join("bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
    }
    let mut pip = Command::new(&python);
    run(pip.args(["-m", "pip", "install", "--quiet", "-r"]).arg(root().join(requirements)))?;
    Ok(python)
}

fn remove(folder: &Path) -> Result {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(format!("cannot remove {}: {error}", folder.display()))
        }
        _ => Ok(()),
    }
}

fn copy_sources(from: &Path, to: &Path) -> Result {
    let unreadable = |error| format!("cannot read {}: {error}", from.display());
    for entry in fs::read_dir(from).map_err(unreadable)? {
        let name = entry.map_err(unreadable)?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            copy_sources(&from, &to)?;
        } else if from.extension().is_some_and(|it| it == "py" || it == "pyi" || it == "typed") {
            copy(&from, &to, 0o644)?;
        }
    }
    Ok(())
}

/// The entry points of pyproject.toml, as an installed package states them.
fn entry_points() -> Result<String> {
    let text = fs::read_to_string(root().join("pyproject.toml")).map_err(|it| it.to_string())?;
    let project: toml::Table = toml::from_str(&text).map_err(|error| error.to_string())?;
    let groups = project["project"]["entry-points"].as_table().into_iter().flatten();
    Ok(groups
        .map(|(group, entries)| {
            let lines = entries.as_table().map(ToString::to_string).unwrap_or_default();
            format!("[{group}]\n{}", lines.replace('"', ""))
        })
        .collect())
}

/// Lays out the package as pip would, from a build that is there already, and gives the folder for
/// `PYTHONPATH`.
///
/// # Errors
/// A part was not built, or a file cannot be written.
pub fn lay_out(built: &Built) -> Result<PathBuf> {
    let site = target_folder()?.join("python");
    let package = site.join("nn_host");
    remove(&site)?;
    copy_sources(&root().join("python/nn_host"), &package)?;
    copy(built.library("nn_python")?, &package.join("_native.abi3.so"), 0o755)?;
    add_plugins(built, &carried(), &package.join("plugins"))?;
    let version = env!("CARGO_PKG_VERSION");
    let info = site.join(format!("nn_host-{version}.dist-info"));
    let metadata = format!("Metadata-Version: 2.1\nName: nn-host\nVersion: {version}\n");
    write(metadata.as_bytes(), &info.join("METADATA"), 0o644)?;
    write(entry_points()?.as_bytes(), &info.join("entry_points.txt"), 0o644)?;
    Ok(site)
}

fn pytest(python: &Path, site: &Path, args: &[&str]) -> Result {
    let mut pytest = Command::new(python);
    pytest.args(["-m", "pytest", "--quiet"]).args(args).current_dir(root());
    // A plugin of the user's would shadow the built-in cpu, which is the one under test.
    pytest.env("NN_PLUGIN_DEFAULTS", "0").env("NN_PLUGIN_PATH", site.join("nn_host/plugins"));
    quiet_mesa(&mut pytest)?;
    run(pytest.env("PYTHONPATH", site).env_remove("NN_BACKEND"))
}

/// Runs the package's tests that need no PyTorch.
///
/// # Errors
/// They cannot be set up, or they fail.
pub fn test(site: &Path, args: &[&str]) -> Result {
    let python = environment("venv", "python/tests/requirements.txt")?;
    pytest(&python, site, &[&["python/tests", "--ignore=python/tests/torch"], args].concat())
}

/// Runs the others.
///
/// # Errors
/// They cannot be set up, or they fail.
pub fn test_torch(site: &Path, args: &[&str]) -> Result {
    let python = match env::var_os(TORCH_PYTHON) {
        Some(python) => python.into(),
        None => environment("venv-torch", "python/tests/torch/requirements.txt")?,
    };
    // Most of their time is PyTorch's tracing, which has one thread.
    pytest(&python, site, &[&["python/tests/torch", "--numprocesses=2"], args].concat())
}

/// Builds the plugins into the package's sources, where maturin finds them. `link` goes to rustc
/// for the libraries alone, so every other crate is shared with ordinary release builds.
///
/// # Errors
/// The build fails, or a file cannot be written.
pub fn build_plugins(link: &[&str]) -> Result {
    let mut built = Built::default();
    for name in carried() {
        let package = format!("--package=nn-plugin-{name}");
        built.run("rustc", &[&["--release", &package, "--", "-Cstrip=symbols"], link].concat())?;
    }
    let folder = root().join("python/nn_host/plugins");
    remove(&folder)?;
    add_plugins_with(&built, &carried(), &folder, || {
        let mut manifest = cargo();
        manifest.args(["run", "--quiet", "--release", "--package=nn-python", "--example=manifest"]);
        manifest
    })
}

/// Builds the wheel, and gives its folder. On Linux zig links it, against an old glibc.
///
/// # Errors
/// Its tools cannot be installed, or the build fails.
pub fn wheel() -> Result<PathBuf> {
    let python = environment("venv-wheel", "python/packaging/requirements.txt")?;
    let wheels = target_folder()?.join("wheels");
    let mut maturin = Command::new(python.with_file_name("maturin"));
    maturin.args(["build", "--release", "--out"]).arg(&wheels).current_dir(root());
    maturin.env("MATURIN_NO_MISSING_BUILD_BACKEND_WARNING", "1");
    if cfg!(target_os = "linux") {
        let linker = python.with_file_name("zig-cc");
        let zig = format!("-m ziglang cc -target {ARCH}-linux-gnu.{GLIBC}");
        let script = format!("#!/bin/sh\nexec \"$(dirname \"$0\")/python\" {zig} \"$@\"\n");
        write(script.as_bytes(), &linker, 0o755)?;
        let link = format!("-Clinker={}", linker.display());
        build_plugins(&[&link])?;
        let tag = format!("--compatibility=manylinux_{}", GLIBC.replace('.', "_"));
        maturin.args([&tag, "--auditwheel=check", "--", &link]);
    } else {
        build_plugins(&[])?;
    }
    run(as_if_from_a_shell(&mut maturin))?;
    Ok(wheels)
}
