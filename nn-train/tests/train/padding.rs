//! Attention's gradients on a left-padded batch, whose first queries see only masked keys.

use crate::{assert_close, fast_backends, grad, noise, reference, values};
use nn_host::params::Attention;
use nn_host::{Backend, DType, Result, Tensor};
use nn_train::Var;

const HEADS: usize = 2;
const POSITIONS: usize = 70;
const WIDTH: usize = 8;
/// How many positions at the start of each sequence are padding.
const PADDING: [usize; 3] = [0, 5, 67];
const SHAPE: [usize; 4] = [PADDING.len(), HEADS, POSITIONS, WIDTH];

/// Each dtype's masks, and its tolerance.
const MASKS: [(DType, f64, f64); 4] = [
    (DType::F32, -1e9, 1e-5),
    (DType::F32, f32::MIN as f64, 1e-5),
    (DType::F16, -65504.0, 1e-2),
    (DType::Bf16, -3.3895313892515355e38, 3e-2),
];

/// `[batch, 1, positions, 1]`: whether a position is padding.
fn is_padding(backend: &Backend) -> Result<Tensor> {
    let flags = PADDING.iter().flat_map(|&count| (0..POSITIONS).map(move |at| at < count));
    backend.from_slice(&Vec::from_iter(flags), [PADDING.len(), 1, POSITIONS, 1])
}

/// `[batch, 1, queries, keys]`: `hidden` for padding, and `later` for keys after the query.
fn mask(backend: &Backend, hidden: f64, later: f64) -> Result<Tensor> {
    let positions = backend.arange(0, POSITIONS, 1, DType::I32)?;
    let zeros = backend.zeros([PADDING.len(), 1, POSITIONS, POSITIONS], DType::F32)?;
    let padded = zeros.masked_fill(&is_padding(backend)?.transpose()?, hidden)?;
    padded.masked_fill(&positions.gt(&positions.unsqueeze(1)?)?, later)
}

/// The gradients of q, k, v and the mask, in `dtype`, for inputs that every dtype holds exactly.
fn gradients(
    mask: Tensor,
    dtype: DType,
    attend: impl Fn(&[Var; 4]) -> Result<Var>,
) -> Result<[Vec<f64>; 4]> {
    let backend = mask.backend().clone();
    let draw = |seed| noise(&backend, SHAPE, seed).mul(64)?.round()?.div(64)?.cast(dtype);
    // With a query of zeros, no dtype keeps more of a score beside the mask than another does.
    let q = draw(1)?.masked_fill(&is_padding(&backend)?, 0)?;
    let inputs = [q, draw(2)?, draw(3)?, mask.cast(dtype)?].map(|x| Var::parameter(x).unwrap());
    attend(&inputs)?.backward_with(&draw(4)?)?;
    Ok(inputs.each_ref().map(grad))
}

#[test]
fn the_gradients_are_those_of_the_plain_formula() -> Result<()> {
    let formula = |[q, k, v, mask]: &[Var; 4]| {
        q.matmul(&k.transpose()?)?.div((WIDTH as f64).sqrt())?.add(mask)?.softmax(-1)?.matmul(v)
    };
    for (dtype, hidden, tolerance) in MASKS {
        for causal in [false, true] {
            let later = if causal { f64::NEG_INFINITY } else { hidden };
            let want = gradients(mask(&reference(), hidden, later)?, DType::F64, formula)?;
            let params = Attention::new().causal(causal);
            for backend in fast_backends().into_iter().chain([reference()]) {
                let mask = mask(&backend, hidden, if causal { 0.0 } else { hidden })?;
                let got = gradients(mask, dtype, |[q, k, v, mask]| {
                    q.attention(k, v, Some(mask), params)
                })?;
                for (name, (got, want)) in ["q", "k", "v", "mask"].iter().zip(got.iter().zip(&want))
                {
                    let what =
                        format!("d{name}, {hidden:e} in {dtype}, causal {causal}, {backend:?}");
                    assert_close(&what, got, want, tolerance);
                }
            }
        }
    }
    Ok(())
}

/// Whatever the mask leaves of the scores, each query's weights sum to 1.
#[test]
fn each_query_hands_on_its_gradient_once() -> Result<()> {
    for backend in fast_backends().into_iter().chain([reference()]) {
        for hidden in [-1e4, -1e6, -1e9, f32::MIN.into()] {
            let [q, k, v] =
                [1, 2, 3].map(|seed| Var::parameter(noise(&backend, SHAPE, seed)).unwrap());
            let mask = Var::from(mask(&backend, hidden, hidden)?);
            q.attention(&k, &v, Some(&mask), Attention::new())?.sum(..)?.backward()?;
            let handed_on = values(&v.grad().unwrap().sum(2)?);
            let want = vec![POSITIONS as f64; PADDING.len() * HEADS * WIDTH];
            assert_close(&format!("{hidden:e} on {backend:?}"), &handed_on, &want, 1e-3);
        }
    }
    Ok(())
}
