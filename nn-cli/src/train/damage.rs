//! Finding damage in a checkpoint of nn 0.1.0, which has no checksums.
//!
//! A copy that stopped early, or a disk that lost a block, leaves zeros. Training leaves some too,
//! but not just anywhere.

use crate::Result;
use nn_host::Backend;
use nn_train::Weights;

/// A gradient below this may have a square that rounds to zero in Adam's second moment.
const TINY_GRADIENT: f32 = 1e-15;
/// The f32 of one disk sector.
const SECTOR: usize = 128;

/// A tensor with zeros that training cannot have left, and what is wrong with it. The file must be
/// of a run that has had gradients other than zero.
pub fn impossible_zeros(
    file: &Weights,
    backend: &Backend,
) -> Result<Option<(String, &'static str)>> {
    let names = file.names();
    for name in &names {
        let Some(parameter) = name.strip_suffix(".second_moment") else { continue };
        let squares = values(file, name, backend)?;
        // The last tensor is of the output layer, which every gradient reaches.
        if Some(name) == names.last() && squares.iter().all(|&square| square == 0.0) {
            return Ok(Some((name.clone(), "it is all zeros")));
        }
        // The mean of the gradients fades faster than that of their squares.
        let means = values(file, &format!("{parameter}.first_moment"), backend)?;
        if means
            .iter()
            .zip(squares)
            .any(|(mean, square)| square == 0.0 && mean.abs() > TINY_GRADIENT)
        {
            return Ok(Some((name.clone(), "it has zeros where its first moment has none")));
        }
    }
    Ok(None)
}

/// A weight with a long run of zeros. Weights start random, so only damage or pruning leaves one.
pub fn weight_with_hole(file: &Weights, backend: &Backend) -> Result<Option<String>> {
    for name in file.names() {
        if name.starts_with("model.") && name.ends_with(".weight") {
            let weights = values(file, &name, backend)?;
            if weights.split(|&weight| weight != 0.0).any(|zeros| zeros.len() >= SECTOR) {
                return Ok(Some(name));
            }
        }
    }
    Ok(None)
}

fn values(file: &Weights, name: &str, backend: &Backend) -> Result<Vec<f32>> {
    Ok(file.tensor(name, backend)?.to_vec()?)
}
