//! The extension for packed weights: a case that is right eagerly must be right with its weight packed.

use super::trial::Trial;
use super::{MOST_FAILURES, Progress};
use crate::report::Row;
use crate::run::Pace;
use nn_host::{Backend, ErrorKind};
use nn_plugin_api::sdk::Packing;

/// Adds a case to the row, if the plugin packs its weight.
pub fn check(row: &mut Row, backend: &Backend, trial: &Trial, progress: &mut dyn FnMut(Progress)) {
    let has_weight = Packing::OPS.contains(&trial.case.op) && !trial.is_refused();
    if !has_weight || row.failures.len() >= MOST_FAILURES || !backend.packs_weights() {
        return;
    }
    let name = format!("packing: {}", trial.case.name);
    progress(Progress::Case(&name));
    let result = trial.case.run_at(backend, Pace::Packed);
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
        return;
    }
    match trial.judge(&result) {
        Ok(()) => row.passed += 1,
        // `nn eval` packs nothing, so the case's line would not show the fault.
        Err(reason) => row.fail(name, reason, None),
    }
}
