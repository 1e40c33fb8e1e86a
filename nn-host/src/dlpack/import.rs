//! A producer's tensor as one of ours: shared, or copied to any backend.

use super::{CPU, Managed, READ_ONLY, View, encoding};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::memory::zeroed;
use crate::tensor::unbroadcast;
use crate::{Backend, DType, Dims, Ints, MAX_RANK, Result, Tensor, ints};
use nn_plugin_api::Layout;
use std::slice;
use std::sync::{Arc, OnceLock};

/// The device types whose memory the processor can use: its own, and that pinned by CUDA or ROCm.
const HOST_DEVICES: [i32; 3] = [CPU, 3, 11];

/// Calls the deleter of an import that has succeeded. Until then it is empty.
#[derive(Default)]
struct Owner(OnceLock<Managed>);

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the struct is ours until its deleter is called, which happens only here.
        self.0.get().inspect(|managed| unsafe { managed.delete() });
    }
}

/// What a producer's struct says, checked.
struct Foreign {
    first: *mut u8,
    dtype: DType,
    shape: Dims,
    strides: Dims<i64>,
    read_only: bool,
}

impl View {
    fn dtype(&self) -> Result<DType> {
        let Self { code, bits, lanes, .. } = *self;
        let found = DType::ALL.iter().find(|&&dtype| encoding(dtype) == (code, bits) && lanes == 1);
        found.copied().ok_or_else(|| {
            error!(Unsupported, "no dtype has DLPack's code {code}, {bits} bits and {lanes} lanes")
        })
    }

    /// # Safety
    /// The shape and the strides are null, or have `rank` entries.
    unsafe fn axes(&self) -> Result<(Dims, Dims<i64>)> {
        let rank = self.rank as usize;
        ensure!(rank <= MAX_RANK, Invalid, "the rank is {}, and the limit {MAX_RANK}", self.rank);
        ensure!(rank == 0 || !self.shape.is_null(), Invalid, "shape is NULL");
        // SAFETY: the caller's promise.
        let list =
            |at: *const i64| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, rank) });
        let shape = ints::lengths(&list(self.shape).unwrap_or_default().into_dims()?)
            .map_err(|error| error!(Invalid, "{error}"))?;
        let mut strides = match list(self.strides) {
            Some(strides) => strides.into_dims()?,
            None => packed(&shape)?.strides().into_dims()?,
        };
        // Producers put anything on an axis that is never stepped along.
        for axis in (0..rank).filter(|&axis| shape[axis] == 1 || shape.contains(&0)) {
            strides[axis] = 0;
        }
        Ok((shape, strides))
    }
}

impl Managed {
    /// # Safety
    /// It is what DLPack asks of a producer.
    unsafe fn read(self) -> Result<Foreign> {
        // SAFETY: the caller's promise. Every version starts with its major, which says whether
        // the rest is laid out as here.
        let (view, flags) = unsafe {
            match self {
                Self::Legacy(at) => (&at.as_ref().view, 0),
                Self::Versioned(at) => {
                    let major = at.cast::<u32>().read();
                    ensure!(major == 1, Unsupported, "it is DLPack {major}, and nn reads DLPack 1");
                    (&at.as_ref().view, at.as_ref().flags)
                }
            }
        };
        let device = view.device_type;
        ensure!(
            HOST_DEVICES.contains(&device),
            Unsupported,
            "device type {device} is not host memory"
        );
        let dtype = view.dtype()?;
        // SAFETY: DLPack's rule for the two arrays.
        let (shape, strides) = unsafe { view.axes() }?;
        let offset = if view.data.is_null() { 0 } else { view.byte_offset as usize };
        let first = view.data.wrapping_add(offset);
        Ok(Foreign { first, dtype, shape, strides, read_only: flags & READ_ONLY != 0 })
    }

    /// A tensor over its memory, which deletes it with its last view. After an error it is still
    /// the caller's.
    ///
    /// # Safety
    /// It is what DLPack asks of a producer, and its memory is used as [`Backend::import`] asks.
    pub unsafe fn share(self, backend: &Backend) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        let Foreign { first, dtype, shape, strides, read_only } = unsafe { self.read() }?;
        ensure!(
            strides.iter().all(|&stride| stride >= 0),
            Unsupported,
            "the strides {strides:?} are negative. Import a copy, and copy back what is written to it."
        );
        let strides = strides.map(|stride| stride as usize);
        let owner = Arc::new(Owner::default());
        // SAFETY: the producer keeps the memory until the deleter runs.
        let tensor =
            unsafe { backend.import(first, dtype, &shape, &strides, read_only, owner.clone()) }?;
        owner.0.get_or_init(|| self);
        Ok(tensor)
    }

    /// A copy on any backend, in the same stride order. What it only repeats is copied once. It
    /// stays the caller's.
    ///
    /// # Safety
    /// It is what DLPack asks of a producer, and nothing writes its elements meanwhile.
    pub unsafe fn copy_to(self, backend: &Backend) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        let Foreign { first, dtype, shape, strides, .. } = unsafe { self.read() }?;
        let forward = strides.map(|stride| stride.unsigned_abs() as usize);
        let layout = Layout::new(&shape, &forward, 0).ok_or_else(|| {
            error!(Shape, "the shape {shape:?} with strides {strides:?} is not valid")
        })?;
        if layout.is_empty() {
            return backend.empty(shape, dtype);
        }
        ensure!(!first.is_null(), Invalid, "data is NULL");
        let size = dtype.size();
        let reversed: Vec<usize> = (0..shape.len()).filter(|&axis| strides[axis] < 0).collect();
        let before: usize = reversed.iter().map(|&axis| (shape[axis] - 1) * forward[axis]).sum();
        // SAFETY: these are the bytes from its lowest element to its highest.
        let bytes =
            unsafe { slice::from_raw_parts(first.sub(before * size), layout.span() * size) };
        let copy = upload(backend, bytes, dtype, &unbroadcast(&layout))?;
        if reversed.is_empty() { copy } else { copy.flip(reversed)? }.expand(shape)
    }
}

/// A dense tensor, in the same stride order, of the elements that a layout picks from some bytes.
fn upload(backend: &Backend, bytes: &[u8], dtype: DType, layout: &Layout) -> Result<Tensor> {
    let order = layout.stride_order();
    let sorted = layout.permute(&order).unwrap_or(*layout);
    let tensor = if sorted.is_contiguous() {
        backend.from_bytes(bytes, dtype, sorted.shape())?
    } else {
        let size = dtype.size();
        let mut gathered = zeroed::<u8>(sorted.len() * size)?;
        for (element, at) in gathered.chunks_exact_mut(size).zip(sorted.offsets()) {
            element.copy_from_slice(&bytes[at * size..][..size]);
        }
        backend.from_bytes(&gathered, dtype, sorted.shape())?
    };
    let mut back = order;
    order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
    tensor.permute(back)
}
