//! One of our tensors for a consumer: shared, or copied to the host.

use super::{CPU, IS_COPIED, Legacy, READ_ONLY, Versioned, View, encoding};
use crate::error::{ensure, error};
use crate::graph::is_recording;
use crate::layouts::dense_like;
use crate::memory::zeroed;
use crate::tensor::Seal;
use crate::{Result, Tensor};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

/// What a consumer gets a pointer to. It sees only the first field, whose deleter frees the rest,
/// so an export is handed over as `Box::into_raw(Box::new(export))`.
#[repr(C)]
pub struct Export<Header> {
    header: Header,
    /// What the header points to, in allocations that do not move with it.
    held: Held,
}

struct Held {
    /// The shape, and then the strides.
    _axes: Vec<i64>,
    _shared: Option<Tensor>,
    _copied: Vec<u64>,
}

impl Export<Versioned> {
    /// Shares a tensor's memory, or holds a copy in the same stride order.
    pub fn versioned(tensor: &Tensor, copy: bool) -> Result<Self> {
        let (view, held) = describe(tensor, copy)?;
        let flags = match copy {
            true => IS_COPIED,
            false if tensor.is_writable() => 0,
            false => READ_ONLY,
        };
        let deleter = Some(delete::<Versioned> as _);
        let header = Versioned { major: 1, minor: 0, context: null_mut(), deleter, flags, view };
        Ok(Self { header, held })
    }
}

impl Export<Legacy> {
    /// The same in the form that has no flags, which rules out sharing read-only memory.
    pub fn legacy(tensor: &Tensor, copy: bool) -> Result<Self> {
        ensure!(
            copy || !matches!(tensor.sealed(), Some(Seal::ReadOnly | Seal::Shared)),
            Unsupported,
            "the tensor is read-only, which DLPack before 1.0 cannot say. Export a copy."
        );
        let (view, held) = describe(tensor, copy)?;
        let deleter = Some(delete::<Legacy> as _);
        Ok(Self { header: Legacy { view, context: null_mut(), deleter }, held })
    }
}

fn describe(tensor: &Tensor, copy: bool) -> Result<(View, Held)> {
    ensure!(
        !is_recording(),
        Invalid,
        "a tensor cannot be exported while recording: a replay would miss what the other library \
         does. Make it an output, and export that after each run."
    );
    let mut copied = Vec::new();
    let (first, layout) = if copy {
        copied = zeroed::<u64>(tensor.bytes().div_ceil(8))?;
        let bytes = &mut bytemuck::cast_slice_mut(&mut copied)[..tensor.bytes()];
        tensor.permute(tensor.layout().stride_order())?.read_bytes(bytes)?;
        (copied.as_mut_ptr().cast(), dense_like(tensor.shape(), tensor.layout())?)
    } else {
        let name = tensor.backend().name();
        let elsewhere = || error!(Unsupported, "backend {name:?} does not use host memory");
        (tensor.host_address().ok_or_else(elsewhere)?, *tensor.layout())
    };
    let axes: Vec<i64> = tensor.shape().iter().chain(layout.strides()).map(|&n| n as i64).collect();
    let (code, bits) = encoding(tensor.dtype());
    let view = View {
        data: if tensor.is_empty() { null_mut() } else { first },
        device_type: CPU,
        device_id: 0,
        rank: tensor.rank() as i32,
        code,
        bits,
        lanes: 1,
        shape: axes.as_ptr(),
        strides: axes[tensor.rank()..].as_ptr(),
        byte_offset: 0,
    };
    Ok((view, Held { _axes: axes, _shared: (!copy).then(|| tensor.clone()), _copied: copied }))
}

unsafe extern "C" fn delete<Header>(header: *mut Header) {
    if !header.is_null() {
        // SAFETY: this deleter is only in a boxed `Export`, and DLPack has it called once.
        let export = unsafe { Box::from_raw(header.cast::<Export<Header>>()) };
        let _ = catch_unwind(AssertUnwindSafe(|| drop(export)));
    }
}
