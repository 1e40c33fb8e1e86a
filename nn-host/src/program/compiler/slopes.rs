//! The gradient of each function, in the language itself.

/// A function of `a`, `b` and `c`, with the result `r`, whose gradient is `g`. The text sets the
/// arguments' gradients `da`, `db` and `dc`. Where an argument has no effect, it clears `to_a`, `to_b`
/// or `to_c`, and that argument gets exactly 0. Ties and edges are as in PyTorch.
pub(super) fn of(name: &str) -> Option<&'static str> {
    Some(match name {
        "add" => "da = db = g;",
        "sub" => "da = g; db = -g;",
        "mul" => "da = g * b; db = g * a;",
        "div" => "da = g / b; db = -da * r;",
        "fma" => "da = g * b; db = g * a; dc = g;",
        "fmod" => "da = g; db = g * rint((r - a) / b);",
        "pow" => {
            "da = g * b * pow(a, b - 1); to_a = b != 0;
             db = g * r * log(a); to_b = a != 0 || b < 0;"
        }
        "minimum" => "da = db = a == b ? g / 2 : g; to_a = !(a > b); to_b = !(b > a);",
        "maximum" => "da = db = a == b ? g / 2 : g; to_a = !(a < b); to_b = !(b < a);",
        "clamp" => {
            "da = db = dc = g;
             to_a = a >= b && a <= c; to_b = a < b && b <= c; to_c = a > c || b > c;"
        }
        "atan2" => "t = g / (a * a + b * b); da = t * b; db = -t * a; to_a = to_b = a || b;",
        "sign" | "floor" | "ceil" | "round" => "to_a = false;",
        "neg" => "da = -g;",
        "abs" => "da = g * sign(a);",
        "sqrt" => "da = g / (2 * r);",
        "rsqrt" => "da = -0.5 * g * r * r * r;",
        "exp" => "da = g * r;",
        "expm1" => "da = g * exp(a);",
        "log" => "da = g / a;",
        "log1p" => "da = g / (1 + a);",
        "log2" => "da = g * M_LOG2E / a;",
        "log10" => "da = g * M_LOG10E / a;",
        "sin" => "da = g * cos(a);",
        "cos" => "da = -g * sin(a);",
        "tan" => "da = g * (1 + r * r);",
        "asin" => "da = g * rsqrt((1 - a) * (1 + a));",
        "acos" => "da = -g * rsqrt((1 - a) * (1 + a));",
        "atan" => "da = g / (1 + a * a);",
        "sinh" => "da = g * cosh(a);",
        "cosh" => "da = g * sinh(a);",
        "tanh" => "da = g * (1 - r) * (1 + r);",
        "erf" => "da = g * M_2_SQRTPI * exp(-a * a);",
        "sigmoid" => "da = g * r * (1 - r);",
        "relu" => "da = g; to_a = !(a <= 0);",
        "relu6" => "da = g; to_a = !(a <= 0 || a >= 6);",
        "silu" => "t = sigmoid(a); da = g * t * (1 + a * (1 - t));",
        "gelu" => "t = a * M_SQRT1_2; da = g * (1 + erf(t) + M_2_SQRTPI * t * exp(-t * t)) / 2;",
        "gelu_tanh" => {
            "t = sigmoid(M_2_SQRTPI * M_SQRT2 * a * (1 + 0.044715 * a * a));
             da = g * (t + t * (1 - t) * M_2_SQRTPI * M_SQRT2 * a * (1 + 0.134145 * a * a));"
        }
        "hardsigmoid" => "da = g * (1. / 6); to_a = fabs(a) < 3;",
        "hardswish" => "da = a >= 3 ? g : g * (a * (1. / 3) + 0.5); to_a = !(a <= -3);",
        _ => return None,
    })
}
