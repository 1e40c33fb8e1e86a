//! The calls of `docs/coming-from.md`: each method of five other libraries, with its values.

mod burn;
mod deepj;
mod dlprimitives;
mod peta_nn;
mod unmtx_gpu;
