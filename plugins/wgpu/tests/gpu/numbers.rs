//! The arithmetic that the shaders do by themselves, over the whole range of each type.

use crate::rig::{Rig, values};
use nn_host::{Backend, DType, Op, Tensor};

/// Words that cover every exponent, with ties and runs of ones among their digits.
fn patterns(count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(|i| {
        let word = (i + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let word = (word ^ word >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let (kept, shift) = (u64::MAX << (i / 4 % 64), i / 256 % 64);
        [word, word & kept, (word & kept) >> shift, !((word & kept) >> shift)][i as usize % 4]
    })
}

fn bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
    tensor.read_bytes(&mut bytes).unwrap();
    bytes
}

fn both(gpu: &Backend, work: impl Fn(&Backend) -> nn_host::Result<Tensor>) -> [Tensor; 2] {
    [gpu, &nn_check::reference().unwrap()].map(|on| work(on).unwrap())
}

#[test]
fn functions_are_accurate_at_every_magnitude() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let wide = patterns(8192)
        .map(|word| f32::from_bits((word >> 32) as u32))
        .filter(|x| !x.is_subnormal());
    let near = (-4000..4000).map(|i| i as f32 * 0.00251);
    let mut x: Vec<f32> =
        wide.chain(near).chain([f32::INFINITY, f32::NEG_INFINITY, 88.7, -87.0]).collect();
    x.resize(x.len().next_multiple_of(4), 1.0);
    // Where a function goes through exp, the rounding of that argument is the limit.
    let limits = [
        (1e-6, &[Op::Sqrt, Op::Rsqrt, Op::Log, Op::Log1p, Op::Sin, Op::Cos, Op::Atan, Op::Erf][..]),
        (2e-6, &[Op::Tanh]),
        (1e-5, &[Op::Exp, Op::Sigmoid]),
        (3e-5, &[Op::Gelu]),
    ];
    for (limit, op) in
        limits.into_iter().flat_map(|(limit, ops)| ops.iter().map(move |&op| (limit, op)))
    {
        let [got, want] =
            both(&gpu, |on| on.call(op).input(&on.from_slice(&x, [x.len()])?).tensor());
        for ((x, got), want) in x.iter().zip(values(&got)).zip(values(&want)) {
            let same = got == want || (got.is_nan() && want.is_nan());
            let close = (got - want).abs() <= limit * want.abs() + 1e-36;
            assert!(same || (close && want.is_finite()), "{op}({x:e}) is {got:e}, not {want:e}");
        }
    }
}

/// Gives `check` each power of a base and an exponent, from the GPU and from `reference`.
fn each_power(pairs: &[[f32; 2]], check: impl Fn(f32, f32) -> bool) {
    let Some(rig) = Rig::new(&[]) else { return };
    let results = both(&rig.open(), |on| {
        let pairs = on.from_slice(pairs.as_flattened(), [pairs.len(), 2])?;
        pairs.select(1, 0)?.pow(&pairs.select(1, 1)?)
    });
    let [got, want] = results.map(|powers| powers.to_vec::<f32>().unwrap());
    for (([a, b], got), want) in pairs.iter().zip(got).zip(want) {
        assert!(check(got, want), "pow({a:e}, {b:e}) is {got:e}, not {want:e}");
    }
}

#[test]
fn a_power_that_is_an_f32_is_exact() {
    let holds = |x: f64| (x as f32).is_normal() && f64::from(x as f32) == x;
    let mut pairs: Vec<[f32; 2]> = (-126..128).map(|n| [2.0, n as f32]).collect();
    for digits in (1..=4095).step_by(2) {
        for root in [-9, -1, 0, 1, 5].map(|n| f64::from(digits) * 2_f64.powi(n)) {
            let least = if digits == 1 { -15 } else { 1 };
            for numerator in (least..=15).filter(|&n| holds(root.powi(n))) {
                let denominators = [1, 2, 4, 8].into_iter().filter(|&n| holds(root.powi(n)));
                let pair = |n| [root.powi(n) as f32, numerator as f32 / n as f32];
                pairs.extend(denominators.map(pair));
            }
        }
    }
    assert!(pairs.len() > 40_000);
    each_power(&pairs, |got, want| got == want);
}

#[test]
fn any_other_power_is_within_two_units_in_the_last_place() {
    let ends = [0.0, 0.5, 1.0, 2.0, 3.0, 5.0, 1e-30, 1e30, f32::MAX, f32::INFINITY, f32::NAN];
    let ends: Vec<f32> = ends.into_iter().flat_map(|x| [x, -x]).collect();
    let mut pairs: Vec<_> = ends.iter().flat_map(|&a| ends.iter().map(move |&b| [a, b])).collect();
    for word in patterns(65_536) {
        let anywhere = f32::from_bits((word >> 33) as u32);
        let near_one = 1.0 + f32::from(word as i8) * f32::EPSILON;
        // The exponents take the powers a little past both ends of the range.
        let reach = f32::from((word >> 8) as i16) / 240.0;
        let bases = [anywhere, near_one].into_iter().filter(|a| a.is_normal());
        pairs.extend(bases.map(|a| [a, reach / a.log2()]));
    }
    each_power(&pairs, |got, want| {
        let is_flushed = want.is_subnormal() && got == 0.0;
        got.to_bits().abs_diff(want.to_bits()) <= 2 || is_flushed || (got.is_nan() && want.is_nan())
    });
}

#[test]
fn casts_are_exact() {
    use DType::{Bf16, F16, F32, F64, I32, I64, U32, U64};
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let casts: [(DType, &[DType]); 6] = [
        (F16, &[F32]),
        (F32, &[F16, Bf16, F64, I32, I64]),
        (F64, &[F32, Bf16, I64, U64, U32]),
        (I64, &[F32, F64, F16]),
        (U64, &[F32, F64]),
        (I32, &[F32, Bf16]),
    ];
    for (from, targets) in casts {
        let words = patterns(65_536).enumerate().map(|(i, word)| match from {
            F16 => i as u64,
            // Most doubles are far outside the range of anything else.
            F64 if i % 8 > 0 => word & !(0x7ff << 52) | (860 + i as u64 / 8 % 300) << 52,
            F64 | I64 | U64 => word,
            _ => word >> 32,
        });
        let source: Vec<u8> =
            words.flat_map(|word| word.to_le_bytes().into_iter().take(from.size())).collect();
        for &to in targets {
            let [got, want] = both(&gpu, |on| on.from_bytes(&source, from, [65_536])?.cast(to));
            let (floats, got, want) = (values(&got), bytes(&got), bytes(&want));
            let is_nan = |i: usize, bits: &[u8]| {
                let word = bits.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                floats[i].is_nan() && nn_host::Scalar::from_bits(to, word).to_f64().is_nan()
            };
            for (i, (got, want)) in got.chunks(to.size()).zip(want.chunks(to.size())).enumerate() {
                let x = &source[i * from.size()..][..from.size()];
                assert!(
                    got == want || is_nan(i, want),
                    "{from} {x:x?} as {to} is {got:x?}, not {want:x?}"
                );
            }
        }
    }
}

#[test]
fn long_integers_are_exact() {
    let Some(rig) = Rig::new(&[]) else { return };
    let ends = [0, 1, -1, i64::MIN, i64::MAX, 1 << 32, -(1 << 32), u32::MAX.into()];
    let words: Vec<i64> = patterns(16_384).step_by(67).map(u64::cast_signed).chain(ends).collect();
    let code = "y0 = x0 * x1; y1 = x0 / x1; y2 = x0 % x1; y3 = (x0 << x1) - (x0 >> x1); y4 = min(x0, x1) + (x0 <= x1);";
    let [got, want] = both(&rig.open(), |on| {
        let (a, b) =
            (on.from_slice(&words, [words.len(), 1])?, on.from_slice(&words, [words.len()])?);
        Tensor::cat(&on.pointwise(code).inputs([&a, &b]).tensors::<5>()?, 0)
    });
    assert!(got.to_vec::<i64>().unwrap() == want.to_vec::<i64>().unwrap());
}

#[test]
fn fmod_is_exact_for_any_quotient() -> nn_host::Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let special = [0.0, -0.0, 1.0, -3.0, 1e-45, 1e-39, f32::MAX, f32::INFINITY, f32::NAN];
    let special = special.into_iter().flat_map(|a| special.map(|b| (a, b)));
    let floats = |word: u64| (f32::from_bits((word >> 32) as u32), f32::from_bits(word as u32));
    let (a, b): (Vec<f32>, Vec<f32>) = patterns(32_768).map(floats).chain(special).unzip();
    let inputs = [gpu.from_slice(&a, [a.len()])?, gpu.from_slice(&b, [b.len()])?];
    let got = gpu.pointwise("y0 = fmod(x0, x1);").inputs(&inputs).tensor()?.to_vec::<f32>()?;
    for ((a, b), got) in a.into_iter().zip(b).zip(got) {
        let want = a % b;
        let same = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
        assert!(same, "fmod({a:e}, {b:e}) is {got:e}, not {want:e}");
    }
    Ok(())
}
