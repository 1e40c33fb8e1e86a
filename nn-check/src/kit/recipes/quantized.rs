//! Cases of the operations on quantized weights.

use super::{activation, forward, numbered};
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, NAN, Role, Size};
use crate::kit::plan::Plan;
use nn_host::BlockFormat::{self, Q4_0, Q4_1, Q4K, Q5_1, Q5K, Q6K, Q8_0};
use nn_host::{Backend, DType, Op, Result, f16};
use serde_json::json;

/// Each comes up in turn, and with every flavor, since those repeat every four cases.
fn format(draw: &Draw) -> BlockFormat {
    BlockFormat::ALL[(draw.number + draw.number / 8) % BlockFormat::ALL.len()]
}

/// The rows of a weight, and the blocks of each.
fn sizes(draw: &mut Draw, format: BlockFormat) -> [usize; 2] {
    let [rows, width] = draw.by_size([[3, 64], [40, 256], [130, 1024], [300, 2400]]);
    let blocks = width.max(2 * format.elements()) / format.elements();
    let mut sizes = [rows, blocks].map(|most| most - draw.below(most * 3 / 4 + 1).min(most - 1));
    if draw.flavor == Flavor::Empty {
        sizes[draw.below(2)] = 0;
    }
    sizes
}

/// Random blocks whose values are at most about 2. Some extreme ones have subnormal scales, or only the
/// largest codes.
fn weight(draw: &mut Draw, format: BlockFormat, [rows, blocks]: [usize; 2]) -> Result<Data> {
    // Where each f16 is, and the most that it is multiplied by.
    let halves: &[(usize, f64)] = match format {
        Q4_1 | Q5_1 => &[(0, 31.0), (2, 1.0)],
        Q4K | Q5K => &[(0, 63.0 * 31.0), (2, 63.0)],
        Q6K => &[(208, 4096.0)],
        Q8_0 => &[(0, 128.0)],
        _ => &[(0, 16.0)],
    };
    let mut bytes = Vec::new();
    for _ in 0..rows * blocks {
        let first = bytes.len();
        let alike = (draw.is_extreme() && draw.one_in(2)).then(|| draw.pick(&[0xff, 0x80, 0x7f]));
        bytes.extend((0..format.bytes()).map(|_| alike.unwrap_or(draw.word() as u8)));
        for &(at, most) in halves {
            let most = if draw.is_extreme() && draw.one_in(3) { 1e5 } else { most };
            let half = f16::from_f64(draw.real(-2.0, 2.0) / most);
            bytes[first + at..][..2].copy_from_slice(&half.to_le_bytes());
        }
    }
    let mut bytes = bytes.into_iter().map(i64::from);
    let shape = [rows, blocks * format.bytes()];
    draw.tensor_of(DType::U8, &shape, Role::Derived, |_| bytes.next().unwrap_or(0).into())
}

/// Runs of 32 elements, each a step times whole numbers that reach `most` in one place. The others
/// are moved by up to `slack` eighths. Every float dtype holds them, so rounding meets no tie. Some
/// extreme runs have only the ends of the range, which overflow a sum of 16 bits.
fn runs(draw: &mut Draw, shape: &[usize], most: f64, slack: usize) -> Result<Data> {
    let (mut step, mut place, mut is_flat) = (0.0, 0, false);
    numbered(draw, shape, |draw, n| {
        if n % 32 == 0 {
            let mantissas: &[f64] = if draw.dtype.is_half() { &[1.0] } else { &[1.0, 1.25, 1.75] };
            step = draw.pick(mantissas) * draw.pick(&[1.0, -1.0, 0.25, -0.5]) / 128.0;
            step *= if draw.is_extreme() && draw.one_in(4) { 0.0 } else { 1.0 };
            place = draw.below(32);
            is_flat = draw.is_extreme() && draw.one_in(2);
        }
        let whole = draw.below(2 * most as usize - 1) as f64 - (most - 1.0);
        let eighths = draw.below(2 * slack + 1) as f64 - slack as f64;
        step * match () {
            () if n % 32 == place => most,
            () if is_flat && n % 32 > place && draw.one_in(8) => -most,
            () if is_flat => most,
            () if whole.abs() < 31.0 => whole + eighths / 8.0,
            () => whole,
        }
    })
}

pub fn quantize(draw: &mut Draw) -> Result<Plan> {
    let (format, most) = draw.pick(&[(Q8_0, 127.0), (Q4_0, 8.0)]);
    let [rows, blocks] = sizes(draw, format);
    let shape = [1, rows, 32 * blocks];
    let rank = if rows == 1 { 1 + draw.below(3) } else { 2 + draw.below(2) };
    let x = runs(draw, &shape[3 - rank..], most, 3)?;
    Ok(Plan::new(json!({"format": format.name()}), [x]))
}

fn values_of(w: Data, format: BlockFormat, dtype: DType) -> Plan {
    Plan::new(json!({"format": format.name(), "dtype": dtype.name()}), [w])
}

pub fn dequantize(draw: &mut Draw) -> Result<Plan> {
    let format = format(draw);
    let sizes = sizes(draw, format);
    Ok(values_of(weight(draw, format, sizes)?, format, draw.dtype))
}

pub fn gather_rows(draw: &mut Draw) -> Result<Plan> {
    let format = format(draw);
    let sizes @ [rows, _] = sizes(draw, format);
    let count = draw.length(draw.by_size([2, 9, 33, 97]));
    let shape = if count.is_multiple_of(3) { vec![3, count / 3] } else { vec![count] };
    let mut plan = values_of(weight(draw, format, sizes)?, format, draw.dtype);
    plan.inputs.push(draw.indices(&shape, rows, None)?.into());
    Ok(plan)
}

/// In most cases x is what a kernel may round it to, so that the bound is that of any product. In
/// the others, the bound allows for that rounding.
pub fn linear(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let format = format(draw);
    let sizes @ [outputs, blocks] = sizes(draw, format);
    let inputs = blocks * format.elements();
    let is_one_row = draw.one_in(4);
    let rows = match draw.size {
        _ if is_one_row => 1,
        Size::Large => draw.pick(&[130, 301]),
        _ => draw.length(draw.by_size([3, 17, 65, 0])),
    };
    let leading = if rows.is_multiple_of(3) { vec![3, rows / 3] } else { vec![rows] };
    let [x_shape, y_shape] = [inputs, outputs].map(|width| [&leading[..], &[width]].concat());
    let is_rounded = draw.size > Size::Tiny || !(draw.is_extreme() || draw.one_in(3));
    let x = match is_rounded {
        true => runs(draw, &x_shape, 127.0, 0)?,
        false => draw.sprinkled(&x_shape, 2 * inputs + 1, &[NAN])?,
    };
    let w = weight(draw, format, sizes)?;
    let [values] = forward(Op::Dequantize, &values_of(w.clone(), format, DType::F32), oracle)?;
    let values = Vec::from_iter(values.floats().map(f64::abs));
    let heaviest = values.chunks(inputs.max(1)).map(|row| row.iter().sum()).fold(0.0, f64::max);
    let (activation, floor) = activation(draw);
    let terms = heaviest * x.largest();
    // No activation is steeper than this.
    let slack = if is_rounded { 0.0 } else { 1.5 * terms / 254.0 };
    let residual = draw.one_in(3).then(|| draw.tensor(&y_shape)).transpose()?;
    let inputs = [Some(x), Some(w), draw.optional(&[outputs])?, residual];
    let plan = Plan::new(json!({"format": format.name(), "activation": activation}), inputs);
    // A typical term is an eighth of the largest, and the bias and the residual are within 2.
    let plan = Plan { slack, ..plan.floors(&[floor + terms / 8.0 + 4.0]) };
    if draw.one_in(3) { plan.giving(&[draw.dtype; 2], &y_shape) } else { Ok(plan) }
}
