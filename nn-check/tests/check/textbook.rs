//! The kit against kernels that follow the textbook, each but for one slip that is easy to make.

use nn_check::{Kit, Reference};
use nn_host::{DType, Op, Registry, ScatterReduction};
use nn_plugin_api::sdk::{Call, Definition, Flags, Open, Plugin, Result};
use nn_plugin_api::{operands, params};

const NO_SLIP: u8 = 0;
/// A descending sort is the ascending one in reverse, and so are its ties.
const REVERSED_TIES: u8 = 1;
/// The sign of a zero counts in the order.
const SIGNED_ZERO: u8 = 2;
/// The sign of a NaN counts in the order.
const SIGNED_NAN: u8 = 3;
/// The last eight bits of a key do not count.
const SHORT_KEY: u8 = 4;
/// A scan loses the one element at which a block of 4,096 ends.
const LOST_TERM: u8 = 5;
/// A scan keeps its sum in f32.
const DRIFT: u8 = 6;
/// The first writer of a scatter wins.
const FIRST_WRITER: u8 = 7;
/// A scatter's maximum passes over NaN.
const IGNORED_NAN: u8 = 8;

struct Textbook<const SLIP: u8>;

impl<const SLIP: u8> Plugin for Textbook<SLIP> {
    const NAME: &'static str = "textbook";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Sort], DType::F32, Flags::NONE, |_, call| sort(call, SLIP));
        plugin.kernel(&[Op::Cumsum], DType::F32, Flags::NONE, |_, call| cumsum(call, SLIP));
        plugin.kernel(&[Op::Scatter], DType::F32, Flags::NONE, |_, call| scatter(call, SLIP));
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

/// The row-major places of each lane of `[outer, length, inner]`.
fn lanes([outer, length, inner]: [usize; 3]) -> impl Iterator<Item = Vec<usize>> {
    let starts = (0..outer * inner).map(move |lane| lane / inner * length * inner + lane % inner);
    starts.map(move |start| (0..length).map(|i| start + i * inner).collect())
}

fn sort(call: &Call, slip: u8) -> Result<()> {
    use operands::sort::{X, out};
    let descending = call.params::<params::Sort>()?.descending;
    let x = call.read::<f32>(X)?;
    let values = call.write::<f32>(out::VALUES)?;
    let indices = call.write::<i64>(out::INDICES)?;
    let key = |x: f32| match x {
        _ if x.is_nan() && slip != SIGNED_NAN => f32::NAN,
        0.0 if slip != SIGNED_ZERO => 0.0,
        _ if slip == SHORT_KEY => f32::from_bits(x.to_bits() & !255),
        _ => x,
    };
    for lane in lanes(call.input(X)?.dims()?) {
        let mut order: Vec<_> = (0..lane.len()).collect();
        if descending && slip != REVERSED_TIES {
            order.reverse();
        }
        order.sort_by(|&a, &b| key(x[lane[a]]).total_cmp(&key(x[lane[b]])));
        if descending {
            order.reverse();
        }
        for (&place, from) in lane.iter().zip(order) {
            values[place] = x[lane[from]];
            indices[place] = from as i64;
        }
    }
    Ok(())
}

fn cumsum(call: &Call, slip: u8) -> Result<()> {
    use operands::cumsum::{X, out};
    let x = call.read::<f32>(X)?;
    let y = call.write::<f32>(out::Y)?;
    for lane in lanes(call.input(X)?.dims()?) {
        let mut sum = 0.0;
        for (i, place) in lane.into_iter().enumerate() {
            sum += if slip == LOST_TERM && i == 4096 { 0.0 } else { f64::from(x[place]) };
            y[place] = sum as f32;
            if slip == DRIFT {
                sum = y[place].into();
            }
        }
    }
    Ok(())
}

fn scatter(call: &Call, slip: u8) -> Result<()> {
    use operands::scatter::{INDICES, SOURCE, out};
    let params::Scatter { axis, reduce, .. } = call.params()?;
    let axis = axis as usize;
    let shape = call.input(SOURCE)?.shape();
    let length = call.output(out::TARGET)?.shape()[axis];
    let indices: Vec<usize> = match call.input(INDICES)?.dtype() {
        DType::I32 => call.read::<i32>(INDICES)?.iter().map(|&index| index as usize).collect(),
        _ => call.read::<i64>(INDICES)?.iter().map(|&index| index as usize).collect(),
    };
    let is_own = matches!(reduce, ScatterReduction::None | ScatterReduction::Max);
    if !is_own || indices.iter().any(|&index| index >= length) {
        return Reference::run(call);
    }
    let source = call.read::<f32>(SOURCE)?;
    let target = call.write::<f32>(out::TARGET)?;
    let around =
        |length| [shape[..axis].iter().product(), length, shape[axis + 1..].iter().product()];
    for (mut from, to) in lanes(around(shape[axis])).zip(lanes(around(length))) {
        if slip == FIRST_WRITER {
            from.reverse();
        }
        for place in from {
            let (old, new) = (&mut target[to[indices[place]]], source[place]);
            if reduce == ScatterReduction::None
                || new > *old
                || (new.is_nan() && slip != IGNORED_NAN)
            {
                *old = new;
            }
        }
    }
    Ok(())
}

fn passes<const SLIP: u8>(op: Op) -> bool {
    let registry = Registry::empty().with_plugin::<Textbook<SLIP>>();
    let kit = Kit::new().only([op]).dtypes([DType::F32]).small(op != Op::Cumsum);
    kit.run(&registry, "textbook").unwrap().is_success()
}

#[test]
fn a_sort_must_order_every_key_and_keep_its_ties() {
    assert!(passes::<NO_SLIP>(Op::Sort));
    assert!(!passes::<REVERSED_TIES>(Op::Sort));
    assert!(!passes::<SIGNED_ZERO>(Op::Sort));
    assert!(!passes::<SIGNED_NAN>(Op::Sort));
    assert!(!passes::<SHORT_KEY>(Op::Sort));
}

#[test]
fn a_long_scan_must_keep_every_term() {
    assert!(passes::<NO_SLIP>(Op::Cumsum));
    assert!(!passes::<LOST_TERM>(Op::Cumsum));
    assert!(!passes::<DRIFT>(Op::Cumsum));
}

#[test]
fn a_scatter_must_settle_repeated_indices() {
    assert!(passes::<NO_SLIP>(Op::Scatter));
    assert!(!passes::<FIRST_WRITER>(Op::Scatter));
    assert!(!passes::<IGNORED_NAN>(Op::Scatter));
}
