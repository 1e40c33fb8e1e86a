use super::*;
use DType::{Bool, F16, F32, F64, I32, I64, U8, U32};
use nn_plugin_api::Scalar;
use nn_plugin_api::program::{Block, Code};

fn signature(inputs: &[DType]) -> Signature<'_> {
    Signature { inputs, weights: &[F32], outputs: &[], default: inputs[0], rank: 2, backward: None }
}

fn checked(source: Source, inputs: &[DType]) -> Result<Program, String> {
    let program = compile(source, &signature(inputs)).map_err(|fault| fault.to_string())?;
    verify::verify(&program, &signature(inputs));
    Ok(program)
}

fn body(body: &str, inputs: &[DType]) -> Result<Block, String> {
    Ok(checked(Source { body, fold: None }, inputs)?.body)
}

fn reduction(body: &str, init: &str, combine: &str) -> Result<Program, String> {
    checked(Source { body, fold: Some((init, combine)) }, &[F32])
}

/// The instructions, by the names of their operations or codes.
fn listing(block: &Block) -> String {
    let names = block.instructions.iter().map(|i| i.op().map_or(i.code.name(), |op| op.name()));
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn constants_fold_as_c_computes_them() {
    let table: &[(&str, DType, Scalar)] = &[
        ("7/2 + 1/2", F32, 3.0.into()),
        ("-7/2 * 10 + -7%2", I32, (-31).into()),
        ("1 + 2*3 << 1 | 1 ^ 3 & 2", I32, 15.into()),
        ("10 - 3 - 2", I32, 5.into()),
        ("0 ? 1 : 0 ? 2 : 3", I32, 3.into()),
        ("1 || 0 && 0", I32, 1.into()),
        ("2 && 0.5", I32, 1.into()),
        ("3 > 2 > 1", I32, 0.into()),
        ("~5 + !5 + !0", I32, (-5).into()),
        ("-(1 < 2)", I32, (-1).into()),
        ("010 + 0x10 + 0", I32, 24.into()),
        ("INT_MAX + 1", I64, i32::MIN.into()),
        ("INT_MAX + 1L", I64, (1_i64 << 31).into()),
        ("INT_MIN / -1", I32, i32::MIN.into()),
        ("LONG_MIN % -1 + 5/0 + 5%0", I64, 0.into()),
        ("(1 << 33) + (-8 >> 1L)", I64, (-2).into()),
        ("300", U8, 44.into()),
        ("300.0", U8, 255.into()),
        ("(int)NAN + (int)-2.9", I32, (-2).into()),
        ("1e30", I32, i32::MAX.into()),
        ("0.25", Bool, true.into()),
        ("0.1", F32, 0.1_f32.into()),
        ("0.1", F64, 0.1.into()),
        ("0.1f", F64, 0.1_f32.into()),
        ("M_PI - M_PI_F", F64, (std::f64::consts::PI - f64::from(std::f32::consts::PI)).into()),
        (".5 + 1. + 1e1 + 1.E-0F", F32, 12.5.into()),
        ("1.00000005960464477539062500001", F32, 1.000_000_1_f32.into()),
        ("round(2.5) * 10 + rint(2.5) + round(-0.5) + round(0.49999997)", F32, 31.0.into()),
        ("fmin(NAN, 1) + fmax(2, NAN) + isnan(max(NAN, 1))", F32, 4.0.into()),
        ("typeof_y0(1) / (dtype)4", F32, 0.25.into()),
        ("clamp(7, 0, 3) + abs(-1) + pow(3, 2)", I32, 13.into()),
        ("NAN != NAN", I32, 1.into()),
    ];
    for &(text, dtype, want) in table {
        let block = body(&format!("y0 = {text};"), &[dtype]).unwrap();
        assert_eq!(listing(&block), "constant", "{text}");
        assert_eq!(Scalar::from_bits(dtype, block.instructions[0].immediate), want, "{text}");
    }
}

#[test]
fn nothing_is_computed_twice_or_in_vain() {
    let table: &[(&str, &[DType], &str)] = &[
        ("dtype t = exp(x1); y0 = sin(x0) * sin(x0);", &[F32, F32], "input sin mul"),
        ("if (x0 > w0) y0 = x0; else y0 = w0;", &[F32], "input weight gt select"),
        ("if (2 > 1) y0 = x0; else y0 = w0;", &[F32], "input"),
        ("y0 = x0 > w0 && x0 < x0;", &[F32], "input weight gt lt and cast"),
        ("y0 = pow(x0, 2) / 4;", &[F32], "input mul constant mul"),
        ("y0 = x0 / 3;", &[F32], "input constant div"),
        ("y0 = x0 * 0;", &[F32], "input constant mul"),
        ("dtype t = x0; y0 = -t;", &[F16], "input cast neg"),
        (
            "dtype t = x0 + 1; y0 = t > 9;",
            &[U8],
            "input constant cast add cast constant cast gt cast",
        ),
    ];
    for &(text, inputs, want) in table {
        assert_eq!(listing(&body(text, inputs).unwrap()), want, "{text}");
    }
}

#[test]
fn the_text_decides_how_many_outputs_there_are() {
    assert_eq!(body("y2 = y1 = y0 = x0;", &[F32]).unwrap().results.len(), 3);
    assert_eq!(body("dtype x2 = x0*x0, y1 = x2; y0 = y1;", &[F32]).unwrap().results.len(), 1);
}

#[test]
fn combine_reads_accumulators_and_then_results() {
    let combine = "reduce_y0 = y1; reduce_y1 = reduce_y1 + y0;";
    let program = reduction("y0 = y1 = reduce_item;", "reduce_y0 = reduce_y1 = w0;", combine);
    let block = program.unwrap().combine;
    let inputs = block.instructions.iter().filter(|i| i.code == Code::Input).map(|i| i.immediate);
    assert_eq!(inputs.collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(block.instructions[block.results[0] as usize].immediate, 3);
}

#[test]
fn a_fault_has_a_line_a_column_and_a_caret() {
    let message = body("// é\ny0 = x0;\r\n\ty1 = /* é */ x0 + x3;\ny2 = 0;", &[F32]).unwrap_err();
    let want = "line 3, column 20 of the code: there is no `x3`: the call has 1 input\n     \
                y1 = /* é */ x0 + x3;\n                       ^";
    assert_eq!(message, want);

    let long = body(&format!("y0 = {0}@{0};", "x0 + ".repeat(99)), &[F32]).unwrap_err();
    let [_, excerpt, caret] = long.lines().collect::<Vec<_>>()[..] else { panic!("{long}") };
    assert!(excerpt.len() < 140 && excerpt.find('@') == caret.find('^'), "{long}");
}

#[test]
fn each_fault_says_what_is_wrong() {
    let table = [
        ("", 1, "`y0` must be set on every path"),
        ("if (x0) y0 = 1;", 16, "`y0` must be set on every path"),
        ("x0 && (y0 = 1);", 16, "`y0` must be set on every path"),
        ("y0 = y2 = 1;", 13, "`y1` must be set on every path"),
        ("y0 += 1;", 1, "`y0` is read before"),
        ("dtype t = t;", 11, "`t` is read before"),
        ("y0 = x0", 8, "expected `;`, but the text ends"),
        ("y0 = (x0 + 1;", 13, "expected `)`, but found `;`"),
        ("y0 = x0; } fn", 10, "expected a value, but found `}`"),
        ("{ y0 = x0;", 1, "has no `}`"),
        ("y0 = x0; /* ", 10, "has no `*/`"),
        ("y0 = --x0;", 6, "use `+= 1`"),
        ("for (;;) y0 = 1;", 1, "no loops"),
        ("y0 = \"a\";", 6, "no use for '\"'"),
        ("y0 = 1.2.3;", 6, "not a number"),
        ("y0 = 09;", 6, "not a number"),
        ("y0 = 1f;", 6, "not a number"),
        ("y0 = 99999999999999999999;", 6, "too large"),
        ("y0 = frobnicate(x0);", 6, "no function `frobnicate`, only abs, acos"),
        ("y0 = pow(x0);", 6, "takes 2 arguments, not 1"),
        ("y0 = x0 % 2;", 9, "`%` takes integers, not f32: use fmod(a, b)"),
        ("y0 = ~x0;", 6, "`~` takes integers"),
        ("y0 = x1 + 1;", 9, "no arithmetic in u32"),
        ("y0 = w1;", 6, "the call has 1 weight"),
        ("y32 = 0;", 1, "the limit is 32 outputs"),
        ("t = 0;", 1, "declare it"),
        ("{ int t; } y0 = t;", 17, "declare it"),
        ("int t, t;", 8, "already declared"),
        ("typeof_x2 t;", 11, "names no operand"),
        ("M_PI = 3;", 1, "cannot be assigned"),
        ("y0 + 1 = 3;", 8, "only a variable"),
        ("y0 = reduce_item;", 6, "only a reduction"),
        ("y0 = index.s[2];", 6, "no axis 2"),
        ("y0 = index.s[index];", 6, "constant integer"),
    ];
    for (text, column, want) in table {
        let message = body(text, &[F32, U32]).unwrap_err();
        let place = format!("line 1, column {column} ");
        assert!(message.starts_with(&place) && message.contains(want), "{message}");
    }
    let table = [
        ("", "", "of the init: `reduce_y0` must be set"),
        ("reduce_y0 = x0;", "", "of the init: there is no `x0`"),
        ("reduce_y0 = 0;", "reduce_y0 += index;", "of the combine: there is no `index`"),
        ("reduce_y0 = 0;", "reduce_y0 += y1;", "the call has 1 output"),
    ];
    for (init, combine, want) in table {
        let message = reduction("y0 = x0;", init, combine).unwrap_err();
        assert!(message.contains(want), "{message}");
    }
}

#[test]
fn limits_hold_on_a_small_stack() {
    let work = || {
        let ladder = "1 || 1 && 1 | 1 ^ 1 & 1 == 1 < 1 << 1 + 1 * (";
        let forms =
            [("(", ")"), ("- ", ""), ("(int)", ""), ("sin(", ")"), ("x0?", ":0"), (ladder, ")")];
        let expressions = forms.map(|(open, close)| ("y0 = ", open, "x0", close, ";"));
        let statements =
            [("{", "}"), ("if (x0) ", "")].map(|(a, b)| ("y0 = 0;", a, "y0 = 1;", b, ""));
        for (start, open, core, close, end) in expressions.into_iter().chain(statements) {
            let nest = |n| format!("{start}{}{core}{}{end}", open.repeat(n), close.repeat(n));
            body(&nest(MAX_NESTING), &[I32]).unwrap();
            for depth in [MAX_NESTING + 1, 1400] {
                assert!(body(&nest(depth), &[I32]).unwrap_err().contains("nesting is deeper"));
            }
        }
        for chain in ["y0=", "x0+", "x0?1:", "x0&&", "if(x0)y0=1;else "] {
            body(&format!("y0=0;{}x0;", chain.repeat(4000)), &[I32]).unwrap();
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();

    let locals: String = (0..=MAX_LOCALS).map(|n| format!("int t{n};")).collect();
    let values = format!("y0 = x0{};", "+x0".repeat(MAX_INSTRUCTIONS));
    let table = [(locals, "more locals"), (values, "more values"), ("é".repeat(MAX_TEXT), "bytes")];
    for (text, want) in table {
        assert!(body(&text, &[F32]).unwrap_err().contains(want));
    }
}

#[test]
fn each_function_has_a_gradient_that_keeps_the_promises_to_backends() {
    let unary = nn_plugin_api::Op::UNARY.iter().map(|op| (op.name(), 1));
    let library = library::FUNCTIONS.iter().map(|function| (function.name, function.arity));
    let others = [("pow", 2), ("fmod", 2), ("fmin", 2), ("max", 2), ("fma", 3), ("clamp", 3)];
    for (name, arity) in unary.chain(library).chain(others) {
        let text = format!("y0 = {name}({});", ["x0", "x1", "x2"][..arity].join(", "));
        for (inputs, wanted) in [([F32; 3], 7), ([F16, F64, I32], 3), ([F64, U8, F32], 4)] {
            let backward = Some(Backward { output: 0, dy: inputs[0], wanted });
            let signature = Signature { backward, ..signature(&inputs) };
            let program = compile(Source { body: &text, fold: None }, &signature);
            verify::verify(&program.unwrap_or_else(|fault| panic!("{fault}")), &signature);
        }
    }
}
