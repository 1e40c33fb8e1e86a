//! Scaled dot-product attention.

use crate::call::{Batch, Form, Request, Rule, dense_like, packed};
use crate::error::ensure;
use crate::params::Attention;
use crate::{DType, Op, Out, Result, Tensor};

/// The rule of attention and its backward.
pub(super) fn attention(rule: &mut Rule) -> Result<()> {
    const AXES: &str = "[batch, heads, positions, width]";
    let backward = rule.request.op == Op::AttentionBackward;
    let [batch, heads, queries, width] = rule.dims(0, AXES)?;
    let [_, groups, keys, _] = rule.dims(1, AXES)?;
    let [.., value_width] = rule.dims::<4>(2, AXES)?;
    rule.expect(1, &[batch, groups, keys, width])?;
    rule.expect(2, &[batch, groups, keys, value_width])?;
    ensure!(
        heads.is_multiple_of(groups),
        Shape,
        "the {heads} heads of q are no multiple of the {groups} of k and v"
    );
    ensure!(
        width > 0 && value_width > 0,
        Shape,
        "the widths of q and v must be at least 1, not {width} and {value_width}"
    );

    let params = rule.params::<Attention>()?;
    let scale = params.scale.unwrap_or(1.0 / (width as f64).sqrt());
    ensure!(scale.is_finite(), Invalid, "scale must be finite, not {scale}");
    rule.set_params(params.scale(Some(scale)));

    let at = if backward { 4 } else { 3 };
    if let Some(mask) = rule.request.tensor(at) {
        let scores = [batch, heads, queries, keys];
        let (dtype, found) = (rule.dtype(), mask.dtype());
        ensure!(
            found == DType::Bool || found == dtype,
            DType,
            "mask must be bool or {dtype}, not {found}. Cast a mask of 1 (attend) and 0 to bool: \
             one of {dtype} is added to the scores."
        );
        ensure!(
            mask.layout().broadcast(&scores).is_some(),
            Shape,
            "mask {:?} does not broadcast to {scores:?}",
            mask.shape()
        );
        rule.form(at, Form::Broadcast(scores.into()));
    }

    let (y, lse) = ([batch, heads, queries, value_width], [batch, heads, queries]);
    // Heads that share their keys cannot be parted.
    let rank = if heads == groups { 2 } else { 1 };
    let (inputs, outputs): (&[usize], &[usize]) =
        if backward { (&[0, 1, 2, 3, 4, 5, 6], &[0, 1, 2]) } else { (&[0, 1, 2, 3], &[0, 1]) };
    rule.set_batch(Batch { rank, reduced: None, inputs, outputs });
    if backward {
        rule.expect(3, &y)?;
        rule.expect(5, &y)?;
        rule.expect_statistic(6, &lse)?;
        return (0..3).try_for_each(|input| rule.output_like(rule.tensor(input)?, None));
    }
    rule.output(rule.dtype(), dense_like(&y, rule.tensor(0)?)?, None);
    rule.output(rule.dtype().widened(), packed(&lse)?, None);
    Ok(())
}

/// Attention, where this tensor is q. All are `[batch, heads, positions, width]`.
impl Tensor {
    /// `softmax(scale * q * transpose(k) + mask) * v`, and each query's log-sum-exp, without ever
    /// holding all the scores.
    ///
    /// k and v may have fewer heads, each serving a run of q's. The mask broadcasts to
    /// `[batch, heads, queries, keys]`, and is bool (true attends) or added. With fewer queries than
    /// keys, the last causal query sees every key. A query that sees no key gives zeros.
    pub fn attention(
        &self,
        k: &Tensor,
        v: &Tensor,
        mask: Option<&Tensor>,
        params: Attention,
    ) -> Result<(Tensor, Tensor)> {
        let inputs = [self.into(), k.into(), v.into(), mask.into()];
        self.backend()
            .run_all::<2>(Request::new(Op::Attention, &inputs).with(&params.into()))
            .map(Into::into)
    }

    /// The gradients `[dq, dk, dv]`. `saved` is attention's two results; without them it runs again.
    pub fn attention_backward(
        &self,
        [k, v]: [&Tensor; 2],
        dy: &Tensor,
        mask: Option<&Tensor>,
        saved: Option<[&Tensor; 2]>,
        params: Attention,
        outputs: [Out; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let [y, lse] = [0, 1].map(|index| saved.map(|both| both[index]).into());
        let inputs = [self.into(), k.into(), v.into(), dy.into(), mask.into(), y, lse];
        self.backend()
            .run(Request::new(Op::AttentionBackward, &inputs).with(&params.into()).to(&outputs))
    }
}
