//! The workloads' random inputs.

use nn_host::{Backend, DType, Ints, Result, Tensor};
use std::cell::Cell;

/// Makes inputs, each from a seed of its own.
pub struct Data<'a> {
    pub backend: &'a Backend,
    seed: Cell<u64>,
}

impl<'a> Data<'a> {
    pub fn new(backend: &'a Backend) -> Self {
        Self { backend, seed: Cell::new(1) }
    }

    fn next_seed(&self) -> u64 {
        self.seed.replace(self.seed.get() + 1)
    }

    pub fn normal(&self, shape: impl Ints) -> Result<Tensor> {
        self.backend.normal(shape, 0.0, 1.0, self.next_seed())
    }

    pub fn image(&self, shape: [usize; 4]) -> Result<Tensor> {
        self.normal(shape)?.copy_in_order(self.backend.device().image_order)
    }

    pub fn labels(&self, shape: impl Ints, classes: usize) -> Result<Tensor> {
        self.backend.uniform(shape, 0.0, classes as f64, self.next_seed())?.cast(DType::I32)
    }
}
