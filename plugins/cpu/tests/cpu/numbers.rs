//! Wrong numbers that are particular to this backend's methods. The kit has those of all backends.

use crate::open;
use nn_host::params::{Attention, BatchNorm, Conv2d, Pool2d};
use nn_host::{Backend, DType, Op, Options, Out, Result, Tensor};

#[test]
fn without_winograd_a_pixel_under_a_zero_weight_changes_nothing() -> Result<()> {
    let corner = |options: Options, batch: usize| -> Result<f32> {
        let backend = open(options)?;
        let x = backend.tensor(&[1.0_f32, 1.0, 1e8, 1.0])?.expand([batch, 16, 4, 4])?;
        let w = backend.tensor(&[1.0_f32, 0.0, 0.0])?.expand([16, 16, 3, 3])?;
        Ok(x.conv2d(&w, None, Conv2d::new())?.to_vec()?[0])
    };
    assert_eq!(corner(Options::new().set("winograd", "off"), 48)?, 48.0);
    // What the manual warns of.
    assert_eq!([corner(Options::new(), 47)?, corner(Options::new(), 48)?], [48.0, 0.0]);
    let error = open(Options::new().set("winograd", "perhaps")).unwrap_err().to_string();
    assert!(error.contains("winograd") && error.contains("perhaps"), "{error}");
    Ok(())
}

#[test]
fn large_tiles_are_near_the_plain_sums_and_come_only_on_request() -> Result<()> {
    let results =
        |options: Options, [inputs, outputs, side]: [usize; 3]| -> Result<Vec<Vec<f32>>> {
            let backend = open(options.threads(3))?;
            let x = crate::whole(&backend, &[2, inputs, side, side + 3], 1)?;
            let w = crate::whole(&backend, &[outputs, inputs, 3, 3], 2)?;
            let conv = Conv2d::new().padding([1, 1]);
            let y = x.conv2d(&w, None, conv)?;
            let dy = crate::whole(&backend, y.shape(), 3)?;
            let gradients =
                dy.conv2d_backward(Some(&x), Some(&w), conv, [Out::New, Out::New, Out::Skip])?;
            gradients.iter().flatten().chain([&y]).map(|result| result.to_vec()).collect()
        };
    for size in [[32, 32, 28], [70, 45, 21], [130, 96, 13]] {
        let exact = results(Options::new().set("winograd", "off"), size)?;
        assert!(results(Options::new(), size)? == exact, "{size:?}");
        for isa in crate::instruction_sets()? {
            let large = results(Options::new().set("winograd_tile", 4).set("isa", &isa), size)?;
            for (large, exact) in large.iter().zip(&exact) {
                let largest = exact.iter().fold(0.0, |most, x| x.abs().max(most));
                let is_near = large.iter().zip(exact).all(|(a, b)| (a - b).abs() < 1e-5 * largest);
                assert!(is_near && large != exact, "{size:?} on {isa}");
            }
        }
    }
    assert!(open(Options::new().set("winograd_tile", 3)).is_err());
    Ok(())
}

#[test]
fn an_infinity_or_nan_anywhere_in_a_channel_reaches_its_mean() -> Result<()> {
    for (threads, place) in
        [1, 2].into_iter().flat_map(|threads| [0, 20, 63].map(|at| (threads, at)))
    {
        let backend = open(Options::new().threads(threads).set("grain", 1))?;
        for value in [f32::NAN, f32::NEG_INFINITY] {
            let x = backend.ones([64, 1], DType::F32)?;
            x.select(0, place)?.fill_(value)?;
            let mean = x.batch_norm(None, None, None, BatchNorm::new(true))?.1.item::<f32>()?;
            assert_eq!(mean.to_string(), value.to_string(), "at {place} on {threads} threads");
        }
    }
    Ok(())
}

#[test]
fn an_infinite_gamma_gives_infinities_on_both_sides_of_a_rounded_mean() -> Result<()> {
    let backend = open(Options::new())?;
    let x = backend.tensor(&[[0.0_f32], [0.0], [1.0]])?;
    let gamma = backend.tensor(&[f32::INFINITY])?;
    let (y, ..) = x.batch_norm(Some(&gamma), None, None, BatchNorm::new(true))?;
    assert_eq!(y.to_vec::<f32>()?, [f32::NEG_INFINITY, f32::NEG_INFINITY, f32::INFINITY]);
    Ok(())
}

#[test]
fn a_query_whose_keys_are_all_masked_weighs_them_equally_across_chunks() -> Result<()> {
    const KEYS: usize = 4096;
    let backend = open(Options::new())?;
    for hidden in [-1e4, -1e9, f32::MIN] {
        let (q, k) =
            (backend.zeros([1, 1, 40, 2], DType::F32)?, backend.ones([1, 1, KEYS, 2], DType::F32)?);
        // Only the last query is hidden, and only it has a gradient.
        let (mask, dy) = (backend.zeros([40, 1], DType::F32)?, q.zeros_like()?);
        mask.slice(0, 39..)?.fill_(hidden)?;
        dy.slice(2, 39..)?.fill_(1)?;
        let outputs = [Out::New; 3];
        let [_, _, dv] =
            q.attention_backward([&k, &k], &dy, Some(&mask), None, Attention::new(), outputs)?;
        assert_eq!(dv.unwrap().to_vec::<f32>()?, [1.0 / KEYS as f32; 2 * KEYS], "under {hidden}");
    }
    Ok(())
}

#[test]
fn an_average_of_the_largest_floats_is_finite() -> Result<()> {
    let backend = open(Options::new())?;
    for (dtype, most) in [(DType::F32, f32::MAX.into()), (DType::F64, f64::MAX)] {
        for (side, value) in
            (1..70).flat_map(|side| [(side, most), (side, -most), (side, f64::INFINITY)])
        {
            let x = backend.full([1, 1, side, side], value, dtype)?;
            let mean: f64 =
                x.avg_pool2d(Pool2d::new([side; 2], [1, 1]))?.cast(DType::F64)?.item()?;
            assert!(
                mean == value || (mean / value - 1.0).abs() < 4e-6,
                "{mean} of {side} by {side}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_pieces_of_a_long_softmax_join_whatever_each_holds() -> Result<()> {
    const LEN: usize = 40_001;
    let results = |backend: Backend| -> Result<Vec<f32>> {
        // The rows are ordinary, hidden but for their end, all hidden, and spoiled by a NaN.
        let x = backend.uniform([4, LEN], -20.0, 20.0, 1)?;
        x.slice(0, 1..)?.slice(1, ..LEN - 99)?.fill_(f32::NEG_INFINITY)?;
        x.select(0, 2)?.fill_(f32::NEG_INFINITY)?;
        x.select(0, 3)?.select(0, 7)?.fill_(f32::NAN)?;
        let (y, log) = (x.softmax(1)?, x.log_softmax(1)?);
        let dy = backend.uniform([4, LEN], 1.0, 2.0, 2)?;
        let all = [y.softmax_backward(&dy, 1)?, log.log_softmax_backward(&dy, 1)?, y, log];
        Ok(all.iter().map(Tensor::to_vec).collect::<Result<Vec<Vec<f32>>>>()?.concat())
    };
    let got = results(open(Options::new().threads(17))?)?;
    for (index, (got, want)) in got.into_iter().zip(results(nn_check::reference()?)?).enumerate() {
        let is_near = (got - want).abs() <= 1e-5 * want.abs() + 2e-6;
        assert!(
            is_near || got == want || (got.is_nan() && want.is_nan()),
            "{index}: {got}, not {want}"
        );
    }
    Ok(())
}

#[test]
fn powers_of_a_number_are_exact_where_f32_holds_them() -> Result<()> {
    let backend = open(Options::new())?;
    let edges = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 0.0, -200.0, 0.5, 3.0];
    for base in [1.0, 4.0, -3.0, f32::INFINITY] {
        let exponents = backend.tensor(&edges)?;
        let call = backend.call(Op::Pow).input(base).input(&exponents).tensor();
        let want = edges.map(|exponent| base.powf(exponent));
        assert_eq!(format!("{:?}", call?.to_vec::<f32>()?), format!("{want:?}"), "{base}");
    }
    for (base, count) in [(10_i64, 11), (3, 16), (1024, 7)] {
        let exponents = backend.arange(0, count, 1, DType::F32)?;
        let powers =
            backend.pointwise(&format!("y0 = pow({base}, x0);")).input(&exponents).tensor()?;
        let want: Vec<f32> = (0..count).map(|exponent| base.pow(exponent as u32) as f32).collect();
        assert_eq!(powers.to_vec::<f32>()?, want);
    }
    Ok(())
}
