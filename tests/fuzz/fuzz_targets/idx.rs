//! Any bytes give either a message, or an array with as many values as its shape says.

#![no_main]

#[path = "../../../nn-cli/src/train/idx.rs"]
mod idx;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for rank in [1, 3] {
        match idx::read(data, rank) {
            Ok(idx::Array { shape, values }) => {
                assert_eq!((shape.len(), shape.iter().product()), (rank, values.len()));
                assert!(!values.is_empty());
            }
            Err(cause) => assert!(!cause.contains(char::is_control)),
        }
    }
});
