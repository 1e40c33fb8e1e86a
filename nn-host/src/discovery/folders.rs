//! Where to look for plugins, in order.

use std::env;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

/// Why a place is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The program gave it to [`Registry::in_folders`](super::Registry::in_folders) or
    /// [`discover_with`](super::Registry::discover_with).
    Program,
    /// It is in `NN_PLUGIN_PATH`.
    Variable,
    /// It is the folder `plugins` beside the executable.
    Executable,
    /// It belongs to the install that holds the executable or libnn.
    Install,
    /// It is one of the user's folders.
    User,
    /// It is one of the system's folders.
    System,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Program => "given by the program",
            Self::Variable => "in NN_PLUGIN_PATH",
            Self::Executable => "beside the executable",
            Self::Install => "this install's",
            Self::User => "the user's",
            Self::System => "the system's",
        })
    }
}

/// A folder, or a single manifest, that was searched.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Place {
    /// Its absolute path.
    pub path: PathBuf,
    /// Why it was searched.
    pub origin: Origin,
    /// Why it could not be read, such as that it does not exist.
    pub problem: Option<String>,
    /// Each file in it, in order.
    pub files: Vec<Listed>,
}

/// A file in a [`Place`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// Its absolute path.
    pub path: PathBuf,
    /// Why it was taken or passed over, for people.
    pub note: String,
}

impl Place {
    /// An empty path gives nothing, so that it cannot stand for the current directory.
    pub(super) fn new(path: &Path, origin: Origin) -> Option<Self> {
        let path = std::path::absolute(expand_home(path)).ok()?.components().collect();
        Some(Self { path, origin, problem: None, files: Vec::new() })
    }
}

/// Shells leave a `~` alone in quotes and after a separator.
pub(super) fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// The places of `NN_PLUGIN_PATH`, and then the defaults, of which the program's own come first.
pub(super) fn from_environment(own: Vec<(PathBuf, Origin)>) -> Vec<Place> {
    let listed = variable("NN_PLUGIN_PATH").unwrap_or_default();
    let mut places: Vec<_> = env::split_paths(&listed).map(|p| (p, Origin::Variable)).collect();
    let defaults = variable("NN_PLUGIN_DEFAULTS").unwrap_or_default();
    let defaults = defaults.to_string_lossy().trim().to_ascii_lowercase();
    if !["0", "false", "no", "off"].contains(&defaults.as_str()) {
        places.extend(own.into_iter().chain(default_places()));
    }
    places.iter().filter_map(|(path, origin)| Place::new(path, *origin)).collect()
}

fn default_places() -> Vec<(PathBuf, Origin)> {
    let mut places = Vec::new();
    let mut add = |origin, base: Option<&Path>, rest: &str| {
        places.extend(base.filter(|base| base.is_absolute()).map(|base| (base.join(rest), origin)));
    };
    // Anyone can hard-link a set-uid program into a folder of their own.
    if !is_privileged() {
        let program = env::current_exe().and_then(std::fs::canonicalize).ok();
        let beside = program.as_deref().and_then(Path::parent);
        add(Origin::Executable, beside, "plugins");
        let library = own_file().filter(|file| Some(file) != program.as_ref());
        add(Origin::Install, library.as_deref().and_then(Path::parent), "nn/plugins");
        // The folder above any other may be one that everybody can write to, such as /tmp.
        let bin =
            beside.filter(|folder| ["bin", "sbin", "libexec"].iter().any(|b| folder.ends_with(b)));
        add(Origin::Install, bin.and_then(Path::parent), "lib/nn/plugins");
    }
    let home = home();
    let data = variable("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    match data {
        Some(data) => add(Origin::User, Some(&data), "nn/plugins"),
        None if cfg!(target_os = "macos") => {
            add(Origin::User, home.as_deref(), "Library/Application Support/nn/plugins");
        }
        None => add(Origin::User, home.as_deref(), ".local/share/nn/plugins"),
    }
    // Where `cargo xtask install` puts them, so that any Rust program finds them too.
    add(Origin::User, home.as_deref(), ".local/lib/nn/plugins");
    add(Origin::System, Some(Path::new("/usr/local")), "lib/nn/plugins");
    add(Origin::System, Some(Path::new("/usr")), "lib/nn/plugins");
    places
}

/// A variable that decides which code is loaded. A set-uid process has none.
pub(super) fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty() && !is_privileged())
}

fn home() -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute() && !is_privileged())
}

/// Whether the process has rights that the user who started it lacks.
fn is_privileged() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: it only reads a value that the kernel gave the process.
    return unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    #[cfg(target_os = "macos")]
    // SAFETY: it takes no argument and only reads a flag of the process.
    return unsafe { libc::issetugid() } != 0;
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    false
}

/// The file that holds this code: libnn, or the executable.
///
/// `dladdr` would give the path as it was spelled, which may be relative to a former directory.
#[cfg(target_os = "linux")]
fn own_file() -> Option<PathBuf> {
    use std::io::{BufRead, BufReader};
    use std::os::unix::ffi::OsStringExt;

    let address = own_file as *const () as usize;
    let maps = BufReader::new(std::fs::File::open("/proc/self/maps").ok()?);
    maps.split(b'\n').map_while(Result::ok).find_map(|mut line| {
        let path = line.split_off(line.iter().position(|&byte| byte == b'/')?);
        let (start, end) = str::from_utf8(&line).ok()?.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then(|| OsString::from_vec(path).into())
    })
}

/// The file that holds this code: libnn, or the executable.
#[cfg(target_os = "macos")]
fn own_file() -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: zeros are a valid `Dl_info`. On success its name is a C string that lasts while
    // this code is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_file as *const libc::c_void, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))
    };
    let path = Path::new(OsStr::from_bytes(name?.to_bytes()));
    path.is_absolute().then(|| path.canonicalize().ok())?
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn own_file() -> Option<PathBuf> {
    None
}
