//! Patterns that pick a module's parameters by their paths.

use crate::error;
use nn_host::Result;
use wildmatch::WildMatch;

/// The items whose path matches a pattern, or begins with names that do. `caller` is for the error.
pub(crate) fn matching<T>(
    caller: &str,
    pattern: &str,
    items: Vec<(String, T)>,
) -> Result<Vec<(String, T)>> {
    let forms = [WildMatch::new(pattern), WildMatch::new(&format!("{pattern}.*"))];
    let matches = |(path, _): &(String, T)| forms.iter().any(|form| form.matches(path));
    if items.iter().any(matches) {
        return Ok(items.into_iter().filter(matches).collect());
    }
    let few =
        Vec::from_iter(items.iter().step_by(items.len().div_ceil(4).max(1)).map(|(path, _)| path));
    Err(error!(
        Invalid,
        "{caller}: no parameter matches {pattern:?}. Their paths are like {few:?}."
    ))
}
