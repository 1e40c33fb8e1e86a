//! quantize and dequantize as programs, for a plugin that does not know blocks.

use crate::call::{Job, Lowering, inconsistent};
use crate::layouts::packed;
use crate::params::{ArgReduce, Axis, Cast, Dequantize, Quantize};
use crate::{BlockFormat, DType, Op, Result, Tensor};
use nn_plugin_api::{Layout, operands};

/// The axes of a block's elements. The first three number its groups of 32, where it has several.
const AXES: [usize; 6] = [2, 2, 2, 2, 2, 8];
/// What a program knows of its element: its group, and its number there.
const PLACE: &str = "
    int g = 4 * index.s[1] + 2 * index.s[2] + index.s[3];
    int i = 16 * index.s[4] + 8 * index.s[5] + index.s[6];";

/// A byte for each element of a block: where the first is, and the step along each of [`AXES`].
type Bytes = (usize, [usize; 6]);

/// Where a format has its f16 and its bytes, which are the inputs in that order, and the program.
fn decoding(format: BlockFormat) -> Option<(&'static [usize], Vec<Bytes>, String)> {
    use BlockFormat::*;
    let nibbles = |at| (at, [0, 0, 0, 0, 8, 1]);
    let fifths = |at| (at, [0, 0, 0, 2, 1, 0]);
    let each = |at| (at, [0, 0, 0, 16, 8, 1]);
    let paired = |at| (at, [64, 32, 0, 16, 8, 1]);
    let factors = [4, 8, 12].map(|at| (at, [0, 2, 1, 0, 0, 0]));
    let four = |byte| format!("({byte} >> i / 16 * 4 & 15)");
    let five = |low, high| format!("({} | ({high} >> i % 8 & 1) << 4)", four(low));
    let scaled = |q| {
        format!(
            "x0 * (g < 4 ? x2 & 63 : x4 & 15 | x2 >> 6 << 4) * ({q})
             - x1 * (g < 4 ? x3 & 63 : x4 >> 4 | x3 >> 6 << 4)"
        )
    };
    Some(match format {
        Q4_0 => (&[0], vec![nibbles(2)], format!("x0 * ({} - 8)", four("x1"))),
        Q4_1 => (&[0, 2], vec![nibbles(4)], format!("x0 * {} + x1", four("x2"))),
        Q5_0 => (&[0], vec![nibbles(6), fifths(2)], format!("x0 * ({} - 16)", five("x1", "x2"))),
        Q5_1 => (&[0, 2], vec![nibbles(8), fifths(4)], format!("x0 * {} + x1", five("x2", "x3"))),
        Q8_0 => (&[0], vec![each(2)], "x0 * ((x1 ^ 128) - 128)".into()),
        Q4K => (&[0, 2], [&factors[..], &[paired(16)]].concat(), scaled("x5 >> g % 2 * 4 & 15")),
        Q5K => (
            &[0, 2],
            [&factors[..], &[paired(48), each(16)]].concat(),
            scaled("x5 >> g % 2 * 4 & 15 | (x6 >> g & 1) << 4"),
        ),
        Q6K => (
            &[208],
            vec![(192, [8, 4, 2, 1, 0, 0]), (0, [64, 0, 32, 16, 8, 1]), (128, [32, 0, 0, 16, 8, 1])],
            "x0 * ((x1 ^ 128) - 128) * ((x2 >> (g & 2) * 2 & 15 | (x3 >> g % 4 * 2 & 3) << 4) - 32)".into(),
        ),
        _ => return None,
    })
}

/// A new row-major tensor's memory, as rows of another dtype.
fn reinterpreted(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let rows = x.shape()[0];
    Ok(Tensor::new(x.storage().clone(), dtype, &packed(&[rows, x.bytes() / rows / dtype.size()])?))
}

fn in_dtype(lowering: &Lowering, x: Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x) } else { lowering.with(Op::Cast, &[&x], Cast::new(dtype)) }
}

pub(in crate::ops) fn dequantize(lowering: &Lowering, job: Job) -> Result<()> {
    let Dequantize { format, dtype, .. } = job.params()?;
    let (halves, bytes, value) = decoding(format).ok_or_else(inconsistent)?;
    let w = job.input(operands::dequantize::W)?;
    let w = if w.is_contiguous() { w.clone() } else { lowering.row_major_copy(w)? };
    let blocks = w.view([w.len() / format.bytes(), format.bytes()])?;
    let mut shape = [&blocks.shape()[..1], &AXES].concat();
    if format.elements() == 32 {
        shape[1..4].fill(1);
    }
    let view = |of: &Tensor, (at, steps): Bytes| {
        let layout = Layout::new(&shape, &[&of.shape()[1..], &steps].concat(), of.offset() + at);
        layout.map(|layout| of.with_layout(layout)).ok_or_else(inconsistent)
    };
    let mut inputs = Vec::new();
    for &at in halves {
        let pairs = lowering.row_major_copy(&blocks.slice(1, at..at + 2)?)?;
        inputs.push(view(&reinterpreted(&pairs, DType::F16)?, (0, [0; 6]))?);
    }
    for bytes in bytes {
        inputs.push(view(&blocks, bytes)?);
    }
    let code = format!("{PLACE} y0 = {value};");
    let [y] =
        w.backend().pointwise(&code).inputs(&inputs).output_as(DType::F32).lowered(lowering)?;
    lowering.deliver(job, &[Some(in_dtype(lowering, y, dtype)?)])
}

pub(in crate::ops) fn quantize(lowering: &Lowering, job: Job) -> Result<()> {
    let Quantize { format, .. } = job.params()?;
    let x = in_dtype(lowering, job.input(operands::quantize::X)?.clone(), DType::F32)?;
    let x = lowering.reshape(&x, &[x.len() / format.elements(), format.elements()])?;
    let sizes = lowering.unary(Op::Abs, &x)?;
    let place = lowering.with(Op::Argmax, &[&sizes], ArgReduce::new(1).keepdim(true))?;
    let extreme = lowering.with(Op::Gather, &[&x, &place], Axis::new(1))?;
    let (scale, code) = match format {
        BlockFormat::Q8_0 => ("fabs(x0) / 127", "(int)round(x1 * x0)"),
        _ => ("x0 / -8", "min((int)(x1 * x0 + 8.5), 15) | min((int)(x2 * x0 + 8.5), 15) << 4"),
    };
    let scales = format!("float d = {scale}; y0 = fabs(d) < FLT_MIN ? 0 : 1 / d; y1 = d;");
    let scales = x.backend().pointwise(&scales).input(&extreme).output_as(DType::F32);
    let [inverse, scale] = scales.output_as(DType::F16).lowered(lowering)?;
    let bytes = format.bytes() - 2;
    let inputs = [inverse, x.slice(1, ..bytes)?, x.slice(1, format.elements() - bytes..)?];
    let code = format!("y0 = {code};");
    let [codes] =
        x.backend().pointwise(&code).inputs(&inputs).output_as(DType::U8).lowered(lowering)?;
    let y = lowering.cat(&[&reinterpreted(&scale, DType::U8)?, &codes], 1)?;
    lowering.deliver(job, &[Some(y)])
}
