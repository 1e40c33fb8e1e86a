//! The other side of an elementwise operation, and the arithmetic operators.

use crate::Var;
use crate::precision::widen;
use crate::saved::Saved;
use nn_host::{Input, Result, Scalar, Tensor, bf16, f16};
use std::ops::{Add, Div, Mul, Neg, Sub};

/// An operand of an elementwise operation: a [`Var`], a constant [`Tensor`] or a number.
#[derive(Clone, Debug)]
pub struct Operand(Side<Var>);

/// A tensor of either kind, or a number.
#[derive(Clone, Debug)]
pub(super) enum Side<T = Tensor> {
    Tensor(T),
    Number(Scalar),
}

impl Operand {
    pub(super) fn var(&self) -> Option<&Var> {
        match &self.0 {
            Side::Tensor(var) => Some(var),
            Side::Number(_) => None,
        }
    }

    pub(super) fn is_tracked(&self) -> bool {
        self.var().is_some_and(Var::is_tracked)
    }

    pub(super) fn value(&self) -> Side {
        match &self.0 {
            Side::Tensor(var) => Side::Tensor(var.value.clone()),
            Side::Number(number) => Side::Number(*number),
        }
    }
}

impl Side {
    pub(super) fn widen(self) -> Result<Self> {
        match self {
            Self::Tensor(tensor) => widen(tensor).map(Self::Tensor),
            Self::Number(_) => Ok(self),
        }
    }

    /// A number becomes one element beside `like`.
    pub(super) fn to_tensor(&self, like: &Tensor) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor.clone()),
            Self::Number(number) => like.backend().full((), *number, like.dtype()),
        }
    }
}

impl<'a> From<&'a Side> for Input<'a> {
    fn from(side: &'a Side) -> Self {
        match side {
            Side::Tensor(tensor) => tensor.into(),
            Side::Number(number) => (*number).into(),
        }
    }
}

impl Saved for Side {
    fn each(&self, visit: &mut impl FnMut(&Tensor)) {
        if let Self::Tensor(tensor) = self {
            visit(tensor);
        }
    }
}

impl From<Var> for Operand {
    fn from(var: Var) -> Self {
        Self(Side::Tensor(var))
    }
}

impl From<&Var> for Operand {
    fn from(var: &Var) -> Self {
        var.clone().into()
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Var::from(tensor).into()
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Var::from(tensor).into()
    }
}

macro_rules! numbers {
    ($($rust:ty),*) => {$(
        impl From<$rust> for Operand {
            fn from(number: $rust) -> Self {
                Self(Side::Number(number.into()))
            }
        }
    )*};
}
numbers!(Scalar, usize, f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool);

macro_rules! operators {
    ($($name:ident $method:ident $reversed:ident),*) => {$(
        operators!(@each $name $method $reversed: Var, &Var);
    )*};
    (@each $name:ident $method:ident $reversed:ident: $($var:ty),*) => {$(
        impl<R: Into<Operand>> $name<R> for $var {
            type Output = Result<Var>;
            fn $method(self, right: R) -> Result<Var> {
                Var::$method(&self, right)
            }
        }

        impl $name<$var> for f64 {
            type Output = Result<Var>;
            fn $method(self, right: $var) -> Result<Var> {
                Var::$reversed(&right, self)
            }
        }
    )*};
}
operators!(Add add add, Sub sub rsub, Mul mul mul, Div div rdiv);

impl Neg for &Var {
    type Output = Result<Var>;
    fn neg(self) -> Result<Var> {
        Var::neg(self)
    }
}

impl Neg for Var {
    type Output = Result<Var>;
    fn neg(self) -> Result<Var> {
        Var::neg(&self)
    }
}
