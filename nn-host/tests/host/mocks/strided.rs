//! A backend in host memory whose rows take any strides, and record what they borrow.

use nn_plugin_api::sdk::{Call, Definition, Flags, Open, Operand, Plugin, Result};
use nn_plugin_api::{DType, Op};
use std::cell::RefCell;
use std::ops::Range;

pub struct Strided;

thread_local!(static BORROWED: RefCell<Vec<Range<usize>>> = RefCell::default());

impl Strided {
    /// Whether a kernel on this thread has borrowed an address since the last question.
    pub fn borrowed(address: usize) -> bool {
        BORROWED.take().iter().any(|extent| extent.contains(&address))
    }
}

fn record(operand: Operand) {
    let start = operand.address().addr();
    let end = start + operand.layout().span() * operand.dtype().size();
    BORROWED.with_borrow_mut(|all| all.push(start..end));
}

fn copy_or_neg(_: &Strided, call: &Call) -> Result<()> {
    let (input, output) = (call.input(0)?, call.output(0)?);
    [input, output].into_iter().for_each(record);
    let sign = if call.op() == Op::Neg { -1.0 } else { 1.0 };
    let (x, y) = (call.read::<f32>(0)?, call.write::<f32>(0)?);
    for (from, to) in input.layout().offsets().zip(output.layout().offsets()) {
        y[to] = sign * x[from];
    }
    Ok(())
}

impl Plugin for Strided {
    const NAME: &'static str = "strided";

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Copy, Op::Neg], DType::F32, Flags::STRIDED, copy_or_neg);
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}
