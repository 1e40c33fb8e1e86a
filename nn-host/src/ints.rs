//! Shapes and axes in whichever integer type the caller has.

use crate::error::error;
use crate::{Dims, MAX_RANK, Result};
use std::ops::RangeFull;

mod sealed {
    pub trait Sealed {
        /// Whether this is `..`, for an operation to which an empty list means no axis.
        const IS_ALL: bool = false;
    }
}

/// An axis or a position: `i32`, `i64`, `isize` or `usize`. Negative ones count from the end.
///
/// It is sealed, as is [`Ints`].
pub trait Int: sealed::Sealed + Copy {
    /// Its value, or `i64::MAX` where it is larger.
    fn as_i64(self) -> i64;
}

/// A shape or a list of axes: an array, slice, `Vec` or [`Dims`] of [`Int`], or one alone.
///
/// `()` is the shape of rank 0, and `..` stands for all axes.
pub trait Ints: sealed::Sealed {
    /// The list as the structs of [`params`](crate::params) hold it. It is empty for `()` and `..`.
    ///
    /// # Errors
    /// It has more than [`MAX_RANK`] entries.
    fn into_dims(self) -> Result<Dims<i64>>;
}

macro_rules! ints {
    ($($rust:ty),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Int for $rust {
            #[inline]
            fn as_i64(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }

        impl Ints for $rust {
            fn into_dims(self) -> Result<Dims<i64>> {
                [self].into_dims()
            }
        }
    )*};
}
ints!(i32, i64, isize, usize);

#[inline]
fn collect<T: Int>(list: &[T]) -> Result<Dims<i64>> {
    Dims::collect(list.iter().map(|value| value.as_i64()))
        .ok_or_else(|| error!(Shape, "{} axes are more than the limit of {MAX_RANK}", list.len()))
}

macro_rules! lists {
    ($([$($generics:tt)*] $rust:ty),*) => {$(
        impl<T: Int, $($generics)*> sealed::Sealed for $rust {}

        impl<T: Int, $($generics)*> Ints for $rust {
            #[inline]
            fn into_dims(self) -> Result<Dims<i64>> {
                collect(&self[..])
            }
        }
    )*};
}
lists!([const N: usize] [T; N], [const N: usize] &[T; N], [] &[T], [] Vec<T>, [] &Vec<T>);
lists!([] Dims<T>, [] &Dims<T>);

macro_rules! empty_lists {
    ($($rust:ty: $is_all:literal),*) => {$(
        impl sealed::Sealed for $rust {
            const IS_ALL: bool = $is_all;
        }

        impl Ints for $rust {
            fn into_dims(self) -> Result<Dims<i64>> {
                Ok(Dims::default())
            }
        }
    )*};
}
empty_lists!((): false, RangeFull: true);

/// The axes that a list names in a tensor of this rank: all for `..`, and none for an empty list.
pub(crate) fn named_axes<I: Ints>(axes: I, rank: usize) -> Result<Dims<i64>> {
    if I::IS_ALL { Vec::from_iter(0..rank).into_dims() } else { axes.into_dims() }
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
