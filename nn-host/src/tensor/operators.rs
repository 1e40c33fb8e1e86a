//! Arithmetic operators. Each gives a `Result`: `((&a * 2.0)? + &b)?`.

use crate::{Input, Op, Result, Tensor};
use std::ops::{Add, Div, Mul, Neg, Sub};

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        operators!(@left $name $method: Tensor, &Tensor);
        // One float type and one integer type, so that a bare literal on the left has a type.
        operators!(@scalar $name $method: f64, i64);
    )*};
    (@left $name:ident $method:ident: $($left:ty),*) => {$(
        impl<'a, R: Into<Input<'a>>> $name<R> for $left {
            type Output = Result<Tensor>;
            #[inline]
            fn $method(self, right: R) -> Result<Tensor> {
                Tensor::$method(&self, right)
            }
        }

        impl $name<Tensor> for $left {
            type Output = Result<Tensor>;
            #[inline]
            fn $method(self, right: Tensor) -> Result<Tensor> {
                Tensor::$method(&self, &right)
            }
        }
    )*};
    (@scalar $name:ident $method:ident: $($left:ty),*) => {$(
        impl $name<&Tensor> for $left {
            type Output = Result<Tensor>;
            fn $method(self, right: &Tensor) -> Result<Tensor> {
                right.apply(Op::$name, &[self.into(), right.into()])
            }
        }

        impl $name<Tensor> for $left {
            type Output = Result<Tensor>;
            fn $method(self, right: Tensor) -> Result<Tensor> {
                self.$method(&right)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Tensor {
    type Output = Result<Tensor>;
    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}

impl Neg for Tensor {
    type Output = Result<Tensor>;
    fn neg(self) -> Result<Tensor> {
        Tensor::neg(&self)
    }
}
