//! The result of one search, and the plugins that a program links in.

use super::{Candidate, Manifest, Origin, Place, choose, folders, scan};
use crate::{Backend, Options, Result};
use nn_plugin_api::{abi, sdk};
use std::path::Path;
use std::sync::Arc;

/// The plugins that one search found, in order. Of those with one name, the first usable one wins.
///
/// Making a registry reads manifests and loads no library. Cloning it is cheap.
///
/// ```
/// let registry = nn_host::Registry::discover();
/// for candidate in registry.candidates() {
///     match candidate.rejection() {
///         Some(why) => println!("{} ({}): {why}", candidate.name(), candidate.source()),
///         None => println!("{}", candidate.name()),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Registry {
    candidates: Arc<Vec<Candidate>>,
    places: Arc<[Place]>,
    /// How many candidates at the end stay behind those that are linked in later.
    last: usize,
}

impl Registry {
    /// Searches `NN_PLUGIN_PATH` and then the default folders. The built-in `cpu` comes last.
    pub fn discover() -> Self {
        Self::search(folders::from_environment(Vec::new()))
    }

    /// The same with more default folders, which come before the others.
    pub fn discover_with(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let own = folders.into_iter().map(|folder| (folder.as_ref().into(), Origin::Program));
        Self::search(folders::from_environment(own.collect()))
    }

    /// Searches these folders or manifests alone. The built-in `cpu` comes last.
    pub fn in_folders(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let places = folders.into_iter().filter_map(|at| Place::new(at.as_ref(), Origin::Program));
        Self::search(places.collect())
    }

    /// A registry with no plugin, not even the built-in `cpu`.
    pub fn empty() -> Self {
        Self { candidates: Arc::default(), places: Arc::new([]), last: 0 }
    }

    fn search(mut places: Vec<Place>) -> Self {
        let mut candidates = scan::scan(&mut places);
        let built_in = built_in_cpu();
        let last = usize::from(built_in.is_some());
        candidates.extend(built_in);
        Self { candidates: Arc::new(candidates), places: places.into(), last }
    }

    /// Adds a Rust plugin that is linked into the program, after those in folders and before the
    /// built-in `cpu`.
    pub fn with_plugin<P: sdk::Plugin>(self) -> Self {
        self.with(linked::<P>())
    }

    /// Adds a plugin that is linked into the program by its `nn_plugin_entry`, in the same place.
    ///
    /// # Safety
    /// `entry` and the table that it gives obey `nn_plugin.h`, and last as long as the process.
    pub unsafe fn with_entry(self, entry: abi::Entry) -> Self {
        // SAFETY: the caller's promise.
        self.with(unsafe { Candidate::linked(entry, "unnamed") })
    }

    fn with(mut self, candidate: Candidate) -> Self {
        let at = self.candidates.len() - self.last;
        Arc::make_mut(&mut self.candidates).insert(at, candidate);
        self
    }

    /// Every plugin that was found, in order, with those that are rejected or shadowed.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// Each place that was searched, in order.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// The names of the backends that nothing is known to rule out. It runs no plugin's code.
    pub fn names(&self) -> Vec<String> {
        self.names_where(|candidate| candidate.rejection().is_none())
    }

    /// The names of the backends that load and can open a device.
    pub fn available(&self) -> Vec<String> {
        self.names_where(|candidate| candidate.devices().is_ok())
    }

    fn names_where(&self, usable: impl Fn(&Candidate) -> bool) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for candidate in self.candidates() {
            if !names.iter().any(|name| name == candidate.name()) && usable(candidate) {
                names.push(candidate.name().into());
            }
        }
        names
    }

    /// What the backend of this name declares, such as its operations. It runs no plugin's code.
    pub fn manifest(&self, name: &str) -> Option<&Manifest> {
        self.named(name).find(|candidate| candidate.rejection().is_none())?.manifest()
    }

    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = &Candidate> + use<'_> {
        let name = name.to_lowercase();
        self.candidates.iter().filter(move |candidate| candidate.name() == name)
    }

    /// Opens a new context on a backend, with the default options.
    ///
    /// | `request` | Opens |
    /// |---|---|
    /// | `vulkan` | the best device of that backend, and never another backend |
    /// | `vulkan:1` | its device number 1, counted from 0 |
    /// | `auto` | what `NN_BACKEND` names; else the best device: discrete, accelerator, integrated, cpu, software GPU |
    /// | `gpu` | the best discrete, accelerator or integrated device |
    /// | `plugins/tiny.toml` | the plugin with that manifest, wherever it is |
    ///
    /// Letter case does not matter, and the empty string means `auto`. A path loads the code that
    /// it leads to, so check an untrusted request against [`names`](Self::names) first.
    ///
    /// # Errors
    /// Why no plugin can serve the request, and what to do about it.
    pub fn open(&self, request: &str) -> Result<Backend> {
        self.open_with(request, &Options::new())
    }

    /// Opens a new context on a backend, as [`open`](Self::open) does.
    ///
    /// # Errors
    /// Why no plugin can serve the request, or a bad option.
    pub fn open_with(&self, request: &str, options: &Options) -> Result<Backend> {
        choose::open(self, request, options)
    }
}

fn linked<P: sdk::Plugin>() -> Candidate {
    // SAFETY: the SDK's entry obeys the ABI for any plugin, and is part of this binary.
    unsafe { Candidate::linked(sdk::entry::<P>, P::NAME) }
}

fn built_in_cpu() -> Option<Candidate> {
    #[cfg(feature = "builtin-cpu")]
    return Some(linked::<nn_backend_cpu::Cpu>());
    #[cfg(not(feature = "builtin-cpu"))]
    None
}
