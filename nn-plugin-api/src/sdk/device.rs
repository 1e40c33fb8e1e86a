//! The record that describes a device.

use crate::{DeviceKind, abi};
use std::ops::BitOr;

/// What a device does in hardware or with a tuned kernel. Join flags with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accelerates(u64);

impl Accelerates {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// SIMD instructions, or subgroup operations on a GPU.
    pub const SIMD: Self = Self(abi::NN_ACCELERATES_SIMD);
    /// Matrix products run on a tuned kernel, a vendor library or matrix units.
    pub const MATMUL: Self = Self(abi::NN_ACCELERATES_MATMUL);
    /// Convolutions do.
    pub const CONVOLUTION: Self = Self(abi::NN_ACCELERATES_CONVOLUTION);
    /// The hardware converts or computes f16.
    pub const F16: Self = Self(abi::NN_ACCELERATES_F16);
    /// The hardware computes f64.
    pub const F64: Self = Self(abi::NN_ACCELERATES_F64);
    /// The hardware computes 64-bit integers.
    pub const I64: Self = Self(abi::NN_ACCELERATES_I64);

    /// The flags with these `NN_ACCELERATES_` bits.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Its `NN_ACCELERATES_` bits.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// Whether it has all the flags of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Accelerates {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A device that a backend can open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// A name for people.
    pub name: String,
    /// The driver and its version, or nothing.
    pub driver: String,
    /// What it is.
    pub kind: DeviceKind,
    /// Its memory in bytes, where known.
    pub memory: Option<u64>,
    /// The most bytes that one buffer can hold, where there is a limit.
    pub largest_buffer: Option<u64>,
    /// What the sizes of buffers must be a multiple of.
    pub alignment: u64,
    /// What it does in hardware or with a tuned kernel.
    pub accelerates: Accelerates,
    /// The axes of `[batch, channels, height, width]` from the largest stride to the smallest, in
    /// the order that is fastest here: `[0, 2, 3, 1]` is channels-last.
    pub image_order: [usize; 4],
    /// The same for convolution weights, `[outputs, inputs, height, width]`.
    pub weight_order: [usize; 4],
}

impl Device {
    /// A device with no stated limits, features or preferences.
    pub fn new(name: impl Into<String>, kind: DeviceKind) -> Self {
        Self {
            name: name.into(),
            driver: String::new(),
            kind,
            memory: None,
            largest_buffer: None,
            alignment: 1,
            accelerates: Accelerates::NONE,
            image_order: [0, 1, 2, 3],
            weight_order: [0, 1, 2, 3],
        }
    }
}
