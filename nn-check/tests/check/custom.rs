//! An author's cases against own operations that do less than they declare.

use nn_check::{Kit, Report};
use nn_host::{DType, Registry};
use nn_plugin_api::sdk::{Call, Declaration, Definition, Flags, Open, Plugin, Result};

/// Its one kernel reverses row-major arrays that are apart, whatever its flags claim.
struct Boastful;

fn reverse(_: &Boastful, call: &Call) -> Result<()> {
    let (x, y) = (call.input(0)?, call.output(0)?);
    let len = y.layout().len();
    for at in 0..len {
        // SAFETY: the tests' operands have no broadcast axis, so each spans `len` f32s at least.
        unsafe {
            *y.address().cast::<f32>().add(at) = *x.address().cast::<f32>().add(len - 1 - at)
        };
    }
    Ok(())
}

impl Plugin for Boastful {
    const NAME: &'static str = "boastful";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        let like_x = |call: &Call| Ok(vec![(call.dtype(), *call.input(0)?.shape())]);
        for (name, flags) in [
            ("b.honest", Flags::NONE),
            ("b.strided", Flags::STRIDED),
            ("b.accumulates", Flags::ACCUMULATE),
            ("b.in_place", Flags::IN_PLACE),
        ] {
            plugin.custom(Declaration::new(name, "x", "y", like_x), DType::F32, flags, reverse);
        }
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

fn check(name: &str, x: &[f32], y: &[f32], into: &str) -> Report {
    let tensor =
        |data: &[f32]| format!(r#"[{{"dtype":"f32","shape":[{}],"data":{data:?}}}]"#, data.len());
    let case = format!(
        r#"{{"op":"{name}","inputs":{},"into":[{into}],"outputs":{}}}"#,
        tensor(x),
        tensor(y)
    );
    let registry = Registry::empty().with_plugin::<Boastful>();
    Kit::new().only_custom([name]).cases(case).run(&registry, "boastful").unwrap()
}

#[test]
fn each_flag_is_tried_with_the_authors_case() {
    let (x, y) = ([1.0, 2.0, 3.0], [3.0, 2.0, 1.0]);
    check("b.honest", &x, &y, "").assert_passed();
    for (name, change) in [
        ("b.strided", "with strides"),
        ("b.accumulates", "accumulated"),
        ("b.in_place", "in place"),
    ] {
        let report = check(name, &x, &y, "");
        assert!(report.failures().any(|failure| failure.reason.starts_with(change)), "{report}");
    }
}

#[test]
fn a_case_with_no_kernel_or_no_variations_leaves_its_operation_unchecked() {
    assert_eq!(check("b.honest", &[], &[], "").unchecked().count(), 1);
    assert_eq!(check("b.strided", &[1.0], &[1.0], r#"{"input":0}"#).unchecked().count(), 1);
}
