//! Any line of a case file gets one printable line of JSON, and `cpu` and `reference` refuse the
//! same ones.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};
use nn_host::{Backend, Options, Registry};
use serde_json::Value as Json;
use std::sync::LazyLock;

static BACKENDS: LazyLock<[Backend; 2]> = LazyLock::new(|| {
    let registry = Registry::in_folders([""; 0]).with_plugin::<nn_check::Reference>();
    // Only `cpu` takes its scratch from the capped pool.
    [("cpu", 16 << 20), ("reference", 128 << 10)].map(|(name, cap)| {
        registry.open_with(name, &Options::new().threads(1).memory_cap(cap)).unwrap()
    })
});

/// Whether it asks for a tensor that is within the limits, and only slow to fill or to print.
fn is_slow(json: &Json) -> bool {
    let numbers = |key| {
        let list = json[key].as_array().map_or(std::slice::from_ref(&json[key]), Vec::as_slice);
        list.iter().filter_map(Json::as_f64)
    };
    let is_large = |count: f64| count > 2048.0 && count <= 2_f64.powi(56);
    match json {
        Json::Array(list) => list.iter().any(is_slow),
        Json::Object(fields) => {
            is_large(numbers("shape").map(f64::abs).product())
                || (fields.contains_key("fill")
                    && numbers("strides").chain(numbers("offset")).any(is_large))
                || fields.values().any(is_slow)
        }
        _ => false,
    }
}

/// The error in a line's answer, if it has one.
fn refusal(backend: &Backend, line: &str) -> Option<String> {
    let answer = nn_check::eval_line(backend, line, 1);
    assert!(answer.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{answer}");
    let answer: Json = serde_json::from_str(&answer).unwrap();
    assert_ne!(answer["outputs"].is_array(), answer["error"].is_string());
    let error = answer["error"].as_str()?;
    // The runner's words for a write outside an output, and the host's for a plugin's own fault.
    assert!(!error.contains("of its storage was") && !error.contains("\" failed: "), "{error}");
    Some(error.into())
}

fuzz_target!(|data: &[u8]| -> Corpus {
    let (line, [cpu, reference]) = (String::from_utf8_lossy(data), &*BACKENDS);
    if serde_json::from_str(&line).is_ok_and(|json| is_slow(&json)) {
        return Corpus::Reject;
    }
    let lacks_memory = |error: &String| error.contains("memory cap") || error.contains("no room");
    let plain = refusal(reference, &line);
    if !plain.iter().any(lacks_memory) {
        let fast = refusal(cpu, &line);
        let agree = fast.is_some() == plain.is_some();
        assert!(agree || fast.iter().any(lacks_memory), "{fast:?} against {plain:?}");
        // This also reads the expected values.
        let _ = nn_check::check_line(cpu, &line);
    }
    Corpus::Keep
});
