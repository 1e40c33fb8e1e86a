//! One plugin that a search came across, usable or not.

use super::library::{self, REBUILD};
use super::{Manifest, Rejection, binary, choose, one_line, shown};
use crate::table::Table;
use crate::{Backend, Device, Options};
use nn_plugin_api::abi::{self, NN_ABI_MAJOR};
use std::env::consts::OS;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// Where a plugin comes from. It displays as a path, or as `built-in`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The manifest at this absolute path.
    Manifest(PathBuf),
    /// A library that no manifest names, which is never loaded.
    StrayLibrary(PathBuf),
    /// It is linked into the program.
    BuiltIn,
}

impl Source {
    /// The file, unless the plugin is built in.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Manifest(path) | Self::StrayLibrary(path) => Some(path),
            Self::BuiltIn => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.path().map_or_else(|| "built-in".into(), shown))
    }
}

/// A plugin that a search came across, usable or not. Only [`devices`](Self::devices) loads it.
#[derive(Clone)]
pub struct Candidate {
    name: String,
    source: Source,
    manifest: Option<Manifest>,
    library: Option<PathBuf>,
    /// Set from the start where the plugin is linked in, or rejected without being loaded.
    table: OnceLock<Result<Arc<Table>, Rejection>>,
}

impl Candidate {
    /// Reads a manifest. Where that fails, the candidate has the file's name and a rejection.
    pub fn from_manifest(path: impl AsRef<Path>) -> Self {
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into());
        let manifest = match Manifest::read(&path) {
            Ok(manifest) => manifest,
            Err(why) => return Self::failed(stem(&path), Source::Manifest(path), why),
        };
        let library = locate(&path, &manifest.library);
        let checked = fits_host(&manifest).and_then(|()| binary::length(&library));
        Self {
            name: manifest.name.clone(),
            source: Source::Manifest(path),
            manifest: Some(manifest),
            library: Some(library),
            table: checked.err().map_or_else(OnceLock::new, |why| Err(why).into()),
        }
    }

    pub(super) fn stray(path: PathBuf) -> Self {
        let stem = stem(&path);
        let name = stem.strip_prefix("lib").unwrap_or(&stem);
        let name = name.strip_prefix("nn_").unwrap_or(name);
        let manifest = path.with_file_name(format!("{name}.toml"));
        let remedy = if manifest.exists() {
            format!("If it is the plugin to use, name it as the `library` in {}.", shown(&manifest))
        } else {
            let [library, manifest] = [&path, &manifest].map(|path| shell_word(path));
            format!("If it is a plugin, write one with `nn manifest {library} > {manifest}`.")
        };
        let why = Rejection::rejected("no manifest names this library", remedy);
        Self::failed(name.into(), Source::StrayLibrary(path), why)
    }

    /// # Safety
    /// As for [`Table::from_entry`].
    pub(super) unsafe fn linked(entry: abi::Entry, name_on_failure: &str) -> Self {
        // SAFETY: the caller's promise.
        let table = match unsafe { Table::from_entry(entry) } {
            Ok(table) => table,
            Err(error) => {
                let why = Rejection::rejected(error.to_string(), REBUILD);
                return Self::failed(name_on_failure.to_lowercase(), Source::BuiltIn, why);
            }
        };
        let manifest = Manifest::of_table(&table);
        Self {
            name: manifest.name.clone(),
            source: Source::BuiltIn,
            library: None,
            table: fits_host(&manifest).map(|()| Arc::new(table)).into(),
            manifest: Some(manifest),
        }
    }

    fn failed(name: String, source: Source, why: Rejection) -> Self {
        Self { name, source, manifest: None, library: None, table: Err(why).into() }
    }

    /// The backend's name, in lower case. Without a readable manifest, it comes from the file's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it comes from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// What it declares, if its manifest could be read.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    /// The absolute path of the library that its manifest names.
    pub fn library(&self) -> Option<&Path> {
        self.library.as_deref()
    }

    /// The absolute path of the case file that its manifest names.
    #[doc(hidden)]
    pub fn cases(&self) -> Option<PathBuf> {
        Some(locate(self.source.path()?, self.manifest.as_ref()?.cases.as_ref()?))
    }

    /// Why it cannot be used, as far as that is known without running any more of its code.
    pub fn rejection(&self) -> Option<&Rejection> {
        self.table.get()?.as_ref().err()
    }

    /// Loads the plugin and lists its devices, after making sure that one of them opens.
    ///
    /// # Errors
    /// Why it does not load, finds no device, or can open none.
    pub fn devices(&self) -> Result<Vec<Device>, Rejection> {
        self.devices_with(&Options::new())
    }

    /// Does the same, and opens the device with these options.
    ///
    /// # Errors
    /// Why it does not load, finds no device, or can open none.
    #[doc(hidden)]
    pub fn devices_with(&self, options: &Options) -> Result<Vec<Device>, Rejection> {
        let devices = self.listed_devices()?;
        let mut failures = Vec::new();
        for index in choose::best_first(&devices) {
            match Backend::open(self.table()?, self.source.clone(), index, options, || None) {
                Ok(_) => return Ok(devices),
                Err(error) => failures.push(format!("device {index} does not open: {error}")),
            }
        }
        let remedy = "Remove that cause, or choose another backend.";
        Err(Rejection::unavailable(failures.join("; "), remedy))
    }

    pub(super) fn listed_devices(&self) -> Result<Vec<Device>, Rejection> {
        self.table()?.devices().map_err(|error| {
            let remedy = "Install or repair the device's driver, or choose another backend.";
            Rejection::unavailable(error.to_string(), remedy)
        })
    }

    pub(super) fn table(&self) -> Result<Arc<Table>, Rejection> {
        if let Some(known) = self.table.get() {
            return known.clone();
        }
        match self.load() {
            // It may have passed by the next attempt.
            Err(why) if why.is_shortage() => Err(why),
            loaded => self.table.get_or_init(|| loaded.map(Arc::new)).clone(),
        }
    }

    fn load(&self) -> Result<Table, Rejection> {
        let path = self.library().unwrap_or(Path::new(""));
        let table = library::load(path)?;
        if !table.name.eq_ignore_ascii_case(&self.name) {
            return Err(Rejection::rejected(
                format!("the library {} is the backend \"{}\"", shown(path), table.name),
                "Correct the manifest's `name` or `library`, or write it with `nn manifest LIBRARY`.",
            ));
        }
        // The binary is the authority, and a short manifest may not state its platforms.
        fits_platform(&table.platforms)?;
        Ok(table)
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidate")
            .field("name", &self.name)
            .field("source", &self.source)
            .field("rejection", &self.rejection())
            .finish_non_exhaustive()
    }
}

fn stem(path: &Path) -> String {
    one_line(&path.file_stem().unwrap_or_default().to_string_lossy()).to_lowercase()
}

/// A path as it is typed in a command.
fn shell_word(path: &Path) -> String {
    let text = shown(path);
    shlex::try_quote(&text).map_or_else(|_| text.clone(), String::from)
}

/// A manifest that is a link finds its library beside the link, or else beside the real file.
fn locate(manifest: &Path, library: &Path) -> PathBuf {
    let beside = |file: &Path| -> PathBuf { file.with_file_name(library).components().collect() };
    let path = beside(manifest);
    if path.exists() || !manifest.is_symlink() {
        return path;
    }
    manifest.canonicalize().map_or(path, |real| beside(&real))
}

fn fits_host(manifest: &Manifest) -> Result<(), Rejection> {
    let (major, minor) = manifest.abi;
    if major != NN_ABI_MAJOR {
        let reason =
            format!("it is for ABI {major}.{minor}, and this host needs ABI {NN_ABI_MAJOR}.x");
        return Err(Rejection::rejected(reason, REBUILD));
    }
    fits_platform(&manifest.platforms)
}

fn fits_platform(platforms: &[String]) -> Result<(), Rejection> {
    if platforms.is_empty() || platforms.iter().any(|os| os.eq_ignore_ascii_case(OS)) {
        return Ok(());
    }
    let reason = format!("it works only on {}, and this is {OS}", platforms.join(" and "));
    Err(Rejection::unavailable(reason, "Choose a backend for this platform."))
}
