//! The C samples, against an install tree.

use crate::pages::{Page, here};
use crate::sample;
use crate::shell::Home;
use nn_test_support::{Need, have};
use std::fs;

fn home(plugins: &[&str]) -> Option<Home> {
    (have(Need::COMPILERS) && have(Need::PKG_CONFIG)).then(|| Home::new(plugins))
}

#[test]
fn every_c_sample_builds_and_every_program_runs() {
    let Some(home) = home(&[]) else { return };
    fs::copy(here("../../nn-capi/tests/capi/c/check.h"), home.path().join("check.h")).unwrap();
    for page in Page::all() {
        let (whole, fragments): (Vec<_>, Vec<_>) =
            page.samples_in("c").partition(|sample| sample.text.contains("#include"));
        let (framed, rest) = page.framed("c", fragments);
        assert!(rest.is_empty(), "{}.md:{} needs a frame", page.name, rest[0].line);
        let codes = whole.iter().map(|sample| &sample.text).chain([&framed]);
        for code in codes.filter(|code| !code.is_empty()) {
            let file = format!("{}.c", page.name);
            fs::write(home.path().join(&file), code).unwrap();
            let cc = format!("cc -std=c99 -Wall -Wextra -Werror -pedantic {file}");
            home.run(&match code.contains("int main(") {
                true => format!("{cc} $(pkg-config --cflags --libs nn) -o program && ./program"),
                false => format!("{cc} $(pkg-config --cflags nn) -c"),
            });
        }
    }
}

#[test]
fn the_first_program_builds_and_runs_by_its_pages_commands() {
    let Some(home) = have(Need::VULKAN).then(|| home(&["vulkan"])).flatten() else { return };
    fs::write(home.path().join("app.c"), sample("c", "int main(")).unwrap();
    let commands = sample("c", "cc app.c");
    let output = home.run(&commands);
    assert_eq!(output, "7 10 15 22\n".repeat(2));
    assert!(commands.contains("# 7 10 15 22"));
}

#[test]
fn the_first_plugin_builds_passes_and_trains_by_its_pages_commands() {
    let Some(home) = home(&[]) else { return };
    fs::write(home.path().join("mine.c"), sample("writing-a-backend", "nn_plugin_entry")).unwrap();
    let output = home.run(&sample("writing-a-backend", "nn manifest"));
    assert!(output.contains("test accuracy") && output.contains("mine.toml"), "{output}");
}
