//! Rotary position embedding.

use super::any_tracked;
use crate::Var;
use crate::precision::widen;
use nn_host::{Result, Tensor};

/// The first and the second element of each pair.
fn pairs(x: &Tensor, interleaved: bool) -> Result<[Tensor; 2]> {
    let half = x.shape().last().map_or(0, |width| width / 2);
    Ok(match interleaved {
        true => [x.slice_step(-1, 0.., 2)?, x.slice_step(-1, 1.., 2)?],
        false => [x.slice(-1, ..half)?, x.slice(-1, half..)?],
    })
}

/// Positions.
impl Var {
    /// Turns each pair (a, b) of the last axis into `(a * cos - b * sin, b * cos + a * sin)`. `cos`
    /// and `sin` are half as wide, and broadcast. Pair i is the elements i and `i + width / 2`, or
    /// `2i` and `2i + 1` where they are interleaved.
    pub fn rope(&self, cos: &Var, sin: &Var, interleaved: bool) -> Result<Var> {
        let y = self.value.rope(&cos.value, &sin.value, interleaved)?;
        let inputs = [Some(self), Some(cos), Some(sin)];
        let x = any_tracked(&inputs[1..]).then(|| self.value.clone());
        let angles = cos.saved_for(self).zip(sin.saved_for(self));
        Var::record("rope", y, &inputs, (x, angles), move |(x, angles), flow| {
            let dy = widen(flow.dy()?)?;
            if let Some((cos, sin)) = angles {
                flow.add(0, || dy.rope(&widen(cos)?, &widen(sin)?.neg()?, interleaved))?;
            }
            let Some(x) = x else { return Ok(()) };
            let [a, b] = pairs(&widen(x)?, interleaved)?;
            let [da, db] = pairs(&dy, interleaved)?;
            flow.add(1, || a.mul(&da)?.add(&b.mul(&db)?))?;
            flow.add(2, || a.mul(&db)?.sub(&b.mul(&da)?))
        })
    }
}
