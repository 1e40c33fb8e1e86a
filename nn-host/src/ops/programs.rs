//! The shapes of a program's operands. The language and its public calls are in `program`.

use super::elementwise::domain;
use super::reduce::reduced;
use crate::call::Rule;
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::Reduce;
use crate::{Op, Out, Result};

/// The rule of pointwise and pointwise_reduce.
pub(super) fn program(rule: &mut Rule) -> Result<()> {
    let request = rule.request;
    let outputs = request.program.map_or(&[][..], |program| program.outputs());
    let first = outputs
        .first()
        .ok_or_else(|| error!(Invalid, "it needs a program, which a Call cannot carry"))?;
    rule.set_dtype(*first)?;
    let has_input = request.tensor(0).is_some();
    let layout = if request.op == Op::Pointwise {
        let given = request.outputs.iter().find_map(Out::tensor).map(|y| *y.layout().shape());
        ensure!(
            has_input || given.is_some(),
            Invalid,
            "with no input, it needs a given output for its shape"
        );
        domain(rule, given.unwrap_or_default())?
    } else {
        ensure!(has_input, Invalid, "it needs at least one input");
        let axes = rule.params::<Reduce>()?.axes;
        let result = reduced(domain(rule, Default::default())?.shape(), &axes)?;
        rule.set_params(Reduce::new().axes(result.axes).keepdim(true));
        packed(&result.kept)?
    };
    outputs.iter().for_each(|&dtype| rule.output(dtype, layout, None));
    Ok(())
}
