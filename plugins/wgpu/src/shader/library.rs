//! The WGSL files, as one library from which a shader takes only what it reaches.
//!
//! So a function may use parameters and operands that only some shaders have, and a driver never
//! parses code that is not run. A declaration starts in the first column, and names are unique.

use super::identifiers;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::LazyLock;

const FILES: &[&str] = &[
    include_str!("../wgsl/attention.wgsl"),
    include_str!("../wgsl/blocks.wgsl"),
    include_str!("../wgsl/casts.wgsl"),
    include_str!("../wgsl/contraction.wgsl"),
    include_str!("../wgsl/copies.wgsl"),
    include_str!("../wgsl/create.wgsl"),
    include_str!("../wgsl/decoding.wgsl"),
    include_str!("../wgsl/depthwise.wgsl"),
    include_str!("../wgsl/floats.wgsl"),
    include_str!("../wgsl/integers.wgsl"),
    include_str!("../wgsl/lines.wgsl"),
    include_str!("../wgsl/matrices.wgsl"),
    include_str!("../wgsl/pooling.wgsl"),
    include_str!("../wgsl/powers.wgsl"),
    include_str!("../wgsl/reduce.wgsl"),
    include_str!("../wgsl/scans.wgsl"),
    include_str!("../wgsl/slabs.wgsl"),
    include_str!("../wgsl/sort.wgsl"),
    include_str!("../wgsl/tables.wgsl"),
    include_str!("../wgsl/walk.wgsl"),
];

static DECLARATIONS: LazyLock<FxHashMap<&str, String>> =
    LazyLock::new(|| declarations().into_iter().collect());

/// Each declaration's name and text, without comments.
fn declarations() -> Vec<(&'static str, String)> {
    let mut found: Vec<(&str, String)> = Vec::new();
    for line in FILES.iter().flat_map(|file| file.lines()) {
        let line = line.split("//").next().unwrap_or_default();
        if ["fn ", "const ", "struct ", "var<"].iter().any(|start| line.starts_with(start)) {
            let after_keyword = line.split_once(' ').map_or("", |(_, rest)| rest);
            found.push((identifiers(after_keyword).next().unwrap_or_default(), String::new()));
        }
        if let Some((_, text)) = found.last_mut().filter(|_| !line.trim().is_empty()) {
            text.extend([line, "\n"]);
        }
    }
    found
}

/// Appends the declarations that `source` needs, with each choice in place of its word.
pub fn link(source: &mut String, choices: &[(&str, &str)]) {
    let mut linked = FxHashSet::default();
    let mut scanned = 0;
    while scanned < source.len() {
        let needed = identifiers(&source[scanned..]).filter_map(|w| DECLARATIONS.get_key_value(w));
        let new: Vec<&str> =
            needed.filter(|(name, _)| linked.insert(**name)).map(|(_, text)| &**text).collect();
        scanned = source.len();
        let choose = |text: String, &(word, meaning): &(&str, &str)| text.replace(word, meaning);
        source.extend(new.into_iter().map(|text| choices.iter().fold(text.into(), choose)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unique() {
        assert_eq!(declarations().len(), DECLARATIONS.len());
    }

    /// The linker goes by words, so such a variable would bring the global one into its shaders.
    #[test]
    fn no_variable_has_the_name_of_a_global_one() {
        let is_global =
            |name: &str| DECLARATIONS.get(name).is_some_and(|it| it.starts_with("var<"));
        for (_, text) in declarations().iter().filter(|(_, text)| text.starts_with("fn ")) {
            let locals =
                ["let ", "var "].into_iter().flat_map(|keyword| text.split(keyword).skip(1));
            let locals = locals.filter_map(|rest| identifiers(rest).next());
            let typed =
                text.match_indices(':').filter_map(|(at, _)| identifiers(&text[..at]).last());
            let clashes: Vec<_> = locals.chain(typed).filter(|name| is_global(name)).collect();
            assert!(clashes.is_empty(), "{clashes:?} in {text}");
        }
    }

    #[test]
    fn a_shader_gets_what_it_reaches_and_no_more() {
        let mut source = String::from("fn f(x: f32) -> f32 { return silu_f(x) + p.erf_f; }\n");
        link(&mut source, &[]);
        assert_eq!(source.matches("fn sigmoid_f(").count(), 1);
        assert!(!source.contains("fn erf_f("));
    }
}
