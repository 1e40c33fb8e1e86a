//! Saving, resuming, the frozen format, and bad files.

use crate::{assert_fails, cpu, fast_backends, noise, reference, values};
use nn_host::params::{self, CrossEntropy};
use nn_host::{Backend, BlockFormat, DType, Result, Tensor};
use nn_test_support::{folder, root};
use nn_train::layers::{
    BatchNorm, Conv1d, Conv2d, Dropout, GroupNorm, Gru, Linear, Lstm, MultiHeadAttention,
};
use nn_train::{Checkpoint, Counter, Init, Module, Optimizer, Rng, Schedule, State, Var, Weights};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

struct Net {
    conv: Conv2d,
    norm: BatchNorm,
    dropout: Dropout,
    output: Linear,
}
nn_train::module!(Net: conv, norm, dropout, output);

/// A run with every kind of state.
struct Run {
    model: Net,
    optimizer: Optimizer,
    data: Rng,
}
nn_train::module!(Run: model, optimizer, data);

impl Run {
    fn new(backend: &Backend, seed: u64, classes: usize) -> Result<Self> {
        let init = Init::new(backend, seed);
        let model = Net {
            conv: Conv2d::new(&init, 2, 3, [2, 2], params::Conv2d::new())?,
            norm: BatchNorm::new(&init, 3)?,
            dropout: Dropout::new(&init, 0.25)?,
            output: Linear::new(&init, 12, classes)?,
        };
        Ok(Self {
            optimizer: Optimizer::adamw(&model, 0.01, 0.1)?.clip_norm(1.0),
            model,
            data: Rng::new(seed),
        })
    }

    fn train(mut self, steps: usize) -> Result<Self> {
        let Net { conv, norm, dropout, output } = &self.model;
        let backend = conv.weight.backend();
        for _ in 0..steps {
            let x = Var::from(self.data.uniform(backend, [4, 2, 3, 3])?);
            let x = dropout.forward(&norm.forward(&conv.forward(&x)?, true)?, true)?;
            let (logits, labels) =
                (output.forward(&x.reshape([4, 12])?)?, backend.tensor(&[0, 1, 1, 0])?);
            self.optimizer.minimize(&logits.cross_entropy(
                &labels,
                None,
                CrossEntropy::new(),
            )?)?;
        }
        Ok(self)
    }
}

fn whole(module: &impl Module) -> Checkpoint {
    Checkpoint::new().with("", module)
}

fn bits(module: &impl Module) -> Vec<(String, Vec<u64>)> {
    let bits = |state: &State| match state {
        State::Counter(counter) => vec![counter.get()],
        other => values(other.tensor().unwrap()).into_iter().map(f64::to_bits).collect(),
    };
    module.state().into_iter().map(|(name, state)| (name, bits(&state))).collect()
}

#[test]
fn a_resumed_run_ends_with_the_same_bits() -> Result<()> {
    let folder = folder();
    let path = folder.path().join("run");
    whole(&Run::new(&cpu(), 1, 2)?.train(3)?).save(&path)?;
    let resumed = Run::new(&cpu(), 2, 2)?;
    whole(&resumed).load(&path)?;
    assert_eq!(bits(&resumed.train(4)?), bits(&Run::new(&cpu(), 1, 2)?.train(7)?));
    Ok(())
}

#[test]
fn a_checkpoint_goes_through_every_backend_unchanged() -> Result<()> {
    let folder = folder();
    let (path, run) = (folder.path().join("run"), Run::new(&reference(), 1, 2)?.train(2)?);
    whole(&run).save(&path)?;
    let original = fs::read(&path).unwrap();
    safetensors::SafeTensors::deserialize(&original).unwrap();
    for backend in fast_backends() {
        let copy = Run::new(&backend, 2, 2)?;
        whole(&copy).load(&path)?;
        assert_eq!(bits(&copy), bits(&run));
        whole(&copy).save(&path)?;
        assert!(fs::read(&path).unwrap() == original, "{backend:?}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}

/// The file must never be made again: it stands for those that users hold.
#[test]
fn a_file_of_version_1_still_loads_and_lacks_only_the_checksums() -> Result<()> {
    let frozen = root().join("tests/frozen/0.1.0/train.safetensors");
    let run = Run::new(&cpu(), 0, 2)?;
    whole(&run).load(&frozen)?;
    // Each tensor counts up in quarters from the length of its name, and each counter is that length.
    for (name, state) in run.state() {
        match (&state, state.tensor()) {
            (State::Counter(counter), _) => assert_eq!(counter.get(), name.len() as u64, "{name}"),
            (_, tensor) => {
                let got = values(tensor.unwrap());
                assert_eq!(
                    got,
                    Vec::from_iter((0..got.len()).map(|at| name.len() as f64 + at as f64 / 4.0)),
                    "{name}"
                );
            }
        }
    }
    let folder = folder();
    whole(&run).save(folder.path().join("again"))?;
    let (mut header, data) = read_raw(&folder.path().join("again"));
    let metadata = header["__metadata__"].as_object_mut().unwrap();
    metadata.retain(|key, _| !key.starts_with("nn_crc32."));
    assert_eq!((header, data), read_raw(&frozen));
    Ok(())
}

/// All the state that came with 0.1.1.
fn fine_tuning(seed: u64) -> Result<Checkpoint> {
    let init = Init::new(&cpu(), seed);
    let mut adapted = Linear::new(&init, 32, 2)?;
    adapted.weight = adapted.weight.quantize(BlockFormat::Q4_0)?;
    let init = init.dtype(DType::F16);
    adapted.add_lora(&init, 1, 2.0)?;
    let mut optimizer = Optimizer::sgd_momentum(&adapted, 0.1, 0.9)?
        .schedule(Schedule::cosine(9))
        .mixed_precision()?;
    for _ in 0..seed {
        let x = init.normal([1, 32], 1e-3)?.cast(DType::F32)?;
        optimizer.minimize(&adapted.forward(&x.into())?.mean(..)?)?;
    }
    Ok(Checkpoint::new()
        .with("adapted", &adapted)
        .with("optimizer", &optimizer)
        .with("attention", &MultiHeadAttention::new(&init, 2, 1)?)
        .with("conv", &Conv1d::new(&init, 1, 2, 3, params::Conv1d::new())?)
        .with("gru", &Gru::new(&init, 1, 2)?)
        .with("lstm", &Lstm::new(&init, 1, 2)?)
        .with("norm", &GroupNorm::new(&init, 1, 2)?))
}

/// It was saved from `fine_tuning(3)`.
#[test]
fn a_file_of_the_second_release_loads_whole() -> Result<()> {
    let (frozen, folder) = (root().join("tests/frozen/0.1.1/train.safetensors"), folder());
    let run = fine_tuning(0)?;
    run.load(&frozen)?;
    run.save(folder.path().join("again"))?;
    assert_eq!(read_raw(&folder.path().join("again")), read_raw(&frozen));
    Ok(())
}

fn read_raw(path: &Path) -> (serde_json::Value, Vec<u8>) {
    let bytes = fs::read(path).unwrap();
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    (serde_json::from_slice(header).unwrap(), data.to_vec())
}

fn write_raw(path: &Path, header: &str, data: &[u8]) {
    fs::write(path, [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat())
        .unwrap();
}

#[test]
fn unaligned_data_loads() -> Result<()> {
    let folder = folder();
    let path = folder.path().join("odd");
    let header = r#"{"__metadata__":{"nn_checkpoint":"1"},"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},
        "b":{"dtype":"F64","shape":[1],"data_offsets":[1,9]},"c":{"dtype":"U64","shape":[],"data_offsets":[9,17]}}"#;
    for padding in 0..8 {
        write_raw(
            &path,
            &(header.to_owned() + &" ".repeat(padding)),
            &[&[7][..], &1.5_f64.to_le_bytes(), &9_u64.to_le_bytes()].concat(),
        );
        let (b, c) = (cpu().zeros(1, DType::F64)?, Counter::default());
        Checkpoint::new().with("b", &b).with("c", &c).load(&path)?;
        assert_eq!((values(&b), c.get()), (vec![1.5], 9));
    }
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_tensor_and_changes_nothing() -> Result<()> {
    let (folder, backend) = (folder(), cpu());
    let (path, run) = (folder.path().join("bad"), Run::new(&backend, 1, 2)?.train(1)?);
    let (before, other) = (bits(&run), Run::new(&backend, 2, 2)?.train(1)?);
    let refused = |parts: &[&str]| {
        assert_fails(whole(&run).load(&path), &[parts, &[path.to_str().unwrap()]].concat());
        assert_eq!(bits(&run), before);
    };
    refused(&["No such file"]);
    whole(&Run::new(&backend, 2, 3)?).save(&path)?;
    refused(&["\"model.output.weight\"", "[3, 12]", "[2, 12]"]);
    Checkpoint::new()
        .with("model", &other.model)
        .with("optimizer", &other.optimizer)
        .save(&path)?;
    refused(&["\"data.seed\"", "missing"]);
    whole(&other).with("model.extra", &noise(&backend, 2, 0)).save(&path)?;
    refused(&["\"model.extra\"", "no place"]);
    let mut halved = Run::new(&backend, 2, 2)?;
    halved.model.norm.running_var = backend.ones(3, DType::F16)?;
    whole(&halved).save(&path)?;
    refused(&["\"model.norm.running_var\"", "f16", "f32"]);
    write_raw(&path, r#"{"__metadata__":{"nn_checkpoint":"2"}}"#, &[]);
    refused(&["version", "\"2\""]);
    write_raw(&path, "{}", &[]);
    refused(&["no checkpoint"]);
    write_raw(
        &path,
        r#"{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}"#,
        &[],
    );
    refused(&["damaged"]);
    fs::write(&path, "some other kind of file").unwrap();
    refused(&["not a safetensors file"]);

    whole(&other).save(&path)?;
    let (bytes, names) = (fs::read(&path).unwrap(), Weights::open(&path)?.names());
    let data_len = read_raw(&path).1.len();
    fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    refused(&["cut short", names.last().unwrap()]);
    for len in (0..bytes.len()).step_by(53) {
        fs::write(&path, &bytes[..len]).unwrap();
        refused(&["cut short"]);
    }
    let start = bytes.len() - data_len;
    for at in (start..bytes.len()).step_by(7) {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, flipped).unwrap();
        refused(&["is damaged", "checksum"]);
    }
    let mut zeroed = bytes.clone();
    zeroed[start + data_len / 2..].fill(0);
    fs::write(&path, zeroed).unwrap();
    refused(&["is damaged", "checksum"]);
    Ok(())
}

#[test]
fn metadata_and_checksums_can_be_read_by_others() -> Result<()> {
    let folder = folder();
    let path = folder.path().join("run");
    let checkpoint = Checkpoint::new().with("digits", &cpu().tensor(b"123456789")?);
    checkpoint.clone().with_metadata("kind", "mlp").save(&path)?;
    let file = Weights::open(&path)?;
    assert_eq!(file.metadata("kind"), Some("mlp"));
    // The check value that CRC-32's definition gives.
    assert_eq!(file.metadata("nn_crc32.digits"), Some("cbf43926"));
    assert_fails(checkpoint.with_metadata("nn_checkpoint", "2").save(&path), &["nn_checkpoint"]);
    Ok(())
}

#[test]
fn a_file_must_agree_on_what_the_model_ties() -> Result<()> {
    let folder = folder();
    let path = folder.path().join("tied");
    let pair = |a: &dyn Module, b: &dyn Module| Checkpoint::new().with("a", &a).with("b", &b);
    let ties: [fn(&Tensor) -> Result<Tensor>; 3] =
        [|whole| Ok(whole.clone()), Tensor::transpose, |whole| whole.slice(1, 1..)];
    for backend in fast_backends() {
        let saved = noise(&backend, [3, 3], 1);
        for tie in ties {
            let weight = backend.zeros([3, 3], DType::F32)?;
            let model = pair(&Var::parameter(weight.clone())?, &tie(&weight)?);
            pair(&saved, &tie(&noise(&backend, [3, 3], 2))?).save(&path)?;
            assert_fails(model.load(&path), &["\"a\"", "\"b\"", "ties"]);
            assert_eq!(values(&weight), [0.0; 9]);
            pair(&saved, &tie(&saved)?).save(&path)?;
            model.load(&path)?;
            assert_eq!(values(&weight), values(&saved));
        }
        // Columns of one matrix interleave, and share nothing.
        let columns = backend.zeros([2, 2], DType::F32)?;
        pair(&backend.tensor(&[1.0_f32, 3.0])?, &backend.tensor(&[2.0_f32, 4.0])?).save(&path)?;
        pair(&columns.select(1, 0)?, &columns.select(1, 1)?).load(&path)?;
        assert_eq!(values(&columns), [1.0, 2.0, 3.0, 4.0]);
    }
    let shared = Counter::new(7);
    pair(&Counter::new(1), &Counter::new(2)).save(&path)?;
    assert_fails(pair(&shared, &shared).load(&path), &["\"a\"", "\"b\"", "ties"]);
    assert_eq!(shared.get(), 7);
    Ok(())
}

#[test]
fn a_save_that_fails_says_why_and_can_be_foreseen() -> Result<()> {
    let (folder, counter) = (folder(), Counter::new(1));
    let kept = folder.path().join("kept");
    fs::write(&kept, "precious").unwrap();
    fs::set_permissions(&kept, fs::Permissions::from_mode(0o444)).unwrap();
    symlink("loop", folder.path().join("loop")).unwrap();
    for (name, cause) in [
        ("", "not a regular file"),
        ("no/file", "No such file"),
        ("new/", "No such file"),
        ("kept", "read-only"),
        ("loop", "symbolic links"),
    ] {
        let path = folder.path().join(name);
        assert_fails(Checkpoint::check_destination(&path), &[name, "cannot save", cause]);
        assert_fails(whole(&counter).save(&path), &[name, "cannot save", cause]);
    }
    assert_fails(
        Checkpoint::new().with("a", &counter).with("a", &counter).save(folder.path().join("twice")),
        &["\"a\" is taken"],
    );
    Checkpoint::check_destination(folder.path().join("fine"))?;
    assert_eq!(fs::read(kept).unwrap(), b"precious");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    Ok(())
}

#[test]
fn a_save_goes_through_a_link_and_keeps_the_permissions() -> Result<()> {
    let folder = folder();
    let link = folder.path().join("latest");
    let target = folder.path().join("run");
    symlink("run", &link).unwrap();
    whole(&Counter::new(1)).save(&link)?;
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    whole(&Counter::new(2)).save(&link)?;

    assert!(link.is_symlink());
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    let counter = Counter::default();
    whole(&counter).load(&target)?;
    assert_eq!(counter.get(), 2);
    Ok(())
}

#[test]
fn a_kill_during_a_save_leaves_the_previous_file_whole_and_no_other() -> Result<()> {
    const CHILD: &str = "CHECKPOINT_TO_SAVE_UNTIL_KILLED";
    let tensor = reference().ones(1 << 20, DType::F32)?;
    if let Some(path) = std::env::var_os(CHILD) {
        return whole(&tensor.add(1)?).save(path);
    }
    let folder = folder();
    let path = folder.path().join("run");
    whole(&tensor).save(&path)?;
    let before = fs::read(&path).unwrap();
    // A write past the limit on a file's size ends the child with a signal.
    let child = Command::new("sh")
        .args(["-c", r#"ulimit -c 0; ulimit -f 1000; exec "$0" a_kill_during_a_save"#])
        .arg(std::env::current_exe().unwrap())
        .env(CHILD, &path)
        .output()
        .unwrap();
    assert!(child.status.signal().is_some(), "{child:?}");
    assert!(fs::read(&path).unwrap() == before);
    if cfg!(target_os = "linux") {
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
    Ok(())
}
