//! A tensor that remembers how it was computed.

use crate::flow::Flow;
use crate::graph::{self, Node};
use crate::saved::Saved;
use crate::{ad_enabled, ensure, error, recompute};
use nn_host::{Backend, BlockFormat, DType, Result, Tensor};
use std::fmt;
use std::sync::Arc;

/// A tensor that takes part in autodiff: a parameter, a constant, or a result of other `Var`s.
///
/// Its operations have the names, the meaning and the errors of [`Tensor`]'s. An argument that is a
/// plain tensor gets no gradient. Clones share their value and their gradient.
///
/// ```
/// use nn_train::Var;
///
/// let backend = nn_host::open("cpu")?;
/// let x = Var::parameter(backend.tensor(&[1.0_f32, 2.0])?)?;
/// x.mul(&x)?.sum(..)?.backward()?;
/// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), nn_host::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "no operation of a Var works in place"]
pub struct Var {
    pub(crate) value: Tensor,
    pub(crate) node: Option<Arc<Node>>,
    /// The write count of a result when it was made. A parameter and its views may change.
    pub(crate) writes: Option<u64>,
    /// Where this is the result of relu, the node of its input.
    pub(crate) rectified: Option<Arc<Node>>,
    /// Where this is a quantized weight, the format of the blocks that its value holds.
    pub(crate) format: Option<BlockFormat>,
}

/// A constant.
impl From<Tensor> for Var {
    fn from(value: Tensor) -> Self {
        Self { value, node: None, writes: None, rectified: None, format: None }
    }
}

/// A constant.
impl From<&Tensor> for Var {
    fn from(value: &Tensor) -> Self {
        value.clone().into()
    }
}

impl Var {
    /// A value whose gradient [`backward`](Self::backward) finds. It shares the tensor's storage.
    ///
    /// # Errors
    /// The tensor does not hold floats.
    pub fn parameter(value: Tensor) -> Result<Self> {
        let dtype = value.dtype();
        ensure!(
            dtype.is_float(),
            DType,
            "a parameter must hold floats, not {dtype}. Cast it to f32."
        );
        Ok(Self { node: Some(Node::leaf(&value)), ..value.into() })
    }

    /// Its tensor.
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// Its tensor, letting go of the record.
    #[must_use]
    pub fn into_value(self) -> Tensor {
        self.value
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.value.shape()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.value.dtype()
    }

    /// The backend that holds it.
    pub fn backend(&self) -> &Backend {
        self.value.backend()
    }

    /// Whether it is a parameter that is not [frozen](crate::Module::freeze_matching), or was recorded as
    /// depending on one.
    pub fn requires_grad(&self) -> bool {
        self.node.as_ref().is_some_and(|node| !node.is_frozen())
    }

    /// The same value as a constant, through which no gradient flows. This `Var` stays as it is:
    /// [`Module::freeze_matching`](crate::Module::freeze_matching) changes a parameter wherever it is held.
    #[must_use = "this gives a constant and changes nothing: to freeze a parameter, use Module::freeze_matching"]
    pub fn detach(&self) -> Self {
        Self { format: self.format, ..self.value().into() }
    }

    /// A parameter's gradient: the sum over the backward passes since it was last taken.
    pub fn grad(&self) -> Option<Tensor> {
        self.node.as_ref()?.with_gradient(|gradient| gradient.clone())?
    }

    /// Removes a parameter's gradient, and gives it.
    pub fn take_grad(&self) -> Option<Tensor> {
        self.node.as_ref()?.with_gradient(Option::take)?
    }

    /// Adds the gradient of this one number to that of each parameter that it depends on, and frees
    /// what was saved on the way.
    ///
    /// # Errors
    /// It has several elements or depends on no parameter, a saved tensor was changed in place, or
    /// an earlier pass has used a part of the record. No gradient has changed then.
    pub fn backward(&self) -> Result<()> {
        graph::backward(self.single_root()?, None, 0)
    }

    /// The node of a loss.
    pub(crate) fn single_root(&self) -> Result<&Arc<Node>> {
        ensure!(
            self.value.len() == 1,
            Shape,
            "backward: {:?} is not one number. Reduce it, or use backward_with.",
            self.shape()
        );
        self.root()
    }

    /// [`backward`](Self::backward) for a result of any shape, given the gradient of that result.
    pub fn backward_with(&self, gradient: &Tensor) -> Result<()> {
        let root = self.root()?;
        check_gradient("backward", root, gradient)?;
        graph::backward(root, Some(gradient.clone()), 0)
    }

    fn root(&self) -> Result<&Arc<Node>> {
        self.check_unchanged("backward")?;
        self.node.as_ref().ok_or_else(|| {
            error!(
                Invalid,
                "backward: the value depends on no parameter, or was computed inside no_grad"
            )
        })
    }

    /// An operation with a gradient of your own.
    ///
    /// `value` is its result, computed from the tensors of `inputs` in any way. `backward` gets
    /// the result's gradient and the `saved` tensors, which are checked for changes in place. It
    /// gives the gradient of each input, or `None` for zero.
    ///
    /// ```
    /// use nn_train::Var;
    ///
    /// let backend = nn_host::open("cpu")?;
    /// let x = Var::parameter(backend.tensor(&[0.0_f32])?)?;
    /// let value = x.value().exp()?.log1p()?;
    /// let softplus = Var::custom("softplus", value, [&x], [x.value()], |dy, [x]| {
    ///     Ok([Some(x.sigmoid()?.mul(dy)?)])
    /// })?;
    /// softplus.backward()?;
    /// assert_eq!(x.grad().unwrap().item::<f32>()?, 0.5);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn custom<const INPUTS: usize, const SAVED: usize>(
        name: &'static str,
        value: Tensor,
        inputs: [&Self; INPUTS],
        saved: [&Tensor; SAVED],
        backward: impl FnOnce(&Tensor, [Tensor; SAVED]) -> Result<[Option<Tensor>; INPUTS]>
        + Send
        + 'static,
    ) -> Result<Self> {
        let saved = saved.map(Tensor::clone);
        Self::record(name, value, &inputs.map(Some), saved, move |saved, flow| {
            let gradients = backward(&flow.rounded_dy()?, saved)?;
            for (index, gradient) in gradients.into_iter().enumerate() {
                if let (Some(node), Some(gradient)) = (flow.input(index), gradient) {
                    check_gradient(&format!("input {index} of {name}"), node, &gradient)?;
                    flow.add(index, || Ok(gradient))?;
                }
            }
            Ok(())
        })
    }

    /// Whether an operation on it would be recorded now.
    pub(crate) fn is_tracked(&self) -> bool {
        ad_enabled() && self.requires_grad()
    }

    /// Its tensor, if the gradient of `other` will need that.
    pub(crate) fn saved_for(&self, other: &Self) -> Option<Tensor> {
        other.is_tracked().then(|| self.value.clone())
    }

    fn check_unchanged(&self, user: &str) -> Result<()> {
        match self.node.as_ref().zip(self.writes) {
            Some((node, writes)) if writes != self.value.write_count() => Err(error!(
                Invalid,
                "{user}: the result of {} was changed in place, which its gradient would miss. \
                 Use the operations of Var, which give a new value.",
                node.name()
            )),
            _ => Ok(()),
        }
    }

    /// Makes a result. If it is recorded, `body` later gets `saved`, and the inputs by position.
    pub(crate) fn record<S: Saved>(
        name: &'static str,
        value: Tensor,
        inputs: &[Option<&Self>],
        saved: S,
        body: impl FnOnce(S, &mut Flow) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        recompute::note_read(inputs, &saved);
        let tracked = || inputs.iter().flatten().filter(|input| input.is_tracked());
        if tracked().next().is_none() || !value.dtype().is_float() {
            return Ok(value.into());
        }
        tracked().try_for_each(|input| input.check_unchanged(name))?;
        let writes = match tracked().find(|input| input.value.shares_storage(&value)) {
            Some(base) => base.writes,
            None => Some(value.write_count()),
        };
        let inputs = inputs
            .iter()
            .map(|&input| input.filter(|input| input.is_tracked())?.node.clone())
            .collect();
        let node = Some(Node::derived(name, &value, inputs, saved, body));
        Ok(Self { node, writes, ..value.into() })
    }

    /// Makes a result of this value alone, whose gradient comes from `saved` and [`Flow::dy`].
    pub(crate) fn chain<S: Saved>(
        &self,
        name: &'static str,
        value: Tensor,
        saved: S,
        gradient: impl FnOnce(S, Tensor) -> Result<Tensor> + Send + 'static,
    ) -> Result<Self> {
        Self::record(name, value, &[Some(self)], saved, |saved, flow| {
            let dy = flow.dy()?;
            flow.add(0, || gradient(saved, dy))
        })
    }
}

fn check_gradient(owner: &str, node: &Node, gradient: &Tensor) -> Result<()> {
    let (shape, dtype) = (gradient.shape(), gradient.dtype());
    ensure!(
        *shape == *node.shape,
        Shape,
        "{owner}: the gradient must be {:?}, not {shape:?}",
        node.shape
    );
    ensure!(
        dtype == node.dtype,
        DType,
        "{owner}: the gradient must be {}, not {dtype}",
        node.dtype
    );
    ensure!(
        *gradient.backend() == node.backend,
        Invalid,
        "{owner}: the gradient is on another backend"
    );
    Ok(())
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.node.as_ref().map(|node| node.name());
        let origin = origin.or(self.format.map(BlockFormat::name)).unwrap_or("constant");
        write!(f, "Var({origin}, {:?})", self.value)
    }
}
