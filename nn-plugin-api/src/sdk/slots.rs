//! The C functions of a Rust plugin's table. Each one stops panics, and each is `unsafe` for one
//! reason: the host must call it as `nn_plugin.h` says.

use super::call::Memory;
use super::error::{c_string, contain, report};
use super::{Call, Definition, DeviceMemory, Error, Open, Plugin, Result};
use crate::Op;
use crate::abi::{self, NnCall, NnDevice, NnError, NnOpen, NnScratch, NnStatus, Void, names};
use std::ffi::{CStr, c_char};
use std::ptr::{from_ref, null};

/// What a context's handle points to.
pub(super) struct Context<P: 'static> {
    pub plugin: P,
    pub definition: &'static Definition<P>,
    pub scratch: NnScratch,
}

/// Runs `body` on a context, and reports how it went.
///
/// # Safety
/// `context` came from `open::<P>` and is not closed, and `error` is as `report` asks.
#[inline]
pub(super) unsafe fn with<P: Plugin>(
    context: *mut Void,
    error: *const NnError,
    body: impl FnOnce(&Context<P>) -> Result<()>,
) -> NnStatus {
    // SAFETY: the caller's promise.
    unsafe { report(error, || body(&*context.cast::<Context<P>>())) }
}

pub(super) unsafe extern "C" fn list_devices<P: Plugin>(
    list: *const abi::NnDeviceList,
    error: *const NnError,
) -> NnStatus {
    let add_all = || {
        for device in P::devices()? {
            let (name, driver) = (c_string(&device.name), c_string(&device.driver));
            let record = NnDevice {
                name: name.as_ptr(),
                driver: driver.as_ptr(),
                kind: device.kind.code(),
                memory: device.memory.unwrap_or(0),
                largest_buffer: device.largest_buffer.unwrap_or(0),
                alignment: device.alignment,
                accelerates: device.accelerates.bits(),
                image_order: device.image_order.map(|axis| axis as u32),
                weight_order: device.weight_order.map(|axis| axis as u32),
                ..NnDevice::default()
            };
            // SAFETY: the list lasts for this call, and copies the record and its strings.
            unsafe { ((*list).add)((*list).sink, &record) };
        }
        Ok(())
    };
    // SAFETY: `error` is this call's sink.
    unsafe { report(error, add_all) }
}

pub(super) unsafe extern "C" fn open<P: Plugin>(
    request: *const NnOpen,
    context: *mut *mut Void,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes a valid request, a place for the handle, and this call's sink.
    unsafe {
        report(error, || {
            let open = Open::new(&*request);
            let plugin = P::open(&open)?;
            open.log_unknown(P::NAME);
            let made =
                Context { plugin, definition: Definition::get(), scratch: (*request).scratch };
            *context = Box::into_raw(Box::new(made)).cast();
            Ok(())
        })
    }
}

/// # Safety
/// `handle` is a box of `T` that nothing uses again.
pub(super) unsafe fn drop_box<T>(handle: *mut Void) {
    let _ = contain(|| {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(handle.cast::<T>()) });
        Ok(())
    });
}

pub(super) unsafe extern "C" fn close<P: Plugin>(context: *mut Void) {
    // SAFETY: `open` made this box, and the host closes it once.
    unsafe { drop_box::<Context<P>>(context) }
}

pub(super) unsafe extern "C" fn kernel<P: Plugin>(
    context: *mut Void,
    call: *const NnCall,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context and a valid call on that context's buffers.
    unsafe {
        with::<P>(context, error, |context| {
            let call = Call::new(&*call, context.definition.memory, &context.scratch)?;
            let kernel = context.definition.find(call.op(), call.dtype());
            kernel.ok_or_else(|| Error::unsupported("no such kernel"))?(&context.plugin, &call)
        })
    }
}

pub(super) unsafe extern "C" fn supports<P: Plugin>(
    context: *mut Void,
    call: *const NnCall,
) -> NnStatus {
    // SAFETY: the host passes an open context and a valid call, whose buffers stay untouched.
    unsafe {
        with::<P>(context, null(), |context| {
            let mut call = Call::new(&*call, Memory::None, &context.scratch)?;
            if call.op() == Op::Custom {
                context.definition.customs.identify(&mut call)?;
            }
            context.plugin.supports(&call).then_some(()).ok_or_else(|| Error::unsupported(""))
        })
    }
}

pub(super) unsafe extern "C" fn alloc<P: DeviceMemory>(
    context: *mut Void,
    bytes: u64,
    buffer: *mut *mut Void,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context and a place for the handle.
    unsafe {
        with::<P>(context, error, |context| {
            // The extra byte keeps the handles of a zero-sized buffer type apart.
            let made = Handle(context.plugin.alloc(bytes)?, 0);
            *buffer = Box::into_raw(Box::new(made)).cast();
            Ok(())
        })
    }
}

/// What a buffer's handle points to. It begins with the plugin's buffer.
#[repr(C)]
struct Handle<B>(B, u8);

pub(super) unsafe extern "C" fn free<P: DeviceMemory>(_: *mut Void, buffer: *mut Void) {
    // SAFETY: `alloc` made this box, and the host frees it once.
    unsafe { drop_box::<Handle<P::Buffer>>(buffer) }
}

pub(super) unsafe extern "C" fn write<P: DeviceMemory>(
    context: *mut Void,
    buffer: *mut Void,
    offset: u64,
    source: *const Void,
    bytes: u64,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context, one of its buffers, and `bytes` readable bytes.
    unsafe {
        with::<P>(context, error, |context| {
            let source = std::slice::from_raw_parts(source.cast(), bytes as usize);
            context.plugin.write(&*buffer.cast(), offset, source)
        })
    }
}

pub(super) unsafe extern "C" fn read<P: DeviceMemory>(
    context: *mut Void,
    buffer: *mut Void,
    offset: u64,
    target: *mut Void,
    bytes: u64,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context, one of its buffers, and `bytes` bytes that nothing
    // else uses during the call.
    unsafe {
        with::<P>(context, error, |context| {
            let target = std::slice::from_raw_parts_mut(target.cast(), bytes as usize);
            context.plugin.read(&*buffer.cast(), offset, target)
        })
    }
}

pub(super) unsafe extern "C" fn sync<P: DeviceMemory>(
    context: *mut Void,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context.
    unsafe { with::<P>(context, error, |context| context.plugin.sync()) }
}

pub(super) unsafe extern "C" fn flush<P: DeviceMemory>(
    context: *mut Void,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context.
    unsafe { with::<P>(context, error, |context| context.plugin.flush()) }
}

pub(super) unsafe extern "C" fn extension<P: Plugin>(name: *const c_char) -> *const Void {
    // SAFETY: the host passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    if name == names::COUNTERS {
        from_ref(const { &abi::NnCounters { read: counters::<P> } }).cast()
    } else if name == names::TRIM {
        from_ref(const { &abi::NnTrim { trim: trim::<P> } }).cast()
    } else if name == names::TIMESTAMPS {
        from_ref(const { &abi::NnTimestamps { enable: set_timing::<P>, drain: timings::<P> } })
            .cast()
    } else if name == names::PACK {
        super::pack::extension::<P>()
    } else if name == names::CUSTOM {
        Definition::<P>::get().customs.extension()
    } else if name == names::GRAPH {
        Definition::<P>::get().graphs.as_ref().map_or(null(), |graphs| from_ref(graphs).cast())
    } else {
        null()
    }
}

unsafe extern "C" fn counters<P: Plugin>(context: *mut Void, list: *const abi::NnCounterList) {
    // SAFETY: the host passes an open context, and a list that copies the name.
    unsafe {
        with::<P>(context, null(), |context| {
            for (name, value) in context.plugin.counters() {
                ((*list).add)((*list).sink, c_string(name).as_ptr(), value);
            }
            Ok(())
        });
    }
}

unsafe extern "C" fn trim<P: Plugin>(context: *mut Void) {
    // SAFETY: the host passes an open context.
    unsafe {
        with::<P>(context, null(), |context| {
            context.plugin.trim();
            Ok(())
        });
    }
}

unsafe extern "C" fn set_timing<P: Plugin>(
    context: *mut Void,
    on: u32,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context.
    unsafe { with::<P>(context, error, |context| context.plugin.set_timing(on != 0)) }
}

unsafe extern "C" fn timings<P: Plugin>(
    context: *mut Void,
    list: *const abi::NnTimingList,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context, and a list that copies the label.
    unsafe {
        with::<P>(context, error, |context| {
            for timing in context.plugin.take_timings()? {
                let label = c_string(&timing.label);
                ((*list).add)(
                    (*list).sink,
                    timing.op.code(),
                    label.as_ptr(),
                    timing.start,
                    timing.length,
                );
            }
            Ok(())
        })
    }
}
