//! Shapes and axes in whichever integer type the caller has.

use crate::error::error;
use crate::{Dims, MAX_RANK, Result};
use std::ops::RangeFull;

mod sealed {
    pub trait Int: Copy {
        fn saturated(self) -> i64;
    }

    pub trait Ints {
        fn list(self) -> crate::Result<crate::Dims<i64>>;
    }
}

/// An axis or a position: `i32`, `i64`, `isize` or `usize`. Negative ones count from the end.
pub trait Int: sealed::Int {}

/// A shape or a list of axes: an array, slice or `Vec` of [`Int`], or one alone.
///
/// `()` is the shape of rank 0, and `..` stands for all axes.
pub trait Ints: sealed::Ints {}

impl<T: sealed::Int> Int for T {}
impl<T: sealed::Ints> Ints for T {}

macro_rules! ints {
    ($($rust:ty),*) => {$(
        impl sealed::Int for $rust {
            #[inline]
            fn saturated(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }

        impl sealed::Ints for $rust {
            fn list(self) -> Result<Dims<i64>> {
                [self].list()
            }
        }
    )*};
}
ints!(i32, i64, isize, usize);

impl<T: Int> sealed::Ints for &[T] {
    #[inline]
    fn list(self) -> Result<Dims<i64>> {
        Dims::collect(self.iter().map(|value| value.saturated())).ok_or_else(|| {
            error!(Shape, "{} axes are more than the limit of {MAX_RANK}", self.len())
        })
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $rust:ty),*) => {$(
        impl<T: Int, $($generics)*> sealed::Ints for $rust {
            #[inline]
            fn list(self) -> Result<Dims<i64>> {
                self[..].list()
            }
        }
    )*};
}
lists!([const N: usize] [T; N], [const N: usize] &[T; N], [] Vec<T>, [] &Vec<T>);

impl sealed::Ints for () {
    fn list(self) -> Result<Dims<i64>> {
        Ok(Dims::default())
    }
}

impl sealed::Ints for RangeFull {
    fn list(self) -> Result<Dims<i64>> {
        Ok(Dims::default())
    }
}

/// An axis of a tensor of this rank, counted from the front. Rank 0 takes 0 and -1.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    match axis {
        _ if (0..count).contains(&axis) => Ok(axis as usize),
        _ if (-count..0).contains(&axis) => Ok((axis + count) as usize),
        _ => Err(error!(Shape, "axis {axis} is out of range for rank {rank}")),
    }
}

/// A shape with no negative length.
pub(crate) fn lengths(shape: &Dims<i64>) -> Result<Dims> {
    match shape.iter().any(|&len| len < 0) {
        true => Err(error!(Shape, "the shape {shape:?} has a negative length")),
        false => Ok(shape.map(|len| len as usize)),
    }
}
