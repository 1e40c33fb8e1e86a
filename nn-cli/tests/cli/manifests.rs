//! Manifests as `nn manifest` writes them, and as people save them.

use crate::folder::{Folder, mentions, text};
use nn_host::discovery::Manifest;
use nn_host::{DType, DeviceKind, Op};
use nn_test_support::{self as support, Need, have, succeed};
use proptest::prelude::*;
use std::fs;

const CLEAN: &str = r#"name = "tiny"
version = "1.10"
abi = "1.0"
library = "libtiny.so"
platforms = ["linux", "macos"]
priority = -3
device_kind = "software_gpu"

[operations]
f32 = ["neg", "matmul"]
"#;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let clean = Manifest::parse(CLEAN.as_bytes()).unwrap();
    assert_eq!((clean.name.as_str(), clean.abi, clean.priority), ("tiny", (1, 0), -3));
    assert_eq!(clean.version.as_deref(), Some("1.10"));
    assert_eq!(clean.device_kind, Some(DeviceKind::SoftwareGpu));
    assert!(clean.declares(Op::Matmul, DType::F32) && !clean.declares(Op::Matmul, DType::F64));

    let crlf = CLEAN.replace('\n', "\r\n");
    let mut variants = vec![
        utf16(&crlf, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        format!("\u{feff}{CLEAN}").into(),
        [b"# Caf\xe9\n", CLEAN.as_bytes()].concat(),
        crlf.into(),
        clean.to_string().into(),
    ];
    let edits = [
        ("\"tiny\"", "\"Tiny \""),
        ("\"1.10\"", "1.10"),
        ("\"1.0\"", "1.0"),
        ("\"1.0\"", "1"),
        ("\"1.0\"", "\"1.0.0\""),
        ("-3", "\"-3\""),
        ("name", "Name"),
        ("device_kind = \"software_gpu\"", "device-kind = \"Software GPU\""),
        ("[\"linux\", \"macos\"]", "\"Linux, macOS\""),
        ("[operations]", "colour = 1\n[more]\nname = 2\n[operations]\nf8 = 3"),
        ("\"neg\"", "\"neg\", \"from_a_later_minor\""),
    ];
    variants.extend(edits.map(|(from, to)| CLEAN.replacen(from, to, 1).into()));
    for bytes in variants {
        assert_eq!(Manifest::parse(&bytes).unwrap(), clean, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_later_minor_may_name_a_kind_that_is_unknown_here() {
    let later = CLEAN.replace("\"1.0\"", "1.10").replace("software_gpu", "optical");
    let manifest = Manifest::parse(later.as_bytes()).unwrap();
    assert_eq!((manifest.abi, manifest.device_kind), ((1, 10), None));
}

#[test]
fn a_broken_manifest_is_explained_with_its_file_and_line() {
    let edit = |from, to| CLEAN.replacen(from, to, 1);
    let cases: [(_, _, &[&str]); 13] = [
        ("syntax", edit("\"libtiny.so\"", "libtiny.so"), &["line 4", "TOML"]),
        ("pasted", edit("abi ", "abi\u{a0}"), &["line 3", "abi\\u{a0}="]),
        ("twice", edit("priority = -3", "abi = 1"), &["line 6", "duplicate"]),
        ("cases", edit("priority = -3", "NAME = 'other'"), &["lines 1 and 6", "`name`"]),
        ("spaces", edit("tiny", "my backend"), &["line 1", "my backend", "letters"]),
        ("abi", edit("1.0", "one"), &["line 3", "`abi`", "\"one\""]),
        ("list", edit("\"libtiny.so\"", "['a', 'b']"), &["line 4", "`library`"]),
        ("priority", edit("-3", "2.5"), &["line 6", "whole number"]),
        ("kind", edit("software_gpu", "gpu"), &["line 7", "discrete"]),
        ("nested", format!("[plugin]\n{CLEAN}"), &["line 2", "before any [table]"]),
        ("short", "name = 'short'".into(), &["no `abi`"]),
        ("empty", String::new(), &["is empty"]),
        ("deep", format!("a = {}", "[".repeat(100_000)), &["line 1"]),
    ];
    let folder = Folder::new();
    for (name, contents, _) in &cases {
        folder.write(format!("{name}.toml"), contents);
    }
    folder.write("major.toml", edit("1.0", "2.0").replace("-3", "[]"));
    fs::File::create(folder.path().join("huge.toml")).unwrap().set_len(1 << 36).unwrap();
    let listing = folder.list();
    for (name, _, phrases) in cases {
        listing.explains(name, "rejected", phrases);
        assert!(text(&listing.get(name)["source"]).ends_with(&format!("/{name}.toml")));
    }
    listing.explains("tiny", "rejected", &["ABI 2.0", "needs ABI 1.x"]);
    listing.explains("huge", "rejected", &["limit of 262144 bytes"]);
}

#[test]
fn a_stray_library_is_cured_by_its_remedy() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.library("tiny", &["ON_ENTRY=plugin.version = \"a \\\"b\\\"\"; plugin.priority = 7"]);
    let listing = folder.list();
    listing.explains("tiny", "rejected", &["no manifest names"]);
    mentions(text(&listing.get("tiny")["remedy"]), &["nn manifest", "libtiny.so", "tiny.toml"]);

    // A bare file name means the file here, and not one on the system's library path.
    let written = succeed(folder.nn().args(["manifest", "libtiny.so"]).current_dir(folder.path()));
    let manifest = Manifest::parse(written.as_bytes()).unwrap();
    assert_eq!((manifest.version.as_deref(), manifest.priority), (Some("a \"b\""), 7));
    assert!(manifest.declares(Op::Neg, DType::F32));
    folder.write("Tiny.TOML", &written);
    assert_eq!(folder.list().summary(), ["tiny available"]);

    folder.write("Tiny.TOML", written.replace("neg", "abs"));
    let stale = folder.list();
    assert_eq!(stale.get("tiny")["operations"], serde_json::json!({"neg": ["f32"]}));
    mentions(&stale.get("tiny")["warnings"].to_string(), &["not the library's"]);
}

#[test]
fn names_and_capabilities_run_no_code() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    folder.library("tiny", &["ON_ENTRY=abort()"]);
    folder.write("tiny.toml", CLEAN);
    folder.manifest("no-library", "");
    let registry = folder.registry();
    assert_eq!(registry.names(), ["tiny", "cpu"]);
    assert!(registry.manifest("TINY").unwrap().declares(Op::Matmul, DType::F32));
    assert!(registry.manifest("cpu").unwrap().declares(Op::Linear, DType::F32));
}

#[test]
fn copying_two_files_adds_a_backend_and_deleting_them_removes_it() {
    let (built, folder) = (support::plugins(&["reference"]), Folder::new());
    assert!(folder.list().0.is_empty());
    let files: Vec<_> = fs::read_dir(built.path()).unwrap().map(Result::unwrap).collect();
    assert_eq!(files.len(), 2);
    for file in &files {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let listing = folder.list();
    assert_eq!(listing.summary(), ["reference available"]);
    let entry = listing.get("reference");
    assert_eq!(text(&entry["source"]), folder.path().join("reference.toml").to_str().unwrap());
    assert_eq!(entry["devices"][0]["kind"], "cpu");
    assert!(entry["reason"].is_null() && entry["operations"]["matmul"][0] == "f32");
    for file in &files {
        fs::remove_file(folder.path().join(file.file_name())).unwrap();
    }
    assert!(folder.list().0.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_manifest_is_refused_or_reads_back_the_same(
        edits in prop::collection::vec((0..CLEAN.len(), any::<u8>()), 1..4),
    ) {
        let mut bytes = CLEAN.as_bytes().to_vec();
        for (at, byte) in edits {
            bytes[at] = byte;
        }
        match Manifest::parse(&bytes) {
            Ok(read) => prop_assert_eq!(Manifest::parse(read.to_string().as_bytes()).unwrap(), read),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
