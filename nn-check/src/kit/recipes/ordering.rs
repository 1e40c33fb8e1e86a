//! Cases of sort and topk. They are exact, so the indices show any change in the order of ties.

use super::lanes::Lanes;
use crate::data::Data;
use crate::kit::draw::{Draw, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{DType, Op, Result, Scalar};
use serde_json::json;

/// Both signs of NaN and of zero, which an order of the bits alone would tell apart.
const SPECIAL: &[f64] = &[NAN, -NAN, INF, -INF, 0.0, -0.0];

/// How the keys of a case are spread.
#[derive(Clone, Copy)]
enum Keys {
    Ordinary,
    /// Three values, so that nearly all comparisons are ties.
    Few,
    /// One in this many is special, or at an end of an integer's range.
    Special(usize),
    /// All are this float, or for another dtype at an end of its range, as padding might be.
    Only(f64),
    /// They differ only in their last bits.
    Close,
    /// They differ in all their bytes.
    Wide,
    /// They are in order already, with this step.
    Ramp(f64),
}

fn keys(draw: &mut Draw, lanes: &Lanes) -> Result<Data> {
    use Keys::{Close, Few, Only, Ordinary, Ramp, Special, Wide};
    let rare = Special(lanes.length / 8 + 2);
    let kind = match draw.is_extreme() {
        true => draw.pick(&[Special(1), Special(2), Special(2), rare, Only(-INF), Only(NAN)]),
        false => draw.pick(&[Ordinary, Few, rare, Close, Wide, Wide, Ramp(0.125), Ramp(-0.125)]),
    };
    let dtype = draw.dtype;
    let base = Scalar::Int(1).to_bits(dtype).unwrap_or(0);
    let mut number = 0.0;
    draw.tensor_of(dtype, &lanes.shape, Role::Input, |draw| match kind {
        Few => Scalar::Int(draw.below(if dtype.size() == 1 { 2 } else { 3 }) as i64),
        Special(rarity) if draw.one_in(rarity) => draw.extreme(dtype, SPECIAL),
        Only(value) => draw.extreme(dtype, &[value]),
        Close if dtype.is_float() => Scalar::from_bits(dtype, base + draw.below(600) as u64),
        Wide if dtype.is_float() => (draw.real(-2.0, 2.0) * draw.real(1.0, 5.0).powi(6)).into(),
        Close | Wide if dtype != DType::Bool => Scalar::from_bits(dtype, draw.word()),
        Ramp(step) if dtype.is_float() => {
            number += step;
            number.into()
        }
        _ => draw.value(dtype),
    })
}

pub fn sort(draw: &mut Draw) -> Result<Plan> {
    let lanes = Lanes::draw(draw, 0);
    let (axis, length) = (lanes.written, lanes.length);
    let args = if draw.op == Op::Sort {
        json!({"axis": axis, "descending": draw.one_in(2)})
    } else {
        let (few, some) = (draw.length(length.min(65)), draw.length(length));
        let k = match draw.pick(&[1, 1, 50, few, few, some, some, length / 2 + 1, length]) {
            _ if draw.number % 16 == 9 && !lanes.shape.is_empty() => 0,
            k => k.min(length),
        };
        json!({"axis": axis, "k": k, "largest": !draw.one_in(3)})
    };
    Ok(Plan::new(args, [keys(draw, &lanes)?]))
}
