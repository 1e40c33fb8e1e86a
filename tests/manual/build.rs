//! Makes a test of each Rust sample in the manual.

mod pages;

use pages::{Page, Sample};
use std::path::Path;
use std::{env, fs};

/// A sample that needs no frame: a test, a program, or the body of a function.
fn alone(Sample { line, text, .. }: &Sample) -> String {
    let head = format!("#[test]\nfn line_{line}() -> Outcome");
    if text.contains("#[test]") {
        format!("mod line_{line} {{\n{text}}}\n")
    } else if text.contains("fn main()") {
        format!("{head} {{\n{text}Ok(main()?)\n}}\n")
    } else if text.contains("\nOk::<") {
        format!("{head} {{\nOk({{\n{text}}}?)\n}}\n")
    } else {
        format!("{head} {{\n{text}Ok(())\n}}\n")
    }
}

fn main() {
    for path in ["../../README.md", "../../docs", "frames"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let module = |page: &Page| {
        let (framed, rest) = page.framed("rs", page.samples_in("rust"));
        let rest: String = rest.into_iter().map(alone).collect();
        let name = page.name.to_lowercase().replace('-', "_");
        format!("mod {name} {{\nuse super::Outcome;\n{framed}\n{rest}}}\n")
    };
    let code: String = Page::all().iter().map(module).collect();
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("samples.rs"), code).unwrap();
}
