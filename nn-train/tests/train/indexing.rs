//! The gradients of indexing, ordering, scans, flips and padding against central differences.

use crate::differences::{beside, each, each_on};
use crate::{assert_fails, fast_backends, grad, parameter, reference};
use nn_host::params::Pad;
use nn_host::{PadMode, Result, ScatterReduction};
use nn_train::Var;

#[test]
fn gather_and_index_select() {
    let devices = fast_backends();
    let grid = |x: &Var| beside(x, &[2_i64, 0, 2, 1, 1, 1], &[2, 3]);
    let list = |x: &Var| beside(x, &[2, 0, 2, 2, 1], &[5]);
    each_on!(
        devices,
        &[&[3, 4]],
        |x| x[0].gather(&grid(&x[0]), 0),
        x[0].gather(&grid(&x[0]), -1),
        x[0].transpose()?.gather(&grid(&x[0]), 1),
        x[0].index_select(&list(&x[0]), 0),
        x[0].index_select(&list(&x[0]), -1),
        x[0].index_select(&list(&x[0]).select(0, 0)?, 1),
        x[0].index_select(&list(&x[0]).slice(0, ..0)?, 1),
    );
    let zeros = |x: &Var, shape: &[usize]| beside(x, &[0], &[]).expand(shape);
    each!(
        &[&[]],
        |x| x[0].gather(&zeros(&x[0], &[])?, 0),
        x[0].gather(&zeros(&x[0], &[3])?, 0),
        x[0].index_select(&zeros(&x[0], &[1])?, 0),
    );
}

#[test]
fn scatter_and_index_add() {
    let devices = fast_backends();
    let grid = |x: &Var| beside(x, &[2_i64, 0, 2, 2, 1, 1], &[2, 3]);
    let zeros = |x: &Var, shape: &[usize]| beside(x, &[0], &[]).expand(shape);
    for &reduce in ScatterReduction::ALL {
        // The second source is larger than the indices.
        for shapes in [&[&[3, 3][..], &[2, 3]], &[&[3, 4], &[3, 5]]] {
            each_on!(
                devices,
                shapes,
                |x| x[0].scatter(&grid(&x[0]), &x[1], 0, reduce),
                x[0].scatter(&grid(&x[0]), &x[1], -1, reduce),
                x[0].scatter(&grid(&x[0]).slice(1, ..0)?, &x[1], 1, reduce),
            );
        }
        each!(&[&[3, 3]], |x| x[0].scatter(&grid(&x[0]), &x[0], 1, reduce));
        for shapes in [&[&[][..], &[]], &[&[2], &[]], &[&[], &[3]]] {
            each!(
                shapes,
                |x| x[0].scatter(&zeros(&x[0], &[])?, &x[1], 0, reduce),
                x[0].scatter(&zeros(&x[0], &[1])?, &x[1], 0, reduce),
            );
        }
    }
    each!(&[&[], &[]], |x| x[0].index_add(&zeros(&x[0], &[1])?, &x[1], 0));
    each!(&[&[2, 3], &[2, 1]], |x| x[0].index_add(&zeros(&x[0], &[])?, &x[1], 1));
    let list = |x: &Var| beside(x, &[2, 0, 2, 2], &[4]);
    each_on!(
        devices,
        &[&[2, 3], &[2, 4]],
        |x| x[0].index_add(&list(&x[0]), &x[1], -1),
        x[0].transpose()?.index_add(&list(&x[0]), &x[1].transpose()?, 0),
    );
}

#[test]
fn ordering_and_scans() {
    let devices = fast_backends();
    for axis in [0, 1, -1] {
        each_on!(
            devices,
            &[&[2, 4, 3]],
            |x| Ok(x[0].sort(axis, false)?.0),
            Ok(x[0].sort(axis, true)?.0),
            Ok(x[0].topk(2, axis, true)?.0),
            Ok(x[0].topk(0, axis, false)?.0),
            x[0].cumsum(axis),
            x[0].cumprod(axis),
        );
    }
    // Rows with no zero, one zero and two, which a step of the input moves off 0.
    let zeros = [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 1], [0, 0, 0, 1]];
    let mask = |x: &Var| beside(x, zeros.as_flattened(), &[5, 4]).ne(0);
    let zeroed = |x: &Var| {
        let start = crate::noise(x.backend(), [5, 4], 1).cast(x.dtype())?;
        x.sub(mask(x)?.where_cond(&start, 0)?)
    };
    each_on!(devices, &[&[5, 4]], |x| zeroed(&x[0])?.cumprod(1), zeroed(&x[0])?.prod(1));
    each!(&[&[]], |x| Ok(x[0].sort(0, false)?.0), x[0].cumsum(0), x[0].cumprod(-1));
    each!(&[&[2, 0]], |x| Ok(x[0].sort(1, false)?.0), x[0].cumsum(1), x[0].cumprod(1));
}

#[test]
fn flip_and_pad() {
    let devices = fast_backends();
    each_on!(
        devices,
        &[&[2, 3, 4]],
        |x| x[0].flip(1),
        x[0].flip([-1, 0]),
        x[0].flip(..),
        x[0].flip(()),
        x[0].pad(Pad::new(0, 1, 2).value(0.5.into())),
        x[0].pad(Pad::new(1, 7, 9).mode(PadMode::Replicate)),
    );
    for &mode in PadMode::ALL {
        for (before, after) in [(2, 3), (0, 0), (-1, 2), (3, -2), (-1, -2), (-4, 3), (-2, -2)] {
            let pad = Pad::new(-2, before, after).mode(mode);
            each_on!(devices, &[&[2, 4, 2]], |x| x[0].pad(pad));
        }
    }
}

#[test]
fn a_flip_of_all_axes_is_not_one_of_none() -> Result<()> {
    let x = parameter(&reference(), &[1.0, 2.0]);
    assert_eq!(x.flip(..)?.value().to_vec::<f64>()?, [2.0, 1.0]);
    assert_eq!(x.flip(())?.value().to_vec::<f64>()?, [1.0, 2.0]);
    Ok(())
}

#[test]
fn a_scatter_leaves_its_target_and_refuses_bad_or_changed_indices() -> Result<()> {
    let backend = reference();
    let (x, source) = (parameter(&backend, &[1.0, 2.0]), parameter(&backend, &[5.0]));
    let scatter = |indices: &_| x.scatter(indices, &source, 0, ScatterReduction::None);
    assert_fails(scatter(&backend.tensor(&[2])?), &["scatter: index 2"]);
    assert_fails(x.topk(3, 0, true), &["topk: k is 3"]);

    let indices = backend.tensor(&[1])?;
    scatter(&indices)?.sum(..)?.backward()?;
    assert_eq!((x.value().to_vec::<f64>()?, grad(&x)), (vec![1.0, 2.0], vec![1.0, 0.0]));
    let loss = scatter(&indices)?.sum(..)?;
    indices.fill_(0)?;
    assert_fails(loss.backward(), &["scatter saved", "changed in place"]);
    Ok(())
}
