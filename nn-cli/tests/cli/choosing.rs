//! Which backend and device a request opens, and what it says where none does.

use crate::folder::{Folder, mentions};
use nn_host::discovery::Source;
use nn_host::{Backend, DType, Error, ErrorKind, Op, Options, Registry};
use nn_plugin_api::sdk::{self, Call, Definition, Flags, Open, Plugin};
use nn_test_support::{self as support, Need, fail, have, succeed};
use serde_json::Value;
use std::fs;
use std::process::Command;

fn opened(backend: Result<Backend, Error>) -> String {
    let backend = backend.unwrap();
    format!("{}:{}", backend.name(), backend.device_index())
}

#[track_caller]
fn refused(registry: &Registry, request: &str, kind: ErrorKind, phrases: &[&str]) {
    let error = registry.open(request).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    mentions(&error.to_string(), phrases);
}

/// The backend that `nn train` reports.
fn trained_on(nn: &mut Command, args: &[&str]) -> Value {
    let json = succeed(nn.args(["train", "--epochs", "1", "--json"]).args(args));
    serde_json::from_str::<Value>(&json).unwrap()["backend"].clone()
}

#[test]
fn devices_rank_by_kind_and_then_by_priority() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let add = |name, kinds: &str, priority, more: &[&str]| {
        folder.library(name, &[&[format!("KINDS={kinds}").as_str()], more].concat());
        folder.manifest(name, &format!("device_kind = 'discrete'\npriority = {priority}"))
    };
    folder.plugin("unstated", &["ON_ENTRY=abort()"]);
    add("software", "NN_DEVICE_SOFTWARE_GPU", 999, &[]);
    add(
        "stuck",
        "NN_DEVICE_DISCRETE",
        999,
        &["ON_OPEN=return nn_fail(error, NN_INTERNAL, \"in use\")"],
    );
    let best_first = [
        ("mixed:1", add("mixed", "NN_DEVICE_INTEGRATED,NN_DEVICE_DISCRETE", 2, &[])),
        ("discrete:0", add("discrete", "NN_DEVICE_DISCRETE", 1, &[])),
        ("npu:0", add("npu", "NN_DEVICE_ACCELERATOR", 50, &[])),
        ("integrated:0", add("integrated", "NN_DEVICE_INTEGRATED", 60, &[])),
    ];
    // With the variable set, `nn train` goes by the ranking and times nothing.
    let ranked_first = || trained_on(folder.nn().env("NN_BACKEND", "auto"), &[]);
    assert_eq!(ranked_first(), "mixed");
    assert_eq!(opened(folder.registry().open("Mixed")), "mixed:1");
    assert_eq!(opened(folder.registry().open("mixed:0")), "mixed:0");
    for (best, manifest) in best_first {
        assert_eq!(opened(folder.registry().open("gpu")), best);
        fs::remove_file(manifest).unwrap();
    }
    assert_eq!(ranked_first(), "cpu");
    let reasons = ["no GPU", "software_gpu", "in use"];
    refused(&folder.registry(), "gpu", ErrorKind::Unavailable, &reasons);
}

#[test]
fn a_backend_asked_for_by_name_is_never_replaced() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.plugin("vulkan", &["ON_LIST=return nn_fail(error, NN_INTERNAL, \"no driver\")"]);
    folder.plugin("stuck", &["ON_OPEN=return nn_fail(error, NN_INTERNAL, \"in use\")"]);
    folder.write("broken.toml", "name = broken");
    let registry = folder.registry();
    let cases: [(_, _, &[&str]); 9] = [
        ("vulkan", ErrorKind::Unavailable, &["vulkan.toml", "no driver", "cpu"]),
        ("stuck", ErrorKind::Plugin, &["stuck.toml", "in use"]),
        ("broken", ErrorKind::Rejected, &["broken.toml", "line 1", "nn manifest"]),
        ("vulcan", ErrorKind::NotFound, &["Did you mean \"vulkan\"?", "cpu"]),
        ("cup", ErrorKind::NotFound, &["Did you mean \"cpu\"?"]),
        ("cpu:7", ErrorKind::Unavailable, &["no device 7", "cpu:0"]),
        ("cpu:x", ErrorKind::Invalid, &["number"]),
        ("gpu:0", ErrorKind::Invalid, &["backend's name"]),
        ("/no/such.toml", ErrorKind::Rejected, &["/no/such.toml", "no such file"]),
    ];
    for (request, kind, phrases) in cases {
        refused(&registry, request, kind, phrases);
    }
    assert!(!registry.open("tensorflow").unwrap_err().to_string().contains("Did you mean"));
    assert_eq!(folder.registry().names(), ["stuck", "vulkan", "cpu"]);
    assert_eq!(folder.registry().available(), ["cpu"]);
}

#[test]
fn a_backend_is_available_exactly_when_it_opens() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let stuck = "ON_OPEN=if (request->device == 0) return nn_fail(error, NN_INTERNAL, \"in use\")";
    folder.plugin("one", &[stuck]);
    folder.plugin("two", &[stuck, "KINDS=NN_DEVICE_DISCRETE,NN_DEVICE_INTEGRATED"]);
    let listing = folder.list();
    listing.explains("one", "unavailable", &["device 0 does not open", "in use"]);
    assert_eq!(listing.get("two")["status"], "available");
    assert_eq!(opened(folder.registry().open("two")), "two:1");
    refused(&folder.registry(), "two:0", ErrorKind::Plugin, &["in use"]);
}

#[test]
fn nn_backend_stands_for_auto_alone() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let manifest = folder.plugin("tiny", &[]);
    assert_eq!(trained_on(folder.nn().env("NN_BACKEND", " Tiny "), &[]), "tiny");
    assert_eq!(trained_on(folder.nn().env("NN_BACKEND", "auto"), &[]), "cpu");
    assert_eq!(trained_on(folder.nn().env("NN_BACKEND", "tiny"), &["--backend", "cpu"]), "cpu");
    assert_eq!(trained_on(support::nn().env("NN_BACKEND", manifest), &[]), "tiny");
    let error = fail(folder.nn().env("NN_BACKEND", "tny").arg("train"), 1);
    mentions(&error, &["NN_BACKEND", "Did you mean \"tiny\"?"]);
    mentions(&fail(folder.nn().env("NN_THREADS", "many").arg("train"), 1), &["NN_THREADS"]);
}

#[test]
fn an_installed_cpu_shadows_the_built_in_one_and_loads_nothing_else() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.library("vulkan", &["ON_ENTRY=abort()"]);
    folder.manifest("vulkan", "device_kind = 'discrete'");
    let manifest = folder.manifest("cpu", "");
    assert_eq!(*folder.registry().open("cpu").unwrap().source(), Source::BuiltIn);
    folder.library("cpu", &[]);
    assert_eq!(*folder.registry().open("cpu").unwrap().source(), Source::Manifest(manifest));
}

struct Linked;

impl Plugin for Linked {
    const NAME: &'static str = "linked";

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Neg], DType::F32, Flags::NONE, |_, call: &Call| {
            let (x, y) = (call.read::<f32>(0)?, call.write::<f32>(0)?);
            y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
            Ok(())
        });
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

#[test]
fn a_linked_plugin_computes_and_falls_back_on_what_the_registry_has() {
    let options = Options::new().strict(false);
    let compute = |registry: Registry| {
        let backend = registry.open_with("linked", &options)?;
        let negated = backend.tensor(&[1.0_f32, -2.0])?.neg()?;
        assert_eq!(negated.to_vec::<f32>()?, [-1.0, 2.0]);
        let values = negated.softmax(0)?.to_vec::<f32>()?;
        assert!((values[0] - 0.047_425_87).abs() < 1e-6 && backend.counters().fallbacks > 0);
        Ok::<_, Error>(())
    };
    let with_cpu = Folder::new().registry().with_plugin::<Linked>();
    assert_eq!(with_cpu.names(), ["linked", "cpu"]);
    compute(with_cpu).unwrap();
    // SAFETY: the SDK's entry obeys the ABI.
    let alone = unsafe { Registry::empty().with_entry(sdk::entry::<Linked>) };
    assert_eq!(compute(alone).unwrap_err().kind(), ErrorKind::Unsupported);
}
