//! Constructors for the ABI's structs that can grow, which have no literals outside this crate.
//!
//! Each fills in the sizes, and leaves zero in every field that it is not given. So it keeps its
//! meaning when a later minor adds a field.

use crate::abi::{
    self, NnCall, NnCallList, NnCode, NnCustomOp, NnCustomParam, NnDevice, NnHost, NnInstruction,
    NnListedBuffer, NnListedCall, NnOpen, NnOperand, NnOption, NnPlugin, NnProgram, NnRow,
    NnScratch, NnView,
};
use crate::{DType, MAX_RANK, Op, ParamKind};
use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

impl NnHost {
    /// The table of a host of this crate's version.
    pub const fn new(log: unsafe extern "C" fn(u32, *const c_char)) -> Self {
        let (abi_major, abi_minor) = (abi::NN_ABI_MAJOR, abi::NN_ABI_MINOR);
        Self { size: size_of::<Self>(), abi_major, abi_minor, log }
    }
}

impl NnPlugin {
    /// A table with no functions. `abi_minor` is the minor that the kernels were written for.
    pub const fn new(name: &'static CStr, abi_minor: u32, rows: &'static [NnRow]) -> Self {
        Self {
            size: size_of::<Self>(),
            abi_major: abi::NN_ABI_MAJOR,
            abi_minor,
            name: name.as_ptr(),
            rows: rows.as_ptr(),
            row_count: rows.len(),
            row_size: size_of::<NnRow>(),
            version: null(),
            platforms: null(),
            priority: 0,
            device_kind: 0,
            list_devices: None,
            open: None,
            close: None,
            alloc: None,
            free: None,
            write: None,
            read: None,
            sync: None,
            flush: None,
            supports: None,
            extension: None,
        }
    }
}

impl NnRow {
    /// A row with these `NN_ROW_` flags.
    pub const fn new(op: Op, dtype: DType, flags: u32, kernel: abi::KernelEntry) -> Self {
        Self { op: op.code(), dtype: dtype.code(), flags, kernel: Some(kernel) }
    }
}

impl NnCustomOp {
    /// A declaration with a name and these parameters, and with no operands, dtypes or functions.
    pub const fn new(name: &'static CStr, params: &'static [NnCustomParam]) -> Self {
        Self {
            name: name.as_ptr(),
            description: null(),
            inputs: null(),
            outputs: null(),
            params: params.as_ptr(),
            param_count: params.len(),
            param_size: size_of::<NnCustomParam>(),
            dtypes: 0,
            flags: 0,
            reserved: 0,
            infer: None,
            kernel: None,
        }
    }
}

impl NnCustomParam {
    /// A parameter that a caller has to give, unless it has a default.
    pub const fn new(name: &'static CStr, kind: ParamKind, default: Option<&'static CStr>) -> Self {
        let default_value = if let Some(text) = default { text.as_ptr() } else { null() };
        Self { name: name.as_ptr(), kind: kind.code() as u64, default_value }
    }
}

/// A device of which nothing is known.
impl Default for NnDevice {
    fn default() -> Self {
        Self {
            size: size_of::<Self>(),
            name: null(),
            driver: null(),
            kind: 0,
            reserved: 0,
            memory: 0,
            largest_buffer: 0,
            alignment: 0,
            accelerates: 0,
            image_order: [0; 4],
            weight_order: [0; 4],
        }
    }
}

impl NnOption {
    /// A setting that points to these strings.
    pub const fn new(key: &CStr, value: &CStr) -> Self {
        Self { key: key.as_ptr(), value: value.as_ptr() }
    }
}

impl NnOpen {
    /// A request that points to these settings.
    pub const fn new(device: usize, options: &[NnOption], scratch: NnScratch) -> Self {
        Self {
            size: size_of::<Self>(),
            device,
            options: options.as_ptr(),
            option_count: options.len(),
            option_size: size_of::<NnOption>(),
            scratch,
        }
    }
}

impl NnOperand {
    /// An operand that is left out.
    pub const ABSENT: Self = Self {
        kind: abi::NN_ABSENT,
        reserved: 0,
        view: NnView {
            buffer: null_mut(),
            dtype: 0,
            reserved: 0,
            offset: 0,
            rank: 0,
            shape: [0; MAX_RANK],
            strides: [0; MAX_RANK],
        },
        scalar: 0,
        factor: 0.0,
    };

    /// A view of a buffer. An input's factor is 0.
    #[inline(always)]
    pub const fn of_view(view: NnView, factor: f64) -> Self {
        Self { kind: abi::NN_VIEW, view, factor, ..Self::ABSENT }
    }

    /// An immediate scalar with these bits, whose dtype and shape are those of `view`.
    #[inline(always)]
    pub const fn of_scalar(view: NnView, bits: u64) -> Self {
        Self { kind: abi::NN_SCALAR, view, scalar: bits, ..Self::ABSENT }
    }
}

impl NnCall {
    /// A call that points to these operands, with no parameters and no program.
    #[inline(always)]
    pub const fn new(op: Op, dtype: DType, inputs: &[NnOperand], outputs: &[NnOperand]) -> Self {
        Self {
            size: size_of::<Self>(),
            op: op.code(),
            dtype: dtype.code(),
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_ptr(),
            output_count: outputs.len(),
            operand_size: size_of::<NnOperand>(),
            params: null(),
            program: null(),
        }
    }
}

impl NnProgram {
    /// A program with no inputs and no instructions.
    #[inline]
    pub const fn new(id: u64) -> Self {
        let none = NnCode { instructions: null(), count: 0, results: null() };
        Self {
            size: size_of::<Self>(),
            id,
            instruction_size: size_of::<NnInstruction>(),
            tensor_count: 0,
            weight_count: 0,
            body: none,
            init: none,
            combine: none,
        }
    }
}

impl NnListedCall {
    /// An entry that points to this call, with these `NN_CALL_` flags.
    pub const fn new(call: &NnCall, flags: u32) -> Self {
        Self { call, flags, reserved: 0 }
    }
}

impl NnListedBuffer {
    /// An entry with these `NN_BUFFER_` flags.
    pub const fn new(bytes: u64, flags: u32) -> Self {
        Self { bytes, flags, reserved: 0 }
    }
}

impl NnCallList {
    /// A list that points to these calls and buffers.
    pub const fn new(calls: &[NnListedCall], buffers: &[NnListedBuffer]) -> Self {
        Self {
            size: size_of::<Self>(),
            calls: calls.as_ptr(),
            call_count: calls.len(),
            call_size: size_of::<NnListedCall>(),
            buffers: buffers.as_ptr(),
            buffer_count: buffers.len(),
            buffer_size: size_of::<NnListedBuffer>(),
        }
    }
}
