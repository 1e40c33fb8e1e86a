//! What ABI 1.2 added runs on a complete plugin of ABI 1.1, with no fallback.

use nn_backend_reference::Reference;
use nn_check::{CASE_FILES, Kit, check_line};
use nn_host::{Activation, DType, Op, Options, Registry, Support};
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
    let backend = crate::mocks::open::<Released>();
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
