//! Reductions.

use super::axes;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk, narrow};
use crate::shader::{field, suffix};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op, operands, params};

/// Stores the sums of x along some axes in y, which keeps those axes.
pub fn sum(plan: &mut Plan, x: Tensor, axes: &[usize], y: Tensor) -> Result<()> {
    let mut walk = Walk::new("sum", x.shape())?;
    walk.read("x", x)?.write("y", y)?;
    float_sum().plan(plan, walk, axes)
}

fn float_sum() -> Fold {
    Fold::mean("a = term_of(x);").finish("y = sum_of(a);")
}

pub fn reduce(plan: &mut Plan, call: &Call) -> Result<()> {
    // Every reduction has the same operands.
    use operands::sum::{X, out};
    let op = call.op();
    let x = call.source(X)?;
    let y = call.target(out::Y)?;
    let axes = axes(&call.params::<params::Reduce>()?.axes);
    let whole_mean = op == Op::Mean && !x.dtype.is_float();
    let dtype = if whole_mean { DType::I64 } else { field(y.dtype) };
    let mut walk = Walk::new(op.name(), x.shape())?;
    walk.read_as("x", x, dtype)?.write_from("y", y, dtype)?;
    if op == Op::Sum && dtype == DType::F32 {
        return float_sum().plan(plan, walk, &axes);
    }

    let kind = suffix(dtype);
    let item = if op == Op::SumAbs { format!("a.v0 = abs_{kind}(x);") } else { "a.v0 = x;".into() };
    let join = match op {
        Op::Max => Op::Maximum,
        Op::Min => Op::Minimum,
        _ => Op::Add,
    };
    let mut finish = "y = a.v0;";
    if op == Op::Mean {
        let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
        walk.read("count", Tensor::scalar(dtype, count.into())?)?;
        if !whole_mean {
            let fold = Fold::mean("a = term_of(x);").finish("y = sum_over(a, count);");
            return fold.plan(plan, walk, &axes);
        }
        finish = "y = div_l(a.v0, count);";
    }
    let fold = Fold::new(&[dtype], item, format!("a.v0 = {join}_{kind}(a.v0, b.v0);"));
    fold.finish(finish).plan(plan, walk, &axes)
}

/// Adds x and its `first` element to a walk, and gives the fold of its moments.
pub fn moments(walk: &mut Walk, x: Tensor, axes: &[usize]) -> Result<Fold> {
    walk.read("x", x)?.read("first", x.first(|axis| axes.contains(&axis))?)?;
    Ok(Fold::moments("a = moments_of(x, first);"))
}

pub fn var(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::var::{X, out};
    let x = call.source(X)?;
    let params = call.params::<params::Var>()?;
    let axes = axes(&params.axes);
    let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    let mut walk = Walk::new("var", x.shape())?;
    walk.write("y", call.target(out::Y)?)?;
    walk.float("divisor", (count as f64 - params.correction).max(0.0));
    moments(&mut walk, x, &axes)?.finish("y = variance_of(a, p.divisor);").plan(plan, walk, &axes)
}

/// The fold that leaves the first largest key in `a.v0` and its place in `a.v1`, which `item` sets.
pub fn first_largest(key: DType, item: &'static str) -> Fold {
    let kind = suffix(key);
    let wins = format!("gt_{kind}(b.v0, a.v0) || (eq_{kind}(b.v0, a.v0) && b.v1 < a.v1)");
    Fold::new(&[key, DType::I32], item, format!("if {wins} {{ a = b; }}"))
}

pub fn arg_extreme(plan: &mut Plan, call: &Call) -> Result<()> {
    // argmin has the same operands.
    use operands::argmax::{X, out};
    let x = call.source(X)?;
    narrow(x.shape()[1])?;
    let mut walk = Walk::new(call.op().name(), x.shape())?;
    walk.read_as("x", x, field(x.dtype))?.coordinate("place", 1)?;
    walk.write_from("y", call.target(out::Y)?.placed(3, &[0, 2])?, DType::I32)?;
    walk.word("least", (call.op() == Op::Argmin).into());
    // Flipping every bit of an integer reverses their order.
    let fold = match field(x.dtype) {
        DType::F32 => {
            first_largest(DType::I32, "a = Acc(order_key(x, p.least != 0u), i32(place));")
        }
        key => first_largest(key, "a = Acc(select(x, ~x, p.least != 0u), i32(place));"),
    };
    fold.finish("y = a.v1;").plan(plan, walk, &[1])
}
