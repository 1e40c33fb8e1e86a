//! Scaled dot-product attention.

use crate::call::{Batch, Job, Lowering, Request, Rule, Step, Support, can_widen};
use crate::error::ensure;
use crate::layouts::{dense_like, packed};
use crate::params::Attention;
use crate::{DType, Op, Out, Result, Tensor};
use nn_plugin_api::operands::attention::{K, Q, V};
use nn_plugin_api::operands::{attention as forward, attention_backward as backward};

/// What the rules of attention and its backward both work out.
struct Shapes {
    y: [usize; 4],
    lse: [usize; 3],
    /// How many leading axes the call can be cut along.
    batch_rank: usize,
}

/// Checks q, k, v, the parameters, and the mask, which is at the position `mask`.
fn shapes(rule: &mut Rule, mask: usize) -> Result<Shapes> {
    const AXES: &str = "[batch, heads, positions, width]";
    let [batch, heads, queries, width] = rule.dims(Q, AXES)?;
    let [_, groups, keys, _] = rule.dims(K, AXES)?;
    let [.., value_width] = rule.dims::<4>(V, AXES)?;
    rule.expect(K, &[batch, groups, keys, width])?;
    rule.expect(V, &[batch, groups, keys, value_width])?;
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

    if let Some(given) = rule.request.tensor(mask) {
        let scores = [batch, heads, queries, keys];
        let (dtype, found) = (rule.dtype(), given.dtype());
        ensure!(
            found == DType::Bool || found == dtype,
            DType,
            "mask must be bool or {dtype}, not {found}. Cast a mask of 1 (attend) and 0 to bool: \
             one of {dtype} is added to the scores."
        );
        ensure!(
            given.layout().broadcast(&scores).is_some(),
            Shape,
            "mask {:?} does not broadcast to {scores:?}",
            given.shape()
        );
        rule.step(mask, Step::Broadcast(scores.into()));
    }

    Ok(Shapes {
        y: [batch, heads, queries, value_width],
        lse: [batch, heads, queries],
        // Heads that share their keys cannot be parted.
        batch_rank: if heads == groups { 2 } else { 1 },
    })
}

pub(super) fn attention(rule: &mut Rule) -> Result<()> {
    use forward::{MASK, out};
    let Shapes { y, lse, batch_rank } = shapes(rule, MASK)?;
    rule.set_batch(Batch::leading(batch_rank, &[Q, K, V, MASK], &[out::Y, out::LSE]));
    rule.output(rule.dtype(), dense_like(&y, rule.tensor(Q)?.layout())?, None);
    rule.output(rule.dtype().widened(), packed(&lse)?, None);
    Ok(())
}

pub(super) fn attention_backward(rule: &mut Rule) -> Result<()> {
    use backward::{DY, LSE, MASK, Y, out};
    let Shapes { y, lse, batch_rank } = shapes(rule, MASK)?;
    rule.expect(DY, &y)?;
    rule.expect(Y, &y)?;
    rule.expect_statistic(LSE, &lse)?;
    let inputs = &[Q, K, V, DY, MASK, Y, LSE];
    rule.set_batch(Batch::leading(batch_rank, inputs, &[out::DQ, out::DK, out::DV]));
    let is_saved = rule.request.tensor(Y).and(rule.request.tensor(LSE)).is_some();
    // With no queries or no keys, the gradients are zeros whatever was saved.
    if !is_saved && !rule.tensor(Q)?.is_empty() && !rule.tensor(K)?.is_empty() {
        rule.set_detour(with_forward);
    }
    [Q, K, V].into_iter().try_for_each(|input| rule.output_like(rule.tensor(input)?, None))
}

/// Runs attention for the y and lse that the caller of its backward left out.
fn with_forward(lowering: &Lowering, job: Job) -> Result<Support> {
    use backward::{DY, MASK};
    let dtype = job.checked.dtype;
    // A y that is rounded to 16 bits would cost the gradients most of theirs.
    if dtype.is_half() && can_widen(lowering.table, Op::AttentionBackward, dtype) {
        return lowering.widen_with(job, |request| Ok(lowering.call(request)?.0));
    }
    let [q, k, v, dy, mask] = [Q, K, V, DY, MASK].map(|input| job.request.tensor(input).into());
    let inputs = [q, k, v, mask];
    let again = Request { op: Op::Attention, inputs: &inputs, outputs: &[], ..*job.request };
    let (_, saved) = lowering.call(again)?;
    let [y, lse] = [forward::out::Y, forward::out::LSE].map(|index| saved[index].as_ref().into());
    let inputs = [q, k, v, dy, mask, y, lse];
    Ok(lowering.call(Request { inputs: &inputs, outputs: &job.outs(), ..*job.request })?.0)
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
