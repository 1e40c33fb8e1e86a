//! The kit against plugins that are the reference with a graph extension, right or with one fault.

use nn_check::{Kit, Reference, Report};
use nn_host::{DType, Op, Registry};
use nn_plugin_api::abi::{self, NN_INVALID, NnError, NnGraphs, NnHost, NnPlugin, NnStatus, Void};
use nn_plugin_api::sdk::{
    self, Call, CallList, Definition, Error, Flags, Graphs, Open, Plugin, Replay, Result,
};
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::ptr::null;
use std::sync::LazyLock;

const RIGHT: u8 = 0;
/// Every list is declined.
const DECLINES: u8 = 1;
/// A call whose operands are all where they were in some earlier run is skipped.
const SKIPS_KNOWN_BUFFERS: u8 = 2;
/// After its first run, a call that varies gives the same results for ever.
const KEEPS_PARAMETERS: u8 = 3;
/// A bad index is not reported.
const HIDES_BAD_INDICES: u8 = 4;
/// The context has room for the length of one list.
const HOLDS_ONE_LIST: u8 = 5;
/// Only a list's first run writes anything, as if it kept that run's buffers.
const KEEPS_BUFFERS: u8 = 6;

#[derive(Default)]
struct Listing<const FAULT: u8> {
    latest_length: Cell<usize>,
}

#[derive(Default)]
struct Prepared {
    runs: usize,
    /// The address of the first call's first input, in each run.
    addresses: Vec<usize>,
    first_result: Option<Vec<u8>>,
}

impl<const FAULT: u8> Plugin for Listing<FAULT> {
    const NAME: &'static str = "listing";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        let ops = Op::kernels().collect::<Vec<_>>();
        plugin.kernel(&ops, DType::F32, Flags::NONE, |_, call| Reference::run(call));
        plugin.graphs();
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self::default())
    }
}

impl<const FAULT: u8> Graphs for Listing<FAULT> {
    type Prepared = Prepared;

    fn prepare(&self, list: &CallList) -> Result<Prepared> {
        self.latest_length.set(list.call_count());
        if FAULT == DECLINES { Err(Error::unsupported("never")) } else { Ok(Prepared::default()) }
    }

    fn run(&self, prepared: &mut Prepared, replay: &mut Replay) -> Result<()> {
        let list = replay.list();
        prepared.runs += 1;
        let address = |call: &Call| Ok(call.optional_input(0).map(|x| x.address().addr()));
        let address = replay.with_call(0, address)?;
        let is_known = address.is_some_and(|address| prepared.addresses.contains(&address));
        prepared.addresses.extend(address);
        let count = match FAULT {
            SKIPS_KNOWN_BUFFERS if is_known => 0,
            KEEPS_BUFFERS if prepared.runs > 1 => 0,
            HOLDS_ONE_LIST => self.latest_length.get().min(list.call_count()),
            _ => list.call_count(),
        };
        for index in 0..count {
            match replay.with_call(index, Reference::run) {
                Err(error) if FAULT == HIDES_BAD_INDICES && error.status() == NN_INVALID => {}
                outcome => outcome?,
            }
            if FAULT == KEEPS_PARAMETERS && list.varies(index) {
                replay.with_call(index, |call| {
                    let y = call.write_bytes(0)?;
                    y.copy_from_slice(prepared.first_result.get_or_insert(y.to_vec()));
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

fn check<const FAULT: u8>(kit: Kit) -> Report {
    let registry = Registry::empty().with_plugin::<Listing<FAULT>>();
    kit.small(true).dtypes([DType::F32]).run(&registry, "listing").unwrap()
}

/// The operations that the checks of whole graphs use.
fn few() -> Kit {
    use Op::*;
    Kit::new().only([Add, GatherRows, Full, Random, SliceAssign, SgdUpdate, AdamUpdate])
}

fn failed<const FAULT: u8>() -> Vec<String> {
    let report = check::<FAULT>(few());
    let name = |failure: &nn_check::Failure| failure.name.strip_prefix("graph: ").unwrap().into();
    report.failures().map(name).collect()
}

#[test]
fn a_right_extension_passes_with_every_operation() {
    let report = check::<RIGHT>(Kit::new());
    report.assert_passed();
    let row = report.rows.last().unwrap();
    assert!(row.subject == "graphs" && row.passed > Op::kernels().count(), "{report}");
}

#[test]
fn a_list_that_is_declined_is_not_counted_as_passed() {
    let report = check::<DECLINES>(few());
    report.assert_passed();
    let row = report.rows.last().unwrap();
    assert!(row.subject == "graphs" && row.passed == 0 && row.unsupported > 10, "{report}");
}

#[test]
fn each_fault_fails_the_check_that_is_for_it() {
    let has = |names: Vec<String>, name: &str| assert!(names.contains(&name.into()), "{names:?}");
    has(failed::<SKIPS_KNOWN_BUFFERS>(), "writes between runs");
    has(failed::<KEEPS_BUFFERS>(), "other buffers in each run");
    has(failed::<KEEPS_BUFFERS>(), "a replay of full f32 1");
    assert_eq!(failed::<HIDES_BAD_INDICES>(), ["a bad index"]);
    let varied = [
        "value of full",
        "offset of random",
        "start of slice_assign",
        "lr of sgd_update",
        "rate of adam_update",
    ];
    assert_eq!(failed::<KEEPS_PARAMETERS>(), varied.map(|name| format!("{name} varies")));
    assert_eq!(failed::<HOLDS_ONE_LIST>(), ["two graphs at once"]);
}

/// Its relu declines odd lengths. Only if it is careful does it decline the lists that have those.
struct Picky<const IS_CAREFUL: bool>;

fn refuse_odd(call: &Call) -> Result<()> {
    let is_odd = call.op() == Op::Relu && call.input(0)?.layout().len() % 2 == 1;
    if is_odd { Err(Error::unsupported("odd")) } else { Ok(()) }
}

fn picky(call: &Call) -> Result<()> {
    refuse_odd(call)?;
    let sign = if call.op() == Op::Neg { -1.0 } else { 1.0 };
    let (x, y) = (call.input(0)?, call.output(0)?);
    for i in 0..y.layout().len() {
        // SAFETY: both are row-major f32 of one length in host memory, and no slice of them is alive.
        unsafe {
            let x = *x.address().cast::<f32>().add(i);
            *y.address().cast::<f32>().add(i) = if sign > 0.0 && x < 0.0 { 0.0 } else { sign * x };
        }
    }
    Ok(())
}

impl<const IS_CAREFUL: bool> Plugin for Picky<IS_CAREFUL> {
    const NAME: &'static str = "picky";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Neg, Op::Relu], DType::F32, Flags::IN_PLACE, |_, call| picky(call));
        plugin.graphs();
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

impl<const IS_CAREFUL: bool> Graphs for Picky<IS_CAREFUL> {
    type Prepared = usize;

    fn prepare(&self, list: &CallList) -> Result<usize> {
        if IS_CAREFUL {
            (0..list.call_count()).try_for_each(|index| refuse_odd(&list.call(index)?))?;
        }
        Ok(list.call_count())
    }

    fn run(&self, count: &mut usize, replay: &mut Replay) -> Result<()> {
        (0..*count).try_for_each(|index| replay.with_call(index, picky))
    }
}

/// The careless plugin without the SDK's guard, as it would be in C.
unsafe extern "C" fn unguarded(host: *const NnHost) -> *const NnPlugin {
    fn guarded() -> NnGraphs {
        // SAFETY: the SDK gives its static tables.
        unsafe {
            let extension = (*sdk::entry::<Picky<false>>(null())).extension.unwrap();
            *extension(abi::names::GRAPH.as_ptr()).cast()
        }
    }
    unsafe extern "C" fn run(
        context: *mut Void,
        handle: *mut Void,
        buffers: *const *mut Void,
        error: *const NnError,
    ) -> NnStatus {
        // SAFETY: these are the host's arguments.
        match unsafe { guarded().run.unwrap()(context, handle, buffers, error) } {
            abi::NN_INTERNAL => abi::NN_UNSUPPORTED,
            status => status,
        }
    }
    unsafe extern "C" fn extension(name: *const c_char) -> *const Void {
        static GRAPHS: LazyLock<NnGraphs> =
            LazyLock::new(|| NnGraphs { run: Some(run), ..guarded() });
        // SAFETY: the host passes a C string.
        let is_asked = unsafe { CStr::from_ptr(name) } == abi::names::GRAPH;
        if is_asked { (&raw const *GRAPHS).cast() } else { null() }
    }
    // SAFETY: this is the host's table, and the SDK's own owns nothing.
    let mut plugin = unsafe { sdk::entry::<Picky<false>>(host).read() };
    plugin.extension = Some(extension);
    Box::leak(Box::new(plugin))
}

#[test]
fn a_list_must_not_be_declined_once_it_has_written() {
    let check = |registry: Registry| {
        let kit = Kit::new().small(true).only([Op::Neg, Op::Relu]).dtypes([DType::F32]);
        kit.run(&registry.with_plugin::<Reference>(), "picky").unwrap()
    };
    let fails = |report: Report, says: &str| {
        let is_for_it = |failure: &nn_check::Failure| {
            failure.name.starts_with("graph: a call in place, then the declined relu f32")
                && failure.reason.contains(says)
        };
        assert!(!report.is_success() && report.failures().all(is_for_it), "{report}");
    };
    check(Registry::empty().with_plugin::<Picky<true>>()).assert_passed();
    fails(check(Registry::empty().with_plugin::<Picky<false>>()), "odd, after earlier calls");
    // SAFETY: its tables are the SDK's, static or leaked.
    fails(check(unsafe { Registry::empty().with_entry(unguarded) }), "did not run exactly once");
}
