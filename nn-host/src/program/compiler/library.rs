//! The functions that are written in the language itself, and so run on any plugin.

/// A function of the floats `a` and `b`. Its text sets `y`, and may use `t` for a value on the way.
pub(super) struct Function {
    pub name: &'static str,
    pub arity: usize,
    pub text: &'static str,
}

const fn function(name: &'static str, arity: usize, text: &'static str) -> Function {
    Function { name, arity, text }
}

pub(super) const FUNCTIONS: &[Function] = &[
    function("tan", 1, "y = sin(a) / cos(a);"),
    function("asin", 1, "y = atan(a / sqrt((1 - a) * (1 + a)));"),
    function("acos", 1, "y = 2 * atan(sqrt((1 - a) / (1 + a)));"),
    // Two zeros and two infinities have an angle too, and the reciprocal shows a zero's sign.
    function(
        "atan2",
        2,
        "y = atan(fabs(a) == fabs(b) ? a != 0 : fabs(a / b));
         if (b < 0 || 1 / b < 0) y = M_PI - y;
         if (a < 0 || 1 / a < 0) y = -y;",
    ),
    // Near 0 the exponentials would cancel. Far out, exp(a) would overflow before the result does.
    function(
        "sinh",
        1,
        "if (fabs(a) < 1) { t = tanh(a / 2); y = 2 * t / (1 - t * t); }
         else { t = exp(fabs(a) / 2); y = sign(a) * (t / 2 * t - 0.5 / t / t); }",
    ),
    function("cosh", 1, "t = exp(fabs(a) / 2); y = t / 2 * t + 0.5 / t / t;"),
    function("expm1", 1, "t = tanh(a / 2); y = fabs(a) < 1 ? 2 * t / (1 - t) : exp(a) - 1;"),
    function("exp2", 1, "y = pow(2, a);"),
    // A whole power of the base has a whole logarithm, which callers go on to truncate.
    function("log2", 1, "y = log(a) * M_LOG2E; t = rint(y); if (pow(2, t) == a) y = t;"),
    // A subnormal can be the nearest float to a power of ten, and yet far from it.
    function(
        "log10",
        1,
        "y = log(a) * M_LOG10E; t = rint(y); if (pow(10, t) == a && fabs(y - t) < 2e-5) y = t;",
    ),
    // These are operations too, but not to a plugin of ABI 1.1.
    function("hardsigmoid", 1, "y = relu6(a + 3) / 6;"),
    function("hardswish", 1, "y = a * hardsigmoid(a);"),
];
