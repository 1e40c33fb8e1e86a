//! Two-dimensional convolution and its transpose.

use super::{any_tracked, value};
use crate::{Var, ensure, error};
use nn_host::params::Conv2d;
use nn_host::{Activation, Op, Out, Result};

/// The activation that a kernel with one result can apply: none, where the gradient will need the
/// value before it.
pub(super) fn fusable(kind: Activation, inputs: &[Option<&Var>]) -> Activation {
    if kind.saves_input() && any_tracked(inputs) { Activation::Identity } else { kind }
}

/// Convolution of `[batch, channels, height, width]`.
impl Var {
    /// The correlation with w of `[outputs, channels / groups, height, width]`, plus b, through
    /// the activation of `params`.
    pub fn conv2d(&self, w: &Var, b: Option<&Var>, params: Conv2d) -> Result<Var> {
        self.fused_conv2d(w, b, None, params)
    }

    /// [`conv2d`](Self::conv2d) with a residual added before the activation.
    pub fn conv2d_residual(
        &self,
        w: &Var,
        b: Option<&Var>,
        residual: &Var,
        params: Conv2d,
    ) -> Result<Var> {
        self.fused_conv2d(w, b, Some(residual), params)
    }

    fn fused_conv2d(
        &self,
        w: &Var,
        b: Option<&Var>,
        residual: Option<&Var>,
        params: Conv2d,
    ) -> Result<Var> {
        let inputs = [Some(self), Some(w), b, residual];
        let fused = fusable(params.activation, &inputs);
        let call = self.backend().call(Op::Conv2d).params(params.activation(fused));
        let y = call.inputs(inputs.map(value)).tensor()?;
        let saved = [self.value.clone(), w.value.clone()];
        let y = Var::record("conv2d", y, &inputs, saved, move |[x, w], flow| {
            let (dy, params) = (flow.dy()?, params.activation(Activation::Identity));
            flow.first_three(|outputs| dy.conv2d_backward(Some(&x), Some(&w), params, outputs))?;
            flow.add(3, || Ok(dy))
        })?;
        y.after_fused(fused, params.activation)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with w of
    /// `[channels, outputs / groups, height, width]`. Each length becomes
    /// `(length - 1) * stride - 2 * padding + dilation * (window - 1) + 1 + output_padding`, where
    /// the output padding is less than the stride.
    pub fn conv_transpose2d(
        &self,
        w: &Var,
        b: Option<&Var>,
        params: Conv2d,
        output_padding: [usize; 2],
    ) -> Result<Var> {
        let shape = transposed_shape(self.shape(), w.shape(), params, output_padding)?;
        let start = match b {
            Some(b) => {
                let (wanted, found) = ([shape[1]], b.shape());
                ensure!(
                    found == wanted,
                    Shape,
                    "conv_transpose2d: b must be {wanted:?}, not {found:?}"
                );
                b.value.view([shape[1], 1, 1])?
            }
            None => self.backend().zeros((), self.dtype())?,
        };
        let y = start.expand(shape)?.copy_in_order(self.backend().device().image_order)?;
        let plain = params.activation(Activation::Identity);
        let outputs = [Out::Accumulate(&y, 1.0), Out::Skip, Out::Skip];
        self.value.conv2d_backward(None, Some(&w.value), plain, outputs)?;
        let saved = [self.value.clone(), w.value.clone()];
        let y = Var::record(
            "conv_transpose2d",
            y,
            &[Some(self), Some(w), b],
            saved,
            move |[x, w], flow| {
                let dy = flow.dy()?;
                flow.add(0, || dy.conv2d(&w, None, plain))?;
                flow.fused([None, Some(1), None], |outputs| {
                    x.conv2d_backward(Some(&dy), Some(&w), plain, outputs)
                })?;
                flow.add(2, || dy.sum([0, 2, 3]))
            },
        )?;
        y.activate(params.activation)
    }
}

fn transposed_shape(
    x: &[usize],
    w: &[usize],
    params: Conv2d,
    extra: [usize; 2],
) -> Result<[usize; 4]> {
    let misfit =
        || error!(Shape, "conv_transpose2d: x {x:?} and w {w:?} give no image with {params:?}");
    ensure!(
        extra[0] < params.stride[0] && extra[1] < params.stride[1],
        Invalid,
        "conv_transpose2d: the output padding {extra:?} must be less than the stride {:?}",
        params.stride
    );
    if x.len() != 4 || w.len() != 4 || x[1] != w[0] {
        return Err(misfit());
    }
    let length = |i: usize| {
        let steps = x[2 + i].checked_sub(1)?.checked_mul(params.stride[i])?;
        let reach = w[2 + i].checked_sub(1)?.checked_mul(params.dilation[i])?;
        let padded = steps.checked_add(reach)?.checked_add(extra[i] + 1)?;
        padded.checked_sub(params.padding[i].checked_mul(2)?)
    };
    (|| Some([x[0], w[1].checked_mul(params.groups)?, length(0)?, length(1)?]))().ok_or_else(misfit)
}
