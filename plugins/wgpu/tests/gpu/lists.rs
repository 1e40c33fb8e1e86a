//! The graph extension through the bare ABI, for what a host cannot bring about at will: a list whose
//! calls have never run, and a pool with no room for scratch.

use crate::rig::{Native, Rig};
use nn_plugin_api::abi::{
    self, NnCall, NnCallList, NnCounterList, NnCounters, NnGraphs, NnListedBuffer, NnListedCall,
    NnOpen, NnOperand, NnOption, NnPlugin, NnScratch, NnStatus, Void, names,
};
use nn_plugin_api::{DType, Layout, Op, sdk};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut, without_provenance_mut};

/// What came of running a list twice.
struct Outcome {
    statuses: [NnStatus; 2],
    /// The counters after each run.
    counters: [HashMap<String, u64>; 2],
    /// The first element of each buffer, all of which began as ones.
    firsts: Vec<f32>,
}

/// Runs `a = -a; y = a @ b` on a context that gets no scratch. The buffers are a, b and y.
fn negate_and_multiply(tune: &CStr, [rows, depth, columns]: [usize; 3]) -> Option<Outcome> {
    extern "C" fn take(_: *mut Void, _: u64) -> *mut Void {
        null_mut()
    }
    extern "C" fn give(_: *mut Void, _: *mut Void) {}
    unsafe extern "C" fn add(sink: *mut Void, name: *const c_char, value: u64) {
        // SAFETY: the sink is the map below, and the name is a C string.
        let (found, name) = unsafe { (&mut *sink.cast::<HashMap<_, _>>(), CStr::from_ptr(name)) };
        found.insert(name.to_string_lossy().into_owned(), value);
    }
    Rig::new(&[])?;
    let folder = nn_test_support::folder();
    let cache = CString::new(folder.path().to_str().unwrap()).unwrap();
    let options = [NnOption::new(c"tune", tune), NnOption::new(c"cache", &cache)];
    let request = NnOpen::new(0, &options, NnScratch { pool: null_mut(), take, give });

    let shapes = [[rows, depth], [depth, columns], [rows, columns]];
    let [a, b, y] = [0, 1, 2].map(|number| {
        let layout = Layout::contiguous(&shapes[number]).unwrap();
        NnOperand::of_view(layout.to_abi(without_provenance_mut(number), DType::F32), 0.0)
    });
    let (only_a, factors, product) = ([a], [a, b], [y]);
    let calls = [
        NnCall::new(Op::Neg, DType::F32, &only_a, &only_a),
        NnCall::new(Op::Matmul, DType::F32, &factors, &product),
    ];
    let entries = calls.each_ref().map(|call| NnListedCall::new(call, 0));
    let buffers = shapes.map(|[rows, columns]| NnListedBuffer::new((4 * rows * columns) as u64, 0));
    let list = NnCallList::new(&entries, &buffers);

    // SAFETY: these are a host's calls in the order that `nn_plugin.h` asks for, on a valid list
    // that outlives its handle. The SDK takes a null error sink.
    unsafe {
        let plugin: &NnPlugin = &*sdk::entry::<Native>(null());
        let graphs = *plugin.extension?(names::GRAPH.as_ptr()).cast::<NnGraphs>();
        let counters = *plugin.extension?(names::COUNTERS.as_ptr()).cast::<NnCounters>();
        let mut context = null_mut();
        assert_eq!(plugin.open?(&request, &mut context, null()), abi::NN_OK);
        let handles = buffers.map(|NnListedBuffer { bytes, .. }| {
            let ones = vec![1.0_f32; bytes as usize / 4];
            let mut buffer = null_mut();
            assert_eq!(plugin.alloc.unwrap()(context, bytes, &mut buffer, null()), abi::NN_OK);
            plugin.write.unwrap()(context, buffer, 0, ones.as_ptr().cast(), bytes, null());
            buffer
        });
        let mut handle = null_mut();
        assert_eq!(graphs.prepare?(context, &list, &mut handle, null()), abi::NN_OK);
        let mut statuses = [abi::NN_OK; 2];
        let counters = statuses.each_mut().map(|status| {
            *status = graphs.run.unwrap()(context, handle, handles.as_ptr(), null());
            let mut found = HashMap::<String, u64>::new();
            (counters.read)(context, &NnCounterList { sink: (&raw mut found).cast(), add });
            found
        });
        graphs.release?(context, handle);
        let firsts = handles.map(|buffer| {
            let mut first = f32::NAN;
            plugin.read.unwrap()(context, buffer, 0, (&raw mut first).cast(), 4, null());
            plugin.free.unwrap()(context, buffer);
            first
        });
        plugin.close?(context);
        Some(Outcome { statuses, counters, firsts: firsts.into() })
    }
}

#[test]
fn a_new_product_is_tuned_in_the_first_run() {
    let Some(outcome) = negate_and_multiply(c"on", [512, 64, 512]) else { return };
    let [first, second] = &outcome.counters;
    assert_eq!((outcome.statuses, outcome.firsts), ([abi::NN_OK; 2], vec![1.0, 1.0, 64.0]));
    assert_eq!([first["tunings"], second["tunings"], second["dispatches"]], [1, 1, 4]);
    assert_eq!([first["plans"], first["bind_groups"]], [second["plans"], second["bind_groups"]]);
}

#[test]
fn a_run_with_no_room_for_a_later_calls_scratch_queues_nothing() {
    // So deep a product is summed in parts.
    let Some(outcome) = negate_and_multiply(c"off", [32, 1 << 14, 32]) else { return };
    assert_eq!(outcome.statuses, [abi::NN_OUT_OF_MEMORY; 2]);
    assert_eq!((outcome.counters[1]["dispatches"], outcome.firsts), (0, vec![1.0; 3]));
}
