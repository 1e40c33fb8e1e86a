//! `Call::support` lowers a call just as running it does, and touches no memory.

use crate::mocks::*;
use nn_backend_reference::Reference;
use nn_host::params::{Attention, Linear, Sgd};
use nn_host::{Activation, Call, DType, ErrorKind, Op, Out, Result, Support};
use nn_plugin_api::DTypes;
use nn_plugin_api::sdk::{self, Definition, Flags, Open, Operand, Plugin};
use std::cell::RefCell;

thread_local!(static SEEN: RefCell<Vec<String>> = RefCell::default());

/// It notes each call that it is asked about or has to compute, apart from the buffers.
struct Witness;

fn note(call: &sdk::Call) {
    let describe = |operand: Option<Operand>| {
        operand.map(|x| format!("{} {:?} {:?} {}", x.dtype(), x.layout(), x.scalar(), x.factor()))
    };
    let inputs = (0..call.input_count()).map(|i| describe(call.optional_input(i)));
    let outputs = (0..call.output_count()).map(|i| describe(call.optional_output(i)));
    let operands: Vec<_> = inputs.chain(outputs).collect();
    SEEN.with_borrow_mut(|seen| seen.push(format!("{} {operands:?}", call.op())));
}

impl Plugin for Witness {
    const NAME: &'static str = "witness";

    fn define(plugin: &mut Definition<Self>) {
        use Op::*;
        let compute = |_: &Self, call: &sdk::Call| {
            note(call);
            Reference::run(call)
        };
        let rows = [Add, Relu, Matmul, SgdUpdate, Attention, AttentionBackward];
        plugin.kernel(&rows, DType::F32, Flags::NONE, compute);
        plugin.kernel(&[Cast], DTypes::FLOATS, Flags::NONE, compute);
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }

    fn supports(&self, call: &sdk::Call) -> bool {
        note(call);
        true
    }
}

#[test]
fn the_plugin_is_asked_about_the_very_calls_that_it_then_gets() -> Result<()> {
    let backend = strict::<Witness>();
    let [a, b, c] = [[2, 2]; 3].map(|shape| counting(&backend, shape));
    let (turned, half) = (b.transpose()?, a.cast(DType::F16)?);
    let (batch, q) = (counting(&backend, [3, 1, 2, 2]), counting(&backend, [1, 1, 2, 2]));
    let long = counting(&backend, [5]);
    let (front, back) = (long.slice(0, ..4)?, long.slice(0, 1..)?);
    let relu = Linear::new().activation(Activation::Relu);
    let call = |op| backend.call(op);
    let calls: [(Call, Support, usize); 8] = [
        (call(Op::Add).input(&turned).input(0.5), Support::Native, 1),
        (call(Op::Add).inputs([&back, &back]).output(&front), Support::Native, 1),
        (call(Op::Relu).input(&a).output(Out::Accumulate(&turned, 2.0)), Support::Native, 1),
        (call(Op::Matmul).inputs([&batch, &a]), Support::Native, 1),
        (call(Op::SgdUpdate).inputs([&turned, &a, &c]).params(Sgd::new(1.0)), Support::Native, 1),
        (call(Op::AttentionBackward).inputs([&q; 4]).params(Attention::new()), Support::Native, 2),
        (call(Op::Linear).inputs([&a, &b]).params(relu), Support::Composed, 2),
        (call(Op::Relu).input(&half), Support::Composed, 3),
    ];
    for (call, support, kernels) in calls {
        SEEN.take();
        let before = (backend.memory(), backend.counters(), b.write_count());
        assert_eq!(call.support()?, support);
        assert_eq!((backend.memory(), backend.counters(), b.write_count()), before);
        let asked = SEEN.take();
        call.run()?;
        assert_eq!((asked.len(), asked), (kernels, SEEN.take()));
    }
    Ok(())
}

#[test]
fn a_call_that_no_memory_could_hold_can_be_asked_about() -> Result<()> {
    let backend = strict::<Witness>();
    let x = counting(&backend, [1]).cast(DType::F16)?.expand([1_usize << 50])?;
    assert_eq!(backend.call(Op::Relu).input(&x).support()?, Support::Composed);
    assert_fails(x.relu(), ErrorKind::OutOfMemory, "no room");
    Ok(())
}

#[test]
fn a_call_of_which_strict_mode_refuses_a_part_is_unsupported_and_writes_nothing() -> Result<()> {
    let backend = strict::<Witness>();
    let [x, w, dx] = [[2, 2]; 3].map(|shape| counting(&backend, shape));
    // db needs a sum, which the plugin lacks.
    let call = |db| {
        let outputs = [Out::Into(&dx), Out::Skip, db];
        backend.call(Op::LinearBackward).inputs([&x, &w, &x]).outputs(outputs)
    };
    assert_eq!(call(Out::Skip).support()?, Support::Composed);
    assert_eq!(call(Out::New).support()?, Support::Unsupported);
    assert_fails(call(Out::New).run(), ErrorKind::Unsupported, "strict mode");
    assert_eq!((values(&dx), backend.counters().kernels), (vec![1.0, 2.0, 3.0, 4.0], 0));
    Ok(())
}
