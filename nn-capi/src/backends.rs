//! Opening backends, and what they can tell.

use crate::discovery::{Lent, NnDeviceInfo, NnRegistry};
use crate::error::{Status, c_text, guard, invalid, release};
use crate::pointers::{self, Count, Items, New, Out, Text, present};
use crate::request::operation;
use nn_host::{Backend, Op, Options, Registry, Result, Support};
use std::ffi::{c_char, c_void};

pub(crate) struct NnBackend {
    pub(crate) backend: Backend,
    pub(crate) text: Lent,
}

/// A `const NnBackend *`.
pub(crate) type Device<'a> = Option<&'a NnBackend>;

pub(crate) fn opened(handle: Device<'_>) -> Result<&Backend> {
    Ok(&present("backend", handle)?.backend)
}

fn open(registry: Option<&NnRegistry>, name: Text, options: &Options) -> Result<NnBackend> {
    let name = if name.is_null() { "auto" } else { name.get("name")? };
    let registry = registry.map_or_else(Registry::discover, |given| given.registry.clone());
    Ok(NnBackend { backend: registry.open_with(name, options)?, text: Lent::default() })
}

#[unsafe(no_mangle)]
extern "C" fn nn_open(name: Text, backend: New<NnBackend>) -> Status {
    backend.make("nn_open", || open(None, name, &Options::new()))
}

#[unsafe(no_mangle)]
extern "C" fn nn_open_with(
    registry: Option<&NnRegistry>,
    name: Text,
    settings: Items<Text>,
    count: Count,
    backend: New<NnBackend>,
) -> Status {
    backend.make("nn_open_with", || {
        let mut options = Options::new();
        for setting in settings.get("settings", count)? {
            let (key, value) = setting.pair("a setting")?;
            options = options.set(key, value.trim());
        }
        open(registry, name, &options)
    })
}

// It is not `nn_close`, which nanomsg exports: a process may load both libraries.
#[unsafe(no_mangle)]
extern "C" fn nn_backend_free(backend: Option<Box<NnBackend>>) {
    release("nn_backend_free", backend);
}

#[unsafe(no_mangle)]
extern "C" fn nn_backend_device(backend: Device, info: Out<NnDeviceInfo>, size: Count) -> Status {
    info.describe("nn_backend_device", size, || {
        let NnBackend { backend, text } = present("backend", backend)?;
        Ok(NnDeviceInfo::new(backend.name(), backend.device(), text))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_has_kernel(backend: Device, name: Text, dtype: i32, answer: Out<i32>) -> Status {
    answer.answer("nn_has_kernel", || {
        let (backend, op, dtype) = (opened(backend)?, operation(name)?, pointers::dtype(dtype)?);
        let has_kernel = match op {
            Op::Custom => {
                let own = backend.custom_op(name.get("operation")?);
                own.is_ok_and(|op| op.def().dtypes.contains(dtype))
            }
            _ => backend.supports(op, dtype) == Support::Native,
        };
        Ok(has_kernel.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_sync(backend: Device) -> Status {
    guard("nn_sync", || opened(backend)?.sync())
}

#[unsafe(no_mangle)]
extern "C" fn nn_flush(backend: Device) -> Status {
    guard("nn_flush", || opened(backend)?.flush())
}

#[unsafe(no_mangle)]
extern "C" fn nn_trim(backend: Device) -> Status {
    guard("nn_trim", || opened(backend).map(Backend::trim))
}

/// The ways in which a call is served. They are counted in all, and by operation.
const WAYS: [&str; 3] = ["kernels", "composed", "fallbacks"];

fn counters(backend: &Backend) -> Vec<(String, u64)> {
    let (all, memory) = (backend.counters(), backend.memory());
    let others = [
        ("dispatches", all.dispatches),
        ("allocations", all.allocations),
        ("uploads", all.uploads),
        ("readbacks", all.readbacks),
        ("bytes_in_use", memory.in_use),
        ("bytes_pooled", memory.pooled),
        ("bytes_peak", memory.peak),
    ];
    let totals = WAYS.into_iter().zip([all.kernels, all.composed, all.fallbacks]).chain(others);
    let mut list: Vec<_> = totals.map(|(name, value)| (name.to_owned(), value)).collect();
    for (op, counts) in all.operations.into_iter().filter(|&(op, _)| op != Op::Custom) {
        let ways = WAYS.into_iter().zip([counts.kernels, counts.composed, counts.fallbacks]);
        list.extend(
            ways.filter(|&(_, count)| count > 0).map(|(way, n)| (format!("{way}.{op}"), n)),
        );
    }
    list.extend(all.custom.into_iter().map(|(name, value)| (format!("kernels.{name}"), value)));
    list.extend(all.plugin.into_iter().map(|(name, value)| (format!("plugin.{name}"), value)));
    list
}

type Visit = extern "C" fn(user: *mut c_void, name: *const c_char, value: u64);

#[unsafe(no_mangle)]
extern "C" fn nn_counters(backend: Device, function: Option<Visit>, user: *mut c_void) -> Status {
    guard("nn_counters", || {
        let function = present("function", function)?;
        for (name, value) in counters(opened(backend)?) {
            function(user, c_text(name).as_ptr(), value);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_counter(backend: Device, name: Text, value: Out<u64>) -> Status {
    value.answer("nn_counter", || {
        let (name, backend) = (name.get("name")?, opened(backend)?);
        let is_operation = |op| Op::from_name(op).is_some() || backend.custom_op(op).is_ok();
        let by_operation = |(way, op)| WAYS.contains(&way) && is_operation(op);
        match counters(backend).iter().find(|(known, _)| known == name) {
            Some(&(_, value)) => Ok(value),
            None if name.split_once('.').is_some_and(by_operation) => Ok(0),
            None => Err(invalid(format!("there is no counter {name:?}. nn_counters lists them."))),
        }
    })
}
