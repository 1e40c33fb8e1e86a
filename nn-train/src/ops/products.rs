//! Matrix products.

use super::elementwise::needs_input;
use super::quantized::input_gradient;
use super::{any_tracked, run_pair, value};
use crate::Var;
use crate::precision::widen;
use nn_host::params::{Linear, QuantizedLinear};
use nn_host::{Activation, DType, Op, Out, Result, Tensor};

/// A product that is an input's gradient. Where the input served several batches, the batches'
/// products are still to be summed, and so stay in f32.
fn gradient_product(a: Tensor, b: Tensor, is_broadcast: bool) -> Result<Tensor> {
    if is_broadcast { widen(a)?.matmul(&widen(b)?) } else { a.matmul(&b) }
}

/// Matrix products. Beside f32, the right side or the weight may be f16 or bf16.
impl Var {
    /// The backward kernels take one dtype, so a 16-bit weight is widened where they will run.
    fn weight_for(&self, x: &Var, recorded: bool) -> Result<Var> {
        let mixed = x.dtype() == DType::F32 && self.dtype().is_half();
        if mixed && recorded { self.cast(DType::F32) } else { Ok(self.clone()) }
    }

    /// The product over the last two axes. The axes before them broadcast.
    pub fn matmul(&self, other: &Var) -> Result<Var> {
        let other = other.weight_for(self, any_tracked(&[Some(self), Some(other)]))?;
        let y = self.value.matmul(&other.value)?;
        let saved = [self.saved_for(&other), other.saved_for(self)];
        let shared = other.value.rank() == 2;
        let batches = |x: &Tensor| x.shape()[..x.rank() - 2].iter().product::<usize>();
        let [a_repeats, b_repeats] = [self, &other].map(|side| batches(&side.value) != batches(&y));
        Var::record("matmul", y, &[Some(self), Some(&other)], saved, move |[a, b], flow| {
            let dy = flow.rounded_dy()?;
            if let Some(b) = b {
                flow.add(0, || gradient_product(dy.clone(), b.transpose()?, a_repeats))?;
            }
            a.iter().try_for_each(|a| {
                flow.add(1, || {
                    if shared {
                        // One matrix serves every batch, so the batches are rows of one product.
                        let outputs = [Out::Skip, Out::New, Out::Skip];
                        if let [_, Some(db), _] = a.linear_backward(Some(&dy), None, outputs)? {
                            return Ok(db);
                        }
                    }
                    gradient_product(a.transpose()?, dy.clone(), b_repeats)
                })
            })
        })
    }

    /// `activation(x * transpose(w) + b)` over any leading axes, with w of `[outputs, inputs]`
    /// or [quantized](Self::quantized).
    pub fn linear(&self, w: &Var, b: Option<&Var>, activation: Activation) -> Result<Var> {
        self.fused_linear(w, b, None, activation)
    }

    /// [`linear`](Self::linear) with a residual added before the activation.
    pub fn linear_residual(
        &self,
        w: &Var,
        b: Option<&Var>,
        residual: &Var,
        activation: Activation,
    ) -> Result<Var> {
        self.fused_linear(w, b, Some(residual), activation)
    }

    pub(crate) fn fused_linear(
        &self,
        w: &Var,
        b: Option<&Var>,
        residual: Option<&Var>,
        activation: Activation,
    ) -> Result<Var> {
        let recorded = any_tracked(&[Some(self), Some(w), b, residual]);
        let w = w.weight_for(self, recorded)?;
        let inputs = [Some(self), Some(&w), b, residual];
        let keeps_input = recorded && needs_input(activation, self.dtype());
        let before = if keeps_input { Out::New } else { Out::Skip };
        let (backend, format) = (self.backend(), w.format);
        let call = match format.map(QuantizedLinear::new) {
            Some(params) => backend.call(Op::QuantizedLinear).params(params.activation(activation)),
            None => backend.call(Op::Linear).params(Linear::new().activation(activation)),
        };
        let (y, before) = run_pair(call.inputs(inputs.map(value)).outputs([Out::New, before]))?;
        let saved = [self.saved_for(&w), w.saved_for(self)];
        let before = before.unwrap_or_else(|| y.clone());
        let before = Var::record("linear", before, &inputs, saved, move |[x, w], flow| {
            let dy = flow.rounded_dy()?;
            match format {
                None => flow.first_three(|out| dy.linear_backward(x.as_ref(), w.as_ref(), out))?,
                Some(format) => {
                    w.iter()
                        .try_for_each(|w| flow.add(0, || input_gradient(dy.clone(), w, format)))?;
                    flow.add(2, || Ok(dy.clone()))?;
                }
            }
            flow.add(3, || Ok(dy))
        })?;
        before.activated(y, activation)
    }
}
