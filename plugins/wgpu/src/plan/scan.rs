//! Running folds along one axis, which store something for every element.
//!
//! Where one workgroup can take a whole row, a scan is one dispatch. Otherwise the parts of a row
//! are folded, their totals are scanned, and each part then starts from the total before it. As in
//! a fold, the order of operations depends only on the shape.

use super::tensor::valid;
use super::walk::Operand;
use super::{Fold, Plan, Tensor, Walk, halves};
use crate::shader::{Code, Name, Neighbours, Section};
use nn_plugin_api::sdk::Result;

/// The most steps of a thread along a contiguous row. Its items are neighbours, so with more of
/// them a workgroup's loads would lie too far apart to share lines of the cache.
const LONGEST_ALONG: usize = 4;

/// What a scan computes.
pub struct Scan {
    /// Its accumulator, items and way of combining them.
    fold: Fold,
    /// Sets `a` to what comes before the first element.
    start: Code,
    /// Runs for each element, where `a` includes that element and `before` does not.
    store: Code,
}

impl Scan {
    pub fn new(fold: Fold, start: impl Into<Code>, store: impl Into<Code>) -> Self {
        let mut fold = fold.ordered(true);
        fold.longest_along = LONGEST_ALONG;
        fold.may_broaden = false;
        Self { fold, start: start.into(), store: store.into() }
    }

    pub fn plan(&self, plan: &mut Plan, mut walk: Walk, axis: usize) -> Result<()> {
        if walk.len() == 0 {
            return Ok(());
        }
        walk.keep_mentioned(&[&self.fold.item, &self.start, &self.store]);
        let outer_rank = self.fold.arrange(&mut walk, &[axis])?;
        self.plan_arranged(plan, walk, outer_rank)
    }

    fn plan_arranged(&self, plan: &mut Plan, walk: Walk, outer_rank: usize) -> Result<()> {
        let shares = self.fold.shares(&walk, outer_rank);
        let (scan, walk) = match self.fold.oversize_axis(plan, &walk, &shares) {
            Some(axis) if axis < outer_rank => {
                return halves(walk.shape[axis]).into_iter().try_for_each(|(start, length)| {
                    self.plan_arranged(plan, walk.slice(axis, start, length)?, outer_rank)
                });
            }
            Some(axis) => return self.plan_halves(plan, &walk, axis),
            None if shares.parts == 1 => (self, walk),
            None => {
                let totals = self.fold.fold_parts(plan, &walk, &shares)?;
                let starts = self.scan_totals(plan, &walk, &totals)?;
                (&self.resumed(), self.resume(walk, &starts))
            }
        };
        let Self { fold, start, store } = scan;
        let item = &fold.item;
        let code =
            format!("let before = a; a = Acc(); {{ {item} }} a = combine(before, a); {store}");
        let advance = Section::new("advance", code, shares.width);
        let sections = vec![
            Section::new("start", start.clone(), 1),
            Section { neighbours: Neighbours::Chained, ..advance },
        ];
        fold.launch_entry(plan, walk, &shares, "scan_main", sections)
    }

    /// From the total of each part, what comes before that part.
    fn scan_totals(&self, plan: &mut Plan, walk: &Walk, totals: &[Tensor]) -> Result<Vec<Tensor>> {
        let shape = *valid(totals.first())?.shape();
        let axis = shape.len() - 1;
        let starts = self.fold.partials(plan, walk, axis, shape[axis])?;
        let mut parts = Walk::with(walk.launch.clone(), &shape)?;
        for operand in walk.operands.iter().filter(|operand| operand.name.is_in(&self.start)) {
            parts.read(operand.name, operand.tensor.first(|other| other == axis)?)?;
        }
        for (field, (&total, &start)) in totals.iter().zip(&starts).enumerate() {
            parts.read(Name::new("loaded", field), total)?;
            parts.write(Name::new("prefix", field), start)?;
        }
        let mut fold = self.fold.clone();
        fold.item = fold.each_field(|i| format!("a.v{i} = loaded{i};")).into();
        let store = fold.each_field(|i| format!("prefix{i} = before.v{i};"));
        Self::new(fold, self.start.clone(), store).plan(plan, parts, axis)?;
        Ok(starts)
    }

    /// Scans the halves of the rows apart, since one launch cannot reach both.
    fn plan_halves(&self, plan: &mut Plan, walk: &Walk, axis: usize) -> Result<()> {
        let [first, second] =
            halves(walk.shape[axis]).map(|(start, length)| walk.slice(axis, start, length));
        let (first, second) = (first?, second?);
        let starts = self.fold.partials(plan, walk, axis, 1)?;
        let mut totals = first.clone();
        totals.keep_mentioned(&[&self.fold.item, &self.start]);
        for (field, &start) in starts.iter().enumerate() {
            totals.write(Name::new("prefix", field), start)?;
        }
        let store = self.fold.each_field(|i| format!("prefix{i} = a.v{i};"));
        let finish = format!("let b = a; {{ {} }} a = combine(a, b); {store}", self.start);
        self.fold.clone().finish(finish).plan(plan, totals, &[axis])?;
        self.plan_arranged(plan, first, axis)?;

        let starts = starts.iter().map(|start| start.broadcast(&second.shape));
        let starts = starts.collect::<Result<Vec<_>>>()?;
        self.resumed().plan_arranged(plan, self.resume(second, &starts), axis)
    }

    /// This scan, starting from the accumulators that [`resume`](Self::resume) gives its walk.
    fn resumed(&self) -> Self {
        let start = self.fold.each_field(|i| format!("a.v{i} = carried{i};"));
        Self::new(self.fold.clone(), start, self.store.clone())
    }

    /// Adds the fields of those accumulators. A launch reads them at the number of its part.
    fn resume(&self, mut walk: Walk, starts: &[Tensor]) -> Walk {
        walk.keep_mentioned(&[&self.fold.item, &self.store]);
        for (field, &tensor) in starts.iter().enumerate() {
            let name = Name::new("carried", field);
            walk.operands.push(Operand { name, tensor, value: tensor.dtype, written: false });
        }
        walk
    }
}
