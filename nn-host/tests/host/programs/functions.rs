//! The functions of math.h that are no operations, against the standard library's.

use super::{backends, tensor, values};
use nn_host::DType::{F32, F64, I32};
use nn_host::{Backend, DType, Op, Support};

/// Each backend with each float dtype in which it has programs.
fn rows() -> impl Iterator<Item = (Backend, DType)> {
    let all = backends().into_iter().flat_map(|b| [F32, F64].map(|dtype| (b.clone(), dtype)));
    all.filter(|(backend, dtype)| backend.supports(Op::Pointwise, *dtype) == Support::Native)
}

fn round(value: f64, dtype: DType) -> f64 {
    if dtype == F32 { (value as f32).into() } else { value }
}

/// Checks `y0 = call;` for each pair of arguments, to within so many of the dtype's epsilons.
fn check(call: &str, pairs: &[[f64; 2]], epsilons: f64, exact: impl Fn(f64, f64) -> f64) {
    for (backend, dtype) in rows() {
        let column = |i: usize| Vec::from_iter(pairs.iter().map(|pair| round(pair[i], dtype)));
        let [a, b] = [0, 1].map(column);
        let inputs = [&a, &b].map(|data| tensor(&backend, data, dtype, &[pairs.len()]));
        let got = backend.pointwise(&format!("y0 = {call};")).inputs(&inputs).tensor().unwrap();
        let epsilon = if dtype == F32 { f32::EPSILON.into() } else { f64::EPSILON };
        for ((a, b), got) in a.into_iter().zip(b).zip(values::<f64>(&got)) {
            let want = round(exact(a, b), dtype);
            let is_right = match want {
                _ if want.is_nan() => got.is_nan(),
                _ if want.is_infinite() || want == 0.0 => got.to_bits() == want.to_bits(),
                _ => (got - want).abs() <= epsilons * epsilon * want.abs(),
            };
            assert!(is_right, "{call} of {a}, {b} is {got}, not {want}: {backend:?} in {dtype}");
        }
    }
}

/// Special values, the places where a formula changes or ends, and a spread, with both signs.
fn arguments() -> Vec<f64> {
    let special = [0.0, 1.0, 0.999_999, 1.000_001, 89.0, 1e-30, 1e30, f64::INFINITY, f64::NAN];
    let spread = (-60..40).map(|step| 1.12_f64.powi(step));
    special.into_iter().chain(spread).flat_map(|x| [x, -x]).collect()
}

#[test]
fn functions_of_one_float_are_within_a_few_last_places() {
    let table = [
        ("tan", f64::tan as fn(f64) -> f64),
        ("asin", f64::asin),
        ("acos", f64::acos),
        ("sinh", f64::sinh),
        ("cosh", f64::cosh),
        ("expm1", f64::exp_m1),
        ("exp2", f64::exp2),
        ("log2", f64::log2),
        ("log10", f64::log10),
        ("trunc", f64::trunc),
    ];
    let pairs = Vec::from_iter(arguments().into_iter().map(|x| [x, 0.0]));
    for (name, exact) in table {
        // A GPU's exp rounds its argument as it changes the base.
        let epsilons = if matches!(name, "sinh" | "cosh" | "expm1") { 64.0 } else { 4.0 };
        check(&format!("{name}(x0)"), &pairs, epsilons, |a, _| exact(a));
    }
}

#[test]
fn atan2_knows_every_quadrant_and_fmod_is_exact() {
    let sizes = [0.0, 0.1, 1.0, 2.5, 7.0, 1e-12, 1e20, f64::INFINITY, f64::NAN];
    let all = || sizes.into_iter().flat_map(|x| [x, -x]);
    let pairs = Vec::from_iter(all().flat_map(|a| all().map(move |b| [a, b])));
    check("atan2(x0, x1)", &pairs, 4.0, f64::atan2);
    check("fmod(x0, x1)", &pairs, 0.0, |a, b| a % b);
}

#[test]
fn whole_powers_have_whole_logarithms() {
    let powers = |base: f64, exponents: std::ops::Range<i32>| {
        Vec::from_iter(exponents.map(|n| [base.powi(n), n.into()]))
    };
    check("log2(x0)", &powers(2.0, -126..128), 0.0, |_, n| n);
    check("exp2(x1)", &powers(2.0, -126..128), 0.0, |power, _| power);
    check("log10(x0)", &powers(10.0, 0..11), 0.0, |_, n| n);
}

#[test]
fn a_local_may_have_a_functions_name_or_one_that_it_uses() {
    let text = "dtype exp2 = x0, trunc = 2, t = 5, a = 7, M_PI = 0;
                y0 = exp2(exp2) + trunc(trunc) + t + a + (int)atan2(0, -1);";
    for backend in backends() {
        let x = tensor(&backend, &[3.0], I32, &[1]);
        assert_eq!(values::<i32>(&backend.pointwise(text).input(&x).tensor().unwrap()), [25]);
    }
}
