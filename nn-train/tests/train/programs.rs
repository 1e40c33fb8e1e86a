//! The gradients that are derived from pointwise programs.

use crate::differences::{check, check_on_devices};
use crate::{assert_fails, cpu, fast_backends, grad, parameter};
use nn_host::Result;
use nn_train::{Rng, Var};

/// `@` stands for an operand within 2. Each form is within 2 as well, and inside its domain.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "(@ + @) / 2", "(@ - @) * w0", "@ * @ / 2", "@ / (3 + @)", "fma(@, @, @) / 3", "-@", "fabs(@)",
    "sqrt(@ + 3) / 2", "rsqrt(@ + 3)", "exp(@ / 4)", "exp2(@ / 2)", "expm1(@ / 2)", "log(@ + 3)",
    "log1p(@ / 4)", "log2(@ + 3) / 2", "log10(@ + 3)", "sin(@)", "cos(@)", "tan(@ / 2)", "asin(@ / 3)",
    "acos(@ / 3) / 2", "atan(@)", "atan2(@, @ - 3) / 2", "sinh(@ / 2)", "cosh(@ / 2)", "tanh(@)", "erf(@)",
    "pow(2 + @ / 2, @ / 4)", "pow(@ / 2, 3)", "pow(@, 2) / 2", "sigmoid(@)", "silu(@)", "gelu(@)",
    "gelu_tanh(@)", "hardsigmoid(4 * @)", "hardswish(4 * @) / 4", "relu(@ + 0.01)", "relu6(8 * @ + 0.01) / 3",
    "min(@, @ + 0.01)", "max(@, @ - 0.01)", "fmin(@, NAN)", "fmax(@, @ - 0.01)",
    "clamp(@, @ / 8 - 0.4, @ / 8 + 0.4)", "fmod(@ + 2.31, 1.5 + @ / 8)",
    "(x0 > 0 ? sqrt(x0 + 0.1) : @)", "sqrt(max(x1, 0) * (1 + 0 * index))", "(x1 < x2 ? @ : log(x1 - x2 + 0.2))",
    "floor(x0) * @", "round(x1) * @", "trunc(2 * x2) * @", "sign(x0) * @", "(int)(2 * x1) * @",
];

fn expand(rng: &Rng, form: &str, depth: usize) -> String {
    let pick = |choices: &[&'static str]| choices[rng.below(choices.len() as u64) as usize];
    let operand = || match depth {
        0 => pick(&["x0", "x1", "x2", "t"]).to_owned(),
        _ => expand(rng, pick(FORMS), depth - 1),
    };
    let text = form.chars().map(|letter| if letter == '@' { operand() } else { letter.into() });
    format!("({})", String::from_iter(text))
}

const SHAPES: &[&[usize]] = &[&[2, 3], &[3], &[2, 1]];

#[test]
fn each_function_has_the_gradient_of_its_differences_on_every_backend() {
    let (rng, devices) = (Rng::new(1), fast_backends());
    for forms in FORMS.chunks(4) {
        let terms = Vec::from_iter(forms.iter().map(|form| expand(&rng, form, 0)));
        let code = format!("dtype t = x0 * x2; y0 = {};", terms.join(" + "));
        check_on_devices(&devices, &code, SHAPES, &|x| Var::pointwise(&code, x, &[0.5]));
    }
}

#[test]
fn random_programs_have_the_gradients_of_their_differences() {
    for seed in 0..150 {
        let rng = Rng::new(seed);
        let [a, b, c] = [2, 3, 2].map(|depth| expand(&rng, "@", depth));
        let code =
            format!("dtype t = x0 * x2; t = {a}; y0 = {b}; y1 = t; if (x2 > x0) y1 = y0 * {c};");
        check(&code, SHAPES, &|x| {
            let [first, second] = Var::pointwise_outputs(&code, x, &[0.5])?;
            first.sub(second)
        });
    }
}

#[test]
fn edges_have_pytorchs_slopes_and_untaken_sides_give_nothing() -> Result<()> {
    let slope_of_log2 = std::f64::consts::LOG2_E / 4.0;
    for (code, x, slope) in [
        ("x0 > 0 ? sqrt(x0) : 0", -1.0, 0.0),
        ("x0 == 0 ? 1 : sin(x0) / x0", 0.0, 0.0),
        ("sqrt(relu(x0))", -1.0, 0.0),
        ("x0 > 20 ? x0 : log1p(exp(x0))", 1000.0, 1.0),
        ("log2(x0)", 4.0, slope_of_log2),
        ("asin(x0) + sinh(x0) + cosh(x0) + expm1(x0)", 0.0, 3.0),
        ("atan2(x0, 1)", 1.0, 0.5),
        ("round(x0)", 0.5, 0.0),
        ("clamp(x0, 0, 1)", 1.0, 1.0),
        ("max(x0, 1)", 1.0, 0.5),
        ("relu(x0) + fabs(x0) + pow(x0, 0)", 0.0, 0.0),
        ("hardswish(x0)", -3.0, 0.0),
        ("hardswish(x0)", 3.0, 1.0),
        ("(float)x0 * 2", 0.1, 2.0),
        ("7", 1.0, 0.0),
    ] {
        let x = parameter(&cpu(), &[x]);
        Var::pointwise(&format!("y0 = {code};"), [&x], &[])?.backward()?;
        assert_eq!(grad(&x), [slope], "{code}");
    }
    Ok(())
}

#[test]
fn each_direction_is_one_kernel() -> Result<()> {
    for backend in fast_backends() {
        let [x, y] = [1, 2].map(|seed| Var::parameter(crate::noise(&backend, 64, seed)).unwrap());
        let (mask, dy) = (Var::from(x.value().gt(0)?), crate::noise(&backend, 64, 3));
        let before = backend.counters().dispatches;
        Var::pointwise("y0 = x2 ? silu(x0) * x1 : x1;", [&x, &y, &mask], &[])?
            .backward_with(&dy)?;
        assert_eq!(backend.counters().dispatches - before, 2, "{}", backend.name());
        assert!(x.grad().is_some() && y.grad().is_some());
    }
    Ok(())
}

#[test]
fn bad_programs_and_changed_inputs_are_errors() -> Result<()> {
    let x = parameter(&cpu(), &[1.0]);
    assert_fails(Var::pointwise("y0 = 1;", [], &[]), &["needs an input"]);
    assert_fails(Var::pointwise("y0 = x1;", [&x], &[]), &["there is no `x1`"]);
    assert_fails(Var::pointwise("y0 = y1 = x0;", [&x], &[]), &["number of its outputs is 2"]);
    assert_fails(Var::pointwise("y0 = x0;", [&x; 33], &[]), &["33 inputs"]);
    let mask = x.value().gt(0)?.into();
    assert_fails(Var::pointwise("y0 = x0 * x1;", [&mask, &x], &[]), &["bool has no gradient"]);
    let y = Var::pointwise("y0 = x0 * x0;", [&x], &[])?;
    x.value().fill_(2)?;
    assert_fails(y.backward(), &["pointwise", "changed in place"]);
    Ok(())
}
