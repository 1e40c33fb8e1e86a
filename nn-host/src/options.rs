//! The settings with which a backend is opened.

use crate::Result;
use crate::error::error;

/// How to open a backend. What is not set here comes from the environment, or has its default.
/// Where a setting is given twice, the later value counts.
///
/// ```
/// let options = nn_host::Options::new().threads(4).strict(true).set("isa", "avx2");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Options {
    settings: Vec<(String, String)>,
}

/// The options with the environment applied.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub strict: bool,
    /// Whether `NN_PROFILE` is 1.
    pub profile: bool,
    pub memory_cap: Option<u64>,
    /// What the plugin gets.
    pub settings: Vec<(String, String)>,
}

impl Options {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a fallback to another backend an error. The default is whether `NN_STRICT` is 1.
    pub fn strict(self, strict: bool) -> Self {
        self.set("strict", strict)
    }

    /// The most bytes that the backend's tensors, scratch and pool may hold together.
    pub fn memory_cap(self, bytes: u64) -> Self {
        self.set("memory_cap", bytes)
    }

    /// How many threads a CPU backend uses. The default is `NN_THREADS`, or else one for each core.
    pub fn threads(self, threads: usize) -> Self {
        self.set("threads", threads)
    }

    /// Any setting by name: `strict`, `memory_cap`, `threads`, or another of those in
    /// `docs/configuration.md`. A backend logs the names that it does not know.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.retain(|(known, _)| known != key);
        self.settings.push((key.into(), value.to_string()));
        self
    }

    pub(crate) fn resolve(&self) -> Result<Resolved> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let profile = variable("NN_PROFILE").map_or(Ok(false), |on| truth("NN_PROFILE", &on))?;
        let mut resolved = Resolved { strict: false, profile, memory_cap: None, settings: vec![] };
        let mut strict = None;
        for (key, value) in &self.settings {
            match key.as_str() {
                "strict" => strict = Some(truth("the option strict", value)?),
                "memory_cap" => resolved.memory_cap = Some(count("the option memory_cap", value)?),
                _ => resolved.settings.push((key.clone(), value.clone())),
            }
        }
        resolved.strict = match (strict, variable("NN_STRICT")) {
            (None, Some(value)) => truth("NN_STRICT", &value)?,
            _ => strict == Some(true),
        };
        if resolved.settings.iter().all(|(key, _)| key != "threads")
            && let Some(value) = variable("NN_THREADS")
        {
            resolved.settings.push(("threads".into(), count("NN_THREADS", &value)?.to_string()));
        }
        Ok(resolved)
    }
}

fn truth(what: &str, value: &str) -> Result<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(error!(Invalid, "{what} must be 0 or 1, not {value:?}")),
    }
}

fn count(what: &str, value: &str) -> Result<u64> {
    value
        .trim()
        .parse()
        .map_err(|_| error!(Invalid, "{what} must be a whole number, not {value:?}"))
}
