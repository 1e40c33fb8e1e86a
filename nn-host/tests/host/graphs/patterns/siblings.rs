use super::*;

const X: [&[usize]; 1] = [&[2, 3, 4]];

#[test]
fn products_of_one_input_become_one() {
    let backend = cpu();
    let [wq, wk, wv] =
        [8, 4, 4].map(|outputs| normal(&backend, &[outputs, 4], 20 + outputs as u64));
    let (wv, b) = (wv.sin().unwrap(), normal(&backend, &[8], 9));
    let setting = (Pass::Siblings, &backend, &[&wq, &wk, &wv, &b][..]);
    check(setting, X, Some("linear attention"), |[x]| {
        let heads = |y: Tensor| y.view([2, 3, -1, 2])?.swap_axes(1, 2);
        let q = heads(x.linear(&wq, Some(&b), Activation::Identity)?)?;
        let k = heads(x.view([6, 4])?.matmul(&wk)?)?;
        let v = heads(x.linear(&wv.tanh()?, None, Activation::Identity)?)?;
        Ok([q.attention(&k, &v, None, nn_host::params::Attention::new())?.0])
    });
    for (kind, expected) in
        [(Activation::Identity, "linear silu mul"), (Activation::Silu, "linear mul")]
    {
        check(setting, X, Some(expected), |[x]| {
            Ok([x.linear(&wk, None, Activation::Silu)?.mul(&x.linear(&wv, None, kind)?)?])
        });
    }
    check(setting, X, Some("linear linear sub add"), |[x]| {
        let (a, b) = (x.matmul(&wk)?, x.matmul(&wv)?);
        Ok([a.matmul(&wv)?.sub(&a.matmul(&wk)?)?.add(&b)?])
    });
    check(setting, X, Some("linear linear sub add"), |[x]| {
        let heads = |w| x.linear(w, None, Activation::Identity)?.view([2, 3, -1, 4]);
        let (a, b) = (heads(&wq)?, heads(&wk)?);
        Ok([a.matmul(&wv)?.sub(&a.matmul(&wk)?)?.add(&b)?])
    });
}

#[test]
fn near_misses_stay() {
    let backend = cpu();
    let [u, v, other] = [7, 8, 9].map(|seed| normal(&backend, &[4, 4], seed));
    let setting = (Pass::Siblings, &backend, &[&u, &v][..]);
    check(setting, X, UNCHANGED, |[x]| Ok([x.matmul(&u)?.sub(&x.matmul(&other)?)?]));
    check(setting, X, UNCHANGED, |[x]| Ok([x.matmul(&u)?, x.matmul(&v)?.neg()?]));
    check(setting, X, UNCHANGED, |[x]| Ok([x.matmul(&u)?.view(24)?.neg()?, x.matmul(&v)?.neg()?]));
    check(setting, [&[4, 4]], UNCHANGED, |[x]| {
        Ok([x.matmul(&u)?.sub(&x.transpose()?.matmul(&v)?)?])
    });
    check(setting, X, UNCHANGED, |[x]| {
        let first = x.matmul(&u)?;
        x.add_(1)?;
        Ok([first.sub(&x.matmul(&v)?)?])
    });
}
