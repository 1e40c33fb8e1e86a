//! Any bytes give either a message, or tensors that lie apart in the file and fill their bytes.

#![no_main]
#![allow(dead_code, reason = "it takes only the header's reader from these modules")]

#[path = "../../../nn-train/src/weights/gguf.rs"]
mod gguf;
#[path = "../../../nn-train/src/weights/header.rs"]
mod header;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(found) = gguf::header(data, data.len() as u64) else { return };
    let mut end = 0;
    for header::Entry { shape, encoding, bytes, .. } in found.entries {
        let [elements, size] = match encoding {
            header::Encoding::Plain(dtype) => [1, dtype.size()],
            header::Encoding::Blocks(format) => [format.elements(), format.bytes()],
            other => panic!("GGUF has no {other:?}"),
        };
        let len = shape.iter().product::<usize>() / elements * size;
        assert!(end <= bytes.start && bytes.end <= data.len() as u64);
        assert_eq!(bytes.end - bytes.start, len as u64);
        end = bytes.end;
    }
});
