//! Cases of rope.

use crate::kit::draw::{Draw, Flavor, INF, NAN};
use crate::kit::plan::Plan;
use nn_host::Result;
use serde_json::json;

pub fn rope(draw: &mut Draw) -> Result<Plan> {
    let mut half = draw.shape(1);
    let last = half.len() - 1;
    half[last] = half[last].div_ceil(2);
    let shape = [&half[..last], &[2 * half[last]]].concat();
    let x = draw.sprinkled(&shape, 8, &[NAN, INF])?;
    // A model shares its angles among the batch and the heads, in either order of the axes.
    if draw.flavor != Flavor::Direct && draw.one_in(2) {
        half[..last].iter_mut().filter(|_| draw.one_in(2)).for_each(|length| *length = 1);
    }
    let mut angles = || {
        let shape = draw.broadcastable(&half);
        draw.between(&shape, -1.0, 1.0)
    };
    let inputs = [x, angles()?, angles()?];
    Ok(Plan::new(json!({"interleaved": draw.one_in(2)}), inputs).floors(&[1.0]))
}
