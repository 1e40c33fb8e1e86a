//! What no call through the host can cause or see.

use super::groups::MOST_GROUPS;
use super::pipelines::Pipeline;
use super::{Api, Buffer, Runtime};
use crate::kernels::indexing::Indexing;
use crate::options::Options;
use crate::plan::{BINDING_ALIGNMENT, Place, Plan, Tensor, Tiles, Walk};
use crate::shader::Programs;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Layout, Op, ScatterReduction, abi};
use nn_test_support::{Need, have};
use std::sync::Arc;

/// A runtime, and a buffer whose first word is 7.
fn open() -> Option<(Runtime, Buffer)> {
    let api = if cfg!(target_os = "macos") { Some(&Api::METAL) } else { None };
    let api = api.or_else(|| have(Need::VULKAN).then_some(&Api::VULKAN))?;
    let adapter = api.driver().unwrap().adapter(0).unwrap();
    let options = Options { verify: true, ..Options::default() };
    let mut runtime = Runtime::open(&adapter, &options).unwrap();
    let buffer = runtime.alloc(4).unwrap();
    runtime.write(&buffer, 0, &[7, 0, 0, 0]).unwrap();
    Some((runtime, buffer))
}

/// Runs one call, with a launch for each statement that sets the first word, `y`.
fn run(runtime: &mut Runtime, buffer: &Buffer, statements: &[&'static str]) -> Result<()> {
    let (tiles, programs) = (Tiles::default(), Programs::default());
    let mut plan = Plan::new(runtime.limits, &tiles, &programs);
    for &statement in statements {
        let mut walk = Walk::new("trial", &[])?;
        walk.write("y", Tensor::new(Place::Output(0), DType::I32, Layout::default()))?;
        walk.map(&mut plan, statement)?;
    }
    runtime.run_once(Op::Full, plan.launches, &|_| Ok(buffer))
}

fn first_byte(runtime: &mut Runtime, buffer: &Buffer) -> Result<u8> {
    let mut byte = [0];
    runtime.read(buffer, 0, &mut byte).map(|()| byte[0])
}

#[test]
fn a_shader_that_does_not_compile_is_an_error_and_writes_nothing() {
    let Some((mut runtime, buffer)) = open() else { return };
    let error = run(&mut runtime, &buffer, &["y = 1;", "y = nonsense;"]).unwrap_err();
    assert_eq!(error.status(), abi::NN_INTERNAL);
    assert!(error.to_string().contains("nonsense"), "{error}");
    assert_eq!(first_byte(&mut runtime, &buffer), Ok(7));
    run(&mut runtime, &buffer, &["y = 1;"]).unwrap();
    assert_eq!(first_byte(&mut runtime, &buffer), Ok(1));
}

/// The host refuses to read what a failed call wrote, so only here can the buffer be seen.
#[test]
fn a_scatter_skips_bad_indices_and_touches_nothing_beside_its_target() {
    let Some((mut runtime, _)) = open() else { return };
    // The low word of the last bad index is that of the good ones around it.
    let indices = [1, 3, -1, (1_i64 << 32) + 1, 1];
    let inputs = [bytemuck::bytes_of(&indices), bytemuck::bytes_of(&[10, 20, 30, 40, 50])];
    for (reduce, middle) in [(ScatterReduction::None, 50), (ScatterReduction::Add, 61)] {
        let buffers = [inputs[0], inputs[1], bytemuck::bytes_of(&[1; 7])].map(|bytes| {
            let buffer = runtime.alloc(bytes.len() as u64).unwrap();
            runtime.write(&buffer, 0, bytes).unwrap();
            buffer
        });
        let list = Layout::contiguous(&[5]).unwrap();
        let target = Tensor::new(Place::Output(0), DType::I32, Layout::new(&[3], &[1], 2).unwrap());
        let indices = Tensor::new(Place::Input(0), DType::I64, list);
        let source = Tensor::new(Place::Input(1), DType::I32, list);
        let (tiles, programs) = (Tiles::default(), Programs::default());
        let mut plan = Plan::new(runtime.limits, &tiles, &programs);
        let indexing = Indexing::new(Op::Scatter, target, 0, indices, source).unwrap();
        indexing.scatter(&mut plan, reduce).unwrap();
        let scratch = plan.scratch.iter().map(|&bytes| runtime.alloc(bytes as u64).unwrap());
        let scratch: Vec<Buffer> = scratch.collect();
        let find = |place| match place {
            Place::Input(index) => Ok(&buffers[index]),
            Place::Scratch(index) => Ok(&scratch[index]),
            _ => Ok(&buffers[2]),
        };
        runtime.run_once(Op::Scatter, plan.launches, &find).unwrap();

        assert_eq!(runtime.sync().unwrap_err().status(), abi::NN_INVALID);
        let mut whole = [0; 7];
        runtime.read(&buffers[2], 0, bytemuck::bytes_of_mut(&mut whole)).unwrap();
        assert_eq!(whole, [1, 1, 1, middle, 1, 1, 1]);
    }
}

#[test]
fn long_work_is_cut_into_submissions_and_each_workgroup_runs_once() {
    const COUNT: usize = 30_001;
    let Some((mut runtime, _)) = open() else { return };
    let buffer = runtime.alloc(4 * COUNT as u64).unwrap();
    let (tiles, programs) = (Tiles::default(), Programs::default());
    let mut plan = Plan::new(runtime.limits, &tiles, &programs);
    let counts = Tensor::new(Place::Output(0), DType::I32, Layout::contiguous(&[COUNT]).unwrap());
    let mut walk = Walk::new("trial", &[COUNT]).unwrap();
    walk.read("x", counts).unwrap();
    walk.write("y", counts).unwrap();
    walk.map(&mut plan, "y = x + 1;").unwrap();

    let longest = runtime.queue.longest;
    for (work, dispatches, submissions) in [(1 << 20, 1, 0), (longest, 1, 1), (5 * longest, 5, 5)] {
        let before = (runtime.queue.dispatches, runtime.queue.submissions);
        plan.launches[0].work = work;
        runtime.run_once(Op::Add, plan.launches.clone(), &|_| Ok(&buffer)).unwrap();
        let after = (runtime.queue.dispatches, runtime.queue.submissions);
        assert_eq!(after, (before.0 + dispatches, before.1 + submissions));
    }
    let mut counts = vec![0_i32; COUNT];
    runtime.read(&buffer, 0, bytemuck::cast_slice_mut(&mut counts)).unwrap();
    assert!(counts.iter().all(|&count| count == 3));
}

#[test]
fn a_lost_device_fails_every_later_call() {
    let Some((mut runtime, buffer)) = open() else { return };
    run(&mut runtime, &buffer, &["y = 1;"]).unwrap();
    runtime.device.destroy();
    let results = [
        first_byte(&mut runtime, &buffer).map(drop),
        runtime.sync(),
        run(&mut runtime, &buffer, &["y = 1;"]),
        runtime.write(&buffer, 0, &[0; 4]),
        runtime.alloc(4).map(drop),
    ];
    let statuses = results.map(|result| result.map_err(|error| error.status()));
    assert_eq!(statuses, [Err(abi::NN_DEVICE_LOST); 5]);
}

/// The pipeline of a launch that binds one buffer.
fn any_pipeline(runtime: &mut Runtime, buffer: &Buffer) -> Arc<Pipeline> {
    let (tiles, programs) = (Tiles::default(), Programs::default());
    let mut plan = Plan::new(runtime.limits, &tiles, &programs);
    let mut walk = Walk::new("trial", &[]).unwrap();
    walk.write("y", Tensor::new(Place::Output(0), DType::I32, Layout::default())).unwrap();
    walk.map(&mut plan, "y = 1;").unwrap();
    runtime.keep_for(Op::Full, plan.launches, &|_| Ok(buffer)).unwrap().0[0].pipeline.clone()
}

#[test]
fn a_dropped_buffer_takes_only_its_own_bind_groups_with_it() {
    let Some((mut runtime, kept)) = open() else { return };
    let dropped = runtime.alloc(4).unwrap();
    let pipeline = any_pipeline(&mut runtime, &kept);
    let groups = [&kept, &dropped].map(|buffer| {
        Arc::downgrade(&runtime.groups.get(&pipeline, [(buffer, 0)].into_iter()).unwrap())
    });
    drop(dropped);
    runtime.sync().unwrap();
    assert_eq!(groups.map(|group| group.strong_count()), [1, 0]);
}

#[test]
fn a_full_cache_keeps_the_bind_groups_that_a_launch_refers_to() {
    let Some((mut runtime, _)) = open() else { return };
    let buffer = runtime.alloc(((MOST_GROUPS + 1) * BINDING_ALIGNMENT) as u64).unwrap();
    let pipeline = any_pipeline(&mut runtime, &buffer);
    let mut get = |window: usize| {
        let windows = [(&buffer, window * BINDING_ALIGNMENT)].into_iter();
        (runtime.groups.get(&pipeline, windows).unwrap(), runtime.groups.made)
    };
    let _referred_to = Arc::downgrade(&get(0).0);
    (1..MOST_GROUPS).for_each(|window| drop(get(window)));
    let made = get(MOST_GROUPS).1;
    assert_eq!([get(0).1, get(1).1], [made, made + 1]);
}

/// A submission that ends early leaves the device's count behind the host's.
#[test]
fn work_that_did_not_finish_is_a_lost_device_and_not_stale_bytes() {
    for reads in [true, false] {
        let Some((mut runtime, buffer)) = open() else { return };
        assert_eq!(first_byte(&mut runtime, &buffer), Ok(7));
        runtime.queue.tally.as_mut().unwrap().expected += 1;
        let result =
            if reads { first_byte(&mut runtime, &buffer).map(drop) } else { runtime.sync() };
        let error = result.unwrap_err();
        assert_eq!(error.status(), abi::NN_DEVICE_LOST);
        assert!(error.to_string().contains("ended some work early"), "{error}");
    }
}
