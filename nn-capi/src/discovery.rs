//! Registries, and the descriptions of plugins and devices.

use crate::error::{Status, c_text, invalid, release};
use crate::pointers::{Count, Items, New, Out, Text, present};
use nn_host::discovery::Candidate;
use nn_host::{Device, Error, ErrorKind, Registry, Result};
use std::collections::HashSet;
use std::ffi::{CString, c_char};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// Keeps the text that a handle has lent to C for as long as the handle lives.
#[derive(Default)]
pub(crate) struct Lent(Mutex<HashSet<CString>>);

impl Lent {
    pub(crate) fn lend(&self, text: impl ToString) -> *const c_char {
        let (mut kept, text) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), c_text(text));
        kept.insert(text.clone());
        kept.get(&text).map_or(c"".as_ptr(), |text| text.as_ptr())
    }
}

pub(crate) struct NnRegistry {
    pub(crate) registry: Registry,
    text: Lent,
}

#[repr(C)]
struct NnPluginInfo {
    name: *const c_char,
    source: *const c_char,
    reason: *const c_char,
    remedy: *const c_char,
    state: State,
    device_count: i64,
}

#[repr(i64)]
enum State {
    Found = 1,
    Available = 2,
    Unavailable = 3,
    Rejected = 4,
    Shadowed = 5,
}

#[repr(C)]
pub(crate) struct NnDeviceInfo {
    backend: *const c_char,
    name: *const c_char,
    driver: *const c_char,
    kind: i64,
    memory: u64,
    largest_buffer: u64,
    accelerates: u64,
}

impl NnDeviceInfo {
    pub(crate) fn new(backend: &str, device: &Device, text: &Lent) -> Self {
        Self {
            backend: text.lend(backend),
            name: text.lend(&device.name),
            driver: text.lend(&device.driver),
            kind: device.kind.code().into(),
            memory: device.memory.unwrap_or(0),
            largest_buffer: device.largest_buffer.unwrap_or(0),
            accelerates: device.accelerates.bits(),
        }
    }
}

impl NnRegistry {
    fn candidate(&self, index: usize) -> Result<&Candidate> {
        let all = self.registry.candidates();
        all.get(index)
            .ok_or_else(|| invalid(format!("there is no plugin {index} of {}", all.len())))
    }

    fn describe(&self, index: usize, probe: bool) -> Result<NnPluginInfo> {
        let candidate = self.candidate(index)?;
        let device_count = |candidate: &Candidate| match candidate.rejection() {
            Some(why) => Err(why.clone()),
            None if probe => candidate.devices().map(|devices| devices.len()),
            None => Ok(0),
        };
        let mut earlier = self.registry.candidates()[..index].iter();
        let winner = earlier.find(|e| e.name() == candidate.name() && device_count(e).is_ok());
        let (state, reason, remedy, devices) =
            match winner.filter(|_| candidate.rejection().is_none()) {
                Some(winner) => {
                    let reason = format!("{} comes first", winner.source());
                    (State::Shadowed, reason, "Remove that plugin to use this one.".into(), 0)
                }
                None => match device_count(candidate) {
                    Ok(count) if probe => (State::Available, String::new(), String::new(), count),
                    Ok(_) => (State::Found, String::new(), String::new(), 0),
                    Err(why) if why.kind == ErrorKind::Unavailable => {
                        (State::Unavailable, why.reason, why.remedy, 0)
                    }
                    Err(why) => (State::Rejected, why.reason, why.remedy, 0),
                },
            };
        Ok(NnPluginInfo {
            name: self.text.lend(candidate.name()),
            source: self.text.lend(candidate.source()),
            reason: self.text.lend(reason),
            remedy: self.text.lend(remedy),
            state,
            device_count: devices as i64,
        })
    }
}

fn path(text: Text) -> Result<PathBuf> {
    #[cfg(unix)]
    return Ok(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(
        text.bytes("a folder")?,
    )
    .into());
    #[cfg(not(unix))]
    Ok(text.get("a folder")?.into())
}

#[unsafe(no_mangle)]
extern "C" fn nn_discover(folders: Items<Text>, count: Count, out: New<NnRegistry>) -> Status {
    out.make("nn_discover", || {
        let paths = folders.get("folders", count)?.iter().map(|&folder| path(folder));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let registry =
            if folders.is_null() { Registry::discover() } else { Registry::in_folders(paths) };
        Ok(NnRegistry { registry, text: Lent::default() })
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_registry_free(registry: Option<Box<NnRegistry>>) {
    release("nn_registry_free", registry);
}

#[unsafe(no_mangle)]
extern "C" fn nn_registry_count(registry: Option<&NnRegistry>, count: Out<usize>) -> Status {
    count.answer("nn_registry_count", || {
        Ok(present("registry", registry)?.registry.candidates().len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_registry_plugin(
    registry: Option<&NnRegistry>,
    index: usize,
    probe: i32,
    info: Out<NnPluginInfo>,
    size: Count,
) -> Status {
    info.describe("nn_registry_plugin", size, || {
        present("registry", registry)?.describe(index, probe != 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_registry_device(
    registry: Option<&NnRegistry>,
    index: usize,
    device: usize,
    info: Out<NnDeviceInfo>,
    size: Count,
) -> Status {
    info.describe("nn_registry_device", size, || {
        let registry = present("registry", registry)?;
        let candidate = registry.candidate(index)?;
        let devices = candidate.devices().map_err(|why| Error::new(why.kind, why.to_string()))?;
        let missing = || invalid(format!("there is no device {device} of {}", devices.len()));
        let device = devices.get(device).ok_or_else(missing)?;
        Ok(NnDeviceInfo::new(candidate.name(), device, &registry.text))
    })
}
