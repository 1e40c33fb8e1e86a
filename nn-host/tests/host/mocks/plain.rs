//! A backend in host memory with few rows and no flags.

use nn_backend_reference::Reference;
use nn_plugin_api::params::Adam;
use nn_plugin_api::sdk::{self, Call, Definition, Error, Flags, Open, Plugin, Result};
use nn_plugin_api::{DType, DTypes, Op};

pub struct Plain;

/// Checks what the ABI promises a row with no flags, and then computes the call.
fn checked(_: &Plain, call: &Call) -> Result<()> {
    let inputs = || (0..call.input_count()).filter_map(|i| Some((i, call.optional_input(i)?)));
    let outputs = || (0..call.output_count()).filter_map(|i| Some((i, call.optional_output(i)?)));
    let extent = |operand: &sdk::Operand| {
        let start = operand.address().addr();
        start..start + operand.layout().span() * operand.dtype().size()
    };
    let apart = |a: &sdk::Operand, b: &sdk::Operand| {
        extent(a).start.max(extent(b).start) >= extent(a).end.min(extent(b).end)
    };
    for (_, operand) in inputs().chain(outputs()) {
        assert!(operand.layout().is_contiguous() && operand.scalar().is_none());
        assert_eq!(operand.factor(), 0.0);
    }
    for (index, output) in outputs() {
        let updated = call.op().def().outputs[index].updates;
        assert!(!output.layout().is_empty());
        assert!(inputs().all(|(i, input)| Some(i) == updated || apart(&input, &output)));
        assert!(outputs().all(|(i, other)| i == index || apart(&other, &output)));
    }
    Reference::run(call)
}

/// The one call that the plugin declines.
fn is_long_exp(call: &Call) -> bool {
    call.op() == Op::Exp && call.input(0).is_ok_and(|x| x.layout().len() > 4)
}

impl Plugin for Plain {
    const NAME: &'static str = "plain";

    fn define(plugin: &mut Definition<Self>) {
        use Op::*;
        let rows = [Add, Mul, Neg, Relu, Sum, Matmul, SgdUpdate, AdamUpdate, BatchNorm, LayerNorm];
        plugin.kernel(&rows, DType::F32, Flags::NONE, checked);
        plugin.kernel(&[Cast], DTypes::FLOATS, Flags::NONE, checked);
        plugin.kernel(&[Exp], DType::F32, Flags::NONE, |plain, call| match is_long_exp(call) {
            true => Err(Error::unsupported("more than 4 elements")),
            false => checked(plain, call),
        });
        plugin.kernel(&[Abs], DType::F32, Flags::NONE, |plain, call| {
            call.scratch().take(1 << 20)?.bytes()?.fill(0xff);
            checked(plain, call)
        });
        plugin.kernel(&[Sin], DType::F32, Flags::NONE, |_, call| {
            call.write::<f32>(0)?[0] = -1.0;
            std::panic::resume_unwind(Box::new("half way"))
        });
        // Each of these would give safe code two live references to one place.
        plugin.kernel(&[Cos], DType::F32, Flags::IN_PLACE, |_, call| {
            call.write::<f32>(0)?;
            call.read::<f32>(0)?;
            call.write::<f32>(0).map(drop)
        });
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }

    fn supports(&self, call: &Call) -> bool {
        assert!(call.read_bytes(0).is_err(), "a question has no data");
        !is_long_exp(call)
    }
}

/// A plugin that was written for ABI 1.0, and is built with today's SDK.
pub struct Older;

impl Plugin for Older {
    const NAME: &'static str = "older";
    const ABI_MINOR: u32 = 0;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::AdamUpdate], DType::F32, Flags::NONE, |_, call| {
            assert_eq!(call.params::<Adam>()?.l2, 0.0);
            Reference::run(call)
        });
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}
