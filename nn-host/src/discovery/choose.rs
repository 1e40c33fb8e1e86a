//! From a request such as `auto` or `vulkan:1` to an open backend, or to an error that explains.

use super::{
    Candidate, Origin, Registry, Rejection, Source, at_most, folders, quoted, rejection, scan,
    shown,
};
use crate::error::error;
use crate::table::Table;
use crate::{Backend, Device, DeviceKind, Error, ErrorKind, Options, Result};
use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

pub(super) fn open(registry: &Registry, request: &str, options: &Options) -> Result<Backend> {
    let is_default = ["", "auto"].iter().any(|word| request.trim().eq_ignore_ascii_case(word));
    match folders::variable("NN_BACKEND").filter(|_| is_default) {
        Some(value) => {
            let value = value.to_string_lossy();
            open_request(registry, value.trim(), options).map_err(|error| {
                Error::new(error.kind(), format!("NN_BACKEND is {}: {error}", quoted(&value)))
            })
        }
        None => open_request(registry, request.trim(), options),
    }
}

fn open_request(registry: &Registry, request: &str, options: &Options) -> Result<Backend> {
    let is_path = |text: &str| {
        text.contains(std::path::is_separator) || scan::has_extension(Path::new(text), &["toml"])
    };
    let (name, device) = match request.rsplit_once(':') {
        Some((name, number)) if !is_path(number) => {
            let bad = |_| {
                error!(Invalid, "in {}, a device's number must follow the colon", quoted(request))
            };
            (name.trim(), Some(number.trim().parse().map_err(bad)?))
        }
        _ => (request, None),
    };
    if is_path(name) {
        let candidate = Candidate::from_manifest(folders::expand_home(Path::new(name)));
        return open_first(registry, &[&candidate], device, options);
    }
    match (name.to_lowercase().as_str(), device) {
        ("" | "auto", None) => open_best(registry, false, options),
        ("gpu", None) => open_best(registry, true, options),
        ("" | "auto" | "gpu", Some(_)) => Err(error!(
            Invalid,
            "in {}, a device's number needs a backend's name, as in \"vulkan:1\"",
            quoted(request)
        )),
        _ => match registry.named(name).collect::<Vec<_>>()[..] {
            [] => Err(not_found(registry, name)),
            ref candidates => open_first(registry, candidates, device, options),
        },
    }
}

/// Lower is better.
fn rank(kind: DeviceKind) -> u8 {
    match kind {
        DeviceKind::Discrete => 0,
        DeviceKind::Accelerator => 1,
        DeviceKind::Integrated => 2,
        DeviceKind::Cpu => 3,
        _ => 4,
    }
}

fn is_gpu(kind: DeviceKind) -> bool {
    rank(kind) < rank(DeviceKind::Cpu)
}

/// Opens the first usable one of some candidates, which have one name.
fn open_first(
    registry: &Registry,
    candidates: &[&Candidate],
    device: Option<usize>,
    options: &Options,
) -> Result<Backend> {
    let mut failures: Vec<(ErrorKind, String)> = Vec::new();
    for &candidate in candidates {
        let order = match candidate.listed_devices() {
            Ok(devices) => devices_to_try(candidate, &devices, device)?,
            Err(why) => {
                failures.push((why.kind, explain(candidate, &why)));
                continue;
            }
        };
        for index in order {
            match start(registry, candidate, index, options) {
                Err(error) if is_the_devices_fault(&error) => {
                    failures.push((error.kind(), error.to_string()))
                }
                result => {
                    for (_, failure) in failures {
                        tracing::warn!(target: "nn::discovery", "using {}: {failure}", candidate.source());
                    }
                    return result;
                }
            }
        }
    }
    let kind = failures.first().map_or(ErrorKind::NotFound, |(kind, _)| *kind);
    let mut lines = at_most(failures.into_iter().map(|(_, text)| text).collect());
    let mut others = registry.names();
    others.retain(|name| candidates.iter().all(|candidate| candidate.name() != name));
    if !others.is_empty() {
        lines.push(format!("Other backends: {}.", at_most(others).join(", ")));
    }
    Err(Error::new(kind, lines.join("\n")))
}

/// A bad option is the caller's to mend, and no reason to take a worse device.
fn is_the_devices_fault(error: &Error) -> bool {
    error.kind() != ErrorKind::Invalid
}

/// The devices' numbers, from the best kind to the worst.
pub(super) fn best_first(devices: &[Device]) -> Vec<usize> {
    let mut order: Vec<_> = (0..devices.len()).collect();
    order.sort_by_key(|&index| rank(devices[index].kind));
    order
}

fn devices_to_try(
    candidate: &Candidate,
    devices: &[Device],
    asked: Option<usize>,
) -> Result<Vec<usize>> {
    match asked {
        None => Ok(best_first(devices)),
        Some(index) if index < devices.len() => Ok(vec![index]),
        Some(index) => {
            let name = candidate.name();
            let all = devices.iter().enumerate().map(|(i, d)| format!("{name}:{i} ({})", d.name));
            let all = all.collect::<Vec<_>>().join(", ");
            Err(error!(Unavailable, "backend \"{name}\" has no device {index}. It has: {all}."))
        }
    }
}

/// Opens the best device that opens, of the plugins whose manifests state a device kind.
fn open_best(registry: &Registry, only_gpus: bool, options: &Options) -> Result<Backend> {
    let wanted = |kind| !only_gpus || is_gpu(kind);
    let mut reasons = Vec::new();
    let mut ranked = Vec::new();
    let mut taken = Vec::new();
    for candidate in registry.candidates() {
        let Some(manifest) = candidate.manifest() else {
            reasons.extend(candidate.rejection().map(|why| explain(candidate, why)));
            continue;
        };
        if manifest.device_kind.is_none() && !only_gpus {
            let name = candidate.name();
            reasons.push(format!(
                "backend \"{name}\" states no device_kind, so it opens only by name."
            ));
        }
        if !manifest.device_kind.is_some_and(wanted) || taken.contains(&candidate.name()) {
            continue;
        }
        let devices = match candidate.listed_devices() {
            Ok(devices) => devices,
            Err(why) => {
                let text = explain(candidate, &why);
                if why.is_lack_of_device() {
                    tracing::info!(target: "nn::discovery", "{text}");
                } else {
                    tracing::warn!(target: "nn::discovery", "{text}");
                }
                reasons.push(text);
                continue;
            }
        };
        taken.push(candidate.name());
        for (index, Device { name, kind, .. }) in devices.into_iter().enumerate() {
            if wanted(kind) {
                ranked.push(((rank(kind), Reverse(manifest.priority)), candidate, index));
            } else {
                reasons.push(format!("{}:{index} ({name}) is of kind {kind}.", candidate.name()));
            }
        }
    }
    ranked.sort_by_key(|&(order, ..)| order);
    for (_, candidate, index) in ranked {
        match start(registry, candidate, index, options) {
            Err(error) if is_the_devices_fault(&error) => {
                tracing::warn!(target: "nn::discovery", "{error}");
                reasons.push(error.to_string());
            }
            result => return result,
        }
    }
    let mut lines =
        vec![if only_gpus { "no GPU was found." } else { "no backend found a device." }.into()];
    lines.extend(at_most(reasons));
    lines.extend(advice(registry));
    Err(error!(Unavailable, "{}", lines.join("\n")))
}

fn start(
    registry: &Registry,
    candidate: &Candidate,
    device: usize,
    options: &Options,
) -> Result<Backend> {
    let (name, source) = (candidate.name(), candidate.source());
    let table = candidate.table().map_err(|why| Error::new(why.kind, explain(candidate, &why)))?;
    let (registry, own) = (registry.clone(), table.clone());
    Backend::open(table, source.clone(), device, options, move || fallback(&registry, &own))
        .map_err(|error| {
            let text =
                format!("backend \"{name}\" ({source}) cannot open device {device}: {error}");
            Error::new(error.kind(), text)
        })
}

/// The backend that computes what `own` cannot: the built-in `cpu`, another one, or `reference`.
fn fallback(registry: &Registry, own: &Arc<Table>) -> Option<Arc<Table>> {
    let built_in = registry.named("cpu").filter(|cpu| *cpu.source() == Source::BuiltIn);
    let found = registry.named("cpu").chain(registry.named("reference"));
    let others = found.filter(|candidate| !candidate.name().eq_ignore_ascii_case(&own.name));
    let mut tables = built_in.chain(others).filter_map(|candidate| candidate.table().ok());
    tables.find(|table| !Arc::ptr_eq(table, own))
}

fn explain(candidate: &Candidate, why: &Rejection) -> String {
    let state =
        if why.is_lack_of_device() { "is installed but found no device" } else { "cannot be used" };
    format!("backend \"{}\" {state} ({}): {why}", candidate.name(), candidate.source())
}

fn not_found(registry: &Registry, name: &str) -> Error {
    let lower = name.to_lowercase();
    // A manifest's file can have another name than its backend.
    let is_its_file = |candidate: &&Candidate| {
        let stem = candidate.source().path().and_then(Path::file_stem);
        stem.is_some_and(|stem| stem.eq_ignore_ascii_case(name))
    };
    let by_file = registry.candidates().iter().find(is_its_file).map(Candidate::name);
    let by_spelling = || {
        let known = registry.candidates().iter().map(Candidate::name).chain(["auto", "gpu"]);
        let distances = known.map(|known| (strsim::osa_distance(known, &lower), known));
        let (distance, nearest) = distances.min_by_key(|&(distance, _)| distance)?;
        (distance <= nearest.len().div_ceil(3)).then_some(nearest)
    };
    let mut first = format!("no backend is named {}.", quoted(name));
    if let Some(nearest) = by_file.or_else(by_spelling) {
        first += &format!(" Did you mean \"{nearest}\"?");
    }
    error!(NotFound, "{first}\n{}", advice(registry).join("\n"))
}

/// What there is, and where more would go.
fn advice(registry: &Registry) -> Vec<String> {
    let mut lines = Vec::new();
    for place in registry.places() {
        let Some(problem) = &place.problem else { continue };
        // Most of the default folders do not exist.
        if matches!(place.origin, Origin::Program | Origin::Variable) || place.path.is_dir() {
            lines.push(format!("{} ({}): {problem}.", shown(&place.path), place.origin));
        }
    }
    lines.push(match registry.names() {
        names if names.is_empty() => "No backend is installed.".into(),
        names => format!("Installed backends: {}.", at_most(names).join(", ")),
    });
    let mut problems = registry.places().iter().filter_map(|place| place.problem.as_deref());
    let add =
        "To add one, put its manifest and library in a folder that `nn list --verbose` shows.";
    lines.push(problems.find_map(rejection::shortage).unwrap_or(add).into());
    lines
}
