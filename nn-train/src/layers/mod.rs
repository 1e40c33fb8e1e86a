//! The usual layers. Their weights have PyTorch's names, shapes and initial distributions.
//!
//! Each one's `forward` fails where the operation behind it does, and names the layer and the argument.

mod attend;
mod attention;
mod cache;
mod convolution;
mod dropout;
mod norms;
mod pooling;
mod products;
mod recurrent;
mod rotary;
mod tables;

pub use attend::Attend;
pub use attention::{MultiHeadAttention, SelfAttention};
pub use cache::KvCache;
pub(crate) use cache::Length;
pub use convolution::{Conv1d, Conv2d, ConvTranspose2d};
pub use dropout::Dropout;
pub use norms::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use pooling::{AvgPool2d, MaxPool2d, Upsample2d};
pub use products::Linear;
pub use recurrent::{Gru, Lstm};
pub use rotary::{Angles, Rotary};
pub use tables::Embedding;

/// The bound of the initial weights and biases where each result sums over this many inputs.
fn bound(fan_in: f64) -> f64 {
    1.0 / fan_in.max(1.0).sqrt()
}
