//! One description of the calls that multiply by weights: linear, conv2d, and matmul by a matrix.

use crate::graph::ir::{Node, View};
use crate::params::{Conv2d, Linear};
use crate::{Activation, Op};
use nn_plugin_api::operands::linear::{B, RESIDUAL, W, X, out};
use nn_plugin_api::operands::matmul;

/// `pre = x * w + bias + residual` and `y = activation(pre)`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub x: View,
    /// Its first axis is that of y's channels.
    pub w: View,
    pub bias: Option<View>,
    pub residual: Option<View>,
    pub activation: Activation,
    pub y: View,
    pub pre: Option<View>,
    /// The parameters of a convolution, apart from its activation.
    pub window: Option<Conv2d>,
}

impl Product {
    pub fn of(node: &Node) -> Option<Self> {
        let (activation, window) = match node.op {
            Op::Matmul => (Activation::Identity, None),
            Op::Linear => (node.params::<Linear>()?.activation, None),
            Op::Conv2d => node.params().map(|conv: Conv2d| (conv.activation, Some(conv)))?,
            _ => return None,
        };
        let y = *node.replaces(out::Y)?;
        let pre = node.replaces(out::PRE).copied();
        let w = if node.op == Op::Matmul { matmul_weights(node, &y)? } else { *node.input(W)? };
        let product = Self {
            x: *node.input(X)?,
            w,
            bias: node.input(B).copied(),
            residual: node.input(RESIDUAL).copied(),
            activation,
            y,
            pre,
            window,
        };
        (pre.is_some() == node.output(out::PRE).is_some()).then_some(product)
    }

    /// The axis of y along which the bias runs.
    pub fn channels(&self) -> usize {
        if self.window.is_some() { 1 } else { self.y.rank() - 1 }
    }

    /// Whether y is the sum itself, and the only output.
    pub fn is_sum(&self) -> bool {
        self.activation == Activation::Identity && self.pre.is_none()
    }

    /// Its call, unless the host would have to copy a result or the residual for that.
    pub fn node(&self) -> Option<Node> {
        let inputs = vec![self.x.into(), self.w.into(), self.bias.into(), self.residual.into()];
        let y = Some(self.y.into());
        if let Some(conv) = self.window {
            return Some(
                Node::new(Op::Conv2d, inputs, vec![y]).with(conv.activation(self.activation)),
            );
        }
        let has_rows =
            |view: &View| view.rows().is_some_and(|rows| rows.without(0).layout.is_contiguous());
        let node = Node::new(Op::Linear, inputs, vec![y, self.pre.map(Into::into)]);
        let suits = [Some(self.y), self.pre, self.residual].iter().flatten().all(has_rows);
        suits.then(|| node.with(Linear::new().activation(self.activation)))
    }
}

/// The right side of a matmul as linear's weights, if all the batches share it.
fn matmul_weights(node: &Node, y: &View) -> Option<View> {
    let (a, b) = (node.input(matmul::A)?, node.input(matmul::B)?);
    let is_batch = |axis: &usize| axis + 2 < b.rank();
    let matrix = View { layout: b.layout.keep_axes(|axis| !is_batch(axis)), ..*b };
    let is_shared = b.layout.keep_axes(is_batch).span() == 1;
    let has_same_rows = a.shape().split_last()?.1 == y.shape().split_last()?.1;
    // Kernels of matmul have a way of their own for a single column.
    let suits = is_shared && has_same_rows && a.rows().is_some() && matrix.shape()[1] > 1;
    matrix.transposed().filter(|_| suits)
}
