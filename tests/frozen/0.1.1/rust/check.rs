//! nn-check.

use nn_check::{Kit, Report, Row};

fn use_kit_only_custom(a: Kit, b: impl IntoIterator<Item: Into<String>>) -> Kit {
    Kit::only_custom(a, b) }
fn use_kit_cases(a: Kit, b: impl Into<String>) -> Kit { Kit::cases(a, b) }

fn use_report_unchecked(a: &Report) -> impl Iterator<Item = &Row> { Report::unchecked(a) }
