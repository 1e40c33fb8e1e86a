//! Pooling and upsampling layers. They have no state.

use crate::arguments::on_behalf_of;
use crate::{Var, ensure, error};
use nn_host::params::{self, Pool2d};
use nn_host::{Interpolation, Result};

macro_rules! pools {
    ($($(#[doc = $doc:literal])* $name:ident $method:ident;)*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name(Pool2d);

        impl $name {
            /// Square windows side by side. For any other pooling, convert from a [`Pool2d`].
            pub fn new(size: usize) -> Self {
                Self(Pool2d::new([size; 2], [size; 2]))
            }

            /// Pools `[batch, channels, height, width]`.
            pub fn forward(&self, x: &Var) -> Result<Var> {
                on_behalf_of(stringify!($name), || x.$method(self.0), || Ok(()))
            }
        }

        impl From<Pool2d> for $name {
            fn from(params: Pool2d) -> Self {
                Self(params)
            }
        }
    )*};
}

pools! {
    /// The largest element of each window.
    MaxPool2d max_pool2d;
    /// The mean of each window.
    AvgPool2d avg_pool2d;
}

/// Enlarges an image by a whole factor. [`Var::upsample2d`] gives any size.
#[derive(Clone, Copy, Debug)]
pub struct Upsample2d {
    factor: usize,
    mode: Interpolation,
}

impl Upsample2d {
    /// A layer that multiplies the height and the width by `factor`.
    pub fn new(factor: usize, mode: Interpolation) -> Self {
        Self { factor, mode }
    }

    /// Enlarges `[batch, channels, height, width]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        ensure!(self.factor > 0, Invalid, "Upsample2d: the factor must be at least 1, not 0");
        let &[_, _, height, width] = x.shape() else {
            let shape = x.shape();
            return Err(error!(
                Shape,
                "Upsample2d: x must be [batch, channels, height, width], not {shape:?}"
            ));
        };
        let size = [height, width].map(|len| len.saturating_mul(self.factor));
        let params = params::Upsample2d::new(size).mode(self.mode);
        on_behalf_of("Upsample2d", || x.upsample2d(params), || Ok(()))
    }
}
