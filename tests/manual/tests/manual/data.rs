//! The samples of files and of messages.

use crate::pages::{Page, here};
use crate::sample;
use nn_host::discovery::Manifest;

#[test]
fn every_toml_and_json_sample_is_well_formed() {
    let cargo: toml::Table =
        std::fs::read_to_string(here("../../Cargo.toml")).unwrap().parse().unwrap();
    for page in Page::all() {
        for sample in page.samples_in("toml") {
            let table: toml::Table = sample.text.parse().expect(&page.name);
            if table.contains_key("abi") {
                Manifest::parse(sample.text.as_bytes()).expect(&page.name);
            }
            // The profile that the manual recommends is the one that these tests run under.
            if let Some(profile) = table.get("profile") {
                for (name, package) in profile["dev"]["package"].as_table().unwrap() {
                    let own = &cargo["profile"]["dev"]["package"][name];
                    assert_eq!(package["opt-level"], own["opt-level"], "{name}");
                }
            }
        }
        for sample in page.samples_in("json") {
            for value in serde_json::Deserializer::from_str(&sample.text).into_iter() {
                let _: serde_json::Value = value.expect(&page.name);
            }
        }
    }
}

/// A manifest's reader passes over what it does not know, so a misspelt key would be lost silently.
#[test]
fn all_of_the_sample_manifest_is_read() {
    let text = sample("discovery", "[operations]");
    let manifest = Manifest::parse(text.as_bytes()).unwrap();
    let [read, written] = [manifest.to_string(), text].map(|text| {
        let mut table: toml::Table = text.parse().unwrap();
        for (_, list) in table["operations"].as_table_mut().unwrap() {
            list.as_array_mut().unwrap().sort_by_key(toml::Value::to_string);
        }
        table
    });
    assert_eq!(read, written);
}

#[test]
fn a_bad_program_gets_the_message_that_its_page_shows() {
    let message = sample("pointwise", "column");
    let backend = nn_host::open("cpu").unwrap();
    let x = backend.tensor(&[1.0_f32]).unwrap();
    let code = message.lines().nth(1).unwrap().trim();
    assert_eq!(
        backend.pointwise(code).input(&x).run().unwrap_err().to_string(),
        message.trim_end()
    );
}
