//! The tensors that an operation keeps for its gradient.

use nn_host::{Dims, Tensor};

/// A tensor's shape, to keep without the tensor.
pub(crate) fn dims(tensor: &Tensor) -> Dims {
    Dims::new(tensor.shape()).unwrap_or_default()
}

/// A tensor, or any nesting of them.
pub(crate) trait Saved: Send + 'static {
    fn each(&self, visit: &mut impl FnMut(&Tensor));

    /// The sum of their write counts. Each only grows, so the sum changes when any one does.
    fn writes(&self) -> u64 {
        let mut sum = 0;
        self.each(&mut |tensor| sum += tensor.write_count());
        sum
    }
}

impl Saved for () {
    fn each(&self, _: &mut impl FnMut(&Tensor)) {}
}

impl Saved for Tensor {
    fn each(&self, visit: &mut impl FnMut(&Tensor)) {
        visit(self);
    }
}

impl<S: Saved> Saved for Option<S> {
    fn each(&self, visit: &mut impl FnMut(&Tensor)) {
        self.iter().for_each(|part| part.each(visit));
    }
}

impl<S: Saved> Saved for Vec<S> {
    fn each(&self, visit: &mut impl FnMut(&Tensor)) {
        self.iter().for_each(|part| part.each(visit));
    }
}

impl<S: Saved, const N: usize> Saved for [S; N] {
    fn each(&self, visit: &mut impl FnMut(&Tensor)) {
        self.iter().for_each(|part| part.each(visit));
    }
}

impl<A: Saved, B: Saved> Saved for (A, B) {
    fn each(&self, visit: &mut impl FnMut(&Tensor)) {
        self.0.each(visit);
        self.1.each(visit);
    }
}
