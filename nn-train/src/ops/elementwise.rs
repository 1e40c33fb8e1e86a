//! Functions of one element from each operand.

use super::Operand;
use super::operand::Side;
use crate::Var;
use crate::flow::is_owned;
use crate::precision::{in_dtype, widen};
use nn_host::params::ActivationBackward;
use nn_host::{Activation, DType, Op, Out, Result, Scalar, Tensor};
use std::f64::consts::FRAC_2_SQRT_PI;

/// Each entry names what is saved, the input `x` or the result `y`, and gives the slope from that.
macro_rules! unary {
    ($($(#[doc = $doc:literal])* $name:ident: $which:ident |$saved:ident| $slope:expr;)*) => {
        /// Functions of one element.
        impl Var {$(
            $(#[doc = $doc])*
            pub fn $name(&self) -> Result<Var> {
                let y = self.value.$name()?;
                let saved = unary!(@$which self, y, $name);
                self.chain(stringify!($name), y, saved, |saved, dy| {
                    let $saved = widen(saved)?;
                    times($slope?, &widen(dy)?)
                })
            }
        )*}
    };
    (@x $x:ident, $y:ident, $name:ident) => { $x.value.clone() };
    (@y $x:ident, $y:ident, $name:ident) => { $x.unrounded(&$y, Tensor::$name)? };
}

/// The product, in the place of the first factor if nothing else refers to that.
pub(super) fn times(first: Tensor, second: &Tensor) -> Result<Tensor> {
    if is_owned(&first) { first.mul_(second).map(|()| first) } else { first.mul(second) }
}

unary! {
    /// The magnitude. Its slope at 0 is 0.
    abs: x |x| x.sign();
    /// The square root.
    sqrt: y |y| y.rdiv(0.5);
    /// `1 / sqrt(x)`.
    rsqrt: y |y| y.mul(&y)?.mul(&y)?.mul(-0.5);
    /// e to the power x.
    exp: y |y| Result::<Tensor>::Ok(y);
    /// The natural logarithm.
    log: x |x| x.rdiv(1);
    /// `log(1 + x)`, accurate near 0.
    log1p: x |x| x.add(1)?.rdiv(1);
    /// The sine.
    sin: x |x| x.cos();
    /// The cosine.
    cos: x |x| x.sin()?.neg();
    /// The arc tangent.
    atan: x |x| x.mul(&x)?.add(1)?.rdiv(1);
    /// The error function.
    erf: x |x| x.mul(&x)?.neg()?.exp()?.mul(FRAC_2_SQRT_PI);
}

macro_rules! steps {
    ($($(#[doc = $doc:literal])* $name:ident;)*) => {
        /// Step functions, whose gradient is zero.
        impl Var {$(
            $(#[doc = $doc])*
            pub fn $name(&self) -> Result<Var> {
                self.chain(stringify!($name), self.value.$name()?, (), |(), dy| dy.zeros_like())
            }
        )*}
    };
}

steps! {
    /// -1, 0 or 1.
    sign;
    /// Rounds down.
    floor;
    /// Rounds up.
    ceil;
    /// Rounds to the nearest integer, and halves to the even one.
    round;
}

macro_rules! activations {
    ($($(#[doc = $doc:literal])* $name:ident $kind:ident;)*) => {
        /// Activations. The products and batch norm can apply them in the same pass.
        impl Var {$(
            $(#[doc = $doc])*
            pub fn $name(&self) -> Result<Var> {
                self.activate(Activation::$kind)
            }
        )*}
    };
}

activations! {
    /// `max(x, 0)`.
    relu Relu;
    /// x kept within 0 and 6.
    relu6 Relu6;
    /// The hyperbolic tangent.
    tanh Tanh;
    /// `1 / (1 + exp(-x))`.
    sigmoid Sigmoid;
    /// `x * sigmoid(x)`.
    silu Silu;
    /// The exact GELU.
    gelu Gelu;
    /// The tanh approximation of GELU.
    gelu_tanh GeluTanh;
    /// `x * relu6(x + 3) / 6`.
    hardswish Hardswish;
    /// `relu6(x + 3) / 6`.
    hardsigmoid Hardsigmoid;
}

/// Whether an activation's gradient needs the value before it. A 16-bit tanh or sigmoid reaches its
/// limit, and so hides its slope, long before that slope is too small to count.
pub(super) fn needs_input(kind: Activation, dtype: DType) -> bool {
    kind.saves_input()
        || (dtype.is_half() && matches!(kind, Activation::Tanh | Activation::Sigmoid))
}

/// The gradient of an activation's input, in the place of dy if it can be.
pub(super) fn through_activation(saved: Tensor, dy: Tensor, kind: Activation) -> Result<Tensor> {
    // Slopes of 0 and 1 round nothing.
    let is_exact = matches!(kind, Activation::Relu | Activation::Relu6);
    let dy = if is_exact { dy } else { widen(dy)? };
    let saved = in_dtype(saved, dy.dtype())?;
    let out = if is_owned(&dy) { Out::Into(&dy) } else { Out::New };
    let call = dy.backend().call(Op::ActivationBackward).inputs([&saved, &dy]);
    call.params(ActivationBackward::new(kind)).output(out).tensor()
}

/// Arithmetic and choices. `other` is a `Var`, a tensor or a number, and broadcasts.
impl Var {
    /// An activation that is chosen at run time.
    pub fn activate(&self, kind: Activation) -> Result<Var> {
        if kind == Activation::Identity {
            return Ok(self.clone());
        }
        self.activated(self.value.activate(kind)?, kind)
    }

    /// Records that `y` is the activation of this value. After a fused kernel, this value is `y`
    /// itself unless the activation [`needs_input`].
    pub(super) fn activated(&self, y: Tensor, kind: Activation) -> Result<Var> {
        if kind == Activation::Identity {
            return Ok(self.clone());
        }
        let saved = if kind.saves_input() {
            self.value.clone()
        } else if needs_input(kind, self.dtype()) {
            self.unrounded(&y, |x| x.activate(kind))?
        } else {
            y.clone()
        };
        let gradient = move |saved, dy| through_activation(saved, dy, kind);
        let mut result = self.chain(kind.name(), y, saved, gradient)?;
        if kind == Activation::Relu && result.requires_grad() {
            result.rectified.clone_from(&self.node);
        }
        Ok(result)
    }

    /// Finishes a kernel that applies `fused(kind)`, so that the result has the activation `kind`.
    pub(super) fn after_fused(self, fused: Activation, kind: Activation) -> Result<Var> {
        if fused == kind { self.activated(self.value.clone(), kind) } else { self.activate(kind) }
    }

    /// `-x`.
    pub fn neg(&self) -> Result<Var> {
        self.chain("neg", self.value.neg()?, (), |(), dy| dy.neg())
    }

    /// Each element kept within two bounds. The gradient passes at the bounds themselves.
    pub fn clamp(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result<Var> {
        let y = self.value.clamp(min, max)?;
        self.chain("clamp", y.clone(), [self.value.clone(), y], |[x, y], dy| {
            x.eq(&y)?.where_cond(&dy, 0)
        })
    }

    /// The sum.
    pub fn add(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        let y = self.value.add(&other.value())?;
        Var::record("add", y, &[Some(self), other.var()], (), |(), flow| {
            let dy = flow.dy()?;
            flow.add(1, || Ok(dy.clone()))?;
            flow.add(0, || Ok(dy))
        })
    }

    /// The difference.
    pub fn sub(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        difference(self.value.sub(&other.value())?, [Some(self), other.var()])
    }

    /// [`sub`](Self::sub) with `other` on the left.
    pub fn rsub(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        difference(self.value.rsub(&other.value())?, [other.var(), Some(self)])
    }

    /// The product.
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Var> {
        let (a, b) = (Operand::from(self), other.into());
        let y = self.value.mul(&b.value())?;
        let saved = [a.is_tracked().then(|| b.value()), b.is_tracked().then(|| a.value())];
        Var::record("mul", y, &[a.var(), b.var()], saved, |factors, flow| {
            let dy = widen(flow.dy()?)?;
            for (input, factor) in factors.into_iter().enumerate() {
                let Some(factor) = factor else { continue };
                flow.add(input, || dy.mul(&factor.widen()?))?;
            }
            Ok(())
        })
    }

    /// The quotient.
    pub fn div(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        quotient(self.value.div(&other.value())?, &self.into(), &other)
    }

    /// [`div`](Self::div) with `other` on the left.
    pub fn rdiv(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        quotient(self.value.rdiv(&other.value())?, &other, &self.into())
    }

    /// This to the power `other`.
    pub fn pow(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        power(self.value.pow(&other.value())?, &self.into(), &other)
    }

    /// [`pow`](Self::pow) with `other` on the left.
    pub fn rpow(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        power(self.value.rpow(&other.value())?, &other, &self.into())
    }

    /// The smaller one. Equal elements get half of the gradient each.
    pub fn minimum(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        self.extreme("minimum", self.value.minimum(&other.value())?, &other)
    }

    /// The larger one. Equal elements get half of the gradient each.
    pub fn maximum(&self, other: impl Into<Operand>) -> Result<Var> {
        let other = other.into();
        self.extreme("maximum", self.value.maximum(&other.value())?, &other)
    }

    fn extreme(&self, name: &'static str, y: Tensor, other: &Operand) -> Result<Var> {
        let saved = ([self.value.clone(), y.clone()], other.value());
        Var::record(name, y, &[Some(self), other.var()], saved, |([a, y], b), flow| {
            let dy = widen(flow.dy()?)?;
            let share = a.eq(&b)?.where_cond(&dy.mul(0.5)?, &dy)?;
            flow.add(0, || y.eq(&a)?.where_cond(&share, 0))?;
            flow.add(1, || y.eq(&b)?.where_cond(&share, 0))
        })
    }

    /// `a` where the bool condition is true, and otherwise `b`. One of them may be a number.
    #[doc(alias = "where")]
    pub fn where_cond(
        condition: &Tensor,
        a: impl Into<Operand>,
        b: impl Into<Operand>,
    ) -> Result<Var> {
        let (a, b) = (a.into(), b.into());
        let y = condition.where_cond(&a.value(), &b.value())?;
        Var::record("where", y, &[a.var(), b.var()], condition.clone(), |condition, flow| {
            let dy = flow.dy()?;
            flow.add(0, || condition.where_cond(&dy, 0))?;
            flow.add(1, || condition.where_cond(0, &dy))
        })
    }

    /// This with `value` wherever the bool mask is true.
    pub fn masked_fill(&self, mask: &Tensor, value: impl Into<Scalar>) -> Result<Var> {
        let y = self.value.masked_fill(mask, value)?;
        self.chain("masked_fill", y, mask.clone(), |mask, dy| dy.masked_fill(&mask, 0))
    }
}

fn difference(y: Tensor, inputs: [Option<&Var>; 2]) -> Result<Var> {
    Var::record("sub", y, &inputs, (), |(), flow| {
        let dy = flow.dy()?;
        flow.add(1, || dy.neg())?;
        flow.add(0, || Ok(dy))
    })
}

fn quotient(y: Tensor, a: &Operand, b: &Operand) -> Result<Var> {
    let divisor = b.var().filter(|b| b.is_tracked());
    let unrounded = |b: &Var| b.unrounded(&y, |b| b.rdiv(&a.value().widen()?));
    let saved = (b.value(), divisor.map(unrounded).transpose()?);
    Var::record("div", y, &[a.var(), b.var()], saved, |(b, y), flow| {
        let da = widen(flow.dy()?)?.div(&b.widen()?)?;
        y.iter().try_for_each(|y| flow.add(1, || times(y.neg()?, &da)))?;
        flow.add(0, || Ok(da))
    })
}

/// As in PyTorch, an exponent of 0 gives the base no gradient, and a base of 0 gives none to an
/// exponent that is not negative.
fn power(y: Tensor, a: &Operand, b: &Operand) -> Result<Var> {
    let saved = ([a.value(), b.value()], y.clone());
    Var::record("pow", y, &[a.var(), b.var()], saved, |([a, b], y), flow| {
        let dy = widen(flow.dy()?)?;
        let a = a.widen()?.to_tensor(&dy)?;
        let b = b.widen()?;
        flow.add(0, || match &b {
            Side::Number(b) if b.to_f64() == 0.0 => dy.zeros_like(),
            Side::Number(b) => times(a.pow(b.to_f64() - 1.0)?.mul(*b)?, &dy),
            Side::Tensor(b) => times(a.pow(&b.sub(1)?)?.mul(b)?.masked_fill(&b.eq(0)?, 0)?, &dy),
        })?;
        flow.add(1, || {
            let y = if y.dtype().is_half() { a.pow(&b)? } else { y };
            let flat = a.eq(0)?.mul(&b.to_tensor(&dy)?.ge(0)?)?;
            times(y.mul(&a.log()?)?.masked_fill(&flat, 0)?, &dy)
        })
    })
}
