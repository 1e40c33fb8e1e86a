//! The tuner and its cache.

use crate::rig::{Rig, agree, noise};
use nn_host::{Op, Out};
use std::fs;
use std::path::Path;

/// Runs a product that is worth tuning twice, and gives how many classes were timed.
fn tunings(cache: &Path, tune: &str) -> Option<u64> {
    let rig = Rig::new(&[("tune", tune), ("cache", cache.to_str().unwrap())])?;
    let gpu = rig.open();
    // The trials must not add to the caller's output.
    agree(&gpu, "a tuned product", |on| {
        let (a, y) = (noise(on, &[256, 256], 1)?, noise(on, &[256, 256], 2)?);
        for _ in 0..2 {
            on.call(Op::Matmul).inputs([&a, &a]).output(Out::Accumulate(&y, 1.0)).run()?;
        }
        Ok([y])
    });
    assert_eq!(gpu.counters().dispatches, 2);
    Some(gpu.counters().plugin["tunings"])
}

#[test]
fn choices_are_kept_on_disk_and_a_bad_cache_does_no_harm() {
    let folder = nn_test_support::folder();
    let cache = folder.path().join("made on demand");
    let Some(untuned) = tunings(&cache, "off") else { return };
    assert_eq!((untuned, cache.exists()), (0, false));
    assert_eq!([tunings(&cache, "on"), tunings(&cache, "on")], [Some(1), Some(0)]);

    let files: Vec<_> = fs::read_dir(&cache).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [file] = &files[..] else { panic!("{files:?}") };
    let whole = fs::read_to_string(file).unwrap();
    fs::write(
        file,
        format!("{}\n1.2 64x64\n\0", whole.trim_end().trim_end_matches(char::is_numeric)),
    )
    .unwrap();
    assert_eq!([tunings(&cache, "on"), tunings(&cache, "on")], [Some(1), Some(0)]);
    // No folder can be made below a file, even by root.
    assert_eq!(tunings(&file.join("below"), "on"), Some(1));
}
