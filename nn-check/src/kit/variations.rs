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
    if !case.into.is_empty() {
        return Ok(Vec::new());
    }
    let targets = |make: fn(&Data) -> Result<Data>| -> Result<Vec<Target>> {
        let target =
            |y: &Option<Data>| y.as_ref().map_or(Ok(Target::Skip), |y| make(y).map(Target::Tensor));
        outputs.iter().map(target).collect()
    };

    let mut strided = case.clone();
    for input in &mut strided.inputs {
        if let Input::Tensor(data) = input {
            let mut spread = with_gaps(data)?;
            spread.assign(data.bits());
            *data = spread;
        }
    }
    strided.into = targets(with_gaps)?;
    let mut all = vec![("with strides", strided, expected.clone())];

    // Each float result is added to itself.
    let mut added = case.clone();
    added.into = targets(|y| Ok(y.clone()))?;
    let factors = outputs.iter().map(|y| u8::from(y.as_ref().is_some_and(|y| y.dtype.is_float())));
    added.args.insert("factor".into(), factors.collect());
    let twice = outputs.iter().map(|y| y.as_ref().map(doubled)).collect();
    all.push(("accumulated", added, Expected::Outputs { outputs: twice, rtol, atol: 2.0 * atol }));

    for (input, x) in case.inputs.iter().enumerate().filter_map(|(at, x)| Some((at, x.data()?))) {
        let fits = |y: &Data| (x.dtype, x.shape()) == (y.dtype, y.shape()) && x.layout.is_dense();
        for output in (0..outputs.len()).filter(|&at| outputs[at].as_ref().is_some_and(fits)) {
            let mut in_place = Case { into: targets(with_gaps)?, ..case.clone() };
            in_place.into[output] = Target::Input(input);
            all.push(("in place", in_place, expected.clone()));
        }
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
