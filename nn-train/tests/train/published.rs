//! Published weights: GGUF, shards, FP8, mappings, and filling a module.

use crate::{assert_fails, cpu, fast_backends, noise, values};
use nn_host::BlockFormat::{Q4_0, Q8_0};
use nn_host::{DType, Result, f16};
use nn_test_support::{Gguf, TempDir, folder};
use nn_train::layers::{BatchNorm, Linear};
use nn_train::{Checkpoint, Init, Var, Weights};
use std::fs;
use std::path::PathBuf;

fn written(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// `blocks` is `[2, 32]` in q8_0, with the values -16 to 15.5, and `halves` is `[[1, 2, 3]]`.
fn sample() -> Gguf {
    let block = |first: i8| {
        [
            f16::from_f32(0.5).to_le_bytes().into(),
            Vec::from_iter((first..first + 32).map(i8::cast_unsigned)),
        ]
        .concat()
    };
    let halves = [1.0, 2.0, 3.0].map(|value| f16::from_f32(value).to_le_bytes()).concat();
    let mut file = Gguf::default();
    file.text("name", "é").number("rate", 0.25).setting("truth", 7, &[1]).setting(
        "long",
        11,
        &(-3_i64).to_le_bytes(),
    );
    file.texts("words", &["a", ""]).numbers("kinds", &[-1, 7]);
    file.tensor("blocks", &[2, 32], 8, &[block(-32), block(0)].concat()).tensor(
        "halves",
        &[1, 3],
        1,
        &halves,
    );
    file
}

#[test]
fn gguf_gives_its_settings_and_its_tensors_whether_read_or_mapped() -> Result<()> {
    let folder = folder();
    let path = written(&folder, "model", sample().bytes());
    let file = Weights::open(&path)?;
    assert_eq!(
        (file.names(), file.shape("blocks")),
        (vec!["blocks".into(), "halves".into()], Some(&[2, 32][..]))
    );
    assert_eq!(
        ["rate", "truth", "long", "name"].map(|key| file.number(key)),
        [Some(0.25), Some(1.0), Some(-3.0), None]
    );
    assert_eq!((file.metadata("name"), file.numbers("kinds")), (Some("é"), Some(&[-1.0, 7.0][..])));
    assert_eq!(file.texts("words").unwrap(), ["a", ""]);
    // SAFETY: nothing changes the file.
    let mapped = unsafe { Weights::open(&path)?.mapped() }?;
    for backend in fast_backends() {
        for (file, is_mapped) in [(&file, false), (&mapped, true)] {
            let (blocks, halves) =
                (file.var("blocks", &backend)?, file.tensor("halves", &backend)?);
            assert_eq!((blocks.format(), blocks.shape()), (Some(Q8_0), &[2, 34][..]));
            assert_eq!((halves.dtype(), values(&halves)), (DType::F16, vec![1.0, 2.0, 3.0]));
            let is_lent = is_mapped && backend.uses_host_memory();
            assert_eq!(!halves.is_writable(), is_lent);
            let want = Vec::from_iter((-32..32).map(|code| f64::from(code) / 2.0));
            assert_eq!(values(&file.tensor("blocks", &backend)?), want);
        }
    }
    let backend = cpu();
    let halves = mapped.tensor("halves", &backend)?;
    drop(mapped);
    assert_eq!((backend.memory().in_use, halves.to_vec::<f16>()?[2].to_f32()), (0, 3.0));
    Ok(())
}

#[test]
fn a_damaged_gguf_file_is_refused_with_its_cause() {
    let folder = folder();
    let open = |bytes: &[u8]| Weights::open(written(&folder, "bad.gguf", bytes));
    let whole = sample().bytes();
    for len in 0..whole.len() {
        assert_fails(open(&whole[..len]), &["bad.gguf: it is cut short"]);
    }
    assert_fails(open(&whole[..whole.len() - 1]), &["\"halves\"", "lacks 1 bytes"]);
    let huge = (1_u64 << 60).to_le_bytes();
    for (at, bytes, cause) in [
        (4, &[1, 0, 0, 0][..], "GGUF 1"),
        (4, &[0, 0, 0, 3], "big-endian"),
        (8, &huge, "claims 1152921504606846976 tensors"),
        (16, &huge, "claims 1152921504606846976 settings"),
        (24, &huge, "claims 1152921504606846976 bytes of text"),
        (36, &[77], "no value has the type 77"),
    ] {
        let mut changed = whole.clone();
        changed[at..][..bytes.len()].copy_from_slice(bytes);
        assert_fails(open(&changed), &[cause]);
    }
    let list = |kind: u32, count: u64| [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat();
    for (file, cause) in [
        (sample().declare("twin", &[4], 0, 64), "\"blocks\" and \"twin\" overlap"),
        (sample().tensor("halves", &[1], 0, &[0; 4]), "\"halves\" comes twice"),
        (sample().declare("w", &[256], 11, 128), "\"w\" has the block format q3_k"),
        (sample().declare("w", &[256], 99, 128), "the block format number 99"),
        (sample().declare("w", &[2, 48], 8, 128), "not whole blocks"),
        (sample().declare("w", &[1 << 40, 1 << 40], 0, 128), "claims the shape"),
        (sample().declare("w", &[1], 0, usize::MAX - 8), "cut short in the tensor \"w\""),
        (sample().declare("w", &[1; 9], 0, 128), "claims 9 axes"),
        (sample().number("general.alignment", 24.0), "no power of two"),
        (sample().setting("many", 9, &list(0, 1 << 30)), "claims 1073741824 numbers"),
        (sample().setting("nested", 9, &list(9, 1)), "list of lists"),
        (sample().number("split.count", 2.0), "*-00001-of-00002.gguf"),
    ] {
        assert_fails(open(&file.bytes()), &[cause]);
    }
}

#[test]
fn shards_of_either_kind_open_as_one() -> Result<()> {
    let (backend, folder) = (cpu(), folder());
    let first =
        written(&folder, "m-00001-of-00002.gguf", sample().number("split.count", 2.0).bytes());
    assert_fails(Weights::open(&first), &["m-00002-of-00002.gguf"]);
    written(
        &folder,
        "m-00002-of-00002.gguf",
        Gguf::default().tensor("last", &[], 26, &[7, 0, 0, 0]).bytes(),
    );
    assert_eq!(Weights::open(&first)?.tensor("last", &backend)?.item::<i32>()?, 7);

    assert_fails(Weights::open(folder.path()), &["no model.safetensors or"]);
    for (name, value) in [("a", 1), ("b", 2)] {
        Checkpoint::new().with(name, &backend.tensor(&value)?).save(folder.path().join(name))?;
    }
    let index = |last: &str| {
        let text = format!(r#"{{"weight_map": {{"a": "a", "b": "{last}"}}}}"#);
        written(&folder, "model.safetensors.index.json", text);
        Weights::open(folder.path())
    };
    assert_fails(index("../b"), &["\"../b\" is not the name of a file"]);
    let file = index("b")?;
    assert_eq!(
        (file.names().concat(), file.tensor("b", &backend)?.item::<i32>()?),
        ("ab".into(), 2)
    );
    Ok(())
}

#[test]
fn fp8_is_widened_exactly() -> Result<()> {
    let folder = folder();
    let codes = [0x00, 0x01, 0x38, 0xb9, 0x7b, 0x7c, 0x7e, 0x7f];
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let e4m3 = [0.0, 0.5_f64.powi(9), 1.0, -1.125, 352.0, 384.0, 448.0, nan];
    let e5m2 = [0.0, 0.5_f64.powi(16), 0.5, -0.625, 57344.0, inf, nan, nan];
    for (dtype, want) in [("F8_E4M3", e4m3), ("F8_E5M2", e5m2)] {
        let header = format!(r#"{{"w":{{"dtype":"{dtype}","shape":[2,4],"data_offsets":[0,8]}}}}"#);
        let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &codes].concat();
        for backend in fast_backends() {
            let w = Weights::open(written(&folder, "fp8", &bytes))?.tensor("w", &backend)?;
            assert_eq!((w.dtype(), w.shape()), (DType::Bf16, &[2, 4][..]));
            assert_eq!(format!("{:?}", values(&w)), format!("{want:?}"));
        }
    }
    let header = r#"{"w":{"dtype":"F8_E4M3","shape":[],"data_offsets":[4,5]},
        "w_scale":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0; 5]].concat();
    let loaded =
        Weights::open(written(&folder, "fp8", bytes))?.load(&cpu().tensor(&0_f32)?, |_| "w".into());
    assert_fails(loaded, &["is FP8, and needs its \"w_scale\""]);
    Ok(())
}

#[test]
fn a_module_is_filled_with_casts_and_a_report() -> Result<()> {
    let (backend, folder) = (cpu(), folder());
    let file = Weights::open(written(&folder, "model", sample().bytes()))?;
    let blocks = file.tensor("blocks", &backend)?;
    let rename = |path: &str| if path == "weight" { "blocks".into() } else { path.to_uppercase() };
    let mut layer = Linear::new(&Init::blank(&backend).dtype(DType::Bf16), 32, 2)?;
    let report = file.load(&layer, rename)?;
    assert_eq!(
        (&report.missing[..], &report.unused[..]),
        (&["BIAS".into()][..], &["halves".into()][..])
    );
    assert_fails(report.complete(), &["1 tensors are missing", "BIAS", "halves"]);
    assert_eq!(values(layer.weight.value()), values(&blocks));

    for format in [Q8_0, Q4_0] {
        layer = Linear::from(Var::from(noise(&backend, [2, 32], 1)).quantize(format)?);
        file.load(&layer, rename)?.complete()?;
        let want = if format == Q8_0 {
            file.var("blocks", &backend)?.into_value()
        } else {
            blocks.quantize(format)?
        };
        assert_eq!(values(layer.weight.value()), values(&want));
    }
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_before_any_change() -> Result<()> {
    let (backend, folder) = (cpu(), folder());
    let path = folder.path().join("model.safetensors");
    let [ones, twos] = [1, 2].map(|value| backend.full([3], value, DType::F32).unwrap());
    let parts = Checkpoint::new().with("ones", &ones).with("twos", &twos);
    parts
        .with("long", &noise(&backend, [4], 1))
        .with("whole", &ones.cast(DType::I32)?)
        .save(&path)?;
    let file = Weights::open(folder.path())?;
    let mut norm = BatchNorm::new(&Init::new(&backend, 0), 3)?;
    let load = |norm: &BatchNorm, last: &str| {
        file.load(norm, |path| if path == "running_var" { last } else { "twos" }.into())
    };
    assert_fails(load(&norm, "long"), &["\"long\" is [4], but the model needs [3]"]);
    assert_fails(load(&norm, "whole"), &["is i32, which is not cast to the model's f32"]);
    norm.running_var = norm.running_mean.clone();
    assert_fails(load(&norm, "ones"), &["\"ones\" differs from \"twos\""]);
    assert_eq!(values(&norm.running_mean), [0.0; 3]);
    assert!(load(&norm, "absent")?.missing.is_empty());
    assert_eq!(values(&norm.running_var), [2.0; 3]);
    Ok(())
}
