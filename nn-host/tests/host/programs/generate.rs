//! Makes random programs whose results do not hang on rounding.
//!
//! Conditions, integers and rounding functions see only *exact* floats: small multiples of 1/4,
//! whose sums and products f32 holds. Everything else is *smooth*: kept within 8 by functions of
//! slope near 1, so that errors stay small. C's undefined cases are avoided.

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.next() as usize % choices.len()]
    }
}

/// A kind of phrase: the letter that stands for it after `@`, its leaves, and its other forms.
type Rule = (char, &'static [&'static str], &'static [&'static str]);

#[rustfmt::skip]
const GRAMMAR: &[Rule] = &[
    // An exact float within 8.
    ('E', &["x0", "x1", "w0", "e", "y1", "0.5", "2.f", "25e-2", "(-1.5f)"], &[
        "(- @E)", "fabs(@E)", "abs(@E)", "neg(@E)", "sign(@E)", "relu(@E)", "relu6(@E)",
        "floor(@E)", "ceil(@E)", "round(@E)", "rint(@E)", "min(@E, @E)", "max(@E, 1)",
        "trunc(@E)", "fmod(@W, 2.5)",
        "fmin(@E, @E)", "fmax(@C ? NAN : @E, @E)", "(@C ? @E : @C ? @E : 3)", "(float)(@I % 8)",
        "clamp(round(@W) / 4, -8, 8)", "((@C) * @E)", "(dtype)(int)@E", "(@C ? (float)x4 : @E)",
    ]),
    // An exact float of any size.
    ('W', &["@E"], &["@E * @E + @E", "@E - @E * 2", "fma(@E, @E, @E)", "pow(@E, 2)", "@E / 2 + 7 / 2"]),
    // A smooth float within 8.
    ('S', &["@E", "s", "y0", "0.1", "M_PI", "M_SQRT1_2"], &[
        "((@S + @S) / 2)", "(0.3 * @S - @S * .7f)", "(@S * @S / 8)", "(@S / (3 + sin(@S)))",
        "tanh(@S)", "sigmoid(@S)", "cos(@S)", "atan(@S)", "erf(@S)", "silu(@S)", "gelu(@S)",
        "gelu_tanh(@S)", "exp(@S / 8)", "log(9 + @S)", "log1p(fabs(@S))", "sqrt(@S + 9)",
        "rsqrt(@S + 9)", "pow(2, @S / 4)", "pow(@S / 8, 3)", "sqrt(@I & 63)", "max(@S, @S)",
        "(@C ? @S : @S)", "fma(@S, 0.1, 1)", "tan(@S / 16)", "asin(@S / 16)", "acos(@S / 16)",
        "atan2(@S, 9 + @S)", "sinh(@S / 8)", "cosh(@S / 8)", "expm1(@S / 8)", "exp2(@S / 4)",
        "log2(9 + @S)", "log10(9 + @S)", "hardswish(@S)", "hardsigmoid(@S)",
    ]),
    // An integer operand.
    ('I', &["x2", "x3", "x4", "w1", "i", "n", "y2", "index", "index.s[0]", "index.s[1]", "3", "0x1f",
            "017", "5L", "INT_MAX", "INT_MIN", "3000000000"], &[
        "(@J)", "(@J)", "(@J)", "- @I", "~@I", "!@I", "+ @I", "!@E", "(int)@I", "(long)@I",
        "(typeof_x3)@I", "(int)(@W)", "abs(@I)", "sign(@I)", "min(@I, @I)", "max(@I, @I)",
        "(@C ? @I : @I)", "(@C)",
    ]),
    // Integer operators with no brackets, which leaves the grouping to precedence.
    ('J', &["@I @O @I"], &[
        "@I @O @I @O @I", "@I @O @I / @D @O @I", "@I % @D @O @I", "@I + @I << (@I & 31) | @I",
        "@I ^ @I >> (@I & 31) < @I", "@I @O @I ? @I : @I @O @I",
    ]),
    ('O', &["+", "-", "*", "+", "-", "*", "&", "|", "^", "==", "!=", "<", ">=", "&&", "||"], &[]),
    // A divisor that is neither 0 nor -1.
    ('D', &["7", "-3", "((@I & 15) + 1)", "(-2 - (@I & 7))"], &[]),
    // A condition.
    ('C', &["@E < @E", "@E >= 0", "x4"], &[
        "@W > @E", "@E == @E", "@E != 1", "@E <= @I % 4", "@I < @I", "!(@C)", "@C && @C",
        "@C || @C && @C", "isnan(@C ? max(NAN, @E) : @E)",
    ]),
    // A statement.
    ('T', &["y0 = @S;", "s = @S;", "y1 = e = @E;", "y2 = @J;", "i = n = @J;", "n = @J;"], &[
        "y0 = s = @S;", "y0 *= sin(@S);", "s /= 2 + cos(@S);", "y1 = @E;", "y2 += @J;", "i -= @J;",
        "n *= @I;", "y2 /= @D;", "i ^= @I;", "y2 = @J;", "if (@C) @T", "if (@C) { @T @T } else @T",
        "if (@I) @T else if (@E) @T else @T", "{ typeof_x3 t = @J, i = t + 1; y2 += i; }",
        "{ float e = x1; /* hides the other */ @T }", "@C && (y2 = @I);",
        "if (@C) y1 = @E; else { const dtype t = @E; y1 = -t; } // both set it\n",
    ]),
];

fn expand(random: &mut Random, pattern: &str, depth: usize, text: &mut String) {
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        if letter != '@' {
            text.push(letter);
            continue;
        }
        let kind = letters.next();
        let (_, leaves, forms) = GRAMMAR.iter().find(|rule| Some(rule.0) == kind).unwrap();
        let is_leaf = depth == 0 || forms.is_empty() || random.next().is_multiple_of(5);
        let choice = random.pick(if is_leaf { leaves } else { forms });
        expand(random, choice, depth.saturating_sub(1), text);
    }
}

/// A program on floats x0 and x1, integers x2 and x3, a bool x4, a float w0 and an integer w1.
/// y0 is smooth, y1 is exact, and y2 is an integer.
pub fn program(random: &mut Random) -> String {
    let mut text =
        String::from("dtype s = x1, e = w0; int i = x2; long n = x3; y0 = x0; y1 = x1; y2 = x2;\n");
    expand(random, "@T\n@T\n@T\n@T\n", 4, &mut text);
    expand(random, "y0 = (y0 + s + @S) / 3; y1 = @C ? y1 : @E; y2 += i + n + @I;\n", 3, &mut text);
    text
}
