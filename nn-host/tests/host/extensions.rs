//! Tables of the extensions for graphs and packing as a plugin in C can get them wrong.

use crate::mocks::{counting, values};
use nn_backend_reference::Reference;
use nn_host::graph::Recorder;
use nn_host::{Activation, Backend, DType, Op, Registry};
use nn_plugin_api::abi::{NnGraphs, NnHost, NnPack, NnPlugin, Void, names};
use nn_plugin_api::sdk::{
    self, CallList, Definition, Flags, Graphs, Open, Packing, Plugin, Replay,
};
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::ptr::null;

/// It has both extensions, with nothing wrong.
struct Whole;

impl Plugin for Whole {
    const NAME: &'static str = "whole";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Linear], DType::F32, Flags::NONE, |_, call| Reference::run(call));
        plugin.graphs();
        plugin.packing(|_, _| Some(Packing::new(1, 4)), |_, _, _| Ok(()));
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

impl Graphs for Whole {
    type Prepared = usize;

    fn prepare(&self, list: &CallList) -> sdk::Result<usize> {
        Ok(list.call_count())
    }

    fn run(&self, count: &mut usize, replay: &mut Replay) -> sdk::Result<()> {
        (0..*count).try_for_each(|index| replay.with_call(index, Reference::run))
    }
}

thread_local! {
    /// What the next plugin that this thread loads is made of.
    static NEXT: Cell<*const (NnPlugin, NnGraphs, NnPack)> = const { Cell::new(null()) };
}

/// Opens the plugin with changed tables, and gives what the host has ignored in it.
fn load(change: fn(&mut NnPlugin, &mut NnGraphs, &mut NnPack)) -> (Backend, String) {
    unsafe extern "C" fn entry(_: *const NnHost) -> *const NnPlugin {
        // SAFETY: the tables are leaked.
        unsafe { &raw const (*NEXT.get()).0 }
    }
    unsafe extern "C" fn extension(name: *const c_char) -> *const Void {
        // SAFETY: the host passes a C string, and the tables are leaked.
        let (name, tables) = unsafe { (CStr::from_ptr(name), &*NEXT.get()) };
        match name {
            _ if name == names::GRAPH => (&raw const tables.1).cast(),
            _ if name == names::PACK => (&raw const tables.2).cast(),
            _ => null(),
        }
    }
    // SAFETY: the SDK gives its static tables, which own nothing.
    let (mut plugin, mut graphs, mut pack) = unsafe {
        let plugin = sdk::entry::<Whole>(null()).read();
        let find = |name: &CStr| plugin.extension.unwrap()(name.as_ptr());
        let graphs = *find(names::GRAPH).cast::<NnGraphs>();
        let pack = *find(names::PACK).cast::<NnPack>();
        (plugin, graphs, pack)
    };
    plugin.extension = Some(extension);
    change(&mut plugin, &mut graphs, &mut pack);
    NEXT.set(Box::leak(Box::new((plugin, graphs, pack))));
    // SAFETY: all that the table points to is static or leaked.
    let registry = unsafe { Registry::empty().with_entry(entry) };
    let ignored = registry.candidates()[0].manifest().unwrap().ignored().join("\n");
    (registry.open("whole").unwrap(), ignored)
}

/// Replays a layer and drops its graph. Gives how many lists ran, and how many calls were packed.
fn replay(backend: &Backend) -> (u64, usize) {
    let [x, w] = [(); 2].map(|()| counting(backend, [2, 2]));
    let recorder = Recorder::new().constants([&w]);
    let (mut graph, _) =
        recorder.record([&x], |[x]| Ok([x.linear(&w, None, Activation::Identity)?])).unwrap();
    assert_eq!(values(&graph.run([&x]).unwrap()[0]), [5.0, 11.0, 11.0, 25.0]);
    (backend.counters().lists, graph.packed_calls())
}

#[test]
fn release_may_be_null() {
    let (backend, ignored) = load(|_, graphs, _| graphs.release = None);
    assert_eq!((replay(&backend), ignored.as_str()), ((1, 1), ""));
}

#[test]
fn an_extension_with_another_null_function_is_ignored() {
    let check = |(backend, ignored): (Backend, String), counts, name: &str, slot: &str| {
        assert_eq!(replay(&backend), counts);
        let says = format!("the extension {name} is ignored: its function {slot} is null. Set it.");
        assert_eq!(ignored, says);
    };
    check(load(|_, graphs, _| graphs.prepare = None), (0, 1), "nn.graph.1", "prepare");
    check(load(|_, graphs, _| graphs.run = None), (0, 1), "nn.graph.1", "run");
    check(load(|_, _, pack| pack.describe = None), (1, 0), "nn.pack.1", "describe");
    check(load(|_, _, pack| pack.pack = None), (1, 0), "nn.pack.1", "pack");
}

#[test]
fn both_are_ignored_at_an_earlier_minor_and_the_host_says_so() {
    let (backend, ignored) = load(|plugin, _, _| plugin.abi_minor = 1);
    assert_eq!(replay(&backend), (0, 0));
    assert_eq!(ignored.matches("states 1.1. Define NN_PLUGIN_MINOR as 2.").count(), 2, "{ignored}");
}
