//! The reference against answers from elsewhere, and the kit against the reference.

use nn_check::{Kit, Reference};
use nn_host::{Options, Registry};

fn registry() -> Registry {
    Registry::empty().with_plugin::<Reference>()
}

#[test]
fn the_reference_gets_every_bundled_case_right() {
    let report = nn_check::run_cases(&registry(), "reference", &Options::new()).unwrap();
    report.assert_passed();
    assert!(report.passed() >= 375, "{report}");
}

/// The kit works out factors, views and in-place use by itself, so this checks the host's adapters.
#[test]
fn the_reference_passes_the_kit() {
    let report = Kit::new().run(&registry(), "reference").unwrap();
    report.assert_passed();
    assert!(report.passed() > 8000 && report.unsupported() == 0, "{report}");
}
