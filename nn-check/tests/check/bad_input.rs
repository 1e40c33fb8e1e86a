//! Every kind of bad input for every operation. Each test spoils valid cases of the kit.
//!
//! The case runner itself checks that a refused call left every tensor as it was, and reports a
//! change as the error instead.

use nn_check::{Kit, check_line, eval_line};
use nn_host::params::Kind;
use nn_host::{Backend, Op, Out, Result};
use serde_json::{Value as Json, json};

/// A valid f32 case with row-major operands and given outputs.
fn valid(op: Op) -> Json {
    serde_json::from_str(&Kit::new().case_line(&format!("{op} f32 1")).unwrap()).unwrap()
}

fn filled(dtype: &Json, shape: &Json) -> Json {
    json!({"dtype": dtype, "shape": shape, "fill": 0})
}

/// The case's error, which must be a refusal that names the operation. Then the backend must work.
#[track_caller]
fn refusal(backend: &Backend, op: Op, case: &Json) -> Option<String> {
    let answer: Json = serde_json::from_str(&eval_line(backend, &case.to_string(), 1)).unwrap();
    let error = answer["error"].as_str()?.to_string();
    assert!(error.starts_with(&format!("{op}: ")), "{error}");
    let mut case = case.clone();
    case["error"] = true.into();
    check_line(backend, &case.to_string()).unwrap_or_else(|why| panic!("{why}\n{case}"));
    check_line(backend, &valid(op).to_string()).unwrap();
    Some(error)
}

#[track_caller]
fn assert_refused(backend: &Backend, op: Op, case: &Json, names: &str) {
    let error = refusal(backend, op, case).unwrap_or_else(|| panic!("it ran: {case}"));
    assert!(error.contains(names), "{error:?} does not name {names}");
}

/// Each tensor of a case: the list that it is in, and its position there.
fn tensors(case: &Json) -> Vec<(&'static str, usize)> {
    let of =
        |list| (0..20).filter(move |&i| case[list][i]["dtype"].is_string()).map(move |i| (list, i));
    of("inputs").chain(of("into")).collect()
}

fn a_wrong_dtype(backend: &Backend) -> Result<()> {
    // A program takes inputs of any dtypes, and a cast any one.
    for op in Op::kernels().filter(|op| !matches!(op, Op::Pointwise | Op::PointwiseReduce)) {
        for (list, i) in
            tensors(&valid(op)).into_iter().filter(|&at| (op, at.0) != (Op::Cast, "inputs"))
        {
            let mut case = valid(op);
            case[list][i] = filled(&json!("u16"), &case[list][i]["shape"]);
            assert_refused(backend, op, &case, "u16");
        }
    }
    Ok(())
}

fn a_wrong_shape(backend: &Backend) -> Result<()> {
    for op in Op::kernels() {
        for (list, i) in tensors(&valid(op)) {
            let mut case = valid(op);
            case[list][i] = filled(&case[list][i]["dtype"], &json!([7, 11, 1, 1, 13]));
            assert_refused(backend, op, &case, "[");
        }
    }
    Ok(())
}

fn a_missing_or_extra_operand(backend: &Backend) -> Result<()> {
    for op in Op::kernels() {
        let (def, extra) = (op.def(), filled(&json!("f32"), &json!([1])));
        for (i, slot) in def.inputs.iter().enumerate().filter(|(_, slot)| !slot.optional) {
            let mut case = valid(op);
            case["inputs"][i] = Json::Null;
            assert_refused(backend, op, &case, if slot.variadic { "0" } else { slot.name });
        }
        for (list, slots) in [("inputs", def.inputs), ("into", def.outputs)] {
            let mut case = valid(op);
            let mut operands = case[list].as_array().cloned().unwrap_or_default();
            operands.resize(slots.len(), Json::Null);
            case[list] = [operands, vec![extra.clone()]].concat().into();
            if slots.iter().all(|slot| !slot.variadic) {
                assert_refused(backend, op, &case, &format!("not {}", slots.len() + 1));
            }
        }
    }
    Ok(())
}

fn a_wrong_axis_or_an_unknown_parameter(backend: &Backend) -> Result<()> {
    for op in Op::kernels() {
        let with = |name: &str, value: Json| {
            let mut case = valid(op);
            case["args"][name] = value;
            case
        };
        assert_refused(backend, op, &with("colour", json!(1)), "colour");
        for field in op.def().params.iter().flat_map(|params| params.fields) {
            let wrong = match (field.name, field.kind) {
                ("axis", _) => vec![json!(9), json!(-9), json!(i64::MIN)],
                ("axes", _) => vec![json!([9]), json!([-9]), json!([0, 0])],
                (_, Kind::Size | Kind::Unsigned | Kind::Pair | Kind::List) => vec![json!(-3)],
                _ => vec![json!("blue")],
            };
            for value in
                wrong.into_iter().filter(|_| (op, field.name) != (Op::PointwiseReduce, "keepdim"))
            {
                let shown = value.to_string().replace(['[', ']'], "").replace(',', ", ");
                assert_refused(backend, op, &with(field.name, value), &shown);
            }
        }
    }
    Ok(())
}

fn a_parameter_out_of_range(backend: &Backend) -> Result<()> {
    let convolutions = [Op::Conv2d, Op::Conv2dBackward];
    let pools = [Op::MaxPool2d, Op::MaxPool2dBackward, Op::AvgPool2d, Op::AvgPool2dBackward];
    let adaptive = [Op::AdaptiveAvgPool2d, Op::AdaptiveAvgPool2dBackward];
    let grouped = [Op::GroupNorm, Op::GroupNormBackward];
    let rows: &[(&[Op], &str, Json, &str)] = &[
        (&convolutions, "stride", json!([0, 1]), "stride"),
        (&convolutions, "dilation", json!([1, 0]), "dilation"),
        (&convolutions, "groups", json!(0), "0 groups"),
        (&convolutions, "groups", json!(77), "77 groups"),
        (&pools, "kernel", json!([0, 1]), "kernel"),
        (&pools, "kernel", json!([99, 99]), "99"),
        (&pools, "stride", json!([1, 0]), "stride"),
        (&pools, "padding", json!([99, 0]), "padding 99"),
        (&[Op::Upsample2d, Op::Upsample2dBackward], "size", json!([0, 1]), "size"),
        (&adaptive, "size", json!([0, 1]), "size"),
        (&[Op::LayerNorm, Op::BatchNorm, Op::RmsNorm, Op::GroupNorm], "eps", json!(-1), "eps"),
        (&grouped, "groups", json!(0), "0 groups"),
        (&grouped, "groups", json!(77), "77 groups"),
        (&[Op::Topk], "k", json!(99), "k is 99"),
        (&[Op::Pad], "before", json!(-99), "-99 before"),
        // The valid case reflects.
        (&[Op::Pad], "after", json!(99), "99 after"),
        (&[Op::Pad], "value", json!(2.5), "2.5"),
        (&[Op::Arange], "step", json!(0), "steps of 0"),
        (&[Op::Random], "p2", json!(-1), "-1"),
        (&[Op::SliceAssign], "start", json!(99), "99"),
        (&[Op::SgdUpdate], "lr", json!("nan"), "NaN"),
        (&[Op::AdamUpdate], "beta2", json!(1.5), "1.5"),
        (&[Op::Attention, Op::AttentionBackward], "scale", json!("inf"), "inf"),
        (&[Op::Full, Op::Random], "shape", json!([1_u64 << 32, 1_u64 << 32]), "4294967296"),
        (&[Op::Arange], "end", json!(1e300), ""),
    ];
    for (ops, name, value, names) in rows {
        for &op in *ops {
            let mut case = valid(op);
            case["args"][name] = value.clone();
            assert_refused(backend, op, &case, names);
            if op == Op::Conv2dBackward {
                // With dy alone there is no window to hold the parameters against.
                case["inputs"] = json!([null, null, case["inputs"][2]]);
                case["into"] = Json::Null;
                assert_refused(backend, op, &case, names);
            }
        }
    }
    Ok(())
}

/// Whatever a parameter's value, the call runs or is refused.
fn the_ends_of_every_parameters_range(backend: &Backend) -> Result<()> {
    for op in Op::kernels() {
        for field in op.def().params.iter().flat_map(|params| params.fields) {
            for value in [json!(0), json!(i32::MAX), json!(i64::MAX), json!(i64::MIN), json!("nan")]
            {
                let mut case = valid(op);
                case["args"][field.name] = value;
                refusal(backend, op, &case);
            }
        }
    }
    Ok(())
}

fn an_index_out_of_range(backend: &Backend) -> Result<()> {
    for op in Op::kernels() {
        let names = op.def().inputs.iter().map(|slot| slot.name);
        let Some(input) = names.into_iter().position(|name| matches!(name, "indices" | "labels"))
        else {
            continue;
        };
        for (dtype, index) in [("i32", -1), ("i32", 999), ("i64", 1 << 32), ("i64", i64::MIN)] {
            let mut case = valid(op);
            let shape = &case["inputs"][input]["shape"];
            case["inputs"][input] = json!({"dtype": dtype, "shape": shape, "fill": index});
            let error = refusal(backend, op, &case).unwrap_or_else(|| panic!("it ran: {case}"));
            assert!(error.contains(&index.to_string()), "{error}");
        }
    }
    Ok(())
}

/// A kernel that checked each index as it came to it would have begun by the last.
#[test]
fn the_reference_writes_nothing_before_a_bad_index() -> Result<()> {
    let backend = nn_check::reference()?;
    let (indices, x) = (backend.tensor(&[0, 1, 3])?, backend.tensor(&[4, 5, 6])?);
    let y = backend.tensor(&[7, 8, 9])?;
    for op in [Op::Gather, Op::IndexSelect, Op::Scatter, Op::IndexAdd] {
        let call = backend.call(op).param("axis", 0).output(Out::Into(&y));
        let call = match op {
            Op::Gather | Op::IndexSelect => call.inputs([&x, &indices]),
            _ => call.inputs([&y, &indices, &x]),
        };
        let error = call.run().unwrap_err().to_string();
        assert!(error.contains("index 3 is out of the range 0..3"), "{error}");
        assert_eq!(y.to_vec::<i32>()?, [7, 8, 9]);
    }
    Ok(())
}

fn a_result_that_overflows_or_does_not_fit(backend: &Backend) -> Result<()> {
    let one = backend.tensor(&[[1.0_f32]])?;
    for length in [1_usize << 26, 1 << 40] {
        let (column, row) = (one.expand([length, 1])?, one.expand([1, length])?);
        for (op, outcome) in [(Op::Add, column.add(&row)), (Op::Matmul, column.matmul(&row))] {
            assert_eq!(outcome.unwrap_err().op(), Some(op));
        }
    }
    assert_eq!(one.add(&one)?.item::<f32>()?, 2.0);
    Ok(())
}

fn a_tensor_of_another_backend(backend: &Backend) -> Result<()> {
    let (own, foreign) = (backend.tensor(&[1.0_f32])?, nn_check::reference()?.tensor(&[1.0_f32])?);
    for outcome in [own.add_(&foreign), own.copy_from(&foreign), foreign.copy_from(&own)] {
        assert!(outcome.unwrap_err().to_string().contains("two backends"));
    }
    assert_eq!(own.item::<f32>()?, 1.0);
    Ok(())
}

on_every_backend!(
    the_ends_of_every_parameters_range,
    an_index_out_of_range,
    a_result_that_overflows_or_does_not_fit,
    a_tensor_of_another_backend,
);

/// No plugin sees these calls, so the GPU's shaders need not be compiled for them.
mod refused_by_the_host {
    use super::*;

    on_every_backend!(@on reference, cpu: {
        a_wrong_dtype,
        a_wrong_shape,
        a_missing_or_extra_operand,
        a_wrong_axis_or_an_unknown_parameter,
        a_parameter_out_of_range
    });
}
