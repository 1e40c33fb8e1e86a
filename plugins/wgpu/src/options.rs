//! The settings of a context. `docs/configuration.md` describes them.

use crate::plan::Tile;
use nn_plugin_api::sdk::{Error, Level, Open, Result, log};
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

/// Holds settings as `key=value,key=value`, for programs that pass none of their own.
const VARIABLE: &str = "NN_GPU_OPTIONS";

/// No binding is made smaller, so that one always holds a few elements past its alignment.
const SMALLEST_BINDING: usize = 4096;

#[cfg_attr(test, derive(Default))]
pub struct Options {
    /// Whether to time tiles. Unset, only a real GPU does.
    pub tune: Option<bool>,
    pub tile: Option<Tile>,
    /// The folder of the tuner's choices.
    pub cache: Option<PathBuf>,
    /// Whether to ask for no more than wgpu's default limits, and no optional feature.
    pub baseline: bool,
    pub subgroups: bool,
    pub binding_bytes: Option<usize>,
    /// Whether shaders keep wgpu's checks of bounds and loops.
    pub checks: bool,
    /// Whether to test the device when it is opened, and to count the submissions that finish.
    pub verify: bool,
    /// Whether a software device gets the shaders of a real GPU, which it is slow to compile.
    pub card_shaders: bool,
    /// A folder that gets the WGSL of each shader.
    pub dump: Option<PathBuf>,
}

struct Switch(bool);

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Ok(Self(true)),
            "off" | "false" | "no" | "0" => Ok(Self(false)),
            _ => Err("it is either on or off"),
        }
    }
}

/// The caller's settings, and behind them those of the environment.
struct Settings<'a> {
    request: &'a Open,
    inherited: Vec<(&'a str, &'a str)>,
}

impl Settings<'_> {
    fn get<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        let inherited = self.inherited.extract_if(.., |pair| pair.0 == key).last();
        let parse = |(_, value): (_, &str)| {
            let bad =
                |why| Error::invalid(format!("{key} in {VARIABLE} cannot be {value:?}: {why}"));
            value.parse().map_err(bad)
        };
        self.request.option(key)?.map(Ok).or_else(|| inherited.map(parse)).transpose()
    }

    fn switch(&mut self, key: &str) -> Result<Option<bool>> {
        Ok(self.get::<Switch>(key)?.map(|switch| switch.0))
    }
}

impl Options {
    pub fn read(request: &Open) -> Result<Self> {
        let text = std::env::var(VARIABLE).unwrap_or_default();
        let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
        let pairs = entries.map(|entry| entry.split_once('=').unwrap_or((entry, "")));
        let inherited = pairs.map(|(key, value)| (key.trim(), value.trim())).collect();
        let mut settings = Settings { request, inherited };
        let options = Self {
            tune: settings.switch("tune")?,
            tile: settings.get("tile")?,
            cache: settings.get("cache")?.or_else(default_cache),
            baseline: settings.switch("baseline")?.unwrap_or(false),
            subgroups: settings.switch("subgroups")?.unwrap_or(true),
            binding_bytes: settings.get("binding_bytes")?,
            checks: settings.switch("checks")?.unwrap_or(false),
            verify: settings.switch("verify")?.unwrap_or(true),
            card_shaders: settings.switch("card_shaders")?.unwrap_or(false),
            dump: settings.get("dump")?,
        };
        for (key, _) in settings.inherited {
            log(Level::Warn, &format!("{VARIABLE} has the unknown option {key:?}"));
        }
        match options.binding_bytes {
            Some(bytes) if bytes < SMALLEST_BINDING => Err(Error::invalid(format!(
                "the option binding_bytes cannot be {bytes}: it is at least {SMALLEST_BINDING}"
            ))),
            _ => Ok(options),
        }
    }
}

/// The user's cache folder for nn. A relative path would depend on the current directory.
fn default_cache() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let stated = folder("XDG_CACHE_HOME").or_else(|| folder("LOCALAPPDATA"));
    Some(stated.or_else(|| Some(folder("HOME")?.join(in_home)))?.join("nn"))
}
