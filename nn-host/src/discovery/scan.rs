//! Reading the places to search into candidates. It runs no plugin's code.

use super::{Candidate, Listed, Place, cause};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Fills in what each place holds, and gives the manifests in order and then the stray libraries.
pub(super) fn scan(places: &mut [Place]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut libraries = Vec::new();
    let mut seen = HashSet::new();
    for (at, place) in places.iter_mut().enumerate() {
        let files = entries(&place.path).unwrap_or_else(|error| {
            place.problem = Some(cause(&error));
            Vec::new()
        });
        for file in files {
            let is_listed = file == place.path;
            let note = if !seen.insert(identity(&file)) {
                "passed over: seen in an earlier place"
            } else if !is_listed && is_hidden(&file) {
                "passed over: hidden"
            } else if file.is_dir() {
                "passed over: a folder"
            } else if has_extension(&file, &["so", "dylib", "dll"]) {
                libraries.push((at, place.files.len()));
                "a library that a manifest names"
            } else if is_listed || has_extension(&file, &["toml"]) {
                candidates.push(Candidate::from_manifest(&file));
                "taken as a manifest"
            } else {
                "passed over: its name does not end in .toml"
            };
            place.files.push(Listed { path: file, note: note.into() });
        }
    }

    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let named: HashSet<_> = candidates.iter().filter_map(Candidate::library).map(real).collect();
    let mut strays = Vec::new();
    for (place, file) in libraries {
        let Listed { path, note } = &mut places[place].files[file];
        if named.contains(&real(path)) {
            continue;
        }
        let stray = Candidate::stray(path.clone());
        let is_its_manifest = |other: &Candidate| {
            other.manifest().is_none()
                && other.name() == stray.name()
                && other.source().path().and_then(Path::parent) == path.parent()
        };
        if candidates.iter().any(is_its_manifest) {
            *note = "passed over: its manifest cannot be read".into();
        } else {
            *note = "a library that no manifest names".into();
            strays.push(stray);
        }
    }
    candidates.extend(strays);
    candidates
}

/// A folder's entries by name, or a file alone.
fn entries(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

/// The same for every path to one entry of one folder.
fn identity(file: &Path) -> PathBuf {
    match (file.parent().map(Path::canonicalize), file.file_name()) {
        (Some(Ok(folder)), Some(name)) => folder.join(name),
        _ => file.into(),
    }
}

/// Editors and macOS leave such files beside the real ones.
fn is_hidden(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub(super) fn has_extension(file: &Path, any: &[&str]) -> bool {
    file.extension().is_some_and(|found| any.iter().any(|one| found.eq_ignore_ascii_case(one)))
}
