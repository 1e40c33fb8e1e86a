//! Cases of gather_rows and scatter_add_rows.

use crate::kit::draw::{Draw, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Op, Result};
use serde_json::json;

pub fn rows(draw: &mut Draw) -> Result<Plan> {
    let [count, width] = draw.dims();
    let rows = draw.pick(&[1, 3, count / 2 + 1, count + 2]);
    let mut shape = match count {
        1 if draw.one_in(2) => vec![],
        _ if count.is_multiple_of(3) => vec![3, count / 3],
        _ => vec![count],
    };
    let indices = draw.indices(&shape, rows, None)?;
    if draw.op == Op::GatherRows {
        let table = draw.sprinkled(&[rows, width], 4, &[NAN, INF, -0.0])?;
        return Ok(Plan::new(json!({}), [table, indices]));
    }
    let value = |draw: &mut Draw| draw.value(draw.dtype);
    let table = draw.tensor_of(draw.dtype, &[rows, width], Role::Output, value)?;
    shape.push(width);
    let added = draw.sprinkled(&shape, count * width, &[NAN, INF])?;
    Ok(Plan::new(json!({}), [table, indices, added]).terms(0.0).summing(count))
}
