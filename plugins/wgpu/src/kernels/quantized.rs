//! Quantized weights. The ordinary kernels read them as they would floats, through `blocks.wgsl`.

use super::copies::copy;
use super::indexing::Indexing;
use super::products::layer;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk};
use nn_plugin_api::BlockFormat::{self, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, operands, params};

/// The values of an input's blocks. It is copied only if it is not row-major.
fn values(plan: &mut Plan, mut w: Tensor, format: BlockFormat) -> Result<Tensor> {
    if !matches!(format, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q4K | Q5K | Q6K) {
        return Err(Error::unsupported(format!("the GPU backends do not know {format}")));
    }
    if !w.layout.is_contiguous() {
        let strided = w;
        w = plan.temporary(DType::U8, w.shape())?;
        copy(plan, strided, w)?;
    }
    w.dequantized(format)
}

/// A fold finds each block's scale, and a map makes the codes.
pub fn quantize(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::quantize::{X, out};
    let format = call.params::<params::Quantize>()?.format;
    let x = call.source(X)?;
    let [rows, width] = x.dims()?;
    let (elements, blocks) = (format.elements(), width / format.elements());
    let x = x.reshape(&[rows, blocks, elements])?;
    let y = call.target(out::Y)?.reshape(&[rows, blocks, format.bytes()])?;
    let inverse = plan.temporary(DType::F32, &[rows, blocks, 1])?;

    let mut walk = Walk::new("quantize scales", x.shape())?;
    walk.read("x", x)?.write("inverse", inverse)?;
    walk.write("y0", y.slice(2, 0, 1)?)?.write("y1", y.slice(2, 1, 1)?)?;
    let combine = "if magnitude_bits(b.v0) > magnitude_bits(a.v0) { a = b; }";
    let finish = format!(
        "let scale = {format}_scale(a.v0); inverse = inverse_scale(scale);
        y0 = i32(encode_f16(scale)); y1 = y0 >> 8u;"
    );
    Fold::new(&[DType::F32], "a.v0 = x;", combine).ordered(true).finish(finish).plan(
        plan,
        walk,
        &[2],
    )?;

    let bytes = format.bytes() - 2;
    let mut walk = Walk::new("quantize", &[rows, blocks, bytes])?;
    walk.write("y", y.slice(2, 2, bytes)?)?.read("inverse", inverse)?;
    walk.read("x0", x.slice(2, 0, bytes)?)?.read("x1", x.slice(2, elements - bytes, bytes)?)?;
    let code = match format {
        Q8_0 => "y = q8_0_code(x0 * inverse);",
        _ => "y = q4_0_code(x0 * inverse) + 16 * q4_0_code(x1 * inverse);",
    };
    walk.map(plan, code)
}

pub fn dequantize(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::dequantize::{W, out};
    let w = values(plan, call.source(W)?, call.params::<params::Dequantize>()?.format)?;
    let mut walk = Walk::new("dequantize", w.shape())?;
    walk.write("y", call.target(out::Y)?)?.read("w", w)?;
    walk.map(plan, "y = w;")
}

pub fn linear(plan: &mut Plan, call: &Call) -> Result<()> {
    let params::QuantizedLinear { format, activation, .. } = call.params()?;
    let w = values(plan, call.source(operands::quantized_linear::W)?, format)?;
    layer(plan, call, w, activation)
}

pub fn gather_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::quantized_gather_rows::{INDICES, TABLE, out};
    let table = values(plan, call.source(TABLE)?, call.params::<params::Dequantize>()?.format)?;
    Indexing::new(call.op(), table, 0, call.source(INDICES)?, call.target(out::Y)?)?.gather(plan)
}
