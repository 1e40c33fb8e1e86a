//! Host memory shared with other libraries through DLPack 1.

use crate::backends::{Device, opened};
use crate::error::{Status, invalid, release, unsupported};
use crate::pointers::{Count, Items, New, present};
use crate::tensors::{In, Made, padded};
use nn_host::graph::is_recording;
use nn_host::{Backend, DType, MAX_RANK, Result, Tensor};
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

const READ_ONLY: u64 = 1;
const CPU: i32 = 1;
/// The device types whose memory the processor can use: its own, and that pinned by CUDA or ROCm.
const HOST_DEVICES: [i32; 3] = [CPU, 3, 11];

/// `DLManagedTensorVersioned`, with the structs in it written out.
#[repr(C)]
struct Managed {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
    flags: u64,
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// DLPack's type code and bits.
fn encoding(dtype: DType) -> (u8, u8) {
    let code = match (dtype, dtype.integer_range()) {
        (DType::Bool, _) => 6,
        (DType::Bf16, _) => 4,
        (_, None) => 2,
        (_, Some((0, _))) => 1,
        _ => 0,
    };
    (code, 8 * dtype.size() as u8)
}

/// Calls the deleter of an import that has succeeded. Until then it holds null.
#[derive(Default)]
struct Owner(AtomicPtr<Managed>);

impl Drop for Owner {
    fn drop(&mut self) {
        let managed = *self.0.get_mut();
        // SAFETY: the struct is ours until its deleter is called, which happens only here.
        unsafe {
            if let Some(deleter) = managed.as_ref().and_then(|managed| managed.deleter) {
                deleter(managed);
            }
        }
    }
}

impl Managed {
    fn dtype(&self) -> Result<DType> {
        let Self { code, bits, lanes, .. } = *self;
        let found = DType::ALL.iter().find(|&&dtype| encoding(dtype) == (code, bits) && lanes == 1);
        let unknown =
            || format!("no dtype has DLPack's code {code}, {bits} bits and {lanes} lanes");
        found.copied().ok_or_else(|| unsupported(unknown()))
    }

    /// # Safety
    /// The shape, and the strides unless they are null, have `rank` entries.
    unsafe fn layout(&self) -> Result<(Vec<usize>, Vec<usize>)> {
        // SAFETY: the caller's promise.
        let (shape, strides, rank) = unsafe {
            (Items::new(self.shape), Items::new(self.strides), Count::new(self.rank as usize))
        };
        let shape = shape.sizes("shape", rank)?;
        let strides = strides.optional("strides", rank)?;
        let stride = |axis: usize| {
            match strides.get(axis) {
            // Producers put anything on an axis that is never stepped along.
            _ if shape[axis] == 1 || shape.contains(&0) => Ok(0),
            Some(&stride) => usize::try_from(stride).map_err(|_| {
                unsupported(format!("the strides {strides:?} are negative. Import a copy, and copy back what is written to it."))
            }),
            None => Ok(shape[axis + 1..].iter().fold(1_usize, |all, &len| all.saturating_mul(len))),
        }
        };
        let strides = (0..shape.len()).map(stride).collect::<Result<_>>()?;
        Ok((shape, strides))
    }
}

/// # Safety
/// `pointer` is what DLPack asks of a producer.
unsafe fn import(backend: &Backend, pointer: NonNull<Managed>) -> Result<Tensor> {
    // SAFETY: every version starts with its major, which says whether the rest is laid out as here.
    let managed = match unsafe { pointer.cast::<u32>().read() } {
        // SAFETY: it is version 1.
        1 => unsafe { pointer.as_ref() },
        major => {
            return Err(unsupported(format!("it is DLPack {major}, and libnn reads DLPack 1")));
        }
    };
    if !HOST_DEVICES.contains(&managed.device_type) {
        return Err(unsupported(format!("device type {} is not host memory", managed.device_type)));
    }
    // SAFETY: DLPack's rule for the two arrays.
    let (dtype, (shape, strides)) = (managed.dtype()?, unsafe { managed.layout() }?);
    let offset = if managed.data.is_null() { 0 } else { managed.byte_offset as usize };
    let (first, read_only) = (managed.data.wrapping_add(offset), managed.flags & READ_ONLY != 0);
    let owner = Arc::new(Owner::default());
    // SAFETY: the producer keeps the memory until the deleter runs, and nn.h forbids it to race.
    let tensor =
        unsafe { backend.import(first, dtype, &shape, &strides, read_only, owner.clone()) }?;
    owner.0.store(pointer.as_ptr(), Ordering::Release);
    Ok(tensor)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nn_from_dlpack(
    backend: Device,
    managed: Option<NonNull<Managed>>,
    tensor: Made,
) -> Status {
    // SAFETY: the header asks for a DLPack tensor.
    tensor.make("nn_from_dlpack", || unsafe {
        import(opened(backend)?, present("managed", managed)?)
    })
}

/// What an export points to. The consumer sees only its first field.
#[repr(C)]
struct Export {
    managed: Managed,
    /// The shape and the strides, in an allocation of their own that does not move with this one.
    axes: Vec<[i64; MAX_RANK]>,
    tensor: Tensor,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: this deleter is only in a boxed `Export`, and DLPack has it called once.
    let export =
        NonNull::new(managed).map(|at| unsafe { Box::from_raw(at.cast::<Export>().as_ptr()) });
    release("a DLPack deleter", export);
}

#[unsafe(no_mangle)]
extern "C" fn nn_to_dlpack(tensor: In, export: New<Export>) -> Status {
    export.make("nn_to_dlpack", || {
        let tensor = present("tensor", tensor)?.clone();
        if is_recording() {
            return Err(invalid(
                "a tensor cannot be exported while recording: a replay would miss what the other \
                 library does. Make it an output, and export that after each run.",
            ));
        }
        let Some(first) = tensor.host_address() else {
            let name = tensor.backend().name();
            return Err(unsupported(format!(
                "backend {name:?} does not use host memory. Export a copy from nn_tensor_to, and copy \
                 back what is written to it."
            )));
        };
        let (axes, (code, bits)) =
            (vec![padded(tensor.shape()), padded(tensor.strides())], encoding(tensor.dtype()));
        let managed = Managed {
            major: 1,
            minor: 0,
            context: null_mut(),
            deleter: Some(delete),
            flags: if tensor.is_writable() { 0 } else { READ_ONLY },
            data: if tensor.is_empty() { null_mut() } else { first },
            device_type: CPU,
            device_id: 0,
            rank: tensor.rank() as i32,
            code,
            bits,
            lanes: 1,
            shape: axes[0].as_ptr(),
            strides: axes[1].as_ptr(),
            byte_offset: 0,
        };
        Ok(Export { managed, axes, tensor })
    })
}
