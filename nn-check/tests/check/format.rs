//! Each rule of the case-file format.

use nn_check::{check_line, eval_line, reference};
use serde_json::{Value as Json, json};

fn eval(case: &Json) -> Json {
    serde_json::from_str(&eval_line(&reference().unwrap(), &case.to_string(), 7)).unwrap()
}

fn tensor(dtype: &str, shape: &[usize], data: Json) -> Json {
    json!({"dtype": dtype, "shape": shape, "data": data})
}

fn copied(input: Json) -> Json {
    eval(&json!({"op": "copy", "inputs": [input]}))["outputs"][0].clone()
}

#[test]
fn values_come_back_exactly() {
    for input in [
        tensor("i64", &[2], json!([i64::MIN, (1_i64 << 53) + 1])),
        tensor("u64", &[1], json!([u64::MAX])),
        tensor("f64", &[3], json!([0.1, 5e-324, f64::MAX])),
        tensor("f32", &[5], json!(["nan", "inf", "-inf", 0.1, 1e-45])),
        tensor("bool", &[2, 1], json!([true, false])),
        tensor("i8", &[], json!([-128])),
        tensor("f16", &[0, 3], json!([])),
    ] {
        assert_eq!(copied(input.clone()), input);
    }
}

#[test]
fn a_tensor_can_be_filled_permuted_or_strided() {
    let filled = json!({"dtype": "f16", "shape": [3], "fill": 2049});
    assert_eq!(copied(filled), tensor("f16", &[3], json!([2048.0, 2048.0, 2048.0])));
    let data = [0, 1, 2, 3, 4, 5];
    let permuted = json!({"dtype": "u8", "shape": [2, 3], "data": data, "permute": [-1, 0]});
    assert_eq!(copied(permuted), tensor("u8", &[3, 2], json!([0, 3, 1, 4, 2, 5])));
    let strided =
        json!({"dtype": "u8", "shape": [2, 2], "data": data, "strides": [0, 3], "offset": 1});
    assert_eq!(copied(strided), tensor("u8", &[2, 2], json!([1, 4, 1, 4])));
}

#[test]
fn into_gives_old_contents_works_in_place_or_skips() {
    let [x, w, dy] = [3.0, 5.0, 2.0].map(|value| tensor("f32", &[1, 1], json!([value])));
    let old = tensor("f32", &[1], json!([100]));
    let case = |factor| {
        json!({"op": "linear_backward", "args": {"factor": factor}, "inputs": [x, w, dy],
               "into": [{"input": 0}, null, old]})
    };
    let results = |dx: f64, db: f64| {
        json!([tensor("f32", &[1, 1], json!([dx])), null, tensor("f32", &[1], json!([db]))])
    };
    assert_eq!(eval(&case(json!(0.5)))["outputs"], results(11.5, 52.0));
    assert_eq!(eval(&case(json!([2, 0, 0])))["outputs"], results(16.0, 2.0));
}

#[test]
fn an_input_can_be_a_number_and_pre_comes_on_request() {
    let x = tensor("f32", &[1, 1], json!([-4]));
    assert_eq!(eval(&json!({"op": "div", "inputs": [1, x]}))["outputs"][0]["data"], json!([-0.25]));
    let mut linear = json!({"op": "linear", "args": {"activation": "relu6"}, "inputs": [x, x]});
    assert_eq!(eval(&linear)["outputs"], json!([tensor("f32", &[1, 1], json!([6.0]))]));
    linear["into"] = json!([null, x]);
    assert_eq!(eval(&linear)["outputs"], json!([null, tensor("f32", &[1, 1], json!([16.0]))]));
}

#[test]
fn a_reduction_program_takes_alpha_beta_and_typed_weights() {
    let case = json!({
        "op": "pointwise_reduce", "inputs": [tensor("f32", &[2], json!([1, 2]))],
        "into": [tensor("f32", &[1], json!([100]))],
        "args": {"code": "y0 = x0 * (w0 / 2);", "init": "reduce_y0 = 0;", "combine": "reduce_y0 += y0;",
                 "weights": [5], "weight_dtypes": ["i32"], "alpha": 0.5, "beta": 2},
    });
    assert_eq!(eval(&case)["outputs"][0]["data"], json!([203.0]));
}

#[test]
fn comparison_follows_the_tolerance_and_the_dtype() {
    let passes = |got: Json, want: Json, dtype, rtol: f64, atol: f64| {
        let case = json!({"op": "copy", "inputs": [tensor(dtype, &[], json!([got]))],
                          "outputs": [tensor(dtype, &[], json!([want]))], "rtol": rtol, "atol": atol});
        check_line(&reference().unwrap(), &case.to_string()).is_ok()
    };
    assert!(passes(json!(103), json!(100), "f32", 0.02, 1.0));
    assert!(!passes(json!(103.1), json!(100), "f32", 0.02, 1.0));
    assert!(passes(json!(2048), json!(2049), "f16", 0.0, 0.0));
    assert!(passes(json!("nan"), json!("nan"), "f32", 0.0, 0.0));
    assert!(!passes(json!("nan"), json!(1), "f32", 1.0, 1.0));
    assert!(!passes(json!(1), json!("inf"), "f32", 1.0, 1.0));
    assert!(!passes(json!(i64::MAX), json!(i64::MAX - 1), "i64", 0.0, 0.0));
}

#[test]
fn a_wrong_shape_dtype_or_outcome_fails_a_test_case() {
    let x = tensor("f32", &[1], json!([1]));
    for (key, expected, says) in [
        ("outputs", json!([tensor("f32", &[], json!([1]))]), "is f32 [1], not f32 []"),
        ("outputs", json!([tensor("f64", &[1], json!([1]))]), "is f32 [1], not f64 [1]"),
        ("outputs", json!([x, x]), "output 1 is absent"),
        ("error", json!(true), "it succeeded"),
        ("note", json!(1), "\"outputs\" is missing"),
    ] {
        let case = json!({"op": "copy", "inputs": [x], key: expected});
        let error = check_line(&reference().unwrap(), &case.to_string()).unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

#[test]
fn a_malformed_line_gets_an_error_that_says_where() {
    let with = |input: &str| format!(r#"{{"op":"neg","inputs":[{{"dtype":"i32",{input}}}]}}"#);
    for (line, says) in [
        ("{".into(), "it is not JSON"),
        (r#"{"op":"neg","inputs":[NaN]}"#.into(), "in quotes"),
        ("[".repeat(100_000), "it is not JSON"),
        ("[1]".into(), "a case must be an object"),
        ("{}".into(), "\"op\" is missing"),
        (r#"{"op":"frob"}"#.into(), "not \"frob\""),
        (r#"{"op":"neg"}"#.into(), "neg: x is missing"),
        (r#"{"op":"neg","args":[]}"#.into(), "args must be an object"),
        (r#"{"op":"sum","Args":{}}"#.into(), "no key \"Args\": that belongs in \"args\""),
        (r#"{"op":"sum","params":{}}"#.into(), "no key \"params\""),
        (r#"{"op":"sum","axes":[0]}"#.into(), "no key \"axes\": that belongs in \"args\""),
        (r#"{"op":"neg","Into":[]}"#.into(), "belongs in \"into\""),
        (r#"{"op":"neg","inputs":{}}"#.into(), "inputs must be a list"),
        (r#"{"op":"neg","into":[{"input":3}]}"#.into(), "into[0] names input 3"),
        (r#"{"op":"full","args":{"shape":[1.5],"value":0}}"#.into(), "shape must be"),
        (r#"{"op":"pointwise","args":{"code":1}}"#.into(), "code must be a string"),
        (with(r#""shape":[2],"data":[1]"#), "inputs[0]: data has 1 values, and its shape needs 2"),
        (with(r#""shape":[1],"data":[1,2]"#), "data has 2 values"),
        (with(r#""shape":[2],"data":[1,1.5]"#), "data[1]: it must be a value of i32, not 1.5"),
        (with(r#""shape":[1],"data":[2147483648]"#), "a value of i32"),
        (with(r#""shape":[1],"data":[[1]]"#), "a value of i32"),
        (with(r#""shape":[1],"fill":"nan""#), "fill: it must be a value of i32"),
        (with(r#""shape":[1]"#), "either \"data\" or \"fill\""),
        (with(r#""shape":[-1],"fill":0"#), "shape[0]: it must be an integer that is not negative"),
        (with(r#""shape":[1,1,1,1,1,1,1,1,1],"fill":0"#), "too many axes"),
        (with(r#""shape":[4294967296,4294967296],"fill":0"#), "too many axes or elements"),
        (with(r#""shape":[36028797018963968],"fill":0"#), "no memory"),
        (with(r#""shape":[36028797018963968],"strides":[0],"data":[1]"#), "no room"),
        (with(r#""shape":[2],"data":[1,2],"strides":[2]"#), "its shape needs 3"),
        (with(r#""shape":[2],"data":[1,2],"strides":[1,1]"#), "make no view"),
        (with(r#""shape":[1,1],"fill":0,"permute":[0,0]"#), "an order of 2 axes"),
        (with(r#""shape":[1],"fill":0,"stride":[1]"#), "no key \"stride\""),
    ] {
        let answer: Json =
            serde_json::from_str(&eval_line(&reference().unwrap(), &line, 7)).unwrap();
        assert_eq!(answer["name"], "line 7");
        assert!(
            answer["error"].as_str().is_some_and(|error| error.contains(says)),
            "{says}: {answer}"
        );
    }
}

#[test]
fn names_can_have_any_letter_case() {
    let x = tensor("F32", &[4], json!(["NaN", "Infinity", "-INF", 2]));
    let case = json!({"op": " Activation_Backward", "args": {"kind": "ReLU "}, "inputs": [tensor("f32", &[4], json!([1, 1, 1, -1])), x], "note": "free"});
    assert_eq!(
        eval(&case)["outputs"],
        json!([tensor("f32", &[4], json!(["nan", "inf", "-inf", 0.0]))])
    );
}

#[test]
fn expected_values_are_ignored_and_names_are_safe_to_print() {
    let name = "größe \u{1b}[2J \u{202e} \u{1f600}";
    let case =
        json!({"name": name, "op": "full", "args": {"shape": [], "value": "inf"}, "outputs": 3});
    let line = eval_line(&reference().unwrap(), &case.to_string(), 1);
    assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
    assert_eq!(eval(&case), json!({"name": name, "outputs": [tensor("f32", &[], json!(["inf"]))]}));
}
