//! Running Cargo, and learning which files it made.

use crate::{Result, capture, root};
use serde_json::Value;
use std::collections::BTreeMap;
use std::env::{self, consts::DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The plugins that ship on this platform.
pub const PLUGINS: [&str; 3] =
    ["cpu", "reference", if cfg!(target_os = "macos") { "metal" } else { "vulkan" }];

/// Passes what `cargo xtask test` has built on to the tests, as JSON.
pub const PREBUILT: &str = "NN_TEST_PREBUILT";

/// Cargo, in the root of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    as_if_from_a_shell(&mut cargo).current_dir(root());
    cargo
}

/// Removes the variables that describe the running package. A build script that watches one would
/// run again.
pub(crate) fn as_if_from_a_shell(command: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Cargo's target folder.
///
/// # Errors
/// Cargo cannot read the workspace.
pub fn target_folder() -> Result<PathBuf> {
    let json = capture(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_slice(&json).unwrap_or_default();
    metadata["target_directory"]
        .as_str()
        .map(PathBuf::from)
        .ok_or("Cargo named no target folder".into())
}

/// The programs and shared libraries of a build, by the keys of [`program`](Self::program) and
/// [`library`](Self::library).
#[derive(Clone, Debug, Default)]
pub struct Built(pub BTreeMap<String, PathBuf>);

impl Built {
    /// Runs `cargo build` with these arguments, and adds what it made.
    ///
    /// # Errors
    /// The build fails.
    pub fn build(&mut self, args: &[&str]) -> Result {
        self.run("build", args)
    }

    /// The same with another command of Cargo's that builds.
    pub(crate) fn run(&mut self, command: &str, args: &[&str]) -> Result {
        let json = capture(
            cargo().args([command, "--message-format=json-render-diagnostics"]).args(args),
        )?;
        for message in serde_json::Deserializer::from_slice(&json).into_iter::<Value>().flatten() {
            let Some(name) = message["target"]["name"].as_str() else { continue };
            let is = |kind: &str| {
                let kinds = message["target"]["crate_types"].as_array();
                message["profile"]["test"] == false
                    && kinds.is_some_and(|all| all.contains(&kind.into()))
            };
            let files = message["filenames"].as_array().into_iter().flatten();
            let library = files.filter_map(Value::as_str).find(|file| file.ends_with(DLL_SUFFIX));
            if let Some(file) = library.filter(|_| is("cdylib")) {
                self.0.insert(format!("lib{name}"), file.into());
            } else if let Some(file) = message["executable"].as_str().filter(|_| is("bin")) {
                self.0.insert(name.into(), file.into());
            }
        }
        Ok(())
    }

    /// The program of this name.
    ///
    /// # Errors
    /// The build did not make it.
    pub fn program(&self, name: &str) -> Result<&Path> {
        self.0.get(name).map(PathBuf::as_path).ok_or_else(|| format!("the build made no {name}"))
    }

    /// The shared library with this crate name, such as `nn_cpu`.
    ///
    /// # Errors
    /// The build did not make it.
    pub fn library(&self, name: &str) -> Result<&Path> {
        self.program(&format!("lib{name}"))
    }
}
