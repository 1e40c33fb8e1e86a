//! The backend against the conformance kit on each instruction set, and on what the kit leaves
//! out: the accuracy of its functions, its fast paths' own shapes, and its threads.

mod axes;
#[cfg(unix)]
mod fences;
mod memory;
mod narrow;
mod numbers;
mod packing;
mod staging;

use nn_backend_cpu::Cpu;
use nn_check::Kit;
use nn_host::params::Conv2d;
use nn_host::{Activation, Backend, DType, Op, Options, Out, Registry, Result, Tensor};

fn registry() -> Registry {
    Registry::empty().with_plugin::<Cpu>()
}

fn open(options: Options) -> Result<Backend> {
    registry().open_with("cpu", &options.strict(true))
}

/// The instruction sets that this processor has, the default first.
fn instruction_sets() -> Result<Vec<String>> {
    Ok(open(Options::new())?.device().driver.split(", ").map(String::from).collect())
}

#[test]
fn the_kit_and_the_case_files_pass_on_every_instruction_set() -> Result<()> {
    let all = instruction_sets()?;
    assert!(all.iter().any(|isa| isa == "portable16"), "{all:?}");
    for (index, isa) in all.iter().enumerate() {
        let options = Options::new().set("isa", isa).threads(2 + index);
        nn_check::run_cases(&registry(), "cpu", &options)?.assert_passed();
        // An emulator is too slow for the large sizes.
        let kit = Kit::new().options(options).small(std::env::var_os("NN_TEST_SMALL").is_some());
        // The other dtypes go through these, or through loops that the compiler vectorizes.
        let kit = if index == 0 { kit } else { kit.dtypes([DType::F32, DType::F64]) };
        kit.run(&registry(), "cpu")?.assert_passed();
    }
    Ok(())
}

#[test]
fn an_unknown_instruction_set_is_refused_with_the_choices() {
    let error = open(Options::new().set("isa", "mmx")).unwrap_err().to_string();
    assert!(error.contains("\"mmx\"") && error.contains("portable"), "{error}");
}

#[test]
fn functions_are_within_a_few_units_in_the_last_place() -> Result<()> {
    let magnitudes = (0..0x7f80_0000_u32).step_by(9973).map(f32::from_bits);
    let x: Vec<f32> = magnitudes.flat_map(|x| [x, -x]).collect();
    type Exact = fn(f64) -> f64;
    // The last column is the absolute error that is allowed besides, among the subnormal numbers.
    let functions: [(Op, Exact, f64); 9] = [
        (Op::Exp, f64::exp, 2e-45),
        (Op::Log, f64::ln, 0.0),
        (Op::Log1p, f64::ln_1p, 0.0),
        (Op::Tanh, f64::tanh, 0.0),
        (Op::Sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 1e-38),
        (Op::Erf, libm::erf, 2e-45),
        (Op::Sin, f64::sin, 0.0),
        (Op::Cos, f64::cos, 0.0),
        (Op::Atan, f64::atan, 0.0),
    ];
    for isa in instruction_sets()? {
        let backend = open(Options::new().set("isa", &isa))?;
        let tensor = backend.from_slice(&x, x.len())?;
        for (op, exact, floor) in functions {
            for (&x, got) in
                x.iter().zip(backend.call(op).input(&tensor).tensor()?.to_vec::<f32>()?)
            {
                let want = exact(x.into());
                let close = (f64::from(got) - want).abs()
                    <= 4.0 * f64::from(f32::EPSILON) * want.abs() + floor;
                assert!(
                    close || got == want as f32 || (got.is_nan() && want.is_nan()),
                    "{op}({x:e}) on {isa} is {got:e}, not {want:e}"
                );
            }
        }
    }
    Ok(())
}

/// Small whole numbers, whose sums of products are exact in any order.
fn whole(backend: &Backend, shape: &[usize], seed: u64) -> Result<Tensor> {
    backend.uniform(shape, -4.0, 4.0, seed)?.floor()
}

/// Runs `work` on the reference, and on `cpu` with each instruction set and several thread counts.
fn assert_exact(work: impl Fn(&Backend) -> Result<Vec<Tensor>>) -> Result<()> {
    let results = |backend: Backend| -> Result<Vec<Vec<f32>>> {
        work(&backend)?.iter().map(Tensor::to_vec).collect()
    };
    let want = results(nn_check::reference()?)?;
    for (isa, threads) in instruction_sets()?.iter().flat_map(|isa| [(isa, 1), (isa, 2), (isa, 5)])
    {
        let got = results(open(Options::new().set("isa", isa).threads(threads))?)?;
        for (index, (got, want)) in got.iter().zip(&want).enumerate() {
            let wrong =
                got.iter().zip(want).position(|(a, b)| a != b && !(a.is_nan() && b.is_nan()));
            assert_eq!(wrong, None, "result {index} on {isa} with {threads} threads");
        }
    }
    Ok(())
}

#[test]
fn products_are_exact_however_they_are_blocked_and_divided() -> Result<()> {
    assert_exact(|backend| {
        let mut results = Vec::new();
        for [m, k, n] in [
            [131, 900, 301],
            [7, 9000, 19],
            [1, 2100, 2100],
            [3, 2050, 70],
            [1600, 9, 33],
            [300, 40, 1],
        ] {
            let (a, b) = (whole(backend, &[m, k], 1)?, whole(backend, &[k, n], 2)?);
            let (a_by_column, b_by_column) = (a.copy_in_order([1, 0])?, b.copy_in_order([1, 0])?);
            results.push(a_by_column.matmul(&b)?);
            results.push(a.linear(
                &b_by_column.transpose()?,
                Some(&whole(backend, &[n], 3)?),
                Activation::Relu6,
            )?);
        }
        Ok(results)
    })
}

#[test]
fn winograd_is_exact_and_keeps_infinities_to_their_windows() -> Result<()> {
    assert_exact(|backend| {
        let mut results = Vec::new();
        for (shape, outputs, padding, infinite) in [
            ([2, 16, 13, 15], 19, [1, 1], false),
            ([3, 21, 12, 9], 16, [0, 2], false),
            ([1, 16, 14, 14], 16, [1, 1], true),
        ] {
            let (x, w) =
                (whole(backend, &shape, 1)?, whole(backend, &[outputs, shape[1], 3, 3], 2)?);
            if infinite {
                x.as_strided(&[], &[], 77)?.fill_(f32::INFINITY)?;
            }
            let conv = Conv2d::new().padding(padding);
            let y = x.conv2d(&w, None, conv)?;
            let (dy, b) = (whole(backend, y.shape(), 3)?, whole(backend, &[outputs], 4)?);
            for activation in [Activation::Relu, Activation::Relu6] {
                results.push(x.conv2d_residual(&w, Some(&b), &dy, conv.activation(activation))?);
            }
            let (dx, dw) = (x.ones_like()?, w.ones_like()?);
            dy.conv2d_backward(
                Some(&x),
                Some(&w),
                conv,
                [Out::Accumulate(&dx, 2.0), Out::Accumulate(&dw, 0.5), Out::Skip],
            )?;
            results.extend([y, dx, dw]);
        }
        Ok(results)
    })
}

fn bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
    tensor.read_bytes(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_depthwise_convolution_with_too_many_taps_to_list_is_exact() -> Result<()> {
    for window in [512, 1100] {
        assert_exact(|backend| {
            let x = whole(backend, &[1, 2, 1, 2600], 1)?;
            let w = whole(backend, &[2, 1, 1, window], 2)?;
            let conv = Conv2d::new().groups(2).padding([0, 3]);
            let y = x.conv2d(&w, None, conv)?;
            let dy = whole(backend, y.shape(), 3)?;
            let gradients = dy.conv2d_backward(Some(&x), Some(&w), conv, [Out::New; 3])?;
            Ok(gradients.into_iter().flatten().chain([y]).collect())
        })?;
    }
    let backend = open(Options::new())?;
    let x = backend.ones([0, 2, 1_usize << 40, 1], DType::F32)?;
    let w = backend.ones([2, 1, 1, 1], DType::F32)?;
    let outputs = [Out::Skip, Out::New, Out::Skip];
    let [_, dw, _] = x.conv2d_backward(Some(&x), Some(&w), Conv2d::new().groups(2), outputs)?;
    assert_eq!(dw.unwrap().to_vec::<f32>()?, [0.0; 2]);
    Ok(())
}

#[test]
fn results_do_not_vary_from_run_to_run() -> Result<()> {
    let run = || -> Result<Vec<Vec<f32>>> {
        let backend = open(Options::new().threads(4))?;
        let x = backend.normal([6, 16, 30, 30], 0.0, 1.0, 1)?;
        let w = backend.normal([16, 16, 3, 3], 0.0, 1.0, 2)?;
        let gradients =
            x.conv2d_backward(Some(&x), Some(&w), Conv2d::new().padding([1, 1]), [Out::New; 3])?;
        let rows = x.view([-1, 12])?;
        let others = [rows.transpose()?.matmul(&rows)?, x.sum(..)?, rows.var(0, 1)?];
        gradients.iter().flatten().chain(&others).map(Tensor::to_vec).collect()
    };
    let first = run()?;
    for _ in 0..20 {
        assert!(run()? == first);
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_forked_child_computes_with_workers_of_its_own_and_closes() -> Result<()> {
    let backend = open(Options::new().threads(4))?;
    let x = backend.ones([256, 256], DType::F32)?;
    let is_right =
        |x: &Tensor| x.matmul(x).and_then(|y| y.to_vec::<f32>()).is_ok_and(|y| y == [256.0; 65536]);
    assert!(is_right(&x));
    // SAFETY: the child uses only this backend, which no other thread has locked, and then exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: neither call touches memory. The alarm ends a child that hangs.
        unsafe {
            libc::alarm(60);
            let threads = || std::fs::read_dir("/proc/self/task").map_or(4, Iterator::count);
            let right = is_right(&x) && threads() == 4;
            drop((x, backend));
            libc::_exit(i32::from(!right));
        }
    }
    let mut status = -1;
    // SAFETY: `status` is a valid place.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    Ok(())
}

#[test]
fn depthwise_convolution_is_exact_for_every_remainder_of_channels_and_columns() -> Result<()> {
    assert_exact(|backend| {
        let mut results = Vec::new();
        for channels in (2..=42).chain([47, 48, 49, 63, 64, 65, 79, 81, 129]) {
            let (stride, dilation) = (1 + channels % 3, 1 + channels / 3 % 2);
            let conv = Conv2d::new().groups(channels).padding([1, channels % 4]);
            let conv = conv.stride([1, stride]).dilation([1, dilation]);
            let x = whole(backend, &[2, channels, 3, 19 + channels % 5], 1)?;
            let w = whole(backend, &[channels, 1, 3, 3], 2)?;
            let y = x.conv2d(&w, Some(&whole(backend, &[channels], 3)?), conv)?;
            let (dy, dx) = (whole(backend, y.shape(), 4)?, x.copy()?);
            let outputs = [Out::Accumulate(&dx, 2.0), Out::New, Out::Skip];
            results.extend(
                dy.conv2d_backward(Some(&x), Some(&w), conv, outputs)?.into_iter().flatten(),
            );
            results.push(y);
        }
        Ok(results)
    })
}

#[test]
fn numbers_and_updates_in_place_are_exact_across_blocks_and_dtypes() -> Result<()> {
    assert_exact(|backend| {
        let mut results = Vec::new();
        for len in [1, 3, 512, 513, 70_001] {
            for dtype in [DType::F32, DType::F64, DType::F16, DType::I32, DType::I64, DType::U8] {
                let whole = whole(backend, &[len + 1], 1)?.abs()?.cast(dtype)?;
                let (front, back) = (whole.slice(0, ..len)?, whole.slice(0, 1..)?);
                let (product, small) = (front.mul(3)?, front.lt(2)?);
                let before = front.write_count();
                front.add_(&back)?;
                front.add_(&front)?;
                front.maximum_(5)?;
                front.add_(&product)?;
                assert!(front.write_count() > before);
                assert!(product.reshape(len)?.add_(1).is_err());
                assert_eq!(front.add_(0.5).is_ok(), dtype.is_float());
                for result in [whole, product, small] {
                    results.push(result.cast(DType::F32)?);
                }
            }
        }
        Ok(results)
    })
}
