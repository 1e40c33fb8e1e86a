//! Two-dimensional convolution and its transpose.

use super::elementwise::needs_input;
use super::value;
use crate::arguments::{expect_floats, expect_like, on_behalf_of};
use crate::{Var, ensure, error};
use nn_host::params::Conv2d;
use nn_host::{Activation, Op, Out, Result, Tensor};

/// The activation that a kernel with one result can apply: none, where the gradient will need the
/// value before it.
pub(super) fn fusable(kind: Activation, inputs: &[Option<&Var>]) -> Activation {
    let needs_it = |input: &&Var| input.is_tracked() && needs_input(kind, input.dtype());
    if inputs.iter().flatten().any(needs_it) { Activation::Identity } else { kind }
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

    pub(super) fn fused_conv2d(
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
            let (dy, params) = (flow.rounded_dy()?, params.activation(Activation::Identity));
            flow.first_three(|outputs| dy.conv2d_backward(Some(&x), Some(&w), params, outputs))?;
            flow.add(3, || Ok(dy))
        })?;
        y.after_fused(fused, params.activation)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with w of
    /// `[channels, outputs / groups, height, width]`. Each length becomes
    /// `(length - 1) * stride - 2 * padding + dilation * (window - 1) + 1 + output_padding`, where
    /// the output padding is less than the stride or the dilation.
    pub fn conv_transpose2d(
        &self,
        w: &Var,
        b: Option<&Var>,
        params: Conv2d,
        output_padding: [usize; 2],
    ) -> Result<Var> {
        let body = || self.convolve_back(w, b, params, output_padding);
        on_behalf_of("conv_transpose2d", body, || {
            expect_floats(self)?;
            expect_like("w", w, "x", self)?;
            b.map_or(Ok(()), |b| expect_like("b", b, "x", self))
        })
    }

    /// The gradient of a convolution's input, where this value is that of its result.
    fn convolve_back(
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
                ensure!(found == wanted, Shape, "b must be {wanted:?}, not {found:?}");
                b.value.view([shape[1], 1, 1])?
            }
            None => self.backend().zeros((), self.dtype())?,
        };
        let canvas = Canvas::new(shape, params, output_padding);
        let (whole, plain) = (canvas.filled(&start)?, canvas.params);
        let covered = canvas.covered(&whole)?;
        let outputs = [Out::Accumulate(&covered, 1.0), Out::Skip, Out::Skip];
        self.value.conv2d_backward(None, Some(&w.value), plain, outputs)?;
        let y = canvas.crop(whole)?;
        let saved = [self.value.clone(), w.value.clone()];
        let y = Var::record(
            "conv_transpose2d",
            y,
            &[Some(self), Some(w), b],
            saved,
            move |[x, w], flow| {
                let dy = flow.rounded_dy()?;
                let covered = canvas.covered(&canvas.pad(&dy)?)?;
                flow.add(0, || covered.conv2d(&w, None, plain))?;
                flow.fused([None, Some(1), None], |outputs| {
                    x.conv2d_backward(Some(&covered), Some(&w), plain, outputs)
                })?;
                flow.add(2, || dy.sum([0, 2, 3]))
            },
        )?;
        y.activate(params.activation)
    }
}

/// The image on which a transposed convolution is computed.
///
/// `conv2d_backward` needs an image that `conv2d` maps to x's shape, and an output padding of a
/// stride or more is too long for that. Along such an axis, the output padding is traded for less
/// padding on both sides. That adds a margin in front of the result, and what the padding cannot
/// make up for lies past the last window. Along any other axis, the canvas is the result.
#[derive(Clone, Copy)]
struct Canvas {
    shape: [usize; 4],
    /// The rows and columns in front of the result.
    margin: [usize; 2],
    /// The rows and columns that the kernel sees, from the first on.
    covered: [usize; 2],
    /// The kernel's parameters.
    params: Conv2d,
}

impl Canvas {
    fn new(mut shape: [usize; 4], params: Conv2d, output_padding: [usize; 2]) -> Self {
        let mut params = params.activation(Activation::Identity);
        let mut margin = [0; 2];
        let mut covered = [shape[2], shape[3]];
        for (axis, extra) in output_padding.into_iter().enumerate() {
            if extra >= params.stride[axis] {
                margin[axis] = extra.min(params.padding[axis]);
                params.padding[axis] -= margin[axis];
                shape[2 + axis] += margin[axis];
                covered[axis] = shape[2 + axis] - (extra - margin[axis]);
            }
        }
        Self { shape, margin, covered, params }
    }

    /// A new canvas, to which `start` is broadcast.
    fn filled(&self, start: &Tensor) -> Result<Tensor> {
        start.expand(self.shape)?.copy_in_order(start.backend().device().image_order)
    }

    fn covered(&self, whole: &Tensor) -> Result<Tensor> {
        whole.slice(2, ..self.covered[0])?.slice(3, ..self.covered[1])
    }

    fn result(&self, whole: &Tensor) -> Result<Tensor> {
        whole.slice(2, self.margin[0]..)?.slice(3, self.margin[1]..)
    }

    /// The result as a tensor without gaps.
    fn crop(&self, whole: Tensor) -> Result<Tensor> {
        if self.margin == [0; 2] { Ok(whole) } else { self.result(&whole)?.copy() }
    }

    /// The canvas with this result, and zeros in the margin.
    fn pad(&self, result: &Tensor) -> Result<Tensor> {
        if self.margin == [0; 2] {
            return Ok(result.clone());
        }
        let whole = self.filled(&result.backend().zeros((), result.dtype())?)?;
        self.result(&whole)?.copy_from(result)?;
        Ok(whole)
    }
}

fn transposed_shape(
    x: &[usize],
    w: &[usize],
    params: Conv2d,
    extra: [usize; 2],
) -> Result<[usize; 4]> {
    let mismatch = || error!(Shape, "x {x:?} and w {w:?} give no image with {params:?}");
    let Conv2d { stride, dilation, groups, .. } = params;
    ensure!(!stride.contains(&0), Invalid, "stride must be at least 1, not {stride:?}");
    ensure!(
        (0..2).all(|i| extra[i] < stride[i].max(dilation[i])),
        Invalid,
        "the output padding {extra:?} must be less than the stride {stride:?} or the \
         dilation {dilation:?}"
    );
    if x.len() != 4 || w.len() != 4 || x[1] != w[0] || !x[1].is_multiple_of(groups) {
        return Err(mismatch());
    }
    let length = |i: usize| {
        let steps = x[2 + i].checked_sub(1)?.checked_mul(params.stride[i])?;
        let reach = w[2 + i].checked_sub(1)?.checked_mul(params.dilation[i])?;
        let padded = steps.checked_add(reach)?.checked_add(extra[i] + 1)?;
        padded.checked_sub(params.padding[i].checked_mul(2)?)
    };
    (|| Some([x[0], w[1].checked_mul(params.groups)?, length(0)?, length(1)?]))()
        .ok_or_else(mismatch)
}
