//! Tensors and other libraries' arrays: ndarray by copy, and any host memory without one.

use super::{Seal, unbroadcast};
use crate::error::{ensure, error};
use crate::graph::{note_address, refuse_upload};
use crate::memory::Storage;
use crate::{Backend, DType, Result, Tensor};
use nn_plugin_api::Layout;
#[cfg(feature = "ndarray")]
use {
    crate::Element,
    ndarray::{ArrayBase, ArrayD, Data, Dimension},
};

impl Backend {
    /// A tensor with the shape and elements of an array.
    ///
    /// # Errors
    /// It has more than eight axes, or memory is out.
    #[cfg(feature = "ndarray")]
    pub fn from_ndarray<T: Element, S: Data<Elem = T>, D: Dimension>(
        &self,
        array: &ArrayBase<S, D>,
    ) -> Result<Tensor> {
        match array.as_slice() {
            Some(data) => self.from_slice(data, array.shape()),
            None => {
                let mut data = crate::memory::zeroed(array.len())?;
                data.iter_mut().zip(array).for_each(|(to, from)| *to = *from);
                self.from_slice(&data, array.shape())
            }
        }
    }

    /// A tensor over memory that belongs to someone else, with no copy. `first` is the address of
    /// its first element, and strides count elements. `owner` is dropped, on any thread, with the
    /// last view of it, or at once on an error.
    ///
    /// # Safety
    /// Until `owner` is dropped, all bytes from the first element to the last are initialized and
    /// readable, and its elements are writable unless `read_only`. While a call of this backend
    /// uses the tensor, nothing else writes its elements, nor reads them if the call writes.
    ///
    /// The gaps between its elements stay the owner's, and a call that writes the tensor neither
    /// touches nor borrows them. A call that only reads it borrows them as part of a `&[T]`, though
    /// no result depends on them, so Rust's rules ask that nothing writes them during that call.
    /// What [`Tensor::as_strided`] reaches counts as elements.
    ///
    /// # Errors
    /// The backend does not use host memory, the address is null or misaligned, or the layout
    /// overflows.
    pub unsafe fn import(
        &self,
        first: *mut u8,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        read_only: bool,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor> {
        ensure!(
            self.uses_host_memory(),
            Unsupported,
            "import: backend {:?} does not use host memory",
            self.name()
        );
        refuse_upload()?;
        let layout = Layout::new(shape, strides, 0).ok_or_else(|| {
            error!(Shape, "import: the shape {shape:?} with strides {strides:?} is not valid")
        })?;
        let first = if layout.is_empty() { std::ptr::dangling_mut::<u64>().cast() } else { first };
        ensure!(
            !first.is_null() && first.addr().is_multiple_of(dtype.size()),
            Invalid,
            "import: the address {first:p} is null, or not aligned for {dtype}"
        );
        let bytes = layout.span() * dtype.size();
        let has_gaps = !unbroadcast(&layout).is_dense();
        // SAFETY: the caller's promise, on a backend that uses host memory.
        let storage = unsafe { Storage::imported(self, first, bytes, has_gaps, Box::new(owner)) };
        let tensor = Tensor::new(storage, dtype, &layout);
        Ok(if read_only { tensor.seal(Seal::ReadOnly) } else { tensor })
    }
}

impl Tensor {
    /// An array with its shape and elements. It waits for the device.
    #[cfg(feature = "ndarray")]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?)
            .map_err(|why| error!(Shape, "to_ndarray: {why}"))
    }

    /// The address of its first element, if its backend uses host memory. It is valid while any
    /// view of the storage lives, and must not be used while a call uses the tensor.
    ///
    /// A [recording](crate::graph) in which this gives an address fails, since a replay would miss
    /// what is done there.
    pub fn host_address(&self) -> Option<*mut u8> {
        self.address().inspect(|_| note_address())
    }

    /// The same for the host's own loops.
    pub(crate) fn address(&self) -> Option<*mut u8> {
        let first = self.storage().handle().cast::<u8>().wrapping_add(self.extent().start);
        self.backend().uses_host_memory().then_some(first)
    }
}
