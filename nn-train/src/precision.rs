//! Keeping gradients out of the narrow range of f16, and the few digits of bf16.
//!
//! The gradient of a 16-bit value travels either in that dtype or in f32. A rule that does
//! arithmetic of its own widens its operands and leaves its result in f32, as does every sum of
//! gradients. Rounding waits until a parameter, a custom backward or a 16-bit kernel takes the
//! gradient. In f32 and f64, nothing here makes a call.

use nn_host::{DType, Result, Tensor};

/// The tensor itself if it has this dtype, and otherwise a cast.
pub(crate) fn in_dtype(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { Ok(tensor) } else { tensor.cast(dtype) }
}

/// The tensor itself, unless it is f16 or bf16, which become f32.
pub(crate) fn widen(tensor: Tensor) -> Result<Tensor> {
    let wide = tensor.dtype().widened();
    in_dtype(tensor, wide)
}
