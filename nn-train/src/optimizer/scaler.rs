//! The loss scale of mixed precision. All of it stays on the device, so a step reads nothing back.

use crate::module;
use nn_host::{Backend, DType, Result, Tensor};
use std::sync::atomic::{AtomicU64, Ordering};

const FIRST_SCALE: f64 = 65536.0;
const SCALES: [f64; 2] = [1.0 / 16384.0, 16_777_216.0];
/// The scale doubles after so many steps in a row with finite gradients.
const PATIENCE: f64 = 2000.0;

#[derive(Clone, Debug)]
pub(super) struct Scaler {
    /// No other has it, and it is not 0.
    pub number: u64,
    pub scale: Tensor,
    /// The steps since the scale last changed.
    streak: Tensor,
}
module!(Scaler: scale, streak);

impl Scaler {
    pub fn new(backend: &Backend) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let scale = backend.full((), FIRST_SCALE, DType::F32)?;
        Ok(Self { number, scale, streak: backend.zeros((), DType::I32)? })
    }

    /// From the norm of the scaled gradients, gives the factor that unscales and clips them, and
    /// whether they are finite. It also sets the next step's scale.
    pub fn judge(&self, norm: &Tensor, max_norm: Option<f64>) -> Result<[Tensor; 2]> {
        let code = "
            y0 = min(1, w0 / (x0 / x1 + 1e-6)) / x1;
            y1 = x0 <= FLT_MAX;
            bool grows = y1 && x2 + 1 >= w1;
            y2 = clamp(grows ? x1 * 2 : y1 ? x1 : x1 / 2, w2, w3);
            y3 = y1 && !grows ? x2 + 1 : 0;";
        let state = [&self.scale, &self.streak];
        let program = self.scale.backend().pointwise(code).input(norm).inputs(state);
        let program =
            program.weights([max_norm.unwrap_or(f32::MAX.into()), PATIENCE]).weights(SCALES);
        let [factor, is_finite, ..] =
            program.output_as(DType::F32).output_as(DType::Bool).outputs(state).tensors::<4>()?;
        Ok([factor, is_finite])
    }
}
