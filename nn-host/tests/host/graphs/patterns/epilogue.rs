use super::*;
use nn_host::Out;

#[track_caller]
fn check<const N: usize, const M: usize>(
    shapes: [&[usize]; N],
    expected: Expected,
    body: impl Fn([&Tensor; N]) -> Result<[Tensor; M]>,
) -> Graph {
    super::check((Pass::Epilogue, &cpu(), &[]), shapes, expected, body)
}

const LAYER: [&[usize]; 4] = [&[2, 4, 3], &[3, 4], &[4], &[2, 4, 4]];

#[test]
fn a_product_takes_its_bias_residual_and_activation_in_any_order() {
    check(LAYER, Some("linear"), |[x, w, b, r]| Ok([x.matmul(w)?.add(b)?.add(r)?.gelu()?]));
    check(LAYER, Some("linear"), |[x, w, b, r]| Ok([b.add(&r.add(&x.matmul(w)?)?)?.tanh()?]));
    check(LAYER, Some("linear"), |[x, w, b, r]| {
        let y = x.view([8, 3])?.linear(&w.transpose()?, Some(b), Activation::Identity)?;
        Ok([r.add(&y.view([2, 4, 4])?)?.view([32])?.hardswish()?])
    });
    check(LAYER, Some("linear"), |[x, w, b, _]| Ok([x.matmul(&w.expand([2, 3, 4])?)?.add(b)?]));
}

#[test]
fn activations_are_known_in_their_other_forms() {
    check(LAYER, Some("linear"), |[x, w, ..]| Ok([x.matmul(w)?.clamp(0, 6)?]));
    check(LAYER, Some("linear"), |[x, w, ..]| Ok([x.matmul(w)?.maximum(0)?]));
    check(LAYER, Some("linear"), |[x, w, ..]| {
        let y = x.matmul(w)?;
        Ok([y.sigmoid()?.mul(&y)?])
    });
    check(LAYER, UNCHANGED, |[x, w, ..]| Ok([x.matmul(w)?.clamp(0, 1)?]));
    check(LAYER, Some("linear mul"), |[x, w, ..]| {
        let y = x.matmul(w)?;
        Ok([y.sigmoid()?.mul(&y.transpose()?)?])
    });
}

#[test]
fn the_value_before_the_activation_is_kept_where_it_is_needed() {
    check(LAYER, Some("linear relu"), |[x, w, b, _]| {
        let pre = x.matmul(w)?.add(b)?;
        Ok([pre.gelu()?, pre.relu()?, pre])
    });
    check(LAYER, Some("linear exp"), |[x, w, ..]| {
        let pre = x.matmul(w)?;
        Ok([pre.exp()?, pre.relu()?])
    });
}

#[test]
fn the_product_of_the_more_recent_input_takes_the_other() {
    for swaps in [false, true] {
        let graph =
            check([&[2, 3], &[3, 4], &[4, 4]], Some("linear matmul linear"), |[x, w, u]| {
                let h = x.matmul(w)?.tanh()?;
                let (recurrent, direct) = (h.matmul(u)?, x.matmul(w)?);
                Ok([if swaps { direct.add(&recurrent)? } else { recurrent.add(&direct)? }])
            });
        assert!(graph.optimized().to_string().contains("= matmul(in0"));
    }
}

#[test]
fn convolutions_and_batch_norms_take_theirs() {
    let shapes: [&[usize]; 3] = [&[2, 4, 4, 4], &[4, 4, 3, 3], &[4]];
    check(shapes, Some("conv2d"), |[x, w, b]| {
        Ok([x.conv2d(w, None, padded())?.add(&b.view([4, 1, 1])?)?.add(x)?.relu()?])
    });
    check(shapes, UNCHANGED, |[x, w, b]| Ok([x.conv2d(w, None, padded())?.add(b)?]));
    check(shapes, UNCHANGED, |[x, w, _]| {
        let pre = x.conv2d(w, None, padded())?;
        Ok([pre.relu()?, pre])
    });
    check([&[3, 4, 2], &[4], &[4]], Some("batch_norm neg"), |[x, mean, var]| {
        let (y, _, rstd) = x.batch_norm(None, None, Some([mean, var]), BatchNorm::new(true))?;
        let other = rstd.neg()?;
        Ok([y.silu()?, other])
    });
}

#[test]
fn near_misses_stay() {
    // A bias along the rows, and a sum that is larger than the product.
    check(LAYER, UNCHANGED, |[x, w, b, _]| Ok([x.matmul(w)?.add(&b.view([4, 1])?)?]));
    check(LAYER, UNCHANGED, |[x, w, b, _]| Ok([x.matmul(w)?.transpose()?.add(b)?]));
    check(LAYER, UNCHANGED, |[x, w, _, r]| Ok([x.select(0, 0)?.matmul(w)?.add(r)?]));
    check(LAYER, UNCHANGED, |[x, w, ..]| Ok([x.matmul(w)?.slice(-1, ..2)?.relu()?]));
    check(LAYER, UNCHANGED, |[_, _, b, r]| Ok([r.matmul(r)?.add(b)?]));
    check(LAYER, UNCHANGED, |[x, w, b, _]| {
        Ok([x.linear(&w.transpose()?, None, Activation::Relu)?.add(b)?.exp()?])
    });
    check(LAYER, UNCHANGED, |[x, w, b, _]| {
        let y = x.matmul(w)?;
        Ok([y.add(b)?, y])
    });
    check(LAYER, UNCHANGED, |[x, w, ..]| {
        let y = x.matmul(w)?;
        Ok([y.add(&y)?])
    });
    check(LAYER, UNCHANGED, |[x, w, b, _]| {
        let y = x.matmul(w)?;
        x.neg_()?;
        Ok([y.add(b)?])
    });
    check(LAYER, UNCHANGED, |[x, w, _, r]| {
        let y = x.matmul(w)?;
        let other = r.neg()?;
        r.backend().call(Op::Relu).input(&y).output(Out::Into(r)).run()?;
        Ok([other])
    });
}
