//! When a graph packs weights, and what it does where the plugin cannot.

use crate::mocks::{counting, strict, values};
use nn_backend_reference::Reference;
use nn_host::graph::{Graph, Pass, Recorder};
use nn_host::{Activation, Backend, DType, Op, Result, Tensor};
use nn_plugin_api::sdk::{self, Call, Definition, Error, Flags, Open, Packing, Plugin};
use std::cell::{Cell, RefCell};

thread_local! {
    /// What the plugin did: `P` for packing, and for linear `p` with a packed weight and `-` without.
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
    static PACK_FAILS: Cell<Option<Error>> = const { Cell::new(None) };
    static LINEAR_DECLINES: Cell<bool> = const { Cell::new(false) };
}

/// Its packed form is a copy, and its kernel fails where that is not the weight.
struct Packs;

impl Plugin for Packs {
    const NAME: &'static str = "packs";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin
            .kernel(&[Op::Neg, Op::Copy], DType::F32, Flags::NONE, |_, call| Reference::run(call));
        plugin.kernel(&[Op::Linear], DType::F32, Flags::NONE, |_, call| {
            if LINEAR_DECLINES.take() {
                return Err(Error::unsupported("not now"));
            }
            let packed = call.packed(1).map(|input| call.read_bytes(input)).transpose()?;
            if packed.is_some_and(|packed| Ok(packed) != call.read_bytes(Packing::WEIGHT)) {
                return Err(Error::internal("the packed weight is stale"));
            }
            LOG.with_borrow_mut(|log| log.push(if packed.is_some() { 'p' } else { '-' }));
            Reference::run(call)
        });
        let describe = |_: &Self, call: &Call| {
            Some(Packing::new(1, 4 * call.optional_input(Packing::WEIGHT)?.layout().len() as u64))
        };
        plugin.packing(describe, |_, call, _| {
            PACK_FAILS.take().map_or(Ok(()), Err)?;
            LOG.with_borrow_mut(|log| log.push('P'));
            call.write_bytes(0)?.copy_from_slice(call.read_bytes(0)?);
            Ok(())
        });
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

/// A layer for each `w` of the script, with the weight negated in place at each `!`.
fn layers(script: &str, x: &Tensor, w: &Tensor) -> Result<Tensor> {
    script.chars().try_fold(x.clone(), |x, step| match step {
        'w' => x.linear(w, None, Activation::Identity),
        _ => w.copy_from(&w.neg()?).map(|()| x),
    })
}

struct Setup {
    script: &'static str,
    x: Tensor,
    w: Tensor,
    graph: Graph,
}

impl Setup {
    fn new(backend: &Backend, script: &'static str, is_constant: bool) -> Result<Self> {
        let x = counting(backend, [3, 2]);
        let w = counting(backend, [2, 2]);
        let recorder = Recorder::new().constants(is_constant.then_some(&w));
        let recorder = recorder.passes([Pass::Pack, Pass::Reuse]);
        let (graph, _) = recorder.record([&x], |[x]| Ok([layers(script, x, &w)?]))?;
        Ok(Self { script, x, w, graph })
    }

    /// What the plugin does in a replay, whose result is checked.
    fn replay(&mut self) -> Result<String> {
        let w = self.w.copy()?;
        LOG.take();
        let got = self.graph.run([&self.x])?;
        let log = LOG.take();
        assert_eq!(values(&got[0]), values(&layers(self.script, &self.x, &w)?));
        Ok(log)
    }
}

fn failures() -> [Error; 3] {
    [Error::unsupported("no"), Error::internal("broken"), Error::invalid("bad")]
}

#[test]
fn a_constant_is_packed_once_when_the_graph_is_made() -> Result<()> {
    let mut setup = Setup::new(&strict::<Packs>(), "ww", true)?;
    assert_eq!(LOG.take(), "--P");
    assert_eq!([setup.replay()?, setup.replay()?], ["pp", "pp"]);
    assert_eq!(setup.graph.packed_calls(), 2);
    Ok(())
}

#[test]
fn another_weight_is_packed_in_each_run_for_enough_calls_between_writes() -> Result<()> {
    for (script, log) in [
        ("www", "---"),
        ("wwww", "Ppppp"),
        ("ww!ww", "----"),
        ("wwww!w", "Ppppp-"),
        ("w!wwwww!wwww", "-PpppppPpppp"),
    ] {
        let mut setup = Setup::new(&strict::<Packs>(), script, false)?;
        assert_eq!(setup.replay()?, log);
        setup.w.write(&[2.0_f32, -1.0, 0.5, 1.0])?;
        assert_eq!(setup.replay()?, log);
    }
    Ok(())
}

#[test]
fn calls_stay_unpacked_where_packing_fails() -> Result<()> {
    let backend = strict::<Packs>();
    for failure in failures() {
        PACK_FAILS.set(Some(failure.clone()));
        assert_eq!(Setup::new(&backend, "ww", true)?.replay()?, "--");

        let mut setup = Setup::new(&backend, "wwww", false)?;
        assert_eq!(setup.replay()?, "Ppppp");
        setup.w.write(&[2.0_f32, -1.0, 0.5, 1.0])?;
        PACK_FAILS.set(Some(failure));
        assert_eq!([setup.replay()?, setup.replay()?], ["----", "----"]);
        assert_eq!(setup.graph.packed_calls(), 0);
    }
    Ok(())
}

#[test]
fn later_calls_do_not_miss_the_packing_of_a_call_that_declined() -> Result<()> {
    let mut setup = Setup::new(&strict::<Packs>(), "wwww", false)?;
    LINEAR_DECLINES.set(true);
    assert_eq!(setup.replay()?, "P----");
    setup.w.write(&[2.0_f32, -1.0, 0.5, 1.0])?;
    assert_eq!(setup.replay()?, "----");
    Ok(())
}
