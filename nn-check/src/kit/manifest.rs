//! The manifest against the binary, which is the authority.

use crate::report::Row;
use nn_host::Backend;
use nn_host::discovery::{Candidate, Manifest};

/// Nothing for a plugin that is linked in. A manifest may leave out all but the name, the ABI and
/// the library, but what it does state must be so.
pub fn check(backend: &Backend) -> Option<Row> {
    let candidate = Candidate::from_manifest(backend.source().path()?);
    let (stated, mut row) = (candidate.manifest()?, Row::new("manifest", None));
    let faults = match Manifest::of_library(candidate.library()?) {
        Ok(binary) => differences(stated, &binary),
        Err(error) => vec![error.to_string()],
    };
    if !faults.is_empty() {
        let reason = format!("{}. Write it again with `nn manifest LIBRARY`", faults.join("; "));
        row.fail("manifest", reason, None);
    }
    // A right manifest is not counted, so that a plugin with no working kernel passes nothing.
    Some(row).filter(|row| !row.failures.is_empty())
}

/// Each operation and dtype that it declares, as in `matmul f32`.
fn rows(manifest: &Manifest) -> Vec<String> {
    let mut rows = Vec::new();
    for (dtype, ops) in &manifest.operations {
        rows.extend(ops.iter().map(|op| format!("{op} {dtype}")));
    }
    for (dtype, names) in &manifest.custom {
        rows.extend(names.iter().map(|name| format!("{name} {dtype}")));
    }
    rows
}

fn differences(stated: &Manifest, binary: &Manifest) -> Vec<String> {
    let mut faults = Vec::new();
    let mut missing = |from: &Manifest, of: &Manifest, what: &str| {
        let (present, mut names) = (rows(from), rows(of));
        names.retain(|name| !present.contains(name));
        if !names.is_empty() {
            faults.push(format!("{what}: {}", names.join(", ")));
        }
    };
    missing(binary, stated, "it declares operations that the library lacks");
    if !rows(stated).is_empty() {
        missing(stated, binary, "it leaves out operations that the library has");
    }
    if let (Some(stated), Some(real)) = (&stated.version, &binary.version)
        && stated != real
    {
        faults.push(format!("it states version {stated}, and the library is {real}"));
    }
    if let (Some(stated), Some(real)) = (stated.device_kind, binary.device_kind)
        && stated != real
    {
        faults.push(format!("it states the device kind {stated}, and the library {real}"));
    }
    faults
}
