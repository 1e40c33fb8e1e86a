//! The reference against answers from elsewhere, and the kit against the reference.

use nn_check::{Kit, Reference};
use nn_host::{DType, Op, Options, Registry};

fn registry() -> Registry {
    Registry::empty().with_plugin::<Reference>()
}

#[test]
fn the_reference_gets_every_bundled_case_right() {
    let report = nn_check::run_cases(&registry(), "reference", &Options::new()).unwrap();
    report.assert_passed();
    assert!(report.passed() >= 440, "{report}");
}

/// The kit works out factors, views and in-place use by itself, so this checks the host's adapters.
#[test]
fn the_reference_passes_the_kit_in_every_row() {
    let report = Kit::new().small(true).run(&registry(), "reference").unwrap();
    report.assert_passed();
    assert!(report.passed() > 9000 && report.unsupported() == 0, "{report}");
    let rows: usize = Op::kernels().map(|op| op.def().dtypes.iter().count()).sum();
    assert_eq!(
        report.rows.iter().filter(|row| row.dtype.is_some() && row.passed >= 9).count(),
        rows
    );
}

#[test]
fn other_seeds_draw_valid_cases_too() {
    for seed in 1..4 {
        let kit = Kit::new().small(true).seed(seed).dtypes([DType::F32, DType::U8]);
        kit.run(&registry(), "reference").unwrap().assert_passed();
    }
}

#[test]
fn a_seed_fixes_its_cases() {
    let line = |seed| Kit::new().seed(seed).case_line("conv2d f32 9").unwrap();
    assert_eq!(line(1), line(1));
    assert_ne!(line(1), line(2));
    assert_eq!(Kit::new().case_line("conv2d f32 100000"), None);
}

/// Views, scalars, lists of factors, NaN and 64-bit integers all survive the trip through text.
#[test]
fn the_kits_lines_replay() {
    let reference = nn_check::reference().unwrap();
    for op in Op::kernels() {
        for dtype in [DType::F32, DType::Bf16, DType::I64] {
            for number in (0..8).filter(|_| op.def().dtypes.contains(dtype)) {
                let line = Kit::new().case_line(&format!("{op} {dtype} {number}")).unwrap();
                nn_check::check_line(&reference, &line)
                    .unwrap_or_else(|why| panic!("{why}\n{line}"));
            }
        }
    }
}
