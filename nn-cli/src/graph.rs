//! `--graph`: a file with the calls of a replayed step, before and after the passes.

use crate::Result;
use crate::files::{Destination, InUse, cannot_write};
use nn_train::Replay;
use std::io::Write;
use std::path::{Path, PathBuf};

pub const HELP: &str = "Write a replayed step's calls before and after the passes, with their times. \
                        A name that ends in .dot gets Graphviz's language";

pub struct GraphFile {
    path: PathBuf,
    file: Destination,
}

impl GraphFile {
    pub fn open(path: Option<&Path>, in_use: impl Fn() -> InUse) -> Result<Option<Self>> {
        let open = |path: &Path| {
            Ok(Self { path: path.into(), file: in_use().open_another("--graph", path)? })
        };
        path.map(open).transpose()
    }

    /// Adds the graph of the latest run.
    pub fn add(&mut self, name: &str, replay: &Replay) -> Result {
        let graph = replay.graph().ok_or("--graph: the step was not replayed")?;
        let is_dot = self.path.extension().is_some_and(|end| end.eq_ignore_ascii_case("dot"));
        let mut text = String::new();
        for (stage, calls) in [("recorded", graph.recorded()), ("optimized", graph.optimized())] {
            let title = format!("{name}, {stage}: {} calls", calls.len());
            text += &match is_dot {
                true => format!("// {title}\n{}\n", calls.dot()),
                false => format!("# {title}\n{calls}\n\n"),
            };
        }
        self.file.write_all(text.as_bytes()).map_err(|error| cannot_write(&self.path, error))
    }
}
