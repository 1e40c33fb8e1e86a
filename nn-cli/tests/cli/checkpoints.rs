//! `nn train --save` and `--resume`.

use crate::folder::{Folder, mentions};
use crate::idx;
use nn_test_support::{fail, succeed};
use nn_train::models::Mlp;
use nn_train::{Checkpoint, Init, Weights};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

/// Each release wrote one, with `nn train --data DIR --seed 3 --epochs 2 --save FILE` on `idx::files`.
const FIRST_RELEASE: &[u8] = include_bytes!("../../../tests/frozen/0.1.0/cli.safetensors");
const SECOND_RELEASE: &[u8] = include_bytes!("../../../tests/frozen/0.1.1/cli.safetensors");

fn data() -> Folder {
    idx::folder_of(idx::files(), str::to_string)
}

fn train(data: &Folder, flag: &str, file: &Path) -> Command {
    let mut nn = idx::train(data);
    nn.args(["--backend", "cpu", flag]).arg(file);
    nn
}

fn result(nn: &mut Command) -> Value {
    serde_json::from_str(&succeed(nn)).unwrap()
}

fn saved(data: &Folder) -> PathBuf {
    let file = data.path().join("run");
    succeed(train(data, "--save", &file).args(["--epochs", "4"]));
    file
}

/// Sets every element of one of a file's tensors.
fn with_value(file: &[u8], name: &str, value: f32) -> Vec<u8> {
    let start = 8 + u64::from_le_bytes(*file.first_chunk().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&file[8..start]).unwrap();
    let [first, end] = [0, 1].map(|at| header[name]["data_offsets"][at].as_u64().unwrap() as usize);
    let mut file = file.to_vec();
    file[start + first..start + end].as_chunks_mut().0.fill(value.to_le_bytes());
    file
}

/// Overwrites a piece of a file's header with one of the same length.
fn with_text(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = file.windows(old.len()).position(|piece| piece == old.as_bytes()).unwrap();
    [&file[..at], new.as_bytes(), &file[at + old.len()..]].concat()
}

#[test]
fn the_file_alone_is_enough_to_use_the_model() -> nn_host::Result<()> {
    let data = data();
    let path = saved(&data);
    let file = Weights::open(&path)?;
    assert_eq!(file.metadata("model"), Some("mlp"));
    let [mean, deviation, height, width, classes] =
        ["input_mean", "input_deviation", "input_height", "input_width", "classes"]
            .map(|key| file.metadata(key).unwrap().parse::<f64>().unwrap());
    // One pixel in six is 255, and the others are 0.
    assert_eq!([mean, height, width, classes], [42.5, 2.0, 3.0, 6.0]);
    assert!((deviation - 42.5 * 5_f64.sqrt()).abs() < 1e-9, "{deviation}");

    let backend = nn_host::open("cpu")?;
    let model = Mlp::new(&Init::blank(&backend), 6, 256, 6)?;
    Checkpoint::new().with("model", &model).load(&path)?;
    let pixels = (0..36).map(|at| if at % 7 == 0 { 255.0 } else { 0.0 });
    let inputs: Vec<_> = pixels.map(|pixel| ((pixel - mean) / deviation) as f32).collect();
    let logits = model.forward(&backend.from_slice(&inputs, [6, 6])?.into())?;
    assert_eq!(logits.value().argmax(1)?.to_vec::<i64>()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn other_data_of_the_same_count_is_refused() {
    let data = data();
    let path = saved(&data);
    let edits: [fn(&mut [Vec<u8>]); 3] = [
        // Each keeps the pixels' mean and deviation.
        |files| files[0].swap(16, 17),
        |files| files[1].swap(8, 9),
        |files| [0, 2].into_iter().for_each(|at| files[at].swap(11, 15)),
    ];
    for edit in edits {
        let mut files = idx::files();
        edit(&mut files);
        let other = idx::folder_of(files, str::to_string);
        mentions(&fail(&mut train(&other, "--resume", &path), 1), &["other images", "--data"]);
    }
    let renamed = idx::folder_of(idx::files(), |name| format!("raw/copy-{name}"));
    assert_eq!(result(&mut train(&renamed, "--resume", &path))["resumed_steps"], 12);
}

#[test]
fn each_releases_file_resumes_where_it_stopped() {
    [FIRST_RELEASE, SECOND_RELEASE].into_iter().for_each(resumes);
}

fn resumes(file: &[u8]) {
    let data = data();
    let path = data.write("run", file);
    let through = result(idx::train(&data).args(["--backend", "cpu", "--seed", "3"]));
    let resumed = result(train(&data, "--resume", &path).arg("--save").arg(&path));
    assert_eq!(resumed["resumed_steps"], 6);
    for epoch in 2..5 {
        let got = resumed["epoch_losses"][epoch - 2].as_f64().unwrap();
        let want = through["epoch_losses"][epoch].as_f64().unwrap();
        assert!((got - want).abs() <= 1e-4 * want, "epoch {epoch}: {got} against {want}");
    }
    assert_eq!(Weights::open(path).unwrap().metadata("input_mean"), Some("42.5"));
}

#[test]
fn damage_is_blamed_on_the_file_and_not_on_the_kernels() {
    let data = data();
    let new = fs::read(saved(&data)).unwrap();
    let half_zeros = |file: &[u8]| {
        let mut file = file.to_vec();
        let middle = file.len() / 2;
        file[middle..].fill(0);
        file
    };
    let (bias, moment) = ("model.output.bias", "optimizer.hidden.bias.second_moment");
    for (bytes, words) in [
        (half_zeros(&new), &["damaged"][..]),
        (with_value(&new, bias, 0.5), &[bias, "damaged"]),
        (half_zeros(FIRST_RELEASE), &["damaged", "zeros"]),
        (with_value(FIRST_RELEASE, moment, 0.0), &[moment, "damaged"]),
        (with_value(FIRST_RELEASE, bias, f32::NAN), &[bias, "holds NaN"]),
        (with_value(FIRST_RELEASE, moment, f32::INFINITY), &[moment, "holds inf"]),
        (with_text(&new, "\"42.5\"", "\"92.5\""), &["damaged", "input_mean is 92.5", "42.5"]),
        (with_text(&new, "\"mlp\"", "\"cnn\""), &["damaged", "model is cnn"]),
        (with_text(&new, "classes", "clauses"), &["damaged", "classes is missing"]),
    ] {
        let path = data.write("spoilt", &bytes);
        let message = fail(train(&data, "--resume", &path).arg("--save").arg(&path), 1);
        let error = message.lines().last().unwrap();
        mentions(error, &[words, &["spoilt", "another copy"]].concat());
        assert!(!error.contains("nn check") && fs::read(path).unwrap() == bytes, "{error}");
    }
}

#[test]
fn a_loss_that_overflows_after_a_sound_file_names_both_causes() {
    let data = data();
    let bytes = with_value(FIRST_RELEASE, "model.hidden.weight", f32::MAX);
    let path = data.write("huge", &bytes);
    let message = fail(train(&data, "--resume", &path).arg("--save").arg(&path), 1);
    mentions(message.lines().last().unwrap(), &["nn check cpu", "huge may be at fault"]);
    assert!(fs::read(path).unwrap() == bytes);
}

#[test]
fn zeros_in_the_weights_of_a_first_release_file_are_warned_of() {
    let data = data();
    let pruned = with_value(FIRST_RELEASE, "model.hidden.weight", 0.0);
    for (bytes, has_hole) in [(FIRST_RELEASE, false), (&pruned, true)] {
        let output = train(&data, "--resume", &data.write("run", bytes)).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && text.contains("no checksum of its data"), "{text}");
        assert_eq!(text.contains("\"model.hidden.weight\" has a long run of zeros"), has_hole);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_that_cannot_be_written_is_found_before_training() {
    // Unlike permissions, this folder stops root too.
    let message = fail(nn_test_support::nn().args(["train", "--save", "/proc/run"]), 1);
    assert!(message.contains("/proc/run") && !message.contains("training on"), "{message}");
}

#[test]
fn ctrl_c_leaves_a_whole_checkpoint_and_nothing_else() {
    let data = data();
    for delay in 0..8 {
        let folder = Folder::new();
        let path = folder.path().join("run");
        let mut nn = train(&data, "--save", &path);
        let mut child = nn.args(["--epochs", "1000000"]).stderr(Stdio::null()).spawn().unwrap();
        while !path.exists() {
            assert!(child.try_wait().unwrap().is_none());
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_millis(delay));
        // A shell's background job ignores SIGINT, and hands that down to its children.
        for signal in [libc::SIGINT, libc::SIGTERM] {
            // SAFETY: the child has not been waited for, so the number is still its own.
            unsafe { libc::kill(child.id() as i32, signal) };
        }
        assert_eq!(child.wait().unwrap().code(), None);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        succeed(train(&data, "--resume", &path).args(["--steps", "1"]));
    }
}
