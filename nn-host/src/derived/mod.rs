//! Methods that need no kernel of their own, a file for each family.
//!
//! Each is other methods and programs put together, so it runs on the device wherever those do.
//! Only `nonzero` and `masked_select` read anything back: the count that their shape depends on.

mod activations;
mod convolution;
mod copies;
mod create;
mod masks;
mod pooling;
mod reduce;
mod sampling;
mod views;

pub use convolution::{Conv1d, Conv3d};
pub use pooling::Pool1d;

use crate::error::{ensure, error};
use crate::ops::axis_and_length;
use crate::{Error, ErrorKind, Result, Tensor};

/// Runs `body`, and reports a bad argument under `name` and not under that of an inner operation.
/// Other failures, such as a missing kernel, are about the inner one and pass unchanged.
fn named<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|inner| {
        if !matches!(inner.kind(), ErrorKind::Shape | ErrorKind::DType | ErrorKind::Invalid) {
            return inner;
        }
        let text = inner.to_string();
        let cause = inner.op().and_then(|op| text.strip_prefix(&format!("{op}: ")));
        Error::new(inner.kind(), format!("{name}: {}", cause.unwrap_or(&text)))
    })
}

fn expect_floats(x: &Tensor) -> Result<()> {
    ensure!(x.dtype().is_float(), DType, "x must hold floats, not {}. Cast it to f32.", x.dtype());
    Ok(())
}

/// The lengths of the argument `name`, whose axes are described by `axes`.
fn lengths_of<const N: usize>(name: &str, tensor: &Tensor, axes: &str) -> Result<[usize; N]> {
    tensor.dims().map_err(|_| error!(Shape, "{name} must be {axes}, not {:?}", tensor.shape()))
}

/// Methods that each set the field of their own name, as those of the operations' parameters do.
macro_rules! setters {
    ($($field:ident: $rust:ty),*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $field(self, $field: $rust) -> Self {
            Self { $field, ..self }
        }
    )*};
}
use setters;
