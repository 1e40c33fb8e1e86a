//! nn-check.

use nn_check::{CASE_FILES, Failure, Kit, Progress, Reference, Report, Row, check_line, eval_line,
    reference, run_cases};
use nn_host::{Backend, DType, Op, Options, Registry, Result};
use serde::{Deserialize, Serialize};
use std::fmt::{Debug, Display};

const _: &[(&str, &str)] = CASE_FILES;
const _: fn(&Backend, &str) -> Result<()> = check_line;
const _: fn(&Backend, &str, usize) -> String = eval_line;
const _: fn() -> Result<Backend> = reference;
const _: fn(&Registry, &str, &Options) -> Result<Report> = run_cases;

fn failure_fields(Failure { name, reason, case, .. }: Failure)
    -> (String, String, Option<String>)
    { (name, reason, case) }
implement!(Failure => Clone + Debug + Deserialize<'static> + Send + Serialize + Sync);

const _: fn() -> Kit = Kit::new;
fn kit_only(a: Kit, b: impl IntoIterator<Item = Op>) -> Kit { Kit::only(a, b) }
fn kit_dtypes(a: Kit, b: impl IntoIterator<Item = DType>) -> Kit { Kit::dtypes(a, b) }
const _: fn(Kit, bool) -> Kit = Kit::small;
const _: fn(Kit, u64) -> Kit = Kit::seed;
const _: fn(Kit, Options) -> Kit = Kit::options;
const _: fn(&Kit, &Registry, &str) -> Result<Report> = Kit::run;
fn kit_run_with(a: &Kit, b: &Registry, c: &str, d: impl FnMut(Progress<'_>)) -> Result<Report>
    { Kit::run_with(a, b, c, d) }
const _: fn(&Kit, &str) -> Option<String> = Kit::case_line;
implement!(Kit => Clone + Debug + Default + Send + Sync);

const _: fn(&'static str) -> Progress<'static> = Progress::Case;
const _: fn(&'static Row) -> Progress<'static> = Progress::Row;
implement!(Progress<'static> => Clone + Copy + Debug + Send + Sync);

fn report_fields(Report { rows, .. }: Report) -> (Vec<Row>,) { (rows,) }
const _: fn(&Report) -> usize = Report::passed;
const _: fn(&Report) -> usize = Report::unsupported;
fn report_failures(a: &Report) -> impl Iterator<Item = &Failure> { Report::failures(a) }
const _: fn(&Report) -> bool = Report::is_success;
const _: fn(&Report) = Report::assert_passed;
implement!(Report => Clone + Debug + Default + Display + Send + Sync);

fn row_fields(Row { subject, dtype, passed, unsupported, failures, .. }: Row)
    -> (String, Option<DType>, usize, usize, Vec<Failure>)
    { (subject, dtype, passed, unsupported, failures) }
fn row_new(a: impl ToString, b: Option<DType>) -> Row { Row::new(a, b) }
fn row_fail(a: &mut Row, b: impl Into<String>, c: impl ToString, d: Option<String>)
    { Row::fail(a, b, c, d) }
implement!(Row => Clone + Debug + Default + Deserialize<'static> + Send + Serialize + Sync);
