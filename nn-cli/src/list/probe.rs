//! The hidden `nn probe`: loads one plugin, and tells `nn list` what it found.

use crate::settings::Settings;
use crate::{Result, child};
use nn_host::discovery::{Candidate, Manifest, Rejection};
use nn_host::{Accelerates, CustomOp, Device, ErrorKind, Options};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    manifest: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Available,
    Unavailable,
    Rejected,
    Shadowed,
}

/// The dtypes of each operation.
pub type Operations = BTreeMap<String, Vec<String>>;

/// What became of one plugin.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub status: Status,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub devices: Vec<DeviceRecord>,
    /// The binary's where it is available, and otherwise the manifest's.
    pub operations: Operations,
    /// The declarations of its own operations, where it is available.
    pub custom: Vec<CustomRecord>,
    /// What the host passed over in the manifest and in the library.
    pub ignored: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceRecord {
    pub name: String,
    pub driver: String,
    pub kind: String,
    pub memory: Option<u64>,
    pub largest_buffer: Option<u64>,
    pub accelerates: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CustomRecord {
    pub name: String,
    pub description: String,
    pub signature: String,
    pub dtypes: Vec<String>,
    inputs: Vec<Json>,
    params: Vec<Json>,
    outputs: Vec<Json>,
}

pub fn run(args: &Args) -> Result {
    child::send(&Finding::of(&Candidate::from_manifest(&args.manifest), &args.settings.options()))
}

impl Finding {
    /// Loads the plugin into this process, unless it is rejected already.
    pub fn of(candidate: &Candidate, options: &Options) -> Self {
        let finding = match candidate.devices_with(options) {
            Ok(devices) => {
                let binary = candidate.library().and_then(|path| Manifest::of_library(path).ok());
                let real = binary.as_ref().or(candidate.manifest());
                let custom = real.iter().flat_map(|manifest| manifest.custom_ops());
                Self {
                    status: Status::Available,
                    reason: None,
                    remedy: None,
                    devices: devices.into_iter().map(DeviceRecord::from).collect(),
                    operations: operations(real),
                    custom: custom.map(CustomRecord::from).collect(),
                    ignored: Vec::new(),
                }
            }
            Err(Rejection { kind: ErrorKind::Unavailable, reason, remedy, .. }) => {
                Self::unusable(candidate, Status::Unavailable, reason, &remedy)
            }
            Err(why) => Self::unusable(candidate, Status::Rejected, why.reason, &why.remedy),
        };
        Self { ignored: ignored_in(candidate), ..finding }
    }

    pub fn unusable(candidate: &Candidate, status: Status, reason: String, remedy: &str) -> Self {
        Self {
            status,
            reason: Some(reason),
            remedy: Some(remedy.into()),
            devices: Vec::new(),
            operations: operations(candidate.manifest()),
            custom: Vec::new(),
            ignored: candidate.manifest().map_or_else(Vec::new, |it| it.ignored().into()),
        }
    }
}

/// What the host passes over in a plugin. It loads the library, unless that is rejected already.
pub fn ignored_in(candidate: &Candidate) -> Vec<String> {
    let library = candidate.library().filter(|_| candidate.rejection().is_none());
    let binary = library.and_then(|path| Manifest::of_library(path).ok());
    candidate.manifest().into_iter().chain(&binary).flat_map(Manifest::ignored).cloned().collect()
}

pub fn operations(manifest: Option<&Manifest>) -> Operations {
    let mut all = Operations::new();
    for (dtype, ops) in manifest.iter().flat_map(|manifest| &manifest.operations) {
        for op in ops {
            all.entry(op.to_string()).or_default().push(dtype.to_string());
        }
    }
    for (dtype, names) in manifest.iter().flat_map(|manifest| &manifest.custom) {
        for name in names {
            all.entry(name.clone()).or_default().push(dtype.to_string());
        }
    }
    all
}

impl From<&CustomOp> for CustomRecord {
    fn from(op: &CustomOp) -> Self {
        let [inputs, outputs] = [op.def().inputs, op.def().outputs].map(|slots| {
            slots.iter().map(|slot| json!({"name": slot.name, "optional": slot.optional})).collect()
        });
        let params = op.params().iter().map(|param| {
            let default = param.default.as_ref().map(ToString::to_string);
            json!({"name": param.name, "kind": param.kind.name(), "default": default})
        });
        Self {
            name: op.name().into(),
            description: op.description().into(),
            signature: op.to_string(),
            dtypes: op.def().dtypes.iter().map(|dtype| dtype.to_string()).collect(),
            inputs,
            params: params.collect(),
            outputs,
        }
    }
}

impl From<Device> for DeviceRecord {
    fn from(device: Device) -> Self {
        let features = [
            ("simd", Accelerates::SIMD),
            ("matmul", Accelerates::MATMUL),
            ("convolution", Accelerates::CONVOLUTION),
            ("f16", Accelerates::F16),
            ("f64", Accelerates::F64),
            ("i64", Accelerates::I64),
        ];
        let present = features.iter().filter(|(_, flag)| device.accelerates.contains(*flag));
        Self {
            accelerates: present.map(|(name, _)| name.to_string()).collect(),
            name: device.name,
            driver: device.driver,
            kind: device.kind.to_string(),
            memory: device.memory,
            largest_buffer: device.largest_buffer,
        }
    }
}
