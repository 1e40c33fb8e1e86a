//! The three models that `nn train`, `nn bench` and the examples use.

mod classifiers;
mod gpt;

pub use classifiers::{Cnn, Mlp};
pub use gpt::{Gpt, GptCache, GptConfig};
