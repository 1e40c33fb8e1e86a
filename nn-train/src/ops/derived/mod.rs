//! The methods of `Tensor` that have no kernel of their own, in the same families as there.
//!
//! Most take their value from `Tensor`'s method and add a gradient. Convolution and pooling are
//! recorded step by step, and `Tensor`'s method gives the words for a bad argument.

mod activations;
mod convolution;
mod copies;
mod losses;
mod masks;
mod pooling;
mod reduce;
mod views;
