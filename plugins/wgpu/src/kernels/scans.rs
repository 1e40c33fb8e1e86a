//! Running sums and products, on `[outer, length, inner]`.

use crate::plan::{Fold, Operands, Plan, Scan, Walk};
use crate::shader::{constant, field, suffix};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op, operands};

pub fn scan(plan: &mut Plan, call: &Call) -> Result<()> {
    // cumprod has the same operands.
    use operands::cumsum::{X, out};
    let x = call.source(X)?;
    let dtype = field(x.dtype);
    let mut walk = Walk::new(call.op().name(), x.shape())?;
    walk.read_as("x", x, dtype)?.write_from("y", call.target(out::Y)?, dtype)?;
    let of_integers = |join: Op, neutral| {
        let combine = format!("a.v0 = {join}_{}(a.v0, b.v0);", suffix(dtype));
        let start = format!("a.v0 = {};", constant(dtype, neutral));
        Scan::new(Fold::new(&[dtype], "a.v0 = x;", combine), start, "y = a.v0;")
    };
    let scan = match (call.op(), dtype) {
        (Op::Cumsum, DType::F32) => {
            Scan::new(Fold::mean("a = term_of(x);"), "a = Acc();", "y = sum_of(a);")
        }
        (_, DType::F32) => {
            let fields = [DType::F32, DType::I32, DType::I32];
            let fold = Fold::new(&fields, "a = factor_of(x);", "a = merge_factors(a, b);");
            Scan::new(fold, "a = factor_of(1.0);", "y = product_of(a);")
        }
        (Op::Cumsum, _) => of_integers(Op::Add, 0),
        _ => of_integers(Op::Mul, 1),
    };
    scan.plan(plan, walk, 1)
}
