//! Losses. Each computes its rows' losses, and then a fold adds those up.

use super::long_pair;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk, halves, narrow};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op, Reduction, operands, params};

/// What becomes of the rows' losses.
struct Total {
    reduction: Reduction,
    /// What the loss and its gradient are divided by.
    divisor: Tensor,
}

/// The class of each row.
#[derive(Clone, Copy)]
struct Labels {
    op: Op,
    /// `[rows, 1]`.
    tensor: Tensor,
    classes: usize,
    ignored: Option<i64>,
}

impl Labels {
    fn new(call: &Call, index: usize, classes: usize, ignored: Option<i64>) -> Result<Self> {
        narrow(classes)?;
        Ok(Self { op: call.op(), tensor: column(call.source(index)?)?, classes, ignored })
    }

    /// A walk over `[rows, columns]` that has `label` and can call `label_counts`.
    fn walk(&self, columns: usize) -> Result<Walk> {
        let mut walk = Walk::new(self.op.name(), &[self.tensor.shape()[0], columns])?;
        walk.read_as("label", self.tensor, DType::I64)?;
        let ignored = long_pair(self.ignored.unwrap_or(0) as u64, self.ignored.is_some().into());
        walk.launch.checks_indices(self.op, self.classes).vector("ignored", ignored);
        Ok(walk)
    }

    fn total(&self, plan: &mut Plan, reduction: Reduction) -> Result<Total> {
        let mut total = Total::new(reduction, self.tensor.shape()[0]);
        if reduction == Reduction::Mean && self.ignored.is_some() {
            total.divisor = plan.temporary(DType::F32, &[])?;
            let mut walk = self.walk(1)?;
            walk.write("divisor", total.divisor)?;
            let fold = Fold::new(&[DType::I32], "a.v0 = i32(!is_ignored(label));", "a.v0 += b.v0;");
            fold.finish("divisor = f32(max(a.v0, 1));").plan(plan, walk, &[0, 1])?;
        }
        Ok(total)
    }
}

/// One value for each row, or one for all, as `[rows, 1]`.
fn column(tensor: Tensor) -> Result<Tensor> {
    tensor.placed(2, &[0])
}

impl Total {
    fn new(reduction: Reduction, rows: usize) -> Self {
        let divisor = if reduction == Reduction::Mean { rows.max(1) } else { 1 };
        Self { reduction, divisor: Tensor::float(divisor as f32) }
    }

    /// Makes the call's loss from the rows' losses, which `fill` stores in a `[rows, 1]` tensor.
    fn plan(
        &self,
        plan: &mut Plan,
        call: &Call,
        rows: usize,
        fill: impl FnOnce(&mut Plan, Tensor) -> Result<()>,
    ) -> Result<()> {
        // Every loss has this output first.
        use operands::nll_loss::out;
        let loss = call.target_or_nowhere(out::LOSS);
        if self.reduction == Reduction::None {
            return fill(plan, column(loss)?);
        }
        let losses = plan.temporary(DType::F32, &[rows, 1])?;
        fill(plan, losses)?;
        let mut walk = Walk::new("total loss", &[rows, 1])?;
        walk.read("x", losses)?.read("divisor", self.divisor)?.write("y", loss)?;
        Fold::mean("a = term_of(x);").finish("y = sum_over(a, divisor);").plan(plan, walk, &[0, 1])
    }
}

pub fn nll_loss(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::nll_loss::{LABELS, LOGP};
    let logp = call.source(LOGP)?;
    let params = call.params::<params::NllLoss>()?;
    let [rows, classes] = logp.dims()?;
    let labels = Labels::new(call, LABELS, classes, params.ignore_index)?;
    let total = labels.total(plan, params.reduction)?;
    total.plan(plan, call, rows, |plan, losses| pick(plan, logp, labels, params.scale, losses))
}

/// Stores each row's entry of `logp` at its label, times `-scale`.
fn pick(plan: &mut Plan, logp: Tensor, labels: Labels, scale: f64, losses: Tensor) -> Result<()> {
    let rows = logp.shape()[0];
    if rows > 1 && logp.oversize_axis(plan.limits) == Some(0) {
        return halves(rows).into_iter().try_for_each(|(start, length)| {
            let part = |tensor: Tensor| tensor.slice(0, start, length);
            let labels = Labels { tensor: part(labels.tensor)?, ..labels };
            pick(plan, part(logp)?, labels, scale, part(losses)?)
        });
    }
    let [row_step, class_step] = logp.steps();
    let mut walk = labels.walk(1)?;
    walk.launch.table("logp", &logp, plan.limits)?;
    walk.write("loss", losses)?.position("at", &[row_step, 0], 0)?;
    walk.word("class_step", class_step as usize).float("scale", -scale);
    walk.map(
        plan,
        "if label_counts(label) { loss = p.scale * logp_get(at + label.x * p.class_step); }",
    )
}

pub fn nll_loss_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::nll_loss_backward::{DY, LABELS, out};
    let params = call.params::<params::NllLossBackward>()?;
    let labels = Labels::new(call, LABELS, params.classes, params.ignore_index)?;
    let total = labels.total(plan, params.reduction)?;
    let mut walk = labels.walk(params.classes)?;
    walk.write("dx", call.target(out::DX)?)?.read("dy", column(call.source(DY)?)?)?;
    walk.read("divisor", total.divisor)?.coordinate("place", 1)?.float("scale", -params.scale);
    walk.map(
        plan,
        "if label_counts(label) && label.x == place { dx = div_f(p.scale * dy, divisor); }",
    )
}

pub fn cross_entropy(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::cross_entropy::{LABELS, LOGITS, WEIGHTS, out};
    let logits = call.source(LOGITS)?;
    let params = call.params::<params::CrossEntropy>()?;
    let [rows, classes] = logits.dims()?;
    let labels = Labels::new(call, LABELS, classes, params.ignore_index)?;
    let total = labels.total(plan, params.reduction)?;
    let mut walk = labels.walk(classes)?;
    walk.read("x", logits)?.coordinate("place", 1)?.read("divisor", total.divisor)?;
    walk.read("weight", column(call.source_or(WEIGHTS, 1.0))?)?;
    // The third field is the labelled logit, and after `finish` the gradient's scale.
    let item = "a = Acc(x, 1.0, select(0.0, x, label.x == place));";
    let combine = "a = merge_exponentials(a, b); a.v2 += b.v2;";
    let mut fold = Fold::new(&[DType::F32; 3], item, combine).finish(
        "let sum = sum_of_exponentials(a);
         if label_counts(label) { loss = weight * (log_f(sum) + settled(a.v0 - a.v2)); }
         a = Acc(a.v0, 1.0 / sum, weight / divisor);",
    );
    if let Some(dlogits) = call.maybe_target(out::DLOGITS) {
        walk.write("dx", dlogits)?;
        fold = fold.then_map(
            "if !is_ignored(label) { dx = a.v2 * (exp_f(x - a.v0) * a.v1 - f32(label.x == place)); }",
        );
    }
    total.plan(plan, call, rows, |plan, losses| {
        walk.write("loss", losses)?;
        fold.plan(plan, walk, &[1])
    })
}

pub fn mse(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::mse::{OUT, TARGET, WEIGHTS, out};
    let out = call.source(OUT)?;
    let [rows, columns] = out.dims()?;
    let total = Total::new(call.params::<params::Mse>()?.reduction, rows);
    let mut walk = Walk::new("mse", out.shape())?;
    walk.read("x", out)?.read("wanted", call.source(TARGET)?)?.read("divisor", total.divisor)?;
    walk.read("weight", column(call.source_or(WEIGHTS, 1.0))?)?.float("columns", columns as f64);
    // A row's loss can overflow where their mean does not, so each row gives its share of that.
    let total = Total { divisor: Tensor::float(1.0), ..total };
    let mut fold = Fold::mean("a = weighted_square(x - wanted, weight);").finish(
        "let count = p.columns * divisor;
         loss = sum_over(a, count); a.v0 = 2.0 * weight / count;",
    );
    if let Some(dout) = call.maybe_target(out::DOUT) {
        walk.write("dx", dout)?;
        fold = fold.then_map("dx = a.v0 * (x - wanted);");
    }
    total.plan(plan, call, rows, |plan, losses| {
        walk.write("loss", losses)?;
        fold.plan(plan, walk, &[1])
    })
}
