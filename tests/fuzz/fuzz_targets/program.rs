//! Any text gives either a message with a caret, or a program that keeps its promises to backends.
//!
//! An input is four characters that pick the operands, and then the code. Two `$` signs split the
//! code into a reduction's three parts.

#![no_main]

#[allow(dead_code, unused_imports, reason = "only the host uses some of it")]
#[path = "../../../nn-host/src/program/compiler/mod.rs"]
mod compiler;

use compiler::{Backward, Signature, Source};
use nn_plugin_api::DType;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((picks, text)) = data.split_first_chunk::<4>() else { return };
    let [a, b, weight, output] = picks.map(|pick| DType::ALL[usize::from(pick) % DType::ALL.len()]);
    let signature = Signature {
        inputs: &[a, b, DType::F32, DType::I32],
        weights: &[weight.widened()],
        outputs: &[output],
        default: a,
        rank: usize::from(picks[3] % 4),
        backward: None,
    };
    let text = String::from_utf8_lossy(text);
    let source = match text.split('$').collect::<Vec<_>>()[..] {
        [body, init, combine] => Source { body, fold: Some((init, combine)) },
        _ => Source { body: &text, fold: None },
    };
    let backward = Some(Backward { output: 0, dy: output, wanted: 4 | u64::from(a.is_float()) });
    let has_gradient = output.is_float() && source.fold.is_none();
    let derived = has_gradient.then_some(Signature { backward, ..signature });
    for signature in derived.into_iter().chain([signature]) {
        match compiler::compile(source, &signature) {
            Ok(program) => compiler::verify::verify(&program, &signature),
            Err(fault) => assert!(fault.to_string().ends_with('^')),
        }
    }
});
