//! What ABI 1.2 added runs on a complete plugin of ABI 1.1, with no fallback.

use crate::mocks::{assert_fails, open, values};
use nn_backend_reference::Reference;
use nn_check::{CASE_FILES, Kit, check_line};
use nn_host::params::BatchNorm;
use nn_host::{Activation, DType, ErrorKind, Op, Options, Registry, Support};
use nn_plugin_api::DTypes;
use nn_plugin_api::sdk::{Definition, Flags, Open, Plugin, Result};

/// The reference as it was first released, with no flags.
struct Released;

impl Plugin for Released {
    const NAME: &'static str = "released";

    fn define(plugin: &mut Definition<Self>) {
        let known = Vec::from_iter(Op::kernels().filter(|op| op.since() <= Self::ABI_MINOR));
        plugin.kernel(&known, DTypes::ANY, Flags::NONE, |_, call| Reference::run(call));
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

fn kit_lines(op: Op, dtype: DType, count: usize) -> impl Iterator<Item = String> {
    (0..count).filter_map(move |n| Kit::new().case_line(&format!("{op} {dtype} {n}")))
}

fn assert_right(lines: impl Iterator<Item = String>, least: usize) {
    let registry = Registry::empty().with_plugin::<Released>();
    let backend = registry.open_with("released", &Options::new().strict(true)).unwrap();
    let lines = Vec::from_iter(lines);
    let check = |line| check_line(&backend, line).err().map(|why| format!("{why}\n{line:.400}"));
    let failures = Vec::from_iter(lines.iter().map(String::as_str).filter_map(check));
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
    assert!(lines.len() >= least, "only {} cases", lines.len());
}

fn new_rows() -> impl Iterator<Item = (Op, DType)> {
    let ops = Op::kernels().filter(|op| op.since() > Released::ABI_MINOR);
    ops.flat_map(|op| op.def().dtypes.iter().map(move |dtype| (op, dtype)))
}

#[test]
fn each_new_operation_is_composed_in_every_dtype() {
    let backend = open::<Released>();
    for (op, dtype) in new_rows() {
        assert_eq!(backend.supports(op, dtype), Support::Composed, "{op} in {dtype}");
    }
    let count = |dtype| if dtype == DType::F32 { 48 } else { 12 };
    assert_right(new_rows().flat_map(|(op, dtype)| kit_lines(op, dtype, count(dtype))), 2000);
}

#[test]
fn a_new_activation_is_applied_after_the_old_kernel() {
    let new = Vec::from_iter(Activation::ALL.iter().filter(|kind| kind.since() > 1));
    let ops = [Op::Linear, Op::Conv2d, Op::BatchNorm, Op::ActivationBackward];
    let rows = ops.into_iter().flat_map(|op| [DType::F32, DType::F16].map(|dtype| (op, dtype)));
    let lines = rows.flat_map(|(op, dtype)| kit_lines(op, dtype, 48));
    assert_right(lines.filter(|line| new.iter().any(|kind| line.contains(kind.name()))), 30);
}

#[test]
fn the_bundled_cases_of_the_new_operations_are_right() {
    let names = Vec::from_iter(new_rows().map(|(op, _)| format!(r#""op":"{op}""#)));
    let lines = CASE_FILES.iter().flat_map(|(_, text)| text.lines().map(String::from));
    assert_right(lines.filter(|line| names.iter().any(|name| line.contains(name))), 54);
}

#[test]
fn a_running_sum_of_weights_never_falls_and_a_short_product_is_in_order() -> nn_host::Result<()> {
    let backend = open::<Released>();
    let weights = backend.uniform(9000, 0.0, 1.0, 1)?.mul(&backend.bernoulli(9000, 0.3, 2)?)?;
    let sums = values(&weights.cumsum(0)?);
    for (pair, weight) in sums.windows(2).zip(&values(&weights)[1..]) {
        assert!(pair[1] >= pair[0] && (*weight > 0.0 || pair[1] == pair[0]), "{pair:?}");
    }
    let factors = backend.full(70, 10, DType::F32)?;
    factors.select(0, 0)?.fill_(0)?;
    assert_eq!(values(&factors.cumprod(0)?), [0.0; 70]);
    Ok(())
}

#[test]
fn running_statistics_stay_where_an_activation_runs_out_of_memory() -> nn_host::Result<()> {
    let options = Options::new().memory_cap(1_700_000);
    let backend = Registry::empty().with_plugin::<Released>().open_with("released", &options)?;
    let x = backend.full([100_000, 1], 5, DType::F32)?;
    let running = [backend.zeros(1, DType::F32)?, backend.ones(1, DType::F32)?];
    let params = BatchNorm::new(true).activation(Activation::Hardswish);
    let outcome = x.batch_norm(None, None, Some(running.each_ref()), params);
    assert_fails(outcome, ErrorKind::OutOfMemory, "memory cap");
    assert_eq!(running.each_ref().map(values), [[0.0], [1.0]]);
    Ok(())
}

/// It has what the first release's `Var::rms_norm` called.
struct Modest;

impl Plugin for Modest {
    const NAME: &'static str = "modest";

    fn define(plugin: &mut Definition<Self>) {
        let ops = [Op::Full, Op::Add, Op::Mul, Op::Mean, Op::Rsqrt];
        plugin.kernel(&ops, DType::F32, Flags::NONE, |_, call| Reference::run(call));
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

#[test]
fn rms_norm_needs_no_more_kernels_than_it_did() -> nn_host::Result<()> {
    let strict = Options::new().strict(true);
    let backend = Registry::empty().with_plugin::<Modest>().open_with("modest", &strict)?;
    let (y, rstd) = backend.tensor(&[2.0_f32, -2.0])?.rms_norm(None, 12.0)?;
    assert_eq!((values(&y), values(&rstd)), (vec![0.5, -0.5], vec![0.25]));
    Ok(())
}
