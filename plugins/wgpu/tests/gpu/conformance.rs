//! The bundled cases and the conformance kit.

use crate::rig::{NAME, Rig};
use nn_check::{Kit, Report};
use nn_host::{DType, Op};

fn passes_the_cases(settings: &[(&str, &str)]) {
    let Some(rig) = Rig::new(settings) else { return };
    let report = nn_check::run_cases(&rig.registry, NAME, &rig.options).unwrap();
    report.assert_passed();
    assert!(report.passed() >= 375, "{report}");
}

#[test]
fn every_bundled_case_is_right() {
    passes_the_cases(&[]);
}

#[test]
#[ignore = "a software driver takes long to compile its shaders, so .ci/run runs it"]
fn every_bundled_case_is_right_with_default_limits_and_no_features() {
    passes_the_cases(&[("baseline", "on")]);
}

fn run(kit: Kit) -> Option<Report> {
    let rig = Rig::new(&[])?;
    let report = kit.options(rig.options.clone()).run(&rig.registry, NAME).unwrap();
    report.assert_passed();
    Some(report)
}

#[test]
#[ignore = "a software driver takes long to compile its shaders, so .ci/run runs it"]
fn the_kit_passes_in_f32() {
    let Some(report) = run(Kit::new().dtypes([DType::F32])) else { return };
    assert!(report.passed() > 4000, "{report}");
    // Only these can ask for arithmetic in f64 beside f32.
    let mixed = [Op::Cast, Op::Pointwise, Op::PointwiseReduce].map(Op::name);
    let mut plain = report.rows.iter().filter(|row| !mixed.contains(&row.subject.as_str()));
    assert!(plain.all(|row| row.unsupported == 0), "{report}");
}

/// These differ from f32 only in their loads and stores, and the large cases would take minutes
/// to compile on lavapipe. `nn check` runs them all.
#[test]
#[ignore = "a software driver takes long to compile its shaders, so .ci/run runs it"]
fn the_kits_small_cases_pass_in_the_other_dtypes() {
    let others = DType::ALL.iter().copied().filter(|&dtype| dtype != DType::F32);
    let Some(report) = run(Kit::new().dtypes(others).small(true)) else { return };
    assert!(report.passed() > 4000, "{report}");
}
