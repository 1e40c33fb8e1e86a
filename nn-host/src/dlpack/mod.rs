//! Host memory exchanged with other libraries through DLPack, for the C and Python bindings.

mod export;
mod import;

pub use export::Export;

use crate::DType;
use std::ffi::c_void;
use std::ptr::NonNull;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
/// DLPack's device type for the processor's own memory.
pub const CPU: i32 = 1;

/// `DLTensor`, with the structs in it written out.
#[repr(C)]
struct View {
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

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    view: View,
}

/// `DLManagedTensor`, from before DLPack 1. It cannot say that its memory is read-only.
#[repr(C)]
pub struct Legacy {
    view: View,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A producer's tensor, in either form.
#[derive(Clone, Copy)]
pub enum Managed {
    /// That of DLPack 1.
    Versioned(NonNull<Versioned>),
    /// The earlier one.
    Legacy(NonNull<Legacy>),
}

// SAFETY: DLPack lets any thread read the struct and call its deleter.
unsafe impl Send for Managed {}
// SAFETY: as above.
unsafe impl Sync for Managed {}

impl Managed {
    /// Gives it back to its producer.
    ///
    /// # Safety
    /// It is what DLPack asks of a producer, and is not used again.
    pub unsafe fn delete(self) {
        // SAFETY: the caller's promise. The deleter is in one place in every version.
        unsafe {
            match self {
                Self::Versioned(at) => (*at.as_ptr()).deleter.map(|delete| delete(at.as_ptr())),
                Self::Legacy(at) => (*at.as_ptr()).deleter.map(|delete| delete(at.as_ptr())),
            };
        }
    }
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
