//! A backend in host memory with operations of its own, and no rows.

use nn_plugin_api::sdk::{Call, Declaration, Definition, Error, Flags, Open, Plugin, Result};
use nn_plugin_api::{DType, Dims};

pub struct Vendor;

fn like_first(call: &Call) -> Result<Vec<(DType, Dims)>> {
    let x = call.input(0)?;
    assert!(x.address().is_null() && x.layout().is_contiguous() && call.output_count() == 0);
    for other in (1..call.input_count()).filter_map(|index| call.optional_input(index)) {
        if (other.dtype(), other.shape()) != (x.dtype(), x.shape()) {
            return Err(Error::invalid("the inputs must be alike"));
        }
    }
    Ok(vec![(x.dtype(), *x.shape())])
}

fn is_too_long(call: &Call) -> bool {
    call.custom_name() == Some("vendor.shift") && call.input(0).unwrap().layout().len() > 100
}

/// Moves the elements round by `by` places, so that it goes wrong wherever y overlaps x.
fn shift(_: &Vendor, call: &Call) -> Result<()> {
    if is_too_long(call) {
        return Err(Error::unsupported("more than 100 elements"));
    }
    assert!(call.input(0)?.layout().is_contiguous() && call.output(0)?.layout().is_contiguous());
    assert_eq!(call.output(0)?.factor(), 0.0);
    let (by, scale) = (call.param::<i64>("by")?, call.param::<f64>("scale")? as f32);
    let x = call.read::<f32>(0)?;
    let bias = call.optional_input(1).map(|_| call.read::<f32>(1)).transpose()?;
    for (i, y) in call.write::<f32>(0)?.iter_mut().enumerate() {
        let from = (i as i64 - by).rem_euclid(x.len() as i64) as usize;
        *y = scale * x[from] + bias.map_or(0.0, |bias| bias[i]);
    }
    Ok(())
}

/// The first `at` elements, the others, and how many those are.
fn split(_: &Vendor, call: &Call) -> Result<()> {
    let (head, tail) = call.read::<f32>(0)?.split_at(call.param("at")?);
    call.write::<f32>(0)?.copy_from_slice(head);
    call.write::<f32>(1)?.copy_from_slice(tail);
    if call.optional_output(2).is_some() {
        call.write::<i64>(2)?[0] = tail.len() as i64;
    }
    Ok(())
}

fn infer_split(call: &Call) -> Result<Vec<(DType, Dims)>> {
    let at = call.param::<usize>("at")?;
    let rest = call.input(0)?.layout().len().checked_sub(at);
    let rest = rest.ok_or_else(|| Error::invalid("at is past the end"))?;
    Ok(vec![(DType::F32, [at].into()), (DType::F32, [rest].into()), (DType::I64, [].into())])
}

impl Plugin for Vendor {
    const NAME: &'static str = "vendor";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        let op = Declaration::new("vendor.shift", "x, bias?", "y", like_first)
            .description("scale * roll(x, by) + bias")
            .required::<i64>("by")
            .param("scale", 1.0);
        plugin.custom(op, DType::F32, Flags::NONE, shift);

        let op = Declaration::new("vendor.split", "x", "head, tail, count?", infer_split);
        plugin.custom(op.param("at", 1_usize), DType::F32, Flags::NONE, split);

        let infer = |call: &Call| {
            let shape = call.param::<Dims<i64>>("shape")?.map(|len| len as usize);
            Ok(vec![(if call.param("wide")? { DType::I64 } else { DType::U8 }, shape)])
        };
        let op = Declaration::new("vendor.sevens", "", "y", infer)
            .param("shape", Dims::from([2_i64, 1]))
            .param("wide", false);
        plugin.custom(op, DType::U8, Flags::NONE, |_, call| {
            call.write::<u8>(0)?.fill(7);
            Ok(())
        });

        // It gives what it was told about its operands, in y's first element.
        let op = Declaration::new("vendor.relu", "x", "y", like_first);
        let flags = Flags::STRIDED | Flags::ACCUMULATE | Flags::IN_PLACE;
        plugin.custom(op, DType::F32, flags, |_, call| {
            let stride = call.input(0)?.layout().strides()[0] as f32;
            let in_place = f32::from(call.in_place_output(0).is_some());
            call.write::<f32>(0)?[0] =
                100.0 * stride + 10.0 * call.output(0)?.factor() as f32 + in_place;
            Ok(())
        });

        let op = Declaration::new("vendor.careless", "x", "y, z", |call| {
            match call.param("panics")? {
                true => std::panic::resume_unwind(Box::new("no idea")),
                false => like_first(call),
            }
        });
        plugin.custom(op.required::<bool>("panics"), DType::F32, Flags::NONE, shift);
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }

    fn supports(&self, call: &Call) -> bool {
        !is_too_long(call)
    }
}
