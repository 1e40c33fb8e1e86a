//! Rows of a table, by index: `index_select` and `index_add` along the first axis.

use super::indexing::Indexing;
use crate::plan::{Operands, Plan};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{ScatterReduction, operands};

pub fn gather_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::gather_rows::{INDICES, TABLE, out};
    let y = call.target(out::Y)?;
    Indexing::new(call.op(), call.source(TABLE)?, 0, call.source(INDICES)?, y)?.gather(plan)
}

pub fn scatter_add_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::scatter_add_rows::{INDICES, ROWS, out};
    let table = call.target(out::TABLE)?;
    Indexing::new(call.op(), table, 0, call.source(INDICES)?, call.source(ROWS)?)?
        .scatter(plan, ScatterReduction::Add)
}
