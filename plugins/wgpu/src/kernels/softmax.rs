//! Softmax and its relatives, on `[outer, length, inner]`.

use crate::plan::{Fold, Operands, Plan, Walk};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op, operands};

pub fn forward(plan: &mut Plan, call: &Call) -> Result<()> {
    // log_softmax has the same operands.
    use operands::softmax::{X, out};
    let x = call.source(X)?;
    let mut walk = Walk::new(call.op().name(), x.shape())?;
    walk.read("x", x)?.write("y", call.target(out::Y)?)?;
    let fold = Fold::new(&[DType::F32; 2], "a = Acc(x, 1.0);", "a = merge_exponentials(a, b);");
    let (finish, map) = match call.op() {
        Op::Softmax => ("a.v1 = 1.0 / sum_of_exponentials(a);", "y = exp_f(x - a.v0) * a.v1;"),
        _ => ("a.v1 = log_f(sum_of_exponentials(a));", "y = settled(x - a.v0) - a.v1;"),
    };
    fold.finish(finish).then_map(map).plan(plan, walk, &[1])
}

pub fn backward(plan: &mut Plan, call: &Call) -> Result<()> {
    // log_softmax_backward has the same operands.
    use operands::softmax_backward::{DY, Y, out};
    let y = call.source(Y)?;
    let mut walk = Walk::new(call.op().name(), y.shape())?;
    walk.read("y", y)?.read("dy", call.source(DY)?)?.write("dx", call.target(out::DX)?)?;
    let (item, map) = match call.op() {
        Op::SoftmaxBackward => ("a.v0 = y * dy;", "dx = y * (dy - a.v0);"),
        _ => ("a.v0 = dy;", "dx = dy - exp_f(y) * a.v0;"),
    };
    Fold::sums(1, item).then_map(map).plan(plan, walk, &[1])
}
