//! The shell samples. Most take too long to run, so their syntax and `nn`'s arguments are checked.

use crate::pages::Page;
use crate::sample;
use nn_test_support::{TempDir, command, fail, folder, succeed, tree};
use std::path::Path;
use std::process::Command;

/// A home folder, with nn installed in `~/.local`.
pub struct Home {
    folder: TempDir,
    _tree: TempDir,
}

impl Home {
    pub fn new(plugins: &[&str]) -> Self {
        let (folder, tree) = (folder(), tree(plugins));
        std::os::unix::fs::symlink(tree.path(), folder.path().join(".local")).unwrap();
        Self { folder, _tree: tree }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn shell(&self, script: &str) -> Command {
        let setup = "export PATH=~/.local/bin:$PATH PKG_CONFIG_PATH=~/.local/lib/pkgconfig";
        let mut bash = command("bash");
        bash.args(["-e", "-o", "pipefail", "-c", &format!("{setup}\n{script}")]);
        bash.current_dir(self.path()).env("HOME", self.path()).env_remove("XDG_DATA_HOME");
        bash
    }

    /// Runs commands that must all succeed, and gives what they print.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        succeed(&mut self.shell(script))
    }
}

#[test]
fn every_shell_sample_parses_and_nn_knows_its_arguments() {
    let home = Home::new(&[]);
    let only_parse = |line: &str| format!("nn() {{ command nn \"$@\" --help; }}\n{line}");
    assert!(fail(&mut home.shell(&only_parse("nn train --nonesuch")), 2).contains("--nonesuch"));
    for page in Page::all() {
        for sample in page.samples_in("sh") {
            succeed(command("bash").args(["-n", "-c", &sample.text]));
            for line in sample.text.lines().filter(|line| line.starts_with("nn ")) {
                home.run(&only_parse(line));
            }
        }
    }
}

#[test]
fn nn_eval_answers_as_its_page_shows() {
    let answer = Home::new(&[]).run(&sample("checking", "| nn eval"));
    assert_eq!(answer, sample("checking", "\"outputs\""));
}
