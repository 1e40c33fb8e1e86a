//! An author's case in the forms that a kernel's flags promise to handle.

use crate::case::{Case, Expected, Input, Target};
use crate::data::Data;
use crate::invalid;
use nn_host::{Result, Scalar};
use nn_plugin_api::Layout;

/// What was changed, and the case with what it should give.
pub(super) type Variation = (&'static str, Case, Expected);

/// The variations of a case whose outputs are new tensors.
pub(super) fn variations(case: &Case, expected: &Expected) -> Result<Vec<Variation>> {
    let &Expected::Outputs { ref outputs, rtol, atol } = expected else { return Ok(Vec::new()) };
    let Some(results) = outputs.iter().cloned().collect::<Option<Vec<_>>>() else {
        return Ok(Vec::new());
    };
    if !case.into.is_empty() {
        return Ok(Vec::new());
    }

    let mut strided = case.clone();
    for input in &mut strided.inputs {
        if let Input::Tensor(data) = input {
            let mut spread = with_gaps(data)?;
            spread.assign(data.bits());
            *data = spread;
        }
    }
    strided.into =
        results.iter().map(|y| with_gaps(y).map(Target::Tensor)).collect::<Result<_>>()?;
    let mut all = vec![("with strides", strided, expected.clone())];

    // Each float result is added to itself.
    let mut added = case.clone();
    added.into = results.iter().cloned().map(Target::Tensor).collect();
    let factors = results.iter().map(|y| u8::from(y.dtype.is_float()));
    added.args.insert("factor".into(), factors.collect());
    let outputs = results.iter().map(|y| Some(doubled(y))).collect();
    all.push(("accumulated", added, Expected::Outputs { outputs, rtol, atol: 2.0 * atol }));

    let fits = |input: &Input| {
        input.data().zip(results.first()).is_some_and(|(x, y)| {
            (x.dtype, x.shape()) == (y.dtype, y.shape()) && x.layout.is_dense()
        })
    };
    if let Some(input) = case.inputs.iter().position(fits) {
        let in_place = Case { into: vec![Target::Input(input)], ..case.clone() };
        all.push(("in place", in_place, expected.clone()));
    }
    Ok(all)
}

/// A tensor of the same shape, whose axes lie in reverse order with a gap after each element.
fn with_gaps(like: &Data) -> Result<Data> {
    let order = Vec::from_iter((0..like.shape().len()).rev());
    let spread = Layout::ordered(like.shape(), &order).and_then(|dense| {
        Layout::new(like.shape(), &Vec::from_iter(dense.strides().iter().map(|s| 2 * s)), 1)
    });
    let spread = spread.ok_or_else(|| invalid("the case is too large to give it strides"))?;
    Data::filled(like.dtype, spread, 1, 1)
}

fn doubled(data: &Data) -> Data {
    let mut twice = data.clone();
    if data.dtype.is_float() {
        twice.assign(data.floats().filter_map(|x| Scalar::Float(2.0 * x).to_bits(data.dtype)));
    }
    twice
}
