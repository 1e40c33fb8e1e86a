//! Errors in the caller's terms, for what is made of other calls: a layer, a model, or an operation
//! such as `rms_norm`.
//!
//! The inner calls decide what is accepted. The checks here run only after one of those has failed,
//! to find the words.

use crate::{Var, ensure, error};
use nn_host::{DType, Error, ErrorKind, Result, Tensor};

/// Runs `body`, and reports a bad argument under `name`: as `check` finds it, or else as the inner
/// call did. Other failures, such as a missing kernel, are about the inner call and pass unchanged.
pub(crate) fn on_behalf_of<T>(
    name: &str,
    body: impl FnOnce() -> Result<T>,
    check: impl FnOnce() -> Result<()>,
) -> Result<T> {
    body().map_err(|inner| {
        if !matches!(inner.kind(), ErrorKind::Shape | ErrorKind::DType | ErrorKind::Invalid) {
            return inner;
        }
        let cause = check().err().unwrap_or(inner);
        Error::new(cause.kind(), format!("{name}: {}", without_caller(&cause.to_string())))
    })
}

/// The text of an error after the one word, such as `mul` or `Linear`, that says whose it is.
fn without_caller(text: &str) -> &str {
    text.split_once(": ").filter(|(caller, _)| !caller.contains(' ')).map_or(text, |(_, rest)| rest)
}

/// Checks that the argument `name` has the backend and the dtype of `model`, which is `model_name`.
pub(crate) fn expect_like(name: &str, found: &Var, model_name: &str, model: &Var) -> Result<()> {
    expect_backend(name, found.value(), model_name, model)?;
    let (wanted, found) = (model.dtype(), found.dtype());
    let remedy = if !found.is_float() {
        format!("Cast {name} to {wanted}, if that holds its values")
    } else if found.size() < wanted.size() {
        format!("Cast {name} to {wanted}")
    } else {
        format!("Cast {name} to {wanted} if that holds its values, or else use {found} for both")
    };
    ensure!(
        found == wanted,
        DType,
        "{name} must be {wanted} like {model_name}, not {found}. {remedy}."
    );
    Ok(())
}

fn expect_backend(name: &str, found: &Tensor, model_name: &str, model: &Var) -> Result<()> {
    ensure!(
        found.backend() == model.backend(),
        Invalid,
        "{name} is on {:?}, and {model_name} on a separately opened {:?}. Move {name} there with \
         to_backend.",
        found.backend().name(),
        model.backend().name()
    );
    Ok(())
}

/// Checks a layer's input against one of the layer's weights.
pub(crate) fn expect_like_weights(x: &Var, weight: &Var) -> Result<()> {
    expect_like("x", x, "the weights", weight)
}

/// Checks indices into a table of weights.
pub(crate) fn expect_indices(name: &str, found: &Tensor, table: &Var) -> Result<()> {
    let dtype = found.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "{name} must be i32 or i64, not {dtype}"
    );
    expect_backend(name, found, "the weights", table)
}

pub(crate) fn expect_floats(x: &Var) -> Result<()> {
    ensure!(x.dtype().is_float(), DType, "x must hold floats, not {}. Cast it to f32.", x.dtype());
    Ok(())
}

/// Checks that x is `[..., width]`.
pub(crate) fn expect_width(x: &Var, width: usize) -> Result<()> {
    let shape = x.shape();
    ensure!(shape.last() == Some(&width), Shape, "x must be [..., {width}], not {shape:?}");
    Ok(())
}

/// Checks that x is an image with this many channels.
pub(crate) fn expect_image(x: &Var, channels: usize) -> Result<()> {
    match x.shape() {
        &[_, found, _, _] if found == channels => Ok(()),
        shape => Err(error!(Shape, "x must be [batch, {channels}, height, width], not {shape:?}")),
    }
}

/// The length of a weight's axis. A layer's weights are public, so they may have any shape.
pub(crate) fn length(weight: &Var, axis: usize) -> Result<usize> {
    let shape = weight.values_shape();
    shape.get(axis).copied().ok_or_else(|| error!(Shape, "the weight {shape:?} has too few axes"))
}
