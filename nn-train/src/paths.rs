//! Patterns that pick a module's parameters by their paths.

use crate::error;
use nn_host::Result;
use wildmatch::WildMatch;

/// The items whose path matches a pattern, or begins with names that do. `caller` is for the error.
pub(crate) fn matching<T>(
    caller: &str,
    pattern: &str,
    items: Vec<T>,
    path: impl Fn(&T) -> &str,
) -> Result<Vec<T>> {
    let forms = [WildMatch::new(pattern), WildMatch::new(&format!("{pattern}.*"))];
    let matches = |item: &T| forms.iter().any(|form| form.matches(path(item)));
    if items.iter().any(matches) {
        return Ok(items.into_iter().filter(matches).collect());
    }
    let few = Vec::from_iter(items.iter().step_by(items.len().div_ceil(4).max(1)).map(&path));
    Err(error!(
        Invalid,
        "{caller}: no parameter matches {pattern:?}. Their paths are like {few:?}."
    ))
}
