//! Quantized weights.

use crate::precision::widen;
use crate::{Var, ensure};
use nn_host::{BlockFormat, DType, Op, Out, Result, Tensor};

/// The most values of a weight that a backward pass holds at once.
const MOST_VALUES: usize = 4 << 20;

/// Quantized weights. Each is a constant that [`linear`](Self::linear) takes as its weight and
/// [`gather_rows`](Self::gather_rows) as its table, and so the layers do too. [`cast`](Self::cast) gives
/// its values, and `copy` and `to_backend` keep it quantized. To all else it is a plain tensor of u8.
impl Var {
    /// A weight whose last axis holds blocks of this format.
    ///
    /// # Errors
    /// It is not u8, or its rows are not whole blocks.
    pub fn quantized(blocks: Tensor, format: BlockFormat) -> Result<Var> {
        let (dtype, shape) = (blocks.dtype(), blocks.shape());
        ensure!(dtype == DType::U8, DType, "quantized: the blocks must be u8, not {dtype}");
        ensure!(
            shape.last().is_some_and(|bytes| bytes.is_multiple_of(format.bytes())),
            Shape,
            "quantized: the rows of {shape:?} are not whole blocks of {format}, which take {} bytes",
            format.bytes()
        );
        Ok(Var { format: Some(format), ..blocks.into() })
    }

    /// Its values as a weight of q8_0 or q4_0. The last length must be a multiple of 32.
    ///
    /// ```
    /// use nn_host::BlockFormat;
    /// use nn_train::{Init, Module, layers::Linear};
    ///
    /// let mut layer = Linear::new(&Init::new(&nn_host::open("cpu")?, 0), 64, 8)?;
    /// layer.weight = layer.weight.quantize(BlockFormat::Q4_0)?;
    /// assert_eq!((layer.weight.shape(), layer.parameters().len()), (&[8, 36][..], 1));
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn quantize(&self, format: BlockFormat) -> Result<Var> {
        Var::quantized(self.dequantized(DType::F32)?.value.quantize(format)?, format)
    }

    /// The format of its blocks, if it is quantized.
    pub fn format(&self) -> Option<BlockFormat> {
        self.format
    }

    /// Its values in this dtype if it is quantized, and otherwise itself.
    pub(crate) fn dequantized(&self, dtype: DType) -> Result<Var> {
        let values = |format| self.value.dequantize(format, dtype).map(Var::from);
        self.format.map_or_else(|| Ok(self.clone()), values)
    }

    /// The shape that it has, or that its blocks stand for.
    pub(crate) fn values_shape(&self) -> Vec<usize> {
        let mut shape = self.shape().to_vec();
        if let Some((format, width)) = self.format.zip(shape.last_mut()) {
            *width = (*width / format.bytes()).saturating_mul(format.elements());
        }
        shape
    }
}

/// The gradient of a linear layer's input: dy times the weight's values, some rows of them at a time.
pub(super) fn input_gradient(dy: Tensor, w: &Tensor, format: BlockFormat) -> Result<Tensor> {
    let dy = widen(dy)?;
    let [outputs, bytes] = w.dims()?;
    let inputs = bytes / format.bytes() * format.elements();
    let step = (MOST_VALUES / inputs.max(1)).max(1);
    let product = |first: usize, out: Out| {
        let rows = first..outputs.min(first + step);
        let values = w.slice(0, rows.clone())?.dequantize(format, dy.dtype())?;
        let part = dy.slice(-1, rows)?;
        let call = dy.backend().call(Op::LinearBackward).inputs([None, Some(&values), Some(&part)]);
        call.outputs([out, Out::Skip, Out::Skip]).tensor()
    };
    let dx = product(0, Out::New)?;
    for first in (step..outputs).step_by(step) {
        product(first, Out::Accumulate(&dx, 1.0))?;
    }
    Ok(dx)
}
