//! Bounds on the code that AMD's compiler makes. `--nocapture` prints the figures.

use super::assembly::{Kernel, count, is_fma, is_load, is_wide_load, overlapped};
use super::radv::Radv;
use super::{KITS_SHADERS, Shim, card, is_behind, lavapipe};
use nn_host::params::{Attention, BatchNorm, Conv2d};
use nn_host::{Activation, Backend, DType, Op, Out, Result, Tensor};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const ROW_MAJOR: [usize; 4] = [0, 1, 2, 3];

/// The kernels that some work runs. None may spill.
fn kernels<T>(tile: Option<&str>, work: impl FnOnce(&Backend) -> Result<T>) -> Vec<Kernel> {
    let settings: Vec<_> =
        tile.map(|tile| ("tile", tile)).into_iter().chain([("verify", "off")]).collect();
    let rig = card(&settings);
    work(&rig.registry.open_with(&lavapipe(), &rig.options).unwrap()).unwrap();
    compile_all(&rig.sources())
}

fn compile_all(sources: &[String]) -> Vec<Kernel> {
    let radv = Radv::open();
    let kernels: Vec<_> = sources.iter().map(|source| radv.compile(source)).collect();
    let spilling = kernels.iter().filter(|kernel| kernel.spills());
    let spilling: Vec<_> =
        spilling.map(|it| format!("{}: {:?}", it.label, it.statistics)).collect();
    assert!(spilling.is_empty(), "these spill:\n{}", spilling.join("\n"));
    kernels
}

/// Those whose label begins so, of which there must be some.
fn labelled<'a>(kernels: &'a [Kernel], label: &str) -> Vec<&'a Kernel> {
    let found: Vec<_> = kernels.iter().filter(|kernel| kernel.label.starts_with(label)).collect();
    assert!(!found.is_empty(), "no kernel is {label}");
    found
}

fn ones(gpu: &Backend, shape: &[usize]) -> Result<Tensor> {
    gpu.ones(shape, DType::F32)
}

/// Asserts the percentage of multiply-adds in the main loop, and that most have loads in flight.
fn assert_busy(what: &str, kernel: &Kernel, least: usize) {
    let body = kernel.loop_with_most(is_fma);
    let products = count(body, is_fma);
    let share = 100 * products / body.len();
    let hidden = 100 * overlapped(body) / products;
    let registers = kernel.statistics["VGPRs"];
    println!(
        "{what}: {share}% of {} are FMA, {hidden}% of them under loads, {registers} registers",
        body.len()
    );
    assert!(share >= least && hidden >= 90);
}

fn assert_wide_loads(what: &str, body: &[String], least: usize) {
    let (wide, all) = (count(body, is_wide_load), count(body, is_load));
    println!("{what}: {wide} of {all} loads are of 128 bits");
    assert!(wide >= least && wide == all);
}

#[test]
fn tiles_are_mostly_multiply_adds() {
    if !is_behind(Shim::Stub) {
        return;
    }
    for (tile, least) in [("128x128", 80), ("128x64", 70), ("64x64", 70)] {
        for (dtype, order) in [(DType::F32, 0), (DType::F32, 1), (DType::F32, 2), (DType::F16, 2)] {
            let all = kernels(Some(tile), |gpu| {
                let x = gpu.ones([1024, 1024], dtype)?;
                let a = x.copy_in_order([order % 2, 1 - order % 2])?;
                a.matmul(&x.copy_in_order([order / 2, 1 - order / 2])?)
            });
            assert_busy(
                &format!("{tile} of {dtype} in order {order}"),
                labelled(&all, "tiles")[0],
                least,
            );
        }
    }
}

/// A 3 by 3 convolution, or its two gradients.
fn convolve(gpu: &Backend, groups: usize, order: [usize; 4], is_backward: bool) -> Result<()> {
    let x = ones(gpu, &[16, 128, 28, 28])?.copy_in_order(order)?;
    let w = ones(gpu, &[128, 128 / groups, 3, 3])?.copy_in_order(order)?;
    let conv = Conv2d::new().padding([1, 1]).groups(groups);
    match is_backward {
        true => {
            x.conv2d_backward(Some(&x), Some(&w), conv, [Out::New, Out::New, Out::Skip]).map(drop)
        }
        false => x.conv2d(&w, None, conv).map(drop),
    }
}

#[test]
fn convolutions_are_mostly_multiply_adds() {
    if !is_behind(Shim::Stub) {
        return;
    }
    for tile in ["128x128", "128x64", "64x64"] {
        for is_backward in [false, true] {
            let all = kernels(Some(tile), |gpu| convolve(gpu, 1, CHANNELS_LAST, is_backward));
            for kernel in labelled(&all, "tiles") {
                assert_busy(&format!("{tile}, backward {is_backward}"), kernel, 65);
            }
        }
    }
    let all = kernels(Some("128x128"), |gpu| convolve(gpu, 1, ROW_MAJOR, false));
    assert_busy("128x128, row-major", labelled(&all, "tiles")[0], 65);
}

#[test]
fn a_depthwise_multiply_add_takes_few_instructions() {
    if !is_behind(Shim::Stub) {
        return;
    }
    for order in [CHANNELS_LAST, ROW_MAJOR] {
        let all = kernels(None, |gpu| convolve(gpu, 128, order, false));
        let kernel = labelled(&all, "depthwise")[0];
        // A thread takes 3 rows of taps and stores 4 fours. Every branch counts as taken.
        let taps = kernel.loop_with_most(is_fma);
        let store = kernel.loop_with_most(|instruction| instruction.starts_with("buffer_store"));
        let instructions = kernel.instructions.len() + 2 * taps.len() + 3 * store.len();
        let each = instructions as f64 / (3 * count(taps, is_fma)) as f64;
        println!("order {order:?}: {each:.1} instructions for each multiply-add");
        assert!(each <= 10.0);

        let all = kernels(None, |gpu| convolve(gpu, 128, order, true));
        for body in labelled(&all, "depthwise").iter().map(|kernel| kernel.loop_with_most(is_fma)) {
            let each = body.len() as f64 / count(body, is_fma) as f64;
            println!("a gradient's loop: {each:.1}");
            assert!(each <= 10.0);
        }
    }
}

#[test]
fn attention_is_mostly_multiply_adds_and_loads_vectors() {
    if !is_behind(Shim::Stub) {
        return;
    }
    for width in [32, 64, 128] {
        let all = kernels(None, |gpu| {
            let x = ones(gpu, &[2, 4, 256, width])?;
            let causal = Attention::new().causal(true);
            let (y, lse) = x.attention(&x, &x, None, causal)?;
            let backward = gpu.call(Op::AttentionBackward).inputs([&x; 4]);
            backward.input(None::<&Tensor>).inputs([&y, &lse]).params(causal).run()
        });
        let mut tiled = labelled(&all, "attention");
        // The others prepare the statistics.
        tiled.retain(|kernel| count(&kernel.instructions, is_fma) >= 1024);
        assert_eq!(tiled.len(), 2);
        for kernel in tiled {
            let what = format!("{} of width {width}", kernel.label);
            assert_busy(&what, kernel, 65);
            assert_wide_loads(&what, kernel.loop_with_most(is_fma), 8);
        }
    }
}

#[test]
fn folds_load_vectors_whichever_way_they_go() {
    if !is_behind(Shim::Stub) {
        return;
    }
    let matrix = |gpu: &Backend| ones(gpu, &[4096, 1024]);
    let check = |what: &str, label: &str, work: &dyn Fn(&Backend) -> Result<Tensor>| {
        let all = kernels(None, work);
        let loops = labelled(&all, label).into_iter().map(|kernel| kernel.loop_with_most(is_load));
        let body = loops.max_by_key(|body| count(body, is_wide_load)).unwrap();
        assert_wide_loads(what, body, 4);
    };
    check("sums of rows", "sum", &|gpu| matrix(gpu)?.sum(1));
    check("sums of columns", "sum", &|gpu| matrix(gpu)?.sum(0));
    check("softmax", "softmax", &|gpu| matrix(gpu)?.softmax(1));
    check("a row times weights", "one-row", &|gpu| {
        ones(gpu, &[1, 1024])?.linear(&matrix(gpu)?, None, Activation::Identity)
    });
    check("channels-last statistics", "batch_norm", &|gpu| {
        let x = ones(gpu, &[16, 64, 56, 56])?.copy_in_order(CHANNELS_LAST)?;
        Ok(x.batch_norm(None, None, None, BatchNorm::new(true))?.0)
    });
    // The row's one element for each step is a load of its own.
    let all = kernels(None, |gpu| ones(gpu, &[1, 4096])?.matmul(&matrix(gpu)?));
    let loops = labelled(&all, "one-row").into_iter().map(|kernel| kernel.loop_with_most(is_load));
    assert!(loops.map(|body| count(body, is_wide_load)).any(|wide| wide >= 4));
}

#[test]
#[ignore = "it needs the shaders that `nn_check_passes_in_f32` leaves"]
fn nothing_that_the_kit_runs_spills() {
    if is_behind(Shim::Stub) {
        let all = std::fs::read_to_string(KITS_SHADERS).unwrap();
        // RDNA 2 has no cooperative matrices.
        let plain = all.split('\0').filter(|source| !source.contains("coopLoad"));
        assert!(compile_all(&plain.map(String::from).collect::<Vec<_>>()).len() > 500);
    }
}

#[test]
fn halves_cost_little_more_than_floats() {
    if is_behind(Shim::Stub) {
        let all = kernels(None, |gpu| gpu.ones([1 << 20], DType::F16).and_then(|x| x.add(&x)));
        let instructions = labelled(&all, "add")[0].instructions.len();
        println!("four sums of halves: {instructions} instructions");
        assert!(instructions <= 125);
    }
}
