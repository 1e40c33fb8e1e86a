//! The gradients of the dense operations against central differences.

use crate::differences::{beside, check, each, each_on};
use crate::{assert_close, fast_backends, grad, noise, reference, values};
use nn_host::params::{
    Attention, BatchNorm, Conv2d, CrossEntropy, Mse, NllLoss, Pool2d, Upsample2d,
};
use nn_host::{Activation, Backend, DType, Interpolation, Reduction, Result};
use nn_train::Var;

#[test]
fn unary() {
    each!(
        &[&[2, 5]],
        |x| x[0].neg(),
        x[0].abs(),
        x[0].sign(),
        x[0].exp(),
        x[0].log1p(),
        x[0].sin(),
        x[0].cos(),
        x[0].atan(),
        x[0].erf(),
        x[0].floor(),
        x[0].ceil(),
        x[0].round(),
        x[0].clamp(-0.3, 0.4),
        x[0].add(1.5)?.sqrt(),
        x[0].add(1.5)?.rsqrt(),
        x[0].add(1.5)?.log(),
        x[0].relu(),
        x[0].mul(9)?.relu6(),
        x[0].tanh(),
        x[0].sigmoid(),
        x[0].silu(),
        x[0].gelu(),
        x[0].gelu_tanh(),
        x[0].mul(5)?.hardswish(),
        x[0].mul(5)?.hardsigmoid(),
        x[0].activate(Activation::Identity),
    );
}

#[test]
fn binary() {
    for shapes in [&[&[2, 3][..], &[2, 3]], &[&[2, 1, 3], &[4, 1]], &[&[], &[3]], &[&[3], &[1, 3]]]
    {
        each!(
            shapes,
            |x| &x[0] + &x[1],
            &x[0] - &x[1],
            x[0].rsub(&x[1]),
            &x[0] * &x[1],
            &x[0] / x[1].add(2)?,
            x[0].add(2)?.rdiv(&x[1]),
            x[0].add(2)?.pow(&x[1]),
            x[0].rpow(x[1].add(2)?),
            x[0].minimum(&x[1]),
            x[0].maximum(&x[1]),
            Var::where_cond(&beside(&x[0], &[true, false, true], &[3]), &x[0], &x[1]),
        );
    }
    each!(
        &[&[2, 3]],
        |x| 2.0 - &x[0],
        3.0 * &x[0],
        &x[0] / 4.0,
        2.0 / x[0].add(2)?,
        -&x[0],
        x[0].pow(3),
        x[0].pow(0),
        x[0].rpow(2),
        x[0].maximum(0.1),
        x[0].minimum(0.1),
        &x[0] * &x[0],
        &x[0] + &x[0],
        &x[0] - &x[0],
        Var::where_cond(&beside(&x[0], &[true, false], &[2, 1]), 2.0, &x[0]),
        x[0].masked_fill(&beside(&x[0], &[true, false, false], &[3]), 5.0),
    );
}

#[test]
fn views_and_copies() {
    each!(
        &[&[2, 3, 4]],
        |x| x[0].view([-1, 4]),
        x[0].permute([2, 0, -2]),
        x[0].permute([1, 2, 0])?.reshape([4, 6]),
        x[0].view([6, 4])?.transpose(),
        x[0].swap_axes(0, -1),
        x[0].unsqueeze(1)?.expand([2, 2, 5, 3, 4]),
        x[0].slice(2, 1..3),
        x[0].slice(1, 0..),
        x[0].slice(1, 2..2),
        x[0].slice_step(-1, -3.., 2),
        x[0].select(1, -1),
        x[0].slice(0, ..1)?.squeeze(0),
        x[0].copy(),
        x[0].transpose()?.contiguous(),
        x[0].copy_in_order([2, 0, 1]),
        x[0].slice(2, ..3)?.mul(x[0].slice(2, 1..)?),
        x[0].to_backend(&reference())?.sin()?.to_backend(x[0].backend()),
    );
    each!(
        &[&[2, 4], &[2, 2]],
        |x| Var::cat([&x[0], &x[1], &x[0]], -1),
        x[0].slice_assign(&x[1], 1, 1, 0.0),
        x[0].slice_assign(&x[1], -1, -2, 0.5),
    );
}

#[test]
fn reductions() {
    for axes in [&[][..], &[1], &[0, -1]] {
        each!(
            &[&[2, 3, 4]],
            |x| x[0].sum(axes),
            x[0].sum_keepdim(axes),
            x[0].sum_abs(axes),
            x[0].sum_abs_keepdim(axes),
            x[0].mean(axes),
            x[0].mean_keepdim(axes),
            x[0].max(axes),
            x[0].max_keepdim(axes),
            x[0].min(axes),
            x[0].min_keepdim(axes),
            x[0].var(axes, 1),
            x[0].var_keepdim(axes, 0),
        );
    }
    each!(&[&[]], |x| x[0].sum(..), x[0].max(0), x[0].mean(-1));
}

#[test]
fn products() {
    for shapes in [
        &[&[3, 4][..], &[4, 2]],
        &[&[2, 3, 4], &[4, 2]],
        &[&[3, 4], &[2, 4, 2]],
        &[&[2, 1, 2, 3], &[3, 3, 2]],
    ] {
        each!(shapes, |x| x[0].matmul(&x[1]));
    }
    for &kind in Activation::ALL {
        each!(&[&[2, 3, 4], &[5, 4], &[5], &[2, 3, 5]], |x| x[0].linear_residual(
            &x[1],
            Some(&x[2]),
            &x[3],
            kind
        ));
    }
    each!(&[&[3, 3]], |x| x[0].linear_residual(&x[0], None, &x[0], Activation::Tanh));
    each!(&[&[4], &[2, 4]], |x| x[0].linear(&x[1], None, Activation::Relu));
}

#[test]
fn softmax_and_losses() {
    each!(
        &[&[2, 3, 4]],
        |x| x[0].softmax(1),
        x[0].softmax(-1),
        x[0].log_softmax(0),
        x[0].log_softmax(2)
    );
    let labels = |x: &Var| beside(x, &[2_i64, 0, 1, 2], &[4]);
    let weights = |x: &Var| beside(x, &[0.5, 1.0, 2.0, 3.0], &[4]);
    for &reduction in Reduction::ALL {
        let entropy = CrossEntropy::new().reduction(reduction);
        let nll = NllLoss::new().reduction(reduction).scale(1.5).ignore_index(Some(0));
        each!(
            &[&[4, 3]],
            |x| x[0].nll_loss(&labels(&x[0]), nll),
            x[0].cross_entropy(&labels(&x[0]), None, entropy),
            x[0].cross_entropy(
                &labels(&x[0]),
                Some(&weights(&x[0])),
                entropy.ignore_index(Some(1))
            ),
        );
        each!(&[&[4, 3], &[4, 3]], |x| x[0].mse(
            &x[1],
            Some(&weights(&x[0])),
            Mse::new().reduction(reduction)
        ));
    }
}

#[test]
fn norms() {
    each!(&[&[2, 3, 5], &[5], &[5]], |x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 1e-5));
    each!(&[&[3, 5]], |x| x[0].layer_norm(None, None, 1e-5), x[0].rms_norm(None, 1e-6));
    for training in [true, false] {
        for kind in [Activation::Identity, Activation::Relu, Activation::Silu] {
            check(&format!("batch_norm, {training}, {kind}"), &[&[3, 2, 2, 3], &[2], &[2]], &|x| {
                let running = [[0.1, -0.2], [0.5, 2.0]].map(|data| beside(&x[0], &data, &[2]));
                let params = BatchNorm::new(training).activation(kind);
                x[0].batch_norm(Some(&x[1]), Some(&x[2]), Some(running.each_ref()), params)
            });
        }
    }
}

#[test]
fn rms_and_group_norms() {
    let devices = fast_backends();
    each_on!(devices, &[&[2, 3, 5], &[5]], |x| x[0].rms_norm(Some(&x[1]), 1e-6));
    each_on!(devices, &[&[5, 3]], |x| x[0].transpose()?.rms_norm(None, 1e-6));
    for shapes in [&[&[][..], &[]], &[&[2, 0], &[0]], &[&[0, 2], &[2]]] {
        each!(shapes, |x| x[0].rms_norm(Some(&x[1]), 0.5));
    }
    for groups in [1, 2, 4] {
        each_on!(
            devices,
            &[&[2, 4, 2, 3], &[4], &[4]],
            |x| x[0].group_norm(Some(&x[1]), Some(&x[2]), groups, 1e-5),
            x[0].copy_in_order([0, 2, 3, 1])?.group_norm(Some(&x[1]), Some(&x[2]), groups, 0.1),
        );
    }
    each_on!(devices, &[&[2, 6]], |x| x[0].group_norm(None, None, 2, 0.1));
}

#[test]
fn rope() {
    let devices = fast_backends();
    for interleaved in [false, true] {
        for shapes in [&[&[2, 3, 4][..], &[3, 2], &[3, 2]], &[&[2, 3, 4], &[2, 1, 2], &[]]] {
            each_on!(devices, shapes, |x| x[0].rope(&x[1], &x[2], interleaved));
        }
    }
}

#[test]
fn adaptive_pooling() {
    let devices = fast_backends();
    for size in [[1, 1], [3, 2], [6, 7]] {
        each_on!(devices, &[&[2, 2, 4, 5]], |x| x[0].adaptive_avg_pool2d(size));
    }
}

#[test]
fn convolutions() {
    let odd = Conv2d::new().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
    each!(
        &[&[2, 4, 5, 4], &[2, 2, 2, 3], &[2]],
        |x| x[0].conv2d(&x[1], Some(&x[2]), odd),
        x[0].copy_in_order([0, 2, 3, 1])?.conv2d(
            &x[1].copy_in_order([0, 2, 3, 1])?,
            Some(&x[2]),
            odd
        ),
    );
    for kind in [Activation::Relu, Activation::Gelu] {
        let same = Conv2d::new().padding([1, 1]).activation(kind);
        each!(&[&[1, 2, 3, 4], &[2, 2, 3, 3], &[2]], |x| x[0].conv2d_residual(
            &x[1],
            Some(&x[2]),
            &x[0],
            same
        ));
    }
    each!(&[&[2, 4, 3, 3], &[4, 1, 2, 3], &[2]], |x| x[0].conv_transpose2d(
        &x[1],
        Some(&x[2]),
        odd,
        [1, 0]
    ));
    each!(&[&[1, 2, 2, 3], &[2, 3, 2, 2]], |x| x[0].conv_transpose2d(
        &x[1],
        None,
        Conv2d::new().stride([3, 2]).activation(Activation::Tanh),
        [2, 1]
    ));
    // Output paddings of a stride or more: above, below and equal to the padding.
    let dilated = Conv2d::new().stride([2, 1]).dilation([4, 3]).groups(2);
    for (padding, extra) in [([0, 0], [3, 2]), ([1, 2], [3, 1]), ([2, 1], [2, 0])] {
        each!(&[&[2, 2, 2, 3], &[2, 2, 2, 2], &[4]], |x| x[0].conv_transpose2d(
            &x[1],
            Some(&x[2]),
            dilated.padding(padding),
            extra
        ));
    }
}

#[test]
fn a_transposed_convolution_takes_an_output_padding_below_the_dilation() -> Result<()> {
    let full = [1.0, 2.0, 3.0, 10.0, 20.0, 30.0, 0.0, 0.0];
    for backend in fast_backends().into_iter().chain([reference()]) {
        for (padding, extra) in [(0, 2), (1, 2), (2, 2), (2, 1), (3, 1)] {
            let x = Var::parameter(backend.tensor(&[[[[1.0_f32, 2.0, 3.0]]]])?)?;
            let w = Var::parameter(backend.tensor(&[[[[1.0_f32, 10.0]]]])?)?;
            let params = Conv2d::new().dilation([1, 3]).padding([0, padding]);
            let y = x.conv_transpose2d(&w, None, params, [0, extra])?;
            let kept = padding..6 - padding + extra;
            assert_eq!(values(y.value()), full[kept.clone()], "{padding}, {extra} on {backend:?}");

            y.sum(..)?.backward()?;
            let dy = |at: usize| f64::from(kept.contains(&at));
            let dx = [0, 1, 2].map(|i| dy(i) + 10.0 * dy(i + 3));
            let dw = [0, 3].map(|tap| dy(tap) + 2.0 * dy(tap + 1) + 3.0 * dy(tap + 2));
            assert_eq!((grad(&x), grad(&w)), (dx.to_vec(), dw.to_vec()));
            assert!(x.conv_transpose2d(&w, None, params, [0, 3]).is_err());
        }
    }
    Ok(())
}

#[test]
fn pooling() {
    let overhanging = Pool2d::new([3, 2], [2, 2]).padding([1, 0]).ceil_mode(true);
    for pool in [Pool2d::new([2, 2], [2, 2]), overhanging, overhanging.count_include_pad(false)] {
        each!(
            &[&[2, 2, 4, 5]],
            |x| x[0].max_pool2d(pool),
            x[0].avg_pool2d(pool),
            x[0].sub(0.5)?.relu()?.max_pool2d(pool),
            x[0].relu().and_then(|y| y.max_pool2d(pool)?.add(y.avg_pool2d(pool)?)),
        );
    }
    for &mode in Interpolation::ALL {
        let corners = mode == Interpolation::Bilinear;
        each!(
            &[&[1, 2, 3, 4]],
            |x| x[0].upsample2d(Upsample2d::new([7, 3]).mode(mode)),
            x[0].upsample2d(Upsample2d::new([5, 8]).mode(mode).align_corners(corners)),
        );
    }
}

#[test]
fn tables() {
    let indices = |x: &Var| beside(x, &[3, 0, 3, 1], &[2, 2]);
    each!(&[&[4, 3]], |x| x[0].gather_rows(&indices(&x[0])));
    each!(&[&[4, 3], &[2, 2, 3]], |x| x[0].scatter_add_rows(&indices(&x[0]), &x[1]));
}

#[test]
fn attention() {
    let allowed =
        |x: &Var| beside(x, &[true, false, true, true, false, false, false, false], &[2, 4]);
    let added = |x: &Var| beside(x, &[0.0, -1.0, 0.5, f64::NEG_INFINITY], &[4]);
    let causal = Attention::new().causal(true);
    each!(
        &[&[2, 4, 2, 3], &[2, 2, 4, 3], &[2, 2, 4, 2]],
        |x| x[0].attention(&x[1], &x[2], None, causal),
        x[0].attention(&x[1], &x[2], Some(&allowed(&x[0]).into()), Attention::new()),
        x[0].attention(&x[1], &x[2], Some(&added(&x[0]).into()), causal.scale(Some(0.7))),
    );
    each!(&[&[1, 3, 2, 2]], |x| x[0]
        .swap_axes(1, 2)
        .and_then(|y| y.attention(&y, &y, None, causal)));
}

#[test]
fn a_learned_attention_mask() {
    let causal = Attention::new().causal(true);
    // The second query sees no key.
    let hidden = |x: &Var| beside(x, &[false, true, false], &[3, 1]);
    for (keys, mask) in [(4, &[2, 4, 3, 4][..]), (4, &[4, 1, 4]), (2, &[3, 2])] {
        each!(
            &[&[2, 4, 3, 3], &[2, 2, keys, 3], &[2, 2, keys, 2], mask],
            |x| x[0].attention(&x[1], &x[2], Some(&x[3]), Attention::new()),
            x[0].attention(&x[1], &x[2], Some(&x[3]), causal.scale(Some(0.7))),
            x[0].attention(
                &x[1],
                &x[2],
                Some(&x[3].masked_fill(&hidden(&x[0]), f64::NEG_INFINITY)?),
                causal
            ),
        );
    }
}

#[test]
fn a_learned_attention_mask_on_each_fast_backend_and_in_f16() -> Result<()> {
    let gradient = |backend: &Backend, dtype| -> Result<Vec<f64>> {
        let draw =
            |shape: &[usize], seed| noise(backend, shape, seed).cast(DType::F16)?.cast(dtype);
        let (q, k) = (Var::from(draw(&[3, 4, 7, 8], 1)?), Var::from(draw(&[3, 2, 5, 8], 2)?));
        let bias = Var::parameter(draw(&[4, 7, 5], 3)?)?;
        let y = q.attention(&k, &k, Some(&bias), Attention::new().causal(true))?;
        y.backward_with(&draw(y.shape(), 4)?)?;
        assert_eq!(bias.grad().unwrap().dtype(), dtype);
        Ok(grad(&bias))
    };
    let want = gradient(&reference(), DType::F64)?;
    assert!(want.iter().any(|slope| slope.abs() > 0.1));
    for backend in fast_backends() {
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-3)] {
            assert_close(backend.name(), &gradient(&backend, dtype)?, &want, tolerance);
        }
    }
    Ok(())
}

#[test]
fn a_gradient_of_ones_own() {
    check("hypot", &[&[4], &[4]], &|x| {
        let [a, b] = [x[0].value(), x[1].value()];
        let y = a.backend().pointwise("y0 = sqrt(x0 * x0 + x1 * x1);").inputs([a, b]).tensor()?;
        Var::custom("hypot", y.clone(), [&x[0], &x[1]], [a, b, &y], |dy, [a, b, y]| {
            Ok([Some(dy.mul(&a)?.div(&y)?), Some(dy.mul(&b)?.div(&y)?)])
        })
    });
}
