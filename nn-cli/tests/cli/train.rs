//! `nn train` on the real plugins, and the program's exit statuses.

use crate::folder::{mentions, text};
use nn_test_support::{self as support, Need, fail, have, succeed};
use serde_json::Value;
use std::path::Path;
use std::process::Stdio;

fn train(plugins: &Path, args: &[&str]) -> Value {
    let mut nn = support::nn();
    nn.env("NN_PLUGIN_PATH", plugins).args(["train", "--json"]).args(args);
    serde_json::from_str(&succeed(&mut nn)).unwrap()
}

fn losses(result: &Value) -> Vec<f64> {
    serde_json::from_value(result["epoch_losses"].clone()).unwrap()
}

/// Trains on the digits through a loaded plugin, and compares the losses with `reference`'s.
fn learns_the_digits_as_the_reference_does(name: &str) {
    let plugins = support::plugins(&[name, "reference"]);
    let [result, reference] =
        [name, "reference"].map(|it| train(plugins.path(), &["--backend", it]));
    assert_eq!(result["backend"], name);
    assert_eq!(Path::new(text(&result["source"])), plugins.path().join(format!("{name}.toml")));
    assert_eq!(result["fallbacks"], 0);
    assert!(result["test_accuracy"].as_f64().unwrap() >= 0.95, "{result}");
    assert!(result["train_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(losses(&result).len(), 30);
    for (epoch, (got, want)) in losses(&result).into_iter().zip(losses(&reference)).enumerate() {
        let tolerance = if epoch == 0 { 1e-4 } else { 1e-2 };
        assert!((got - want).abs() <= tolerance * want, "epoch {epoch}: {got} against {want}");
    }
}

#[test]
fn cpu_learns_the_digits() {
    learns_the_digits_as_the_reference_does("cpu");
}

#[test]
fn vulkan_learns_the_digits() {
    if have(Need::VULKAN) {
        learns_the_digits_as_the_reference_does("vulkan");
    }
}

#[test]
fn cpu_learns_fashion_mnist() {
    if have(Need::FASHION_MNIST) {
        let result = train("".as_ref(), &["--data", support::FASHION_MNIST]);
        assert_eq!(result["source"], "built-in");
        assert!(result["test_accuracy"].as_f64().unwrap() >= 0.86, "{result}");
    }
}

#[test]
fn the_cnn_learns_the_digits_with_the_same_first_losses_on_vulkan() {
    let cpu = train("".as_ref(), &["--model", "cnn", "--epochs", "5"]);
    assert!(cpu["test_accuracy"].as_f64().unwrap() >= 0.95, "{cpu}");
    if !have(Need::VULKAN) {
        return;
    }
    let plugins = support::plugins(&["vulkan"]);
    let gpu = train(plugins.path(), &["--model", "cnn", "--steps", "20", "--backend", "vulkan"]);
    assert_eq!(gpu["fallbacks"], 0);
    for step in 0..20 {
        let [got, want] = [&gpu, &cpu].map(|run| run["first_losses"][step].as_f64().unwrap());
        assert!((got - want).abs() <= 1e-2 * want, "step {step}: {got} against {want}");
    }
}

#[test]
fn a_run_that_is_stopped_and_resumed_ends_with_the_same_bits() {
    let folder = support::folder();
    let [whole, parts] =
        ["whole", "parts"].map(|name| folder.path().join(name).display().to_string());
    for model in ["mlp", "cnn"] {
        let run = |args: &[&str]| {
            train("".as_ref(), &[&["--model", model, "--epochs", "3"], args].concat())
        };
        let through = run(&["--seed", "4", "--save", &whole]);
        run(&["--seed", "4", "--save", &parts, "--steps", "5"]);
        run(&["--resume", &parts, "--save", &parts, "--steps", "24"]);
        let resumed = run(&["--resume", &parts, "--save", &parts]);
        assert!(std::fs::read(&whole).unwrap() == std::fs::read(&parts).unwrap(), "{model}");
        assert_eq!(
            (losses(&resumed), &resumed["resumed_steps"]),
            (losses(&through)[2..].to_vec(), &24.into())
        );
        assert_eq!(run(&["--resume", &parts])["test_accuracy"], through["test_accuracy"]);
    }

    let refused = |args: &[&str], words: &[&str]| {
        mentions(&fail(support::nn().arg("train").args(args), 1), words)
    };
    refused(&["--resume", &whole], &[&whole, "\"model.hidden.weight\" is missing", "--model cnn"]);
    refused(&["--resume", &whole, "--seed", "5"], &["seed 4"]);
    refused(&["--save", &format!("{whole}/below")], &["folder that exists"]);
}

#[test]
fn a_seed_decides_the_run() {
    let run = |seed| losses(&train("".as_ref(), &["--epochs", "2", "--seed", seed]));
    assert_eq!(run("7"), run("7"));
    assert_ne!(run("7"), run("8"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_processor_without_avx_trains_too() {
    if !have(Need::QEMU) {
        return;
    }
    let plugins = support::plugins(&["cpu"]);
    let args = ["--epochs", "1", "--backend", "cpu"];
    let mut qemu = support::command("qemu-x86_64");
    qemu.args(["-cpu", "qemu64"]).arg(support::nn().get_program()).args(["train", "--json"]);
    let json = succeed(qemu.args(args).env("NN_PLUGIN_PATH", plugins.path()));
    let (old, new) =
        (losses(&serde_json::from_str(&json).unwrap()), losses(&train(plugins.path(), &args)));
    assert!((old[0] - new[0]).abs() <= 1e-4 * new[0], "{old:?} against {new:?}");
}

#[test]
fn progress_goes_to_standard_error_and_the_result_to_standard_output() {
    let output = support::nn().args(["train", "--epochs", "2"]).output().unwrap();
    mentions(&String::from_utf8_lossy(&output.stderr), &["1437 images", "epoch 1/2", "epoch 2/2"]);
    let result = String::from_utf8_lossy(&output.stdout);
    assert!(result.starts_with("test accuracy ") && result.ends_with("built-in\n"), "{result}");
}

#[test]
fn wrong_usage_is_status_2_and_a_closed_pipe_is_no_panic() {
    for args in
        [&["fly"][..], &["train", "--epochs", "0"], &["list", "--timeout", "0"], &["manifest"], &[]]
    {
        assert!(!fail(support::nn().args(args), 2).is_empty());
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = support::nn().arg("list").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)) && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_mistyped_variable_is_named() {
    let plugins = support::plugins(&["cpu"]);
    let mut nn = support::nn();
    nn.args(["train", "--epochs", "1"]).env("NN_PLUGIN_PATH", plugins.path());
    let message = fail(nn.env("NN_LOG", "warning").env("NN_CPU_ISA", "mmx"), 1);
    mentions(&message, &["NN_LOG is ignored", "\"warning\"", "\"mmx\""]);
}
