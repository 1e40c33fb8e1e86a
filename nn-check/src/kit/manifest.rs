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

fn differences(stated: &Manifest, binary: &Manifest) -> Vec<String> {
    let mut faults = Vec::new();
    let mut missing = |from: &Manifest, of: &Manifest, what: &str| {
        let rows =
            of.operations.iter().flat_map(|(&dtype, ops)| ops.iter().map(move |&op| (op, dtype)));
        let rows = rows.filter(|&(op, dtype)| !from.declares(op, dtype));
        let names: Vec<_> = rows.map(|(op, dtype)| format!("{op} {dtype}")).collect();
        if !names.is_empty() {
            faults.push(format!("{what}: {}", names.join(", ")));
        }
    };
    missing(binary, stated, "it declares operations that the library lacks");
    if stated.operations.values().any(|ops| !ops.is_empty()) {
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
