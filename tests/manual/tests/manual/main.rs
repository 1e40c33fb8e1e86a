//! Runs the samples in the README and in every page of docs/.
//!
//! A Rust or C sample runs as it stands. One that is a fragment needs a line `SAMPLE` in its page's
//! file in `frames/`. Python's samples run in `python/tests`.

mod c;
mod data;
#[path = "../../pages.rs"]
mod pages;
mod shell;

#[allow(unused_imports, unused_variables, clippy::all, reason = "samples are written to be read")]
mod rust {
    type Outcome = Result<(), Box<dyn std::error::Error>>;
    include!(concat!(env!("OUT_DIR"), "/samples.rs"));
}

use pages::Page;

/// The text of the sample on a page that has these words.
#[track_caller]
fn sample(page: &str, words: &str) -> String {
    let page = Page::all().into_iter().find(|it| it.name == page).unwrap();
    page.samples.into_iter().find(|sample| sample.text.contains(words)).expect(words).text
}

#[test]
fn every_sample_is_in_a_language_that_is_tested() {
    for page in Page::all() {
        for sample in &page.samples {
            let is_known = ["rust", "c", "python", "sh", "toml", "json", "text", ""]
                .contains(&&*sample.language);
            assert!(
                is_known,
                "{}.md:{}: nothing tests {}",
                page.name, sample.line, sample.language
            );
        }
    }
}
