//! Code that runs once for each element.

use super::{Plan, THREADS, Walk, halves};
use crate::shader::{Code, Section};
use nn_plugin_api::sdk::Result;

impl Walk {
    /// Runs `code` for each element, in the memory order of the first output.
    pub fn map(mut self, plan: &mut Plan, code: impl Into<Code>) -> Result<()> {
        let code = code.into();
        self.keep_mentioned(&[&code]);
        let leader = self.operands.iter().find(|o| o.written && o.tensor.in_memory());
        let order = leader.map(|leader| leader.tensor.layout.stride_order());
        if self.len() == 0 {
            return Ok(());
        }
        let row_major: Vec<usize> = (0..self.shape.len()).collect();
        self.arrange(&[], order.as_deref().unwrap_or(&row_major))?;
        self.map_arranged(plan, code)
    }

    fn map_arranged(self, plan: &mut Plan, code: Code) -> Result<()> {
        if let Some(axis) = self.oversize_axis(plan.limits) {
            return halves(self.shape[axis]).into_iter().try_for_each(|(start, length)| {
                self.slice(axis, start, length)?.map_arranged(plan, code.clone())
            });
        }
        let count = self.len();
        let width = self.width();
        let work = 4 * count * self.operands.len();
        let mut launch =
            self.declare(None, vec![Section::new("visit", code, width)], plan.limits)?;
        launch.entry("map_main", THREADS).constant("WIDTH", width).word("visits", count / width);
        plan.launch(launch, (count / width).div_ceil(THREADS), work)
    }
}
