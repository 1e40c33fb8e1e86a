//! Two-dimensional convolution.

use super::activations::allow_unfused;
use crate::call::{Request, Rule, Step};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::Conv2d;
use crate::{Activation, Op, Out, Result, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::operands;

pub(super) const IMAGE: &str = "[batch, channels, height, width]";

/// No window, stride, padding or dilation may pass this, so that kernels' arithmetic cannot overflow.
const LARGEST_STEP: usize = i32::MAX as usize;

pub(super) fn check_steps(name: &str, values: &[usize], least: usize) -> Result<()> {
    let within = values.iter().all(|value| (least..=LARGEST_STEP).contains(value));
    ensure!(within, Invalid, "{name} must be from {least} to {LARGEST_STEP}, not {values:?}");
    Ok(())
}

/// A layout for an image: channels-last if `like` is, and in the device's order where `like` has
/// too few channels or pixels to tell.
pub(super) fn image_layout(rule: &Rule, shape: [usize; 4], like: &Tensor) -> Result<Layout> {
    let row_major = packed(&shape)?;
    let order = match (like.shape(), like.strides()) {
        (&[_, channels, height, width], &[_, across, down, along])
            if channels > 1 && height * width > 1 =>
        {
            let pixel = if width > 1 { along } else { down };
            if (1..pixel).contains(&across) { [0, 2, 3, 1] } else { [0, 1, 2, 3] }
        }
        _ => *rule.image_order,
    };
    Ok(Layout::ordered(&shape, &order).unwrap_or(row_major))
}

/// The length of a convolution's result along one axis.
///
/// # Errors
/// A window, stride or dilation of 0, or a window that is larger than the padded input.
pub fn conv_output_size(
    input: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
) -> Result<usize> {
    for (name, value, least) in [
        ("the window", kernel, 1),
        ("stride", stride, 1),
        ("padding", padding, 0),
        ("dilation", dilation, 1),
    ] {
        check_steps(name, &[value], least)?;
    }
    let reach = (kernel - 1) * dilation + 1;
    let slack = input.saturating_add(2 * padding).checked_sub(reach);
    let slack = slack.ok_or_else(|| {
        error!(Shape, "a window of {reach} is larger than {input} with padding {padding}")
    })?;
    Ok(slack / stride + 1)
}

/// Checks the channels of x and w against the groups. `conv1d` and `conv3d` call it with their own
/// shapes, so that an error does not name those of their views.
pub(crate) fn check_channels(x: &[usize], w: &[usize], groups: usize) -> Result<()> {
    ensure!(
        groups > 0 && w[0].is_multiple_of(groups) && w[1].checked_mul(groups) == Some(x[1]),
        Shape,
        "the channels of x {x:?} and w {w:?} do not fit {groups} groups"
    );
    Ok(())
}

fn output_shape(x: [usize; 4], w: [usize; 4], conv: &Conv2d) -> Result<[usize; 4]> {
    check_channels(&x, &w, conv.groups)?;
    let length = |i: usize| {
        conv_output_size(x[2 + i], w[2 + i], conv.stride[i], conv.padding[i], conv.dilation[i])
    };
    Ok([x[0], w[0], length(0)?, length(1)?])
}

pub(super) fn conv2d(rule: &mut Rule) -> Result<()> {
    use operands::conv2d::{B, RESIDUAL, W, X};
    let x = rule.dims(X, IMAGE)?;
    let w = rule.dims(W, "[outputs, inputs, height, width]")?;
    let conv = rule.params::<Conv2d>()?;
    let shape = output_shape(x, w, &conv)?;
    allow_unfused(rule, conv.activation);
    rule.expect(W, &w)?;
    rule.expect(B, &[w[0]])?;
    rule.expect(RESIDUAL, &shape)?;
    rule.output(rule.dtype(), image_layout(rule, shape, rule.tensor(X)?)?, None);
    Ok(())
}

pub(super) fn conv2d_backward(rule: &mut Rule) -> Result<()> {
    use operands::conv2d_backward::{DY, W, X, out};
    let conv = rule.params::<Conv2d>()?;
    let activation = conv.activation;
    ensure!(
        activation == Activation::Identity,
        Invalid,
        "it takes no activation, not {activation}"
    );
    let dy = rule.tensor(DY)?;
    let [_, outputs, ..] = rule.dims::<4>(DY, IMAGE)?;
    let request = rule.request;
    let [x, w] = [X, W].map(|index| request.tensor(index));
    rule.expect_dtype(X, rule.dtype())?;
    rule.expect_dtype(W, rule.dtype())?;
    // An absent operand's shape comes from the given gradient.
    if let Some((x_like, w_like)) = x.or(request.given(out::DX)).zip(w.or(request.given(out::DW))) {
        let x_shape = x_like.dims()?;
        rule.expect_shape(DY, &output_shape(x_shape, w_like.dims()?, &conv)?)?;
        match w {
            Some(_) => {
                rule.output(rule.dtype(), image_layout(rule, x_shape, x.unwrap_or(dy))?, None)
            }
            None => rule.no_output("w")?,
        }
        if x.is_some() { rule.output_like(w_like, None)? } else { rule.no_output("x")? }
    } else {
        // Only db is computed, but a kernel may still rely on the parameters.
        let groups = conv.groups;
        ensure!(
            groups > 0 && outputs.is_multiple_of(groups),
            Shape,
            "the {outputs} channels of dy do not fit {groups} groups"
        );
        check_steps("stride", &conv.stride, 1)?;
        check_steps("padding", &conv.padding, 0)?;
        check_steps("dilation", &conv.dilation, 1)?;
        rule.step(X, Step::Omit);
        rule.step(W, Step::Omit);
        rule.no_output("w, and a shape from x or from a given dx")?;
        rule.no_output("x, and a shape from w or from a given dw")?;
    }
    rule.output_packed(&[outputs], None)
}

/// Convolution of `[batch, channels, height, width]`, in any stride order. It is fastest in the
/// orders that the backend's [`Device`](crate::Device) states.
impl Tensor {
    /// The correlation with w of `[outputs, channels / groups, height, width]`, plus b, through
    /// the activation of `params`.
    pub fn conv2d(&self, w: &Tensor, b: Option<&Tensor>, params: Conv2d) -> Result<Tensor> {
        self.apply_with(Op::Conv2d, &[self.into(), w.into(), b.into()], params)
    }

    /// [`conv2d`](Self::conv2d) with a residual added before the activation.
    pub fn conv2d_residual(
        &self,
        w: &Tensor,
        b: Option<&Tensor>,
        residual: &Tensor,
        params: Conv2d,
    ) -> Result<Tensor> {
        self.apply_with(Op::Conv2d, &[self.into(), w.into(), b.into(), residual.into()], params)
    }

    /// The gradients `[dx, dw, db]` of conv2d without its activation, where this tensor is dy.
    /// dx needs w, and dw needs x. An absent one's shape comes from the given output, so with no x
    /// and a given dx, this is a transposed convolution.
    pub fn conv2d_backward(
        &self,
        x: Option<&Tensor>,
        w: Option<&Tensor>,
        params: Conv2d,
        outputs: [Out; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let inputs = [x.into(), w.into(), self.into()];
        self.backend()
            .run(Request::new(Op::Conv2dBackward, &inputs).with(&params.into()).to(&outputs))
    }
}
