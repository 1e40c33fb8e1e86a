//! Read-only tensors that several backends use at once.
//!
//! Each backend has a lock of its own, so nothing orders a write on one with a read on another.
//! Memory is therefore shared only once nothing can write it any more: its storage is taken out of
//! the `Arc` that tensors and graphs knew it by, and from then on every tensor over it is sealed.

use super::Seal;
use crate::graph::refuse_upload;
use crate::memory::Storage;
use crate::{Backend, Result, Tensor};
use std::sync::Arc;

/// Elements that never change again, such as the weights of a model that is being served.
///
/// Calls on one backend take turns, so threads that are to run at once each open their own. This
/// gives them all the same memory.
///
/// ```
/// # use nn_host::{Result, open};
/// let weights = open("cpu")?.tensor(&[[1.0_f32, 2.0], [3.0, 4.0]])?.into_shared()?;
/// let serve = || -> Result<Vec<f32>> {
///     let backend = open("cpu")?;
///     backend.tensor(&[[1.0_f32, 1.0]])?.matmul(&weights.on(&backend)?)?.to_vec()
/// };
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert_eq!(serve().unwrap(), [4.0, 6.0]));
///     }
/// });
/// # Ok::<(), nn_host::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedTensor(Tensor);

impl Tensor {
    /// Gives up writing it, so that other backends can read it where it lies.
    ///
    /// If it [is unique](Self::is_unique), its memory is taken over, and a graph that used it finds
    /// it dropped. Otherwise something else could still write there, so it is copied once.
    ///
    /// # Errors
    /// This thread is recording a graph, or memory is out.
    pub fn into_shared(self) -> Result<SharedTensor> {
        refuse_upload()?;
        let Self { storage, layout, dtype, .. } = self;
        let taken = if storage.is_imported() { Err(storage) } else { Arc::try_unwrap(storage) };
        let own = match taken {
            Ok(storage) => Self::new(Arc::new(storage), dtype, &layout),
            Err(storage) => Self::new(storage, dtype, &layout).map_distinct(Self::copy)?,
        };
        Ok(SharedTensor(own.seal(Seal::Shared)))
    }
}

impl SharedTensor {
    /// A read-only tensor of these elements. There is no copy on the backend that they came from,
    /// which goes on counting their memory, nor between backends that
    /// [use host memory](Backend::uses_host_memory).
    ///
    /// # Errors
    /// This thread is recording a graph, or a copy fails.
    pub fn on(&self, backend: &Backend) -> Result<Tensor> {
        refuse_upload()?;
        let Self(tensor) = self;
        if backend == tensor.backend() {
            return Ok(tensor.clone());
        }
        if !(backend.uses_host_memory() && tensor.backend().uses_host_memory()) {
            return Ok(tensor.to_backend(backend)?.seal(Seal::Shared));
        }
        let owner = tensor.storage().clone();
        let (start, bytes) = (owner.handle().cast(), owner.bytes());
        // SAFETY: both use host memory, and the owner keeps these bytes, which nothing writes.
        let storage = unsafe { Storage::imported(backend, start, bytes, false, Box::new(owner)) };
        Ok(Tensor { storage, ..*tensor })
    }
}
