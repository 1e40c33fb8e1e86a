//! What one operation's backward step gets, and where it puts its results.
//!
//! A gradient that nothing else refers to is handed on, overwritten or accumulated into, so that a
//! fork in the model costs no pass of its own.

use crate::graph::Node;
use crate::precision::{in_dtype, widen};
use nn_host::{Out, Result, Tensor};
use std::sync::Arc;

/// An input, and its gradient so far.
type Slot = (Arc<Node>, Option<Tensor>);

pub(crate) struct Flow<'a> {
    node: &'a Node,
    upstream: Option<Tensor>,
    /// One for each input, or `None` where it is absent or its gradient is not wanted.
    slots: Vec<Option<Slot>>,
}

/// Whether writing to a tensor can be seen nowhere else.
pub(crate) fn is_owned(tensor: &Tensor) -> bool {
    tensor.is_unique() && tensor.is_writable()
}

/// The sum of two gradients, in the place of one of them if it can be.
pub(crate) fn sum(old: Option<Tensor>, new: Tensor) -> Result<Tensor> {
    let Some(old) = old else { return Ok(new) };
    match (widen(old)?, widen(new)?) {
        (old, new) if is_owned(&old) => old.add_(&new).map(|()| old),
        (old, new) if is_owned(&new) => new.add_(&old).map(|()| new),
        (old, new) => old.add(&new),
    }
}

/// Sums a gradient over the axes along which an input of this shape was broadcast.
fn unbroadcast(gradient: Tensor, shape: &[usize]) -> Result<Tensor> {
    if gradient.shape() == shape {
        return Ok(gradient);
    }
    let extra = gradient.rank().saturating_sub(shape.len());
    let repeated =
        |&axis: &usize| gradient.shape()[axis] != 1 && (axis < extra || shape[axis - extra] == 1);
    let axes: Vec<usize> = (0..gradient.rank()).filter(repeated).collect();
    let summed = if axes.is_empty() { gradient } else { widen(gradient)?.sum_keepdim(axes)? };
    summed.view(shape)
}

impl<'a> Flow<'a> {
    pub fn new(node: &'a Node, upstream: Option<Tensor>, slots: Vec<Option<Slot>>) -> Self {
        Self { node, upstream, slots }
    }

    /// Takes the result's gradient, or `None` at the root, where it is all ones.
    pub fn upstream(&mut self) -> Option<Tensor> {
        self.upstream.take()
    }

    /// Takes the result's gradient. That of a 16-bit result may be f32.
    pub fn dy(&mut self) -> Result<Tensor> {
        let Node { backend, shape, dtype, .. } = self.node;
        self.upstream().map_or_else(|| backend.ones(&shape[..], *dtype), Ok)
    }

    /// Takes it in the result's own dtype, for a kernel that has other operands of that dtype.
    pub fn rounded_dy(&mut self) -> Result<Tensor> {
        in_dtype(self.dy()?, self.node.dtype)
    }

    /// Whether a tensor has the result's shape and dtype.
    pub fn is_of(&self, tensor: &Tensor) -> bool {
        (tensor.shape(), tensor.dtype()) == (&self.node.shape[..], self.node.dtype)
    }

    /// An input, if its gradient is wanted.
    pub fn input(&self, input: usize) -> Option<&Node> {
        self.slots.get(input)?.as_ref().map(|(node, _)| &**node)
    }

    /// Adds to an input's gradient, if that is wanted. It may still have the broadcast shape.
    pub fn add(&mut self, input: usize, gradient: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        if let Some(Some((node, total))) = self.slots.get_mut(input) {
            *total = Some(sum(total.take(), unbroadcast(gradient()?, &node.shape)?)?);
        }
        Ok(())
    }

    /// Lets `body` add dy to parts of the only input's gradient, which starts as zeros. It gets that
    /// gradient and dy, in one dtype.
    pub fn add_to_parts(
        &mut self,
        dy: Tensor,
        body: impl FnOnce(&Tensor, &Tensor) -> Result<()>,
    ) -> Result<()> {
        if let Some(Some((node, total))) = self.slots.first_mut() {
            let start = match total.take().map(widen).transpose()? {
                Some(old) if is_owned(&old) => old,
                Some(old) => old.copy()?,
                None => node.backend.zeros(&node.shape[..], dy.dtype())?,
            };
            let dy = in_dtype(dy, start.dtype())?;
            body(total.insert(start), &dy)?;
        }
        Ok(())
    }

    /// Runs a kernel whose outputs are the gradients of these inputs, skipping those that are not
    /// wanted and accumulating into those that have begun, unless it would sum in 16 bits.
    pub fn fused<const N: usize>(
        &mut self,
        inputs: [Option<usize>; N],
        kernel: impl FnOnce([Out; N]) -> Result<[Option<Tensor>; N]>,
    ) -> Result<()> {
        let outputs = inputs.map(|input| match input.and_then(|input| self.slots.get(input)) {
            Some(Some((node, Some(total)))) if is_owned(total) && !node.dtype.is_half() => {
                Out::Accumulate(total, 1.0)
            }
            Some(Some(_)) => Out::New,
            _ => Out::Skip,
        });
        let is_new = outputs.map(|output| matches!(output, Out::New));
        for (index, result) in kernel(outputs)?.into_iter().enumerate() {
            if let (true, Some(input), Some(result)) = (is_new[index], inputs[index], result) {
                self.add(input, || Ok(result))?;
            }
        }
        Ok(())
    }

    /// [`fused`](Self::fused) for the usual kernel, which gives those of the first three inputs.
    pub fn first_three(
        &mut self,
        kernel: impl FnOnce([Out; 3]) -> Result<[Option<Tensor>; 3]>,
    ) -> Result<()> {
        self.fused([Some(0), Some(1), Some(2)], kernel)
    }

    /// Each input that has a gradient.
    pub fn finish(self) -> impl Iterator<Item = (Arc<Node>, Tensor)> + use<> {
        self.slots.into_iter().flatten().filter_map(|(node, total)| Some((node, total?)))
    }
}
