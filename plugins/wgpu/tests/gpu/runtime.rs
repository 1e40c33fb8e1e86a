//! The queue, errors, counters and settings.

use crate::rig::{Foreign, NAME, Rig, agree, all, indices, noise};
use nn_host::params::{Adam, CrossEntropy};
use nn_host::{Activation, Backend, DType, ErrorKind, Op, Out, Result, ScatterReduction, Tensor};
use nn_plugin_api::sdk::Plugin;

#[test]
fn the_other_platforms_backend_says_what_to_use() {
    let reason = Foreign::devices().unwrap_err().to_string();
    assert!(reason.contains(&format!("use {NAME}")), "{reason}");
}

/// The loader reads its variables once, so this test runs itself in a process that has no driver.
#[test]
#[cfg(target_os = "linux")]
fn with_no_driver_the_packages_are_named() {
    const NOTHING: &str = "/dev/null";
    if std::env::var("VK_DRIVER_FILES").is_ok_and(|files| files == NOTHING) {
        let reason = crate::rig::Native::devices().unwrap_err().to_string();
        return assert!(reason.contains("mesa-vulkan-drivers"), "{reason}");
    }
    let mut itself = std::process::Command::new(std::env::current_exe().unwrap());
    itself.env("VK_DRIVER_FILES", NOTHING).env("VK_ICD_FILENAMES", NOTHING);
    let output = nn_test_support::succeed(itself.arg("with_no_driver_the_packages_are_named"));
    assert!(output.contains("1 passed"), "{output}");
}

#[test]
fn a_bad_setting_is_named() {
    for (key, value, hint) in
        [("tile", "7x7", "64x64"), ("tune", "maybe", "on or off"), ("binding_bytes", "8", "4096")]
    {
        let Some(rig) = Rig::new(&[(key, value)]) else { return };
        let error = rig.registry.open_with(NAME, &rig.options).unwrap_err().to_string();
        assert!(error.contains(key) && error.contains(hint), "{error}");
    }
}

/// Parameters with their two moments, and a batch.
struct Mlp {
    state: Vec<[Tensor; 3]>,
    x: Tensor,
    labels: Tensor,
}

impl Mlp {
    fn new(on: &Backend) -> Result<Self> {
        let shapes: [&[usize]; 4] = [&[256, 784], &[256], &[10, 256], &[10]];
        let state = shapes.into_iter().map(|shape| {
            let parameter = noise(on, shape, shape[0] as u32)?.mul(0.05)?;
            Ok([parameter.zeros_like()?, parameter.ones_like()?, parameter])
        });
        Ok(Self {
            state: state.collect::<Result<_>>()?,
            x: noise(on, &[128, 784], 1)?,
            labels: indices(on, 128, 10)?,
        })
    }

    fn step(&self) -> Result<Tensor> {
        let [w1, b1, w2, b2] = [0, 1, 2, 3].map(|i| &self.state[i][2]);
        let hidden = self.x.linear(w1, Some(b1), Activation::Relu)?;
        let logits = hidden.linear(w2, Some(b2), Activation::Identity)?;
        let (loss, slope) = logits.cross_entropy(&self.labels, None, CrossEntropy::new())?;
        let [back, dw2, db2] =
            all(slope.linear_backward(Some(&hidden), Some(w2), [Out::New; 3])?);
        let slope = hidden.activation_backward(&back, Activation::Relu)?;
        let [dw1, db1] =
            all(slope.linear_backward(Some(&self.x), None, [Out::Skip, Out::New, Out::New])?);
        for ([m, v, parameter], gradient) in self.state.iter().zip([dw1, db1, dw2, db2]) {
            parameter.adam_update(&gradient, m, v, Adam::new(1.0).decay(0.999))?;
        }
        Ok(loss)
    }
}

#[test]
fn a_warm_training_step_is_a_few_dispatches_and_nothing_else() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let train = |on: &Backend| Mlp::new(on).and_then(|mlp| Ok([mlp.step()?, mlp.step()?]));
    assert_eq!(agree(&gpu, "two steps", train), agree(&gpu, "the same again", train));

    let mlp = Mlp::new(&gpu).unwrap();
    mlp.step().unwrap();
    let before = gpu.counters();
    mlp.step().unwrap();
    let after = gpu.counters();
    assert!((9..=16).contains(&(after.dispatches - before.dispatches)), "{before:?} {after:?}");
    let others = |c: &nn_host::Counters| {
        [c.fallbacks, c.readbacks, c.uploads, c.allocations, c.plugin["shaders"]]
    };
    assert_eq!(others(&before), others(&after));
}

#[test]
fn a_program_is_one_dispatch_and_a_new_weight_compiles_nothing() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let x = [1, 2, 3].map(|seed| noise(&gpu, &[64, 128], seed).unwrap());
    for weight in [0.5, 2.0, -3.0] {
        gpu.pointwise("y0 = w0*x0*sigmoid(x1) + tanh(x2);")
            .inputs(&x)
            .weight(weight)
            .tensor()
            .unwrap();
    }
    let counters = gpu.counters();
    assert_eq!((counters.dispatches, counters.plugin["shaders"]), (3, 1));
}

#[test]
fn a_bad_index_is_reported_once_with_its_operation() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let table = gpu.ones([3, 2], DType::F32).unwrap();
    // The low word of this one is in range.
    let _rows = table.gather_rows(&gpu.tensor(&[1, (1_i64 << 32) + 1]).unwrap()).unwrap();
    let _later = table
        .cross_entropy(&gpu.tensor(&[0, 1, -1_i32]).unwrap(), None, CrossEntropy::new())
        .unwrap();
    let error = gpu.sync().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        error.to_string().contains("gather_rows: index 4294967297 is out of range for 3 rows"),
        "{error}"
    );
    gpu.sync().unwrap();
    let table = gpu.tensor(&[[1.0_f32], [2.0]]).unwrap();
    assert_eq!(
        table.gather_rows(&gpu.tensor(&[1_i32]).unwrap()).unwrap().item::<f32>().unwrap(),
        2.0
    );
}

#[test]
fn a_bad_index_along_an_axis_is_named() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    // The low word of the last one is in range.
    for bad in [5, -1, i64::MIN, (1 << 32) + 1] {
        for (op, reduce) in [
            (Op::Gather, ScatterReduction::None),
            (Op::IndexSelect, ScatterReduction::None),
            (Op::IndexAdd, ScatterReduction::Add),
            (Op::Scatter, ScatterReduction::None),
            (Op::Scatter, ScatterReduction::Max),
        ] {
            let list = gpu.tensor(&[1, bad, 1])?;
            let (x, source) = (gpu.ones([5], DType::F32)?, gpu.ones([3], DType::F32)?);
            match op {
                Op::Gather => drop(x.gather(&list, 0)?),
                Op::IndexSelect => drop(x.index_select(&list, 0)?),
                Op::IndexAdd => x.index_add(&list, &source, 0)?,
                _ => x.scatter(&list, &source, 0, reduce)?,
            }
            let error = gpu.sync().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            let message = format!("{op}: index {bad} is out of range for 5 entries");
            assert!(error.to_string().contains(&message), "{error}");
        }
    }
    Ok(())
}

#[test]
fn a_loop_that_never_reads_keeps_its_order_and_submits_as_it_goes() {
    let Some(rig) = Rig::new(&[("baseline", "on")]) else { return };
    let gpu = rig.open();
    let (total, term) = (gpu.zeros([1], DType::I32).unwrap(), gpu.zeros([1], DType::I32).unwrap());
    for _ in 0..1000 {
        total.add_(1).unwrap();
    }
    let submissions = gpu.counters().plugin["submissions"];
    assert!((10..100).contains(&submissions), "{submissions}");
    for value in 1..=100_i32 {
        term.write(&[value]).unwrap();
        total.add_(&term).unwrap();
    }
    assert_eq!(total.item::<i32>().unwrap(), 1000 + 5050);
}

#[test]
fn bytes_are_written_and_read_at_any_offset() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let mut want = [255_u8; 16];
    let tensor = gpu.from_slice(&want, [16]).unwrap();
    for (start, length) in (0..5).flat_map(|start| (1..11).map(move |length| (start, length))) {
        let part = tensor.slice(0, start..start + length).unwrap();
        let new: Vec<u8> = (0..length).map(|i| (50 * start + 4 * length + i) as u8).collect();
        part.write(&new).unwrap();
        want[start..start + length].copy_from_slice(&new);
        assert_eq!(
            (part.to_vec::<u8>().unwrap(), tensor.to_vec::<u8>().unwrap()),
            (new, want.into())
        );
    }
}

#[test]
fn one_buffer_can_be_read_and_written_in_one_kernel() {
    let Some(rig) = Rig::new(&[]) else { return };
    agree(&rig.open(), "thirds of one tensor", |on| {
        let x = noise(on, &[3, 5, 5], 1)?;
        on.call(Op::Matmul)
            .inputs([&x.select(0, 0)?, &x.select(0, 2)?])
            .output(&x.select(0, 1)?)
            .run()?;
        Ok([x])
    });
}

#[test]
fn a_buffer_that_is_too_large_is_an_error_and_the_backend_goes_on() {
    let Some(rig) = Rig::new(&[("baseline", "on")]) else { return };
    let gpu = rig.open();
    let error = gpu.zeros([(64 << 20) + 4], DType::F32).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("268435456"), "{error}");
    assert_eq!(gpu.ones([1], DType::F32).unwrap().item::<f32>().unwrap(), 1.0);
}

#[test]
fn timings_name_each_dispatch_in_order() {
    let (Some(rig), Some(bare)) = (Rig::new(&[]), Rig::new(&[("baseline", "on")])) else { return };
    assert_eq!(bare.open().set_timing(true).unwrap_err().kind(), ErrorKind::Unsupported);
    let gpu = rig.open();
    let x = noise(&gpu, &[4096], 1).unwrap();
    if gpu.set_timing(true).is_err() {
        return assert_ne!(gpu.device().kind, nn_host::DeviceKind::SoftwareGpu);
    }
    for _ in 0..100 {
        x.neg().unwrap().exp().unwrap();
    }
    let timings = gpu.take_timings().unwrap();
    assert!(timings.iter().map(|timing| timing.op).eq([Op::Neg, Op::Exp].repeat(100)));
    assert!(timings.is_sorted_by_key(|timing| timing.start));
    assert!(timings.iter().any(|timing| timing.length > 0));
    gpu.set_timing(false).unwrap();
    x.neg().unwrap();
    assert_eq!(gpu.take_timings().unwrap(), []);
}
