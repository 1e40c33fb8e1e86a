//! Quantized weights: matrices of u8, whose rows are blocks of a [`BlockFormat`].

pub(super) mod by_programs;

use super::{as_rows, products, tables, with_width};
use crate::call::{Batch, Job, Lowering, Request, Rule};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::{Dequantize, Linear, Quantize, QuantizedLinear};
use crate::{Activation, BlockFormat, DType, Op, Result, Tensor};
use nn_plugin_api::operands;

/// Checks an input that holds blocks along its last axis, and gives how many elements a row has.
fn width_of(rule: &Rule, input: usize, format: BlockFormat) -> Result<usize> {
    let blocks = rule.tensor(input)?;
    let (dtype, name) = (blocks.dtype(), || rule.request.input_name(input));
    ensure!(dtype == DType::U8, DType, "{} must be u8, as quantize gives, not {dtype}", name());
    let [_, bytes] = as_rows(rule, input)?;
    ensure!(
        bytes.is_multiple_of(format.bytes()),
        Shape,
        "{} is {:?}, and a block of {format} takes {} bytes. Is it of another format?",
        name(),
        blocks.shape(),
        format.bytes()
    );
    let width = (bytes / format.bytes()).checked_mul(format.elements());
    width.ok_or_else(|| error!(Shape, "{} has too many elements", name()))
}

/// The same for a matrix. It gives the shape of its values.
fn matrix_of(rule: &Rule, input: usize, format: BlockFormat) -> Result<[usize; 2]> {
    let [rows, _] = rule.dims(input, "[rows, bytes]")?;
    Ok([rows, width_of(rule, input, format)?])
}

pub(super) fn quantize(rule: &mut Rule) -> Result<()> {
    use operands::quantize::{X, out};
    let Quantize { format, .. } = rule.params()?;
    ensure!(
        matches!(format, BlockFormat::Q8_0 | BlockFormat::Q4_0),
        Invalid,
        "it makes q8_0 and q4_0. {format} can only be read"
    );
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    ensure!(
        width.is_multiple_of(format.elements()),
        Shape,
        "x is {:?}, and its last length must be a multiple of {}",
        x.shape(),
        format.elements()
    );
    let bytes = width / format.elements() * format.bytes();
    rule.reshape([X], [rows, width].into());
    rule.set_batch(Batch::leading(x.rank() - 1, &[X], &[out::Y]));
    rule.output(DType::U8, packed(&with_width(x, bytes))?, Some([rows, bytes].into()));
    Ok(())
}

pub(super) fn dequantize(rule: &mut Rule) -> Result<()> {
    use operands::dequantize::W;
    let Dequantize { format, dtype, .. } = rule.params()?;
    rule.set_dtype(dtype)?;
    let width = width_of(rule, W, format)?;
    let [rows, bytes] = as_rows(rule, W)?;
    rule.reshape([W], [rows, bytes].into());
    rule.output_packed(&with_width(rule.tensor(W)?, width), Some([rows, width].into()))
}

pub(super) fn linear(rule: &mut Rule) -> Result<()> {
    use operands::quantized_linear::W;
    let QuantizedLinear { format, .. } = rule.params()?;
    products::layer(rule, matrix_of(rule, W, format)?)
}

pub(super) fn gather_rows(rule: &mut Rule) -> Result<()> {
    use operands::quantized_gather_rows::TABLE;
    let Dequantize { format, dtype, .. } = rule.params()?;
    rule.set_dtype(dtype)?;
    let (shape, seen) = tables::picked_from(rule, matrix_of(rule, TABLE, format)?)?;
    rule.output_packed(&shape, Some(seen))
}

pub(super) fn linear_by_values(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::quantized_linear::W;
    let QuantizedLinear { format, activation, .. } = job.params()?;
    let values = Dequantize::new(format).dtype(job.checked.dtype);
    let values = lowering.with(Op::Dequantize, &[job.input(W)?], values)?;
    let mut inputs = job.request.inputs.to_vec();
    inputs[W] = (&values).into();
    let params = Linear::new().activation(activation).into();
    lowering.call(Request::new(Op::Linear, &inputs).with(&params).to(&job.outs())).map(drop)
}

pub(super) fn gather_rows_by_bytes(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::quantized_gather_rows::{INDICES, TABLE};
    let rows = lowering.binary(Op::GatherRows, job.input(TABLE)?, job.input(INDICES)?)?;
    let params = job.params::<Dequantize>()?.into();
    let (inputs, outputs) = ([(&rows).into()], job.outs());
    lowering.call(Request::new(Op::Dequantize, &inputs).with(&params).to(&outputs)).map(drop)
}

/// Quantized weights. Each is a tensor of u8, whose last axis holds the blocks of one row.
///
/// ```
/// use nn_host::{Activation, BlockFormat::Q8_0, DType};
///
/// let backend = nn_host::open("cpu")?;
/// let w = backend.full([10, 64], 127, DType::F32)?.quantize(Q8_0)?;
/// assert_eq!(w.shape(), [10, 2 * Q8_0.bytes()]);
/// let x = backend.full([3, 64], 127, DType::F32)?;
/// let y = x.quantized_linear(&w, None, Q8_0, Activation::Identity)?;
/// assert_eq!(y.to_vec::<f32>()?, [64.0 * 127.0 * 127.0; 30]);
/// # Ok::<(), nn_host::Error>(())
/// ```
impl Tensor {
    /// The last axis as blocks of q8_0 or q4_0. Its length must be a multiple of 32.
    pub fn quantize(&self, format: BlockFormat) -> Result<Tensor> {
        self.apply_with(Op::Quantize, &[self.into()], Quantize::new(format))
    }

    /// The values of this tensor's blocks.
    pub fn dequantize(&self, format: BlockFormat, dtype: DType) -> Result<Tensor> {
        self.apply_with(Op::Dequantize, &[self.into()], Dequantize::new(format).dtype(dtype))
    }

    /// [`linear`](Self::linear) with a quantized w. A backend may first round each run of 32 inputs
    /// to multiples of a 127th of their largest magnitude, and `cpu` does so.
    pub fn quantized_linear(
        &self,
        w: &Tensor,
        b: Option<&Tensor>,
        format: BlockFormat,
        activation: Activation,
    ) -> Result<Tensor> {
        let params = QuantizedLinear::new(format).activation(activation);
        self.apply_with(Op::QuantizedLinear, &[self.into(), w.into(), b.into()], params)
    }

    /// [`gather_rows`](Self::gather_rows) from the values of this quantized table.
    pub fn quantized_gather_rows(
        &self,
        indices: &Tensor,
        format: BlockFormat,
        dtype: DType,
    ) -> Result<Tensor> {
        let params = Dequantize::new(format).dtype(dtype);
        self.apply_with(Op::QuantizedGatherRows, &[self.into(), indices.into()], params)
    }
}
