//! A folder of test plugins, and what `nn list` says about it.

use nn_host::Registry;
use nn_test_support::{self as support, TempDir};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(support::folder())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Builds fixture.c as `libNAME.so`, and gives its path.
    pub fn library(&self, name: &str, defines: &[&str]) -> PathBuf {
        self.linked_library(name, defines, &[])
    }

    /// Does the same, with more arguments for the compiler.
    pub fn linked_library(&self, name: &str, defines: &[&str], more: &[&str]) -> PathBuf {
        let library = self.path().join(format!("lib{name}.so"));
        let mut args = vec![format!("-DNAME=\"{name}\"")];
        args.extend(defines.iter().map(|define| format!("-D{define}")));
        if cfg!(target_os = "macos") {
            args.push("-Wl,-undefined,dynamic_lookup".into());
        }
        let args: Vec<_> = args.iter().map(String::as_str).chain(more.iter().copied()).collect();
        support::c_library(&support::root().join("nn-cli/tests/cli/fixture.c"), &library, &args);
        library
    }

    /// Writes `NAME.toml` for `libNAME.so`, with more lines after the required ones.
    pub fn manifest(&self, name: &str, more: &str) -> PathBuf {
        let text = format!("name = \"{name}\"\nabi = \"1.0\"\nlibrary = \"lib{name}.so\"\n{more}");
        self.write(format!("{name}.toml"), text)
    }

    /// Builds a plugin, and gives its manifest's path.
    pub fn plugin(&self, name: &str, defines: &[&str]) -> PathBuf {
        self.library(name, defines);
        self.manifest(name, "")
    }

    pub fn nn(&self) -> Command {
        let mut nn = support::nn();
        nn.env("NN_PLUGIN_PATH", self.path());
        nn
    }

    pub fn list(&self) -> Listing {
        Listing::of(&mut self.nn(), &[])
    }

    pub fn registry(&self) -> Registry {
        Registry::in_folders([self.path()])
    }
}

/// The entries of `nn list --json`, less the built-in ones.
#[derive(Debug)]
pub struct Listing(pub Vec<Value>);

impl Listing {
    #[track_caller]
    pub fn of(nn: &mut Command, args: &[&str]) -> Self {
        let json = support::succeed(nn.args(["list", "--json"]).args(args));
        let mut entries: Vec<Value> = serde_json::from_str(&json).unwrap();
        entries.retain(|entry| entry["source"] != "built-in");
        Self(entries)
    }

    /// Each entry as "NAME STATUS".
    pub fn summary(&self) -> Vec<String> {
        self.0.iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["status"]))).collect()
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> &Value {
        let entry = self.0.iter().find(|entry| entry["name"] == name);
        entry.unwrap_or_else(|| panic!("no {name} in {:?}", self.summary()))
    }

    /// Checks an entry's status and reason, and that it has a remedy.
    #[track_caller]
    pub fn explains(&self, name: &str, status: &str, phrases: &[&str]) {
        let entry = self.get(name);
        assert_eq!(entry["status"], status, "{entry}");
        mentions(text(&entry["reason"]), phrases);
        assert!(text(&entry["remedy"]).ends_with('.'), "{entry}");
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[track_caller]
pub fn mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}
