//! The tensors that an operation keeps for its gradient.

use nn_host::{Dims, Tensor};

/// A tensor's shape, to keep without the tensor.
pub(crate) fn dims(tensor: &Tensor) -> Dims {
    Dims::new(tensor.shape()).unwrap_or_default()
}

/// A tensor, or any nesting of them.
pub(crate) trait Saved: Send + 'static {
    /// The sum of their write counts. Each only grows, so the sum changes when any one does.
    fn writes(&self) -> u64;
}

impl Saved for () {
    fn writes(&self) -> u64 {
        0
    }
}

impl Saved for Tensor {
    fn writes(&self) -> u64 {
        self.write_count()
    }
}

impl<S: Saved> Saved for Option<S> {
    fn writes(&self) -> u64 {
        self.iter().map(S::writes).sum()
    }
}

impl<S: Saved> Saved for Vec<S> {
    fn writes(&self) -> u64 {
        self.iter().map(S::writes).sum()
    }
}

impl<S: Saved, const N: usize> Saved for [S; N] {
    fn writes(&self) -> u64 {
        self.iter().map(S::writes).sum()
    }
}

impl<A: Saved, B: Saved> Saved for (A, B) {
    fn writes(&self) -> u64 {
        self.0.writes() + self.1.writes()
    }
}
