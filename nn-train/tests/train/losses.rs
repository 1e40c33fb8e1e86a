//! The losses that are made of other operations, against their formulas.

use crate::differences::{beside, each_on};
use crate::{assert_close, assert_fails, cpu, fast_backends, grad, parameter, values};
use nn_host::Reduction::{self, Mean, Sum};
use nn_host::Result;
use nn_host::params::CrossEntropy;
use nn_train::Var;

#[test]
fn elementwise_losses_follow_their_formulas() -> Result<()> {
    let x = parameter(&cpu(), &[0.0, 1.5, -3.0, 800.0, -800.0]);
    let target = parameter(x.backend(), &[0.25, 1.0, 0.5, 0.0, 0.0]).detach();
    let softplus = |x: f64| x.exp().ln_1p();
    let loss = x.binary_cross_entropy_with_logits(&target, Reduction::None)?;
    let want = [softplus(0.0), softplus(-1.5), softplus(-3.0) + 1.5, 800.0, 0.0];
    assert_close("bce", &values(loss.value()), &want, 1e-12);
    loss.sum(..)?.backward()?;
    let slopes = x.value().sigmoid()?.sub(target.value())?;
    assert_close("its slope", &grad(&x), &values(&slopes), 1e-12);

    assert_eq!(values(x.l1_loss(&target, Mean)?.value()), [1604.25 / 5.0]);
    let huber = x.huber_loss(&target, 2.0, Reduction::None)?;
    assert_eq!(values(huber.value()), [0.03125, 0.125, 5.0, 1598.0, 1598.0]);
    assert_fails(x.l1_loss(&target.unsqueeze(1)?, Mean), &["l1_loss", "must be [5]"]);
    assert_fails(x.huber_loss(&target, 0.0, Mean), &["delta"]);
    Ok(())
}

#[test]
fn cross_entropy_takes_class_weights_smoothing_and_leading_axes() -> Result<()> {
    let backend = cpu();
    let rows = [[0.5, -1.0, 2.0], [0.0, 0.25, 0.5], [1.0, 3.0, -2.0], [4.0, 1.0, 0.0_f64]];
    let logits = Var::from(backend.tensor(&rows)?.view([2, 2, 3])?);
    let labels = backend.tensor(&[[2, -100], [0, 1]])?;
    let (weights, smoothing) = ([1.0, 2.0, 0.5], 0.2);
    let cost = |row: usize, class: usize| {
        rows[row].map(f64::exp).iter().sum::<f64>().ln() - rows[row][class]
    };
    let loss = |row, label: usize| {
        let spread = (0..3).map(|class| weights[class] * cost(row, class)).sum::<f64>() / 3.0;
        (1.0 - smoothing) * weights[label] * cost(row, label) + smoothing * spread
    };
    let each = [loss(0, 2), 0.0, loss(2, 0), loss(3, 1)];
    let total = each.iter().sum::<f64>();
    let params = CrossEntropy::new().ignore_index(Some(-100));
    let weights = backend.tensor(&weights)?;
    for (reduction, want) in [(Reduction::None, &each[..]), (Sum, &[total]), (Mean, &[total / 3.5])]
    {
        let got = logits.cross_entropy_with(
            &labels,
            Some(&weights),
            smoothing,
            params.reduction(reduction),
        )?;
        assert_close("weighted", &values(got.value()), want, 1e-12);
    }
    let plain = logits.cross_entropy(&labels, None, params.reduction(Reduction::None))?;
    assert_eq!(plain.shape(), [2, 2]);
    assert_close(
        "plain",
        &values(plain.value()),
        &[cost(0, 2), 0.0, cost(2, 0), cost(3, 1)],
        1e-12,
    );

    let ignored = labels.mul(0)?.sub(100)?;
    assert_eq!(values(logits.cross_entropy_with(&ignored, None, 0.1, params)?.value()), [0.0]);
    assert_fails(logits.cross_entropy(&labels.view(4)?, None, params), &["last axis", "[2, 2]"]);
    let few = weights.slice(0, ..2)?;
    assert_fails(logits.cross_entropy_with(&labels, Some(&few), 0.0, params), &["must be [3]"]);
    assert_fails(logits.cross_entropy_with(&labels, None, 1.5, params), &["smoothing"]);
    Ok(())
}

#[test]
fn their_gradients_are_those_of_their_differences() {
    let devices = fast_backends();
    each_on!(
        devices,
        &[&[2, 3], &[2, 3]],
        |x| x[0].binary_cross_entropy_with_logits(&x[1], Mean),
        x[0].l1_loss(&x[1], Sum),
        x[0].huber_loss(&x[1], 0.5, Reduction::None),
    );
    let labels = |x: &Var| beside(x, &[2, 7, 0, 1], &[2, 2]);
    let weights = |x: &Var| beside(x, &[1.0, 2.0, 0.5], &[3]);
    let params = CrossEntropy::new().ignore_index(Some(7));
    each_on!(
        devices,
        &[&[2, 2, 3]],
        |x| x[0].cross_entropy(&labels(&x[0]), None, params),
        x[0].cross_entropy_with(&labels(&x[0]), Some(&weights(&x[0])), 0.1, params),
    );
}
