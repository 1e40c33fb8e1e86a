//! The gradients of the methods with no kernel against central differences, and `Rng`'s draws.

use crate::differences::{beside, each, each_on};
use crate::{assert_close, fast_backends, noise, reference, values};
use nn_host::params::{Conv1d, Conv3d, Pad, Pool1d};
use nn_host::{Activation, Backend, PadMode, Result, ScatterReduction};
use nn_train::{Rng, Var};

#[test]
fn pieces_and_copies() {
    let devices = fast_backends();
    let backwards = |pieces: Vec<Var>, axis| Var::cat(pieces.iter().rev(), axis);
    each_on!(
        devices,
        &[&[2, 3, 5]],
        |x| backwards(x[0].split(2, -1)?, -1),
        backwards(x[0].split_with_sizes(&[1, 0, 4], 2)?, 2),
        Ok(x[0].chunk(2, 1)?.remove(1)),
        Var::stack(&x[0].unbind(1)?[1..], -1),
        x[0].slices([(1, 1..3), (-1, -4..-1)]),
        x[0].repeat([2, 1, 3]),
        x[0].transpose()?.repeat([2, 1, 2, 1]),
        x[0].repeat([1, 0, 1]),
        x[0].roll(2, -1),
        x[0].roll([-1, i64::MIN], [2, 1]),
        x[0].roll(7, ()),
        x[0].tril(0),
        x[0].triu(-1),
    );
    each!(&[&[2, 3], &[2, 3]], |x| Var::stack([&x[0], &x[1], &x[0]], 1));
    each!(&[&[]], |x| x[0].repeat(3), x[0].repeat(()), x[0].roll(1, ()), Var::stack(x, 0));
}

#[test]
fn selection_by_a_mask() {
    let devices = fast_backends();
    let mask = |x: &Var, shape: &[usize]| {
        beside(x, &[true, false, true, true, false, false][..shape.iter().product()], shape)
    };
    each_on!(
        devices,
        &[&[2, 3]],
        |x| x[0].masked_select(&mask(&x[0], &[2, 3])),
        x[0].transpose()?.masked_select(&mask(&x[0], &[2])),
        x[0].masked_select(&mask(&x[0], &[4, 1, 1])),
        x[0].masked_select(&mask(&x[0], &[]).eq(false)?),
    );
    each!(&[&[]], |x| x[0].masked_select(&mask(&x[0], &[])));
}

#[test]
fn reductions_and_activations() {
    let devices = fast_backends();
    for axes in [&[][..], &[1], &[0, -1]] {
        each_on!(
            devices,
            &[&[2, 3, 2]],
            |x| x[0].prod(axes),
            x[0].prod_keepdim(axes),
            x[0].logsumexp(axes),
            x[0].logsumexp_keepdim(axes),
            x[0].norm_keepdim(2.0, axes),
        );
    }
    for p in [0.0, 0.5, 1.0, 2.0, 3.0, -1.5, f64::INFINITY, f64::NEG_INFINITY] {
        each_on!(devices, &[&[3, 4]], |x| x[0].norm(p, 1));
    }
    for shape in [&[][..], &[0]] {
        each!(&[shape], |x| x[0].prod(0), x[0].norm(2.0, ..), x[0].logsumexp(0)?.exp());
    }
    each_on!(devices, &[&[2, 5]], |x| x[0].leaky_relu(0.2), x[0].mul(4)?.softplus());
}

#[test]
fn the_highest_rank_and_empty_tensors() {
    for shape in [&[2, 1, 1, 2, 1, 1, 1, 2][..], &[0, 1, 2], &[2, 0, 2]] {
        let ones = vec![1; shape.len() - 1];
        let zeros = |x: &Var, shape: &[usize]| beside(x, &[0], &[]).expand(shape);
        each!(
            &[shape, &[2]],
            |x| x[0].rms_norm(Some(&x[1]), 0.1),
            x[0].rope(&x[1].select(0, 0)?, &x[1].select(0, 1)?, true),
        );
        each!(
            &[shape],
            |x| x[0].repeat([&ones[..], &[2]].concat()),
            x[0].roll([1, 1], [0, -1])?.tril(0)?.flip(..),
            Var::stack(&x[0].unbind(-1)?, 0),
            Var::cat(x[0].chunk(2, -1)?.iter().rev(), -1),
            x[0].prod(-1),
            x[0].logsumexp_keepdim(-1),
            x[0].norm(3.0, -1),
            x[0].norm(f64::INFINITY, -1),
            x[0].masked_select(&beside(&x[0], &[false, true], &[2])),
            x[0].cumprod(-1)?.cumsum(0),
            Ok(x[0].topk(1, -1, false)?.0),
            x[0].pad(Pad::new(-1, 1, 1).mode(PadMode::Reflect)),
            x[0].gather(&zeros(&x[0], shape)?, -1),
            x[0].index_add(&zeros(&x[0], &[2])?, &x[0], -1),
            x[0].scatter(&zeros(&x[0], shape)?, &x[0].sin()?, -1, ScatterReduction::None),
            x[0].scatter(&zeros(&x[0], shape)?, &x[0].sin()?, -1, ScatterReduction::Max),
        );
    }
    for shapes in [&[&[0, 1, 2, 1, 1][..], &[2, 1, 2, 1, 1]], &[&[2, 1, 2, 1, 1], &[0, 1, 2, 1, 1]]]
    {
        each!(shapes, |x| x[0].conv3d(&x[1], None, Conv3d::new()));
    }
}

#[test]
fn sequences() {
    let devices = fast_backends();
    let odd = Conv1d::new().stride(2).padding(3).dilation(2).groups(2).activation(Activation::Gelu);
    each_on!(devices, &[&[2, 4, 6], &[2, 2, 3], &[2]], |x| x[0].conv1d(&x[1], Some(&x[2]), odd));
    let pool = Pool1d::new(3, 2).padding(1).ceil_mode(true).count_include_pad(false);
    each_on!(
        devices,
        &[&[2, 2, 6]],
        |x| x[0].max_pool1d(pool),
        x[0].avg_pool1d(pool),
        x[0].adaptive_avg_pool1d(4),
    );
}

#[test]
fn volumes() -> Result<()> {
    let devices = fast_backends();
    let odd = Conv3d::new().stride([2, 1, 2]).padding([2, 0, 1]).dilation([2, 1, 1]).groups(2);
    let shapes: [&[usize]; 3] = [&[2, 2, 4, 2, 3], &[4, 1, 3, 2, 2], &[4]];
    for params in [odd, odd.activation(Activation::Silu), Conv3d::new().groups(2)] {
        each_on!(devices, &shapes, |x| x[0].conv3d(&x[1], Some(&x[2]), params));

        let [x, w, b] = [0, 1, 2].map(|at| noise(&reference(), shapes[at], at as u64));
        let backend = x.backend();
        let (w, b) = (w.to_backend(backend)?, b.to_backend(backend)?);
        let want = x.conv3d(&w, Some(&b), params)?;
        let got = Var::parameter(x.clone())?.conv3d(&w.into(), Some(&b.into()), params)?;
        assert_eq!(got.shape(), want.shape());
        assert_close("conv3d", &values(got.value()), &values(&want), 1e-6);
    }
    Ok(())
}

#[test]
fn a_generator_moves_on_and_draws_the_same_on_every_backend() -> Result<()> {
    let draws = |backend: &Backend| -> Result<[Vec<i64>; 4]> {
        let (rng, weights) = (Rng::new(5), noise(backend, 50, 1).abs()?);
        let integers = || rng.randint(backend, 20, -3, 1000)?.to_vec();
        let picks = || rng.multinomial(&weights, 20, false)?.to_vec();
        Ok([integers()?, integers()?, picks()?, picks()?])
    };
    let want = draws(&reference())?;
    assert!(want[0] != want[1] && want[2] != want[3]);
    for backend in fast_backends() {
        assert_eq!(draws(&backend)?, want, "{backend:?}");
    }
    Ok(())
}
